"""Says how the few element types that TFLite's kernels take stand for all the others."""

from __future__ import annotations

from irbridge.ir import DType, dtypes
from irbridge.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32

REPLACEMENT_DTYPES = {dtypes.FLOAT64: FLOAT32, dtypes.UINT64: INT64, dtypes.INT48: INT64}

CARRIERS: dict[DType, DType] = {
    **{dtype: dtype for dtype in (BOOL, INT8, UINT8, INT16, INT32, INT64)},
    **{dtype: INT8 for dtype in dtypes.BY_NAME.values() if dtype.is_integer and dtype.bits < 8},
    **{dtype: FLOAT32 for dtype in dtypes.BY_NAME.values() if dtype.is_float and dtype.bits <= 32},
    UINT16: INT32,
    UINT32: INT64,
    dtypes.INT48: INT64,
}
"""Maps each type to the one in which operators get its values."""

CAST_TYPES = frozenset({*CARRIERS.values(), UINT16, UINT32, FLOAT16, BFLOAT16})
"""CAST converts among these types, so it can round or wrap a value into each of them."""

COMPUTED = frozenset({BOOL, INT32, dtypes.INT48, INT64, FLOAT32, FLOAT16, BFLOAT16})
"""Arithmetic on these types needs no casts. Results in 16-bit floats keep the digits of float32, their carrier.

TFLite's arithmetic on 8 and 16 bits is quantised and saturates, so plain integers of those widths are widened.
"""


def port_dtype(dtype: DType) -> DType:
    """Returns the type in which an application exchanges a tensor. LiteRT's bindings have no bfloat16."""
    return dtype if dtype in CAST_TYPES and dtype is not BFLOAT16 else CARRIERS.get(dtype, dtype)
