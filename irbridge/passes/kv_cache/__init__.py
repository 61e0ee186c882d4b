"""Turns a decoder's key-value cache into state of a fixed capacity. Start with `state.py`, which is the pass.

`analysis/caches.py` finds what each input and output is. `unmasking.py` restates the graph for one text without
padding, in terms of two lengths: the tokens before a call, and those in it. `growing_axes.py` then pads every axis
that grows. The source's own masks and position terms stay, so windows and biases need no special case.
`functions.py` shares the states among the functions of one model.
"""
