"""Reads NeuralNetwork models, the form that came before ML Programs. NeuralNetwork.proto defines their layers."""
