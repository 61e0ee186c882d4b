"""Holds axes at a fixed length although their true size varies, for instance with the data.

Such an axis is stored at its upper bound. The true elements come first, the rest hold anything, and the graph computes
the true size. Start with `sizes.py`, the framework, which `kv_cache` uses too. `movement.py` and `rules.py` keep the
padding from reaching a true element, and `fixing.py` is the pass.
"""
