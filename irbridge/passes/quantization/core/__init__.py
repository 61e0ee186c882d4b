"""Holds what all quantisation passes share. Start with `parameters.py`."""
