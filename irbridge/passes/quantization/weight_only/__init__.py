"""Stores weights in fewer bits, and leaves the arithmetic float.

`weights.py` is the pass that compresses them, and `expansion.py` the one that makes them dense again.
"""
