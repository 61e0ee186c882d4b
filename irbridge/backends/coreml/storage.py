"""Says how the IR's types lie in a program.

MIL computes in four types. Any narrower one travels in a carrier, int32 or float32, that holds its values exactly. So
moving, comparing and widening cost nothing, and only what may leave the narrow type needs a lowering. Of uint32, the
carrier holds the bits.
"""

from __future__ import annotations

from irbridge.ir import DType, Shape, dtypes
from irbridge.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT32

MAX_RANK = 5
COMPUTED = frozenset({FLOAT32, FLOAT16, INT32, BOOL})
CARRIERS: dict[DType, DType] = {
    dtype: dtype if dtype in COMPUTED else FLOAT32 if dtype.is_float else INT32
    for dtype in dtypes.BY_NAME.values()
    if dtype in COMPUTED or 0 < dtype.bits <= 16 or dtype is UINT32
}


def stored_shape(shape: Shape) -> Shape:
    """A scalar is a vector of one element, since many operators and all ports need an axis."""
    return shape or (1,)
