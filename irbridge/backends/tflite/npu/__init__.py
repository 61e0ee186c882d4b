"""Fits a drafted subgraph to Vela 5.2, Arm's compiler for Ethos-U NPUs.

`placement.py` predicts which operators Vela leaves to the CPU. `preparation.py` runs the changes that keep it from
compiling a legal graph wrongly, of which `barriers.py` and `booleans.py` hold the larger ones.
"""
