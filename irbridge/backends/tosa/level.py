"""Lists the limits of level 8K, and the fixed limits of RESIZE (specification 1.0, "Levels" and RESIZE)."""

MAX_RANK = 6
MAX_KERNEL = 8192
"""This limits a kernel times its dilation, a pad, and the size of a Fourier transform."""
MAX_STRIDE = 8192
MAX_SCALE = 256
MAX_TENSOR_BYTES = (1 << 31) - 1
MAX_NESTING = 5
"""The level says 6, and Arm's validator counts the entry block among them."""
MAX_LIST = 64

MAX_RESIZE_SIDE = 16383
MAX_RESIZE_NUMERATOR = 2048
