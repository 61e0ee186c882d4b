"""Maps TensorProto.DataType to the IR's element types. For each, `raw_data` holds the IR's canonical bytes."""

from __future__ import annotations

from irbridge.ir import DType, dtypes

DTYPES: dict[int, DType] = {
    1: dtypes.FLOAT32,
    2: dtypes.UINT8,
    3: dtypes.INT8,
    4: dtypes.UINT16,
    5: dtypes.INT16,
    6: dtypes.INT32,
    7: dtypes.INT64,
    9: dtypes.BOOL,
    10: dtypes.FLOAT16,
    11: dtypes.FLOAT64,
    12: dtypes.UINT32,
    13: dtypes.UINT64,
    16: dtypes.BFLOAT16,
    17: dtypes.FLOAT8E4M3,
    18: dtypes.FLOAT8E4M3FNUZ,
    19: dtypes.FLOAT8E5M2,
    20: dtypes.FLOAT8E5M2FNUZ,
    21: dtypes.UINT4,
    22: dtypes.INT4,
    23: dtypes.FLOAT4E2M1,
    24: dtypes.FLOAT8E8M0,
    25: dtypes.UINT2,
    26: dtypes.INT2,
}
CODES: dict[DType, int] = {dtype: code for code, dtype in DTYPES.items()}

FOREIGN_NAMES = {8: "string", 14: "complex64", 15: "complex128", 27: "float6e2m3", 28: "float6e3m2"}
"""The types that ONNX has and the IR lacks."""
