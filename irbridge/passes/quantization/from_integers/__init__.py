"""Turns integer arithmetic with fixed-point rescaling into QDQ. Start with `requantize.py`, the pass."""
