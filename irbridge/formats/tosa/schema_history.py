"""Describes the wire formats before the release of TOSA 1.0, each as its changes from another.

They follow the history of Arm's serialization library. A field that was only renamed goes by its last name.
"""

from __future__ import annotations

from irbridge.formats.tosa.schema import UNION_TAG, Schema, attribute_tables
from irbridge.formats.tosa.schema_v1 import ATTRIBUTE_TABLES, OPERATORS_1_0, V1

_TYPES = "BOOL UINT8 INT4 INT8 INT16 INT32 INT48 FP32 UINT16 FP16 BF16 SHAPE FP8E4M3 FP8E5M2"
_OPERATORS = """
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FULLY_CONNECTED MATMUL MAX_POOL2D TRANSPOSE_CONV2D CLAMP RESERVED
    SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT
    LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ EXP FLOOR LOG
    LOGICAL_NOT NEGATE RECIPROCAL RSQRT SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ANY REDUCE_ALL REDUCE_MAX REDUCE_MIN
    REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST
    IDENTITY CUSTOM COND_IF WHILE_LOOP FFT2D RFFT2D ERF DIM CONST_SHAPE CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE
    DIV_SHAPE COS SIN CAST_STOCHASTIC RAND_UNIFORM
"""
_SHARED_TABLES = {
    "Pool": "AVG_POOL2D MAX_POOL2D",
    "Conv": "CONV2D CONV3D DEPTHWISE_CONV2D",
    "TransposeConv": "TRANSPOSE_CONV2D",
    "Axis": "ARGMAX CONCAT REVERSE DIM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM",
    "FullyConnected": "FULLY_CONNECTED",
    "FFT": "FFT2D",
    "RFFT": "RFFT2D",
    "NanPropagation": "MAXIMUM MINIMUM",
}
_LAST_TAGS = """Resize Clamp Rescale Mul ArithmeticRightShift CondIf WhileLoop Transpose Table MatMul FullyConnected
    Negate Custom FFT RFFT"""
_GRAPH_TABLES = {
    "Graph": "version:Version regions:[Region]",
    "Version": "_major=-1 _minor=-1 _patch=-1 _draft:bool=1",
    "Region": "name:string blocks:[Block]",
    "Block": "name:string operators:[Operator] tensors:[Tensor] inputs:[string] outputs:[string]",
    "Operator": "op:Op attribute_type:AttributeType attribute:union inputs:[string] outputs:[string]",
    "Tensor": "name:string shape:[int] type:DType data:bytes variable:bool is_unranked:bool variable_name:string",
}
_WINDOW, _ZERO_POINTS = "pad:[int] stride:[int] dilation:[int]", "input_zp weight_zp"
_SPREAD, _ACCUMULATOR = "out_pad:[int] stride:[int]", "acc_type:DType"
_RESCALE_FLAGS = "scale32:bool double_round:bool per_channel:bool input_unsigned:bool output_unsigned:bool"
_NAN_MODE = "nan_mode:NanPropagationMode"


def _tags(stems: str) -> dict[str, str]:
    return {UNION_TAG: " ".join(f"{stem}Attribute" for stem in stems.split())}


def _convolutions(fields: str, output_shape: str = "output_shape:[int]") -> dict[str, str]:
    return attribute_tables({"Conv": f"{_WINDOW} {fields}", "TransposeConv": f"{_SPREAD} {output_shape} {fields}"})


V0_60 = Schema(
    {
        "DType": _TYPES,
        "ResizeMode": "NEAREST BILINEAR",
        "NanPropagationMode": "PROPAGATE IGNORE",
        "Op": _OPERATORS,
        **_tags(f"Pool Conv TransposeConv Pad Axis Reshape Slice Tile {_LAST_TAGS}"),
    },
    _GRAPH_TABLES
    | _convolutions(f"{_ZERO_POINTS} {_ACCUMULATOR}")
    | attribute_tables(
        {
            "Pool": f"pad:[int] kernel:[int] stride:[int] input_zp output_zp {_ACCUMULATOR}",
            "Pad": "padding:[int] pad_const_int pad_const_fp:real=0",
            "Axis": "axis",
            "Reshape": "new_shape:[int]",
            "Slice": "start:[int] size:[int]",
            "Tile": "multiples:[int]",
            "Resize": "scale:[int16] offset:[int16] border:[int16] mode:ResizeMode",
            "Clamp": "min_int max_int min_fp:real=0 max_fp:real=0",
            "Rescale": f"input_zp output_zp multiplier:[int] shift:[int] {_RESCALE_FLAGS}",
            "Mul": "shift",
            "ArithmeticRightShift": "round:bool",
            "CondIf": "then_graph:string else_graph:string",
            "WhileLoop": "cond_graph:string body_graph:string",
            "Transpose": "perms:[int]",
            "Table": "table:[int16]",
            "MatMul": f"a_zp b_zp {_ACCUMULATOR}",
            "FullyConnected": f"{_ZERO_POINTS} {_ACCUMULATOR}",
            "Negate": "input1_zp output_zp",
            "Custom": "operator_name:string domain_name:string implementation_attrs:bytes",
            "FFT": "inverse:bool local_bound:bool",
            "RFFT": "local_bound:bool",
        }
    ),
    ATTRIBUTE_TABLES | {op: f"{stem}Attribute" for stem, ops in _SHARED_TABLES.items() for op in ops.split()},
)
"""This layout was used from the first regions in the 0.51 draft to the 0.70 draft. Its version table is empty."""

V0_50 = V0_60.revised(
    {},
    {"Graph": "version:Version blocks:[Block]"}
    | attribute_tables(
        {"Pad": "padding:[int] pad_const_int pad_const_fp:float", "Clamp": "min_int max_int min_fp:float max_fp:float"}
    ),
)
"""This layout was used from 0.40 to the first days of the 0.51 draft."""

V0_80 = V0_60.revised({}, _convolutions(f"{_ZERO_POINTS} local_bound:bool"))
"""This layout was used from 0.70 to the first weeks of the 0.100 draft."""

FEBRUARY_2024 = V0_80.revised(
    # The tag of the NaN mode is one higher on the main branch than on that of 1.0.
    _tags(f"Pool Conv TransposeConv Pad Axis {_LAST_TAGS} NanPropagation NanPropagation"),
    attribute_tables({"NanPropagation": _NAN_MODE}),
)
MARCH_2024 = FEBRUARY_2024.revised(
    {},
    _convolutions(f"{_ZERO_POINTS} local_bound:bool {_ACCUMULATOR}")
    | attribute_tables(
        {
            "Pool": f"pad:[int] kernel:[int] stride:[int] input_zp output_zp {_ACCUMULATOR} {_NAN_MODE}",
            "Axis": f"axis {_NAN_MODE}",
            "Pad": "pad_const:bytes",
            "Clamp": f"min_val:bytes max_val:bytes {_NAN_MODE}",
            "Rescale": f"input_zp output_zp {_RESCALE_FLAGS}",
        }
    ),
)
APRIL_2024 = MARCH_2024.revised({}, _convolutions(f"{_ZERO_POINTS} local_bound:bool {_ACCUMULATOR}", ""))
DECEMBER_2024 = APRIL_2024.revised({}, _convolutions(f"local_bound:bool {_ACCUMULATOR}", ""))

MARCH_2025 = V1.revised({"DType": _TYPES}, _GRAPH_TABLES)
"""This layout has the operators and attributes of 1.0, with the old type numbers."""

_WITH_YIELD = OPERATORS_1_0.replace("WHILE_LOOP", "WHILE_LOOP YIELD")
JANUARY_2025 = MARCH_2025.revised(
    {"Op": _WITH_YIELD, UNION_TAG: " ".join(ATTRIBUTE_TABLES.get(op, "YieldAttribute") for op in _WITH_YIELD.split())},
    attribute_tables(
        {
            "AvgPool2d": f"kernel:[int] stride:[int] pad:[int] input_zp output_zp {_ACCUMULATOR}",
            "Negate": "input1_zp output_zp",
            "Pad": "pad_const:bytes",
            "Rescale": "input_zp output_zp " + _RESCALE_FLAGS.replace("double_round:bool", "double_round:flag=0"),
        }
    ),
)
