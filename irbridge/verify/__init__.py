"""Tells whether two models compute the same, and where they first do not.

Start with `verifier.py`. It takes inputs from `trials.py`, runs the models through `sessions.py`, and compares their
outputs in `outputs.py`. `decoding.py` does that for a decoder with a cache. The other modules look inside the models,
either to judge what outputs alone cannot show, or to trace a difference to its node.

This file imports nothing: the package is loaded with irbridge itself, before the function takes over its name there.
"""
