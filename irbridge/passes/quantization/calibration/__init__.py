"""Post-training quantisation: from a float graph and samples to Quantize and Dequantize around its layers.

`quantize.py` is the pass. What it makes is an ordinary quantised graph, which `passes.quantization` can make integer.
"""
