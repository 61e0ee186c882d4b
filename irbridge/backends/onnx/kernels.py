"""Lists the element types that each operator takes, both by the standard and on ONNX Runtime's CPU provider.

ONNX Runtime runs float16 wherever it has float32, by casting around the kernel. A test holds this table against ONNX's
schemas and the runtime's kernel registry.
"""

from __future__ import annotations

from functools import cache

from irbridge.ir import DType, dtypes

_FLOAT = "float16 float32"
_FLOATS = f"{_FLOAT} float64"
_BYTES = "int8 uint8"
_SHORTS = "int16 uint16"
_SIGNED = "int32 int64"
_UNSIGNED = "uint32 uint64"
_INTEGERS = f"{_BYTES} {_SHORTS} {_SIGNED} {_UNSIGNED}"
_PLAIN = f"bool {_INTEGERS} {_FLOATS}"
_FLOAT8 = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
_MOVED = {11: _PLAIN, 13: "bfloat16"}

# Operators: {first opset: the types that it adds}
_TABLE: dict[str, dict[int, str]] = {
    "Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Erf Elu HardSigmoid LeakyRelu PRelu Softplus Softsign": {
        11: _FLOAT
    },
    "AveragePool Conv ConvTranspose GRU LSTM RNN InstanceNormalization LRN": {11: _FLOAT},
    "Ceil Floor Round Cos Sin Exp Log Reciprocal Sqrt Sigmoid Tanh IsNaN": {11: _FLOATS},
    "BatchNormalization Gemm LogSoftmax Softmax ReduceMean": {11: _FLOATS},
    "HardSwish": {14: _FLOAT},
    "LayerNormalization STFT": {17: _FLOATS},
    "Gelu": {20: _FLOAT},
    "Attention": {23: _FLOAT},
    "RMSNormalization": {23: _FLOATS},
    "Abs Sign Mod": {11: f"{_FLOATS} {_INTEGERS}"},
    "Greater GreaterOrEqual": {11: f"{_FLOATS} {_INTEGERS}"},
    "Neg": {11: f"{_FLOATS} {_SIGNED} int8 int16"},
    "Add Sub Mul Div": {11: f"{_FLOATS} {_SIGNED} {_UNSIGNED}", 14: f"{_BYTES} {_SHORTS}"},
    "Pow": {11: _FLOATS, 12: _SIGNED},
    "Clip": {11: _FLOAT, 12: f"float64 {_BYTES} {_SIGNED} {_UNSIGNED}"},
    "Max Min": {11: _FLOATS, 12: f"{_BYTES} {_SIGNED} {_UNSIGNED}"},
    "And Or Xor Not": {11: "bool"},
    "BitwiseAnd BitwiseOr BitwiseXor BitwiseNot": {18: _INTEGERS},
    "BitShift": {11: f"uint8 {_UNSIGNED}"},
    "Equal": {11: _PLAIN},
    "Where": {11: f"{_FLOATS} {_SIGNED} uint8"},
    "MatMul": {11: f"{_FLOATS} {_SIGNED} {_UNSIGNED}"},
    "ReduceSum ReduceProd": {11: f"{_FLOATS} {_SIGNED}"},
    "CumSum": {11: f"float32 float64 {_SIGNED}", 14: "float16"},
    "ReduceMax ReduceMin": {11: f"{_FLOATS} {_SIGNED}", 12: _BYTES},
    "ArgMax ArgMin": {11: f"{_FLOATS} int32 {_BYTES} int64"},
    "TopK": {11: f"{_FLOATS} {_SIGNED}"},
    "MaxPool": {11: _FLOATS, 12: _BYTES},
    "Resize": {11: f"{_FLOAT} {_BYTES} int32"},
    "DepthToSpace SpaceToDepth": {11: _FLOATS},
    "NonZero": {11: f"bool {_FLOAT} {_SIGNED} uint8"},
    "Pad": {11: f"{_FLOATS} {_BYTES} {_SIGNED} {_UNSIGNED}", 13: "bool"},
    "Expand Tile": {11: _PLAIN},
    "Concat Slice Gather GatherElements GatherND ScatterElements ScatterND Reshape Transpose": _MOVED,
    "Identity": {**_MOVED, 19: _FLOAT8},
    "QuantizeLinear": {11: _BYTES, 19: _FLOAT8, 21: f"{_SHORTS} int4 uint4", 23: "float4_e2m1fn", 25: "int2 uint2"},
}
_TABLE["DequantizeLinear"] = {**_TABLE["QuantizeLinear"], 11: f"{_BYTES} int32"}

OPERATORS = {operator: types for names, types in _TABLE.items() for operator in names.split()}

_FIRST_OPSETS = {13: "bfloat16", 19: _FLOAT8, 21: "int4 uint4", 23: "float4_e2m1fn", 24: "float8_e8m0fnu"}


def _by_type(types: dict[int, str]) -> dict[DType, int]:
    return {dtypes.named(name): opset for opset, names in types.items() for name in names.split()}


TYPE_OPSETS = _by_type({11: _PLAIN, **_FIRST_OPSETS, 25: "int2 uint2"})
"""This gives the first opset that has each type."""


@cache
def kernel_opsets(operator: str) -> dict[DType, int]:
    """Returns the first opset in which the operator takes each type."""
    return _by_type(OPERATORS[operator])
