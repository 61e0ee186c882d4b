"""Fixed sizes for tensors whose sizes depend on the data.

Each such axis is stored at its upper bound. The elements that count come first, the rest hold anything, and the true
size is a number that the graph computes. `rules` keeps the padding from reaching any element that counts.
"""
