"""For each family of ops: the operators that they are written as, what does not fit those, and what becomes of it."""

from irbridge import ops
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
    recurrent,
    reductions,
    resize,
    windows,
)
from irbridge.backends.onnx.operators.elementwise import BITWISE

__all__ = [
    "BITWISE", "PICKING", "casts", "compression", "control_flow", "elementwise", "indexing", "integer_products",
    "matrices", "movement", "normalization", "palettes", "recurrent", "reductions", "resize", "windows",
]  # fmt: skip

PICKING = (ops.Maximum, ops.Minimum, ops.Clamp, ops.MaxPool, ops.Resize)
