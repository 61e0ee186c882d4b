"""Computes a float32 graph in float16 wherever its values fit. Start reading in `halving.py`, which is the pass.

`measuring.py` finds how large each tensor gets on samples. `planning.py` then decides for each node whether it runs in
float16 as it is, runs on operands that are scaled down by a power of two, or stays in float32.
"""
