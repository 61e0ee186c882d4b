"""Limits on what a model may declare. They lie well above real models, and turn hostile files into quick refusals."""

MAX_RANK = 32
MAX_NESTING = 32
"""Of control flow, of function calls, and of brackets in a text format."""
MAX_TENSOR_BYTES = 1 << 40
"""The declared size of any one tensor."""
MAX_FOLDED_GROWTH = 1 << 16
"""A folded constant may exceed the size of its operands only up to this many bytes."""
MAX_TABLE_ELEMENTS = 1 << 26
"""Of an index or coefficient table that a lowering computes from declared sizes."""
MAX_EXPANDED_NODES = 2_000_000
"""The nodes that inlining, unrolling and lowering may make in one graph."""
MAX_DIM_TERMS = 256
"""The terms in the expression of one symbolic dimension."""
MAX_DIM_DEPTH = 64
"""The nesting of quotients, minima and maxima in that expression."""
