"""Finds the lowest version of each operator that has the types and the features in use.

A runtime refuses a version that is newer than itself, so a higher one would only shut older runtimes out.
The numbers are those of LiteRT's `op_version.cc`.
"""

from __future__ import annotations

from collections.abc import Iterator

from irbridge.backends.tflite.draft import DraftOperator, Wire
from irbridge.ir.dtypes import INT4, INT8, INT16

_TABLE = {
    "CONV_2D": {"int8": 3, "int16": 4},
    "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5},
    "FULLY_CONNECTED": {"int8": 4, "int16": 7},
    "ADD": {"int8": 2, "int16": 3, "int64": 4},
    "SUB": {"int8": 2, "int16": 5, "int64": 4},
    "MUL": {"int8": 2, "int16": 4, "int64": 5},
    "ABS": {"int8": 2, "int16": 3, "int32": 5},
    "SIGN": {"int32": 2},
    "AVERAGE_POOL_2D MAX_POOL_2D TANH LOGISTIC SOFTMAX MEAN REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT": {
        "int8": 2, "int16": 3
    },
    "BATCH_MATMUL CONCATENATION PAD PADV2 MIRROR_PAD TOPK_V2 GREATER_EQUAL": {"int8": 2, "int16": 3},
    "MAXIMUM MINIMUM SLICE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": {"int8": 2, "int16": 4},
    "EXP LOG SQRT": {"int8": 2, "int16": 2},
    "TRANSPOSE_CONV SUM LOG_SOFTMAX GELU ARG_MAX ARG_MIN DEPTH_TO_SPACE SPACE_TO_DEPTH": {"int8": 2},
    "LEAKY_RELU": {"int16": 2},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
    "STRIDED_SLICE": {"int8": 2, "bool": 3},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4, "int4": 7},
    "GATHER_ND": {"int16": 3, "bool": 5},
    "REVERSE_V2": {"bool": 2, "int8": 3},
    "TILE": {"int8": 3},
    "BROADCAST_TO": {"int8": 3, "int16": 3},
    "DYNAMIC_UPDATE_SLICE": {"int16": 4},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3, "int4": 6},
    "WHERE": {"float32": 2, "int32": 2, "int64": 2},
    "CAST": {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "bfloat16": 7},
}  # fmt: skip
_BY_TYPE = {code: versions for codes, versions in _TABLE.items() for code in codes.split()}
_FOR_RANK_5 = {"TRANSPOSE": 4, "SLICE": 5, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4, "SUB": 3}
_FOR_INT4_WEIGHTS = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7, "FULLY_CONNECTED": 10}
_FOR_DYNAMIC_RANGE = {"CONV_2D": (2, 5), "DEPTHWISE_CONV_2D": (4, 6), "FULLY_CONNECTED": (3, 12)}
"""The first is for a weight with one scale, and the second for one with more."""


def main_operand(operator: DraftOperator) -> Wire | None:
    """Returns the operand whose type chooses the kernel."""
    index = {"TRANSPOSE_CONV": 2, "SELECT_V2": 1, "ASSIGN_VARIABLE": 1}.get(operator.code, 0)
    return operator.inputs[index] if operator.inputs else None


def lowest_version(operator: DraftOperator) -> int:
    return max(_needed_versions(operator), default=1)


def _needed_versions(operator: DraftOperator) -> Iterator[int]:
    code, options, x = operator.code, operator.options, main_operand(operator)
    if x is None or x.dtype is None:
        return
    typed = (x, *operator.outputs) if code == "CAST" else (x,)
    yield from (_BY_TYPE.get(code, {}).get(str(wire.dtype), 1) for wire in typed)
    if len(x.shape) > 4:
        yield _FOR_RANK_5.get(code, 1)
    if code in _FOR_INT4_WEIGHTS and operator.operand(1).dtype is INT4:
        yield _FOR_INT4_WEIGHTS[code]
    if code in _FOR_DYNAMIC_RANGE and x.dtype.is_float and (weight := operator.operand(1)).dtype in (INT4, INT8):
        yield _FOR_DYNAMIC_RANGE[code][weight.scaling is None or weight.scaling.is_per_channel]
        yield 9 if options.get("asymmetric_quantize_inputs") else 1
    if code == "BROADCAST_TO" or (code == "QUANTIZE" and operator.outputs[0].dtype is INT16):
        yield 2
    elif code == "DEQUANTIZE" and x.scaling and x.scaling.is_per_channel:
        yield 5
    elif code == "CONV_2D" and x.shape[-1] != operator.operand(1).shape[-1]:
        yield 6
    elif code == "DEPTHWISE_CONV_2D" and max(options["dilation_h_factor"], options["dilation_w_factor"]) > 1:
        yield 2
    elif code == "FULLY_CONNECTED":
        yield 6 if operator.inputs[2] is None else 5 if options["keep_num_dims"] else 1
    elif code == "TRANSPOSE_CONV" and len(operator.inputs) > 3:
        yield 3
    elif code == "GATHER" and options["batch_dims"]:
        yield 5
    elif (
        code.startswith("RESIZE")
        and (options["half_pixel_centers"] or ("NEAREST" in code and options["align_corners"]))
    ) or (code == "MUL" and x.dtype is INT8 and _multiplier(operator) >= 1):
        yield 3


def _multiplier(product: DraftOperator) -> float:
    left, right, result = (
        wire.scaling.scales[0] if wire.scaling else 1 for wire in (*product.operands, *product.outputs)
    )
    return left * right / result
