"""Says for each family of ops which operators it is written as, what does not fit those, and what replaces that."""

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
