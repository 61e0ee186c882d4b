"""The wire format of TOSA 1.0, with what the 1.1 draft appends to it."""

from __future__ import annotations

from irbridge.formats.tosa.schema import UNION_TAG, Schema, attribute_tables

IDENTIFIER = b"TOSA"
WRITTEN_VERSION = {"_major": 1, "_minor": 0, "_patch": 0, "_draft": False}

OPERATORS_1_0 = """
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D CLAMP ERF SIGMOID
    TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT
    LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR
    LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX
    REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST
    RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
"""
_OPERATORS_1_1 = """
    MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE
    SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE
    ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED
    ROW_GATHER_BLOCK_SCALED ROW_GATHER MATMUL_T ARGMIN
"""
_IRREGULAR_WORDS = {
    "ARGMAX": "ArgMax", "ARGMIN": "ArgMin", "MATMUL": "MatMul", "INTDIV": "IntDiv", "FFT2D": "FFT2d", "RFFT2D": "RFFT2d"
}  # fmt: skip

ATTRIBUTE_TABLES = {
    op: "".join(_IRREGULAR_WORDS.get(word, word.capitalize()) for word in op.split("_")) + "Attribute"
    for op in (OPERATORS_1_0 + _OPERATORS_1_1).split()
}
"""Each operator has a table of its own, whose tag is the operator's number."""

WRITTEN_AS = {"VARIABLE_READ": "IDENTITY", "VARIABLE_WRITE": "IDENTITY"}
"""Arm's tools take a variable access only as an IDENTITY that carries the access's attribute tag."""

_NAN_MODE = "nan_mode:NanPropagationMode"
_ATTRIBUTES = {
    "ArgMax ArgMin ReduceMax ReduceMin": f"axis {_NAN_MODE}",
    "ReduceAll ReduceAny ReduceProduct ReduceSum Concat Reverse Dim": "axis",
    "Maximum Minimum MaxPool2dAdaptive": _NAN_MODE,
    "AvgPool2d": "kernel:[int] stride:[int] pad:[int] acc_type:DType",
    "AvgPool2dAdaptive": "acc_type:DType",
    "MaxPool2d": f"kernel:[int] stride:[int] pad:[int] {_NAN_MODE}",
    "Conv2d Conv3d DepthwiseConv2d": "pad:[int] stride:[int] dilation:[int] local_bound:bool acc_type:DType",
    "TransposeConv2d": "out_pad:[int] stride:[int] local_bound:bool acc_type:DType",
    "FFT2d": "inverse:bool local_bound:bool",
    "RFFT2d": "local_bound:bool",
    "Clamp": f"min_val:bytes max_val:bytes {_NAN_MODE}",
    "ArithmeticRightShift": "round:bool",
    "Transpose": "perms:[int]",
    "Resize": "mode:ResizeMode",
    "Cast": "input_unsigned:bool",
    "Rescale": "scale32:bool rounding_mode:RoundingMode per_channel:bool input_unsigned:bool output_unsigned:bool",
    "Custom": "operator_name:string domain_name:string implementation_attrs:bytes",
    "CondIf": "then_graph:string else_graph:string",
    "WhileLoop": "cond_graph:string body_graph:string",
    "AssertEqualShape": "allow_broadcast:bool",
    "MatMulTBlockScaled CastFromBlockScaled CastToBlockScaled": "block_size:BlockSize",
    "Conv2dBlockScaled ReshapeBlockScaled RowGatherBlockScaled": "block_size:BlockSize",
}

V1 = Schema(
    {
        "DType": """BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2
                    FP6E2M3 FP6E3M2 FP4E2M1 FP8UE8M0 INT64 MXINT8""",
        "ResizeMode": "NEAREST BILINEAR",
        "NanPropagationMode": "PROPAGATE IGNORE",
        "RoundingMode": "SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND",
        "BlockSize": " ".join(f"BLOCK_SIZE_{size}" for size in range(1, 33)),
        "BlockShape": " ".join(f"BLOCK_SHAPE_{size}" for size in range(1, 33)),
        "Op": " ".join(ATTRIBUTE_TABLES),
        UNION_TAG: " ".join(ATTRIBUTE_TABLES.values()),
    },
    {
        "Graph": "version:Version regions:[Region] software_version:Software compatibility:Compatibility",
        "Version": "_major=-1 _minor=-1 _patch=-1 _draft:bool=1",
        "Software": "_major=-1 _minor=-1 _micro=-1 _modifier:string",
        "Compatibility": "min_reader_version:Software features:ulong",
        "Region": "name:string blocks:[Block]",
        "Block": "name:string operators:[Operator] tensors:[Tensor] inputs:[string] outputs:[string] shapes:[Shape]",
        "Operator": """op:Op attribute_type:AttributeType attribute:union inputs:[string] outputs:[string]
                       location:Location""",
        "Location": "text:string",
        "Tensor": """name:string shape:[int] type:DType data:bytes variable:bool is_unranked:bool variable_name:string
                     offset:ulong size:ulong scale_type:DType scale_data:bytes block_shape:BlockShape
                     scale_offset:ulong scale_size:ulong""",
        "Shape": "name:string rank:uint data:bytes",
        **attribute_tables(_ATTRIBUTES),
    },
    ATTRIBUTE_TABLES,
)
