"""Says how TOSA's few element types stand for all the others."""

from __future__ import annotations

from irbridge.ir import DType, Value, dtypes
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, UINT16, UINT32

REPLACEMENT_DTYPES = {dtypes.INT64: INT32, dtypes.UINT64: UINT32, dtypes.FLOAT64: FLOAT32}

SIGNED = {UINT8: INT8, UINT16: INT16, UINT32: INT32}
"""An unsigned tensor is stored as the signed type with the same bits."""

HOLDERS = {
    **{dtype: INT8 for dtype in dtypes.BY_NAME.values() if dtype.is_integer and dtype.bits < 8},
    **dict.fromkeys((dtypes.FLOAT4E2M1, dtypes.FLOAT8E4M3FNUZ, dtypes.FLOAT8E5M2FNUZ), FLOAT16),
    dtypes.FLOAT8E8M0: FLOAT32,
}
"""This maps each type that TOSA cannot compute with or move to the type that holds its values."""


def stored(dtype: DType) -> DType:
    return SIGNED.get(dtype, dtype)


def is_tosa_int4(x: Value) -> bool:
    """Says whether TOSA's int4 holds the constant. That type ends at -7, and Arm's tools misread a tensor with -8."""
    return x.dtype is dtypes.INT4 and x.const is not None and all(piece.min() > -8 for piece in x.const.pieces())
