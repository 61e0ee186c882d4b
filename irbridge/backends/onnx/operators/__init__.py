"""For each family of ops: the operators that they are written as, what does not fit those, and what becomes of it."""

from irbridge.backends.onnx.operators import (
    casts,
    compression,
    control_flow,
    elementwise,
    indexing,
    integer_products,
    matrices,
    movement,
    normalization,
    palettes,
    random,
    recurrent,
    reductions,
    resize,
    windows,
)

__all__ = [
    "casts", "compression", "control_flow", "elementwise", "indexing", "integer_products",
    "matrices", "movement", "normalization", "palettes", "random", "recurrent", "reductions", "resize", "windows",
]  # fmt: skip
