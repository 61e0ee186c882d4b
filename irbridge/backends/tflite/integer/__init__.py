"""Turns the float ops between Dequantize and Quantize into TFLite's quantised operators.

`preparation.py` runs before legalisation, and `fusion.py` after it. Start with `fusion.py`.
"""
