"""Weights in fewer bits. `weights.py` is the pass that needs no data; the quantiser shares the rest."""
