"""Limits what a model may declare. The limits lie well above real models, and make hostile files fail quickly."""

MAX_RANK = 32
MAX_NESTING = 32
"""Limits the depth of control flow, of function calls, and of brackets in a text format."""
MAX_TENSOR_BYTES = 1 << 40
"""Limits the declared size of any one tensor."""
MAX_FOLDED_GROWTH = 1 << 16
"""A folded constant may exceed the size of its operands only up to this many bytes."""
MAX_TABLE_ELEMENTS = 1 << 26
"""Limits the size of an index or coefficient table that a lowering computes from declared sizes."""
MAX_EXPANDED_NODES = 2_000_000
"""Limits the nodes that inlining, unrolling and lowering may make in one graph."""
MAX_DIM_TERMS = 256
"""Limits the terms in the expression of one symbolic dimension."""
MAX_DIM_DEPTH = 64
"""Limits the nesting of quotients, minima and maxima in that expression."""
