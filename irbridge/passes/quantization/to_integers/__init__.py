"""Turns float ops between Dequantize and Quantize into integer arithmetic.

`fuse.py` is the pass, and `region.py` explains how the rules in the other modules work together.
"""
