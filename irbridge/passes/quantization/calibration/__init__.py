"""Post-training quantisation puts Quantize and Dequantize around a float graph's layers, from samples.

Start with `quantize.py`, which is the pass. Its result is an ordinary quantised graph.
"""
