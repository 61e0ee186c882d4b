"""Reads NeuralNetwork models, which came before ML Programs. Start reading at `network.py`."""
