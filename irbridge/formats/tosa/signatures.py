"""Lists the operands of each TOSA 1.0 operator, and its legal types with their profiles and extensions.

These are the facts of specification 1.0.2. Profiles and extensions are spelled as in Arm's `tosa-opt`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from irbridge.formats.tosa.records import DTYPES, Operator, TensorRecord
from irbridge.ir.dtypes import DType

PROFILES = ("pro_int", "pro_fp")


class Operand(NamedTuple):
    """An input or output. `type` is one of the signature's variables, the name of a fixed type, or "SHAPE"."""

    name: str
    type: str
    least_rank: int
    rank: int | None


class Signature(NamedTuple):
    """`legal` maps the types of the `variables`, in their order, to what they need. Either profile will do for none.

    The variable "acc" is the attribute `acc_type`. CONCAT repeats its one input; CUSTOM and control flow list none.
    """

    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    variables: tuple[str, ...]
    legal: dict[tuple[DType, ...], frozenset[str]]


def _casts(sources: str, results: str) -> str:
    return " ".join(f"{a},{b}" for a in sources.split() for b in results.split() if a != b)


def _convolution(rank: int) -> str:
    return f"input:in{rank} weight:weight{rank} bias:out1 input_zp:in1 weight_zp:weight1 -> output:out{rank} acc"


# An operand is name:type, then its rank, or + for a rank of at least 1. A row lists the types of the variables.
# It needs what follows the colon, if there is one; otherwise the extension of each of its types that has one,
# or else the profile of its types.
_INTS, _FLOATS, _FP8 = "INT8 INT16 INT32", "FP16 BF16 FP32", "FP8E4M3 FP8E5M2"
_ANY_PROFILE_INTS = "INT8: INT16: INT32:"
_MOVABLE = f"BOOL {_INTS} {_FP8} {_FLOATS}"
_UNARY, _BINARY = "input:in -> output:in", "input1:in input2:in -> output:in"
_ALONG_AXIS = "input:in+ -> output:in+"
_CONVOLVED = """INT8,INT8,INT32,INT32 INT8,INT4,INT32,INT32 INT16,INT8,INT48,INT48 FP8E4M3,FP8E4M3,FP16,FP16
    FP8E5M2,FP8E5M2,FP16,FP16 FP16,FP16,FP16,FP16 FP16,FP16,FP16,FP32 BF16,BF16,BF16,FP32 FP32,FP32,FP32,FP32"""
_VARIABLE_TYPES = "INT8:pro_int,variable FP16:pro_fp,variable FP32:pro_fp,variable"
_TABLE = {
    "ARGMAX": ("input:in+ -> output:INT32", f"INT8 INT16:int16 {_FP8} {_FLOATS}"),
    "AVG_POOL2D": (
        "input:in4 input_zp:in1 output_zp:in1 -> output:in4 acc",
        "INT8,INT32 INT16,INT32:int16 FP8E4M3,FP16 FP8E5M2,FP16 FP16,FP16 FP16,FP32 BF16,FP32 FP32,FP32",
    ),
    "CONV2D DEPTHWISE_CONV2D TRANSPOSE_CONV2D": (_convolution(4), _CONVOLVED),
    "CONV3D": (_convolution(5), _CONVOLVED),
    "FFT2D": ("input_real:in3 input_imag:in3 -> output_real:in3 output_imag:in3", "FP32:fft"),
    "RFFT2D": ("input:in3 -> output_real:in3 output_imag:in3", "FP32:fft"),
    "MATMUL": (
        "A:in3 B:in3 A_zp:in1 B_zp:in1 -> output:out3",
        "INT8,INT32 INT16,INT48 FP8E4M3,FP16 FP8E5M2,FP16 FP16,FP16 FP16,FP32 BF16,FP32 FP32,FP32",
    ),
    "MAX_POOL2D": ("input:in4 -> output:in4", f"INT8 INT16:int16 {_FP8} {_FLOATS}"),
    "CLAMP": (_UNARY, f"INT8 INT16:int16 {_FLOATS}"),
    "ERF SIGMOID TANH CEIL COS EXP FLOOR LOG RECIPROCAL RSQRT SIN": (_UNARY, _FLOATS),
    "ADD SUB": (_BINARY, f"INT32: {_FLOATS}"),
    "ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR": (_BINARY, _INTS),
    "INTDIV": (_BINARY, "INT32:"),
    "LOGICAL_AND LOGICAL_OR LOGICAL_XOR": (_BINARY, "BOOL"),
    "LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT": (_BINARY, _ANY_PROFILE_INTS),
    "MAXIMUM MINIMUM": (_BINARY, f"INT32 {_FLOATS}"),
    "MUL": (
        "input1:in input2:in shift:INT8/1 -> output:out",
        "INT8,INT32 INT16,INT32 INT32,INT32: FP16,FP16 BF16,BF16 FP32,FP32",
    ),
    "POW": (_BINARY, _FLOATS),
    "TABLE": ("input:in table:in1 -> output:out", "INT8,INT8 INT16,INT32:int16"),
    "ABS": (_UNARY, f"INT32 {_FLOATS}"),
    "BITWISE_NOT": (_UNARY, _INTS),
    "CLZ": (_UNARY, "INT32"),
    "LOGICAL_NOT": (_UNARY, "BOOL"),
    "NEGATE": ("input:in input_zp:in1 output_zp:in1 -> output:in", f"{_INTS} {_FLOATS}"),
    "SELECT": ("condition:BOOL input2:in input3:in -> output:in", f"BOOL {_INTS} {_FLOATS}"),
    "EQUAL GREATER GREATER_EQUAL": ("input1:in input2:in -> output:BOOL", f"INT32 {_FLOATS}"),
    "REDUCE_ALL REDUCE_ANY": (_ALONG_AXIS, "BOOL"),
    "REDUCE_MAX REDUCE_MIN": (_ALONG_AXIS, f"{_INTS} {_FLOATS}"),
    "REDUCE_PRODUCT": (_ALONG_AXIS, _FLOATS),
    "REDUCE_SUM": (_ALONG_AXIS, f"INT32 {_FLOATS}"),
    "CONCAT": (_ALONG_AXIS, f"{_MOVABLE} INT16:int16"),
    "PAD": ("input:in+ padding:SHAPE pad_const:in1 -> output:in+", _MOVABLE),
    "RESHAPE": ("input:in shape:SHAPE -> output:in", _MOVABLE),
    "REVERSE TRANSPOSE": (_ALONG_AXIS, _MOVABLE),
    "SLICE": ("input:in+ start:SHAPE size:SHAPE -> output:in+", _MOVABLE),
    "TILE": ("input:in+ multiples:SHAPE -> output:in+", _MOVABLE),
    "GATHER": ("values:in3 indices:INT32/2 -> output:in3", f"{_INTS} {_FP8} {_FLOATS}"),
    "SCATTER": ("values_in:in3 indices:INT32/2 input:in3 -> values_out:in3", f"{_INTS} {_FP8} {_FLOATS}"),
    "RESIZE": (
        "input:in4 scale:SHAPE offset:SHAPE border:SHAPE -> output:out4",
        "INT8,INT32 INT8,INT8 INT16,INT48 INT16,INT16:int16 FP16,FP16 BF16,BF16 FP32,FP32",
    ),
    "CAST": (
        "input:in -> output:out",
        f"""{_casts(f"BOOL {_INTS}", f"BOOL {_INTS}")} {_casts(f"{_INTS} {_FP8} FP32", _FLOATS)}
            {_casts(_FLOATS, f"{_INTS} {_FP8} FP32")}""",
    ),
    "RESCALE": (
        "input:in multiplier:scale1 shift:INT8/1 input_zp:in1 output_zp:out1 -> output:out",
        " ".join(
            f"{source},{scale},{result}"
            for source in f"{_INTS} INT48".split()
            for scale in (["INT16"] if source == "INT48" else ["INT32", "INT16"])
            for result in _INTS.split()
        ),
    ),
    "CONST": ("-> output:out", f"BOOL INT4 {_ANY_PROFILE_INTS} INT48 {_FP8} {_FLOATS}"),
    "IDENTITY": (_UNARY, f"BOOL INT4 {_ANY_PROFILE_INTS} INT48 {_FP8} {_FLOATS}"),
    "VARIABLE_READ VARIABLE_WRITE": (_UNARY, _VARIABLE_TYPES),
    "CONST_SHAPE": ("-> output:SHAPE", ":"),
    "CUSTOM": ("->", ":"),
    "COND_IF WHILE_LOOP": ("->", ":controlflow"),
}
_TEXTS = {op: texts for names, texts in _TABLE.items() for op in names.split()}
OPERATORS = tuple(_TEXTS)
_EXTENSIONS = {"INT4": "int4", "INT48": "int16", "BF16": "bf16", "FP8E4M3": "fp8e4m3", "FP8E5M2": "fp8e5m2"}
_ROUNDING_EXTENSIONS = {"DOUBLE_ROUND": "doubleround", "INEXACT_ROUND": "inexactround"}


def parse_signature(operands: str, rows: str) -> Signature:
    inputs, outputs = (tuple(_operand(item) for item in side.split() if item != "acc") for side in operands.split("->"))
    variables = [*dict.fromkeys(operand.type for operand in inputs + outputs if operand.type.islower())]
    variables += ["acc"] * operands.endswith("acc")
    return Signature(inputs, outputs, tuple(variables), dict(map(_row, rows.split())))


def _operand(text: str) -> Operand:
    name, type, rank = re.findall(r"(\w+):([a-z]+|[A-Z0-9]+)/?([\d+]?)", text)[0]
    return Operand(name, type, int(rank == "+"), int(rank) if rank.isdigit() else None)


def _row(text: str) -> tuple[tuple[DType, ...], frozenset[str]]:
    listed, colon, stated = text.partition(":")
    names = [name for name in listed.split(",") if name]
    types = tuple(DTYPES[name] for name in names)
    if colon:
        return types, frozenset(filter(None, stated.split(",")))
    needs = {_EXTENSIONS[name] for name in names if name in _EXTENSIONS}
    if not needs and names != ["BOOL"]:
        needs = {"pro_fp" if any(dtype.is_float for dtype in types) else "pro_int"}
    return types, frozenset(needs)


@cache
def signature(op: str) -> Signature:
    return parse_signature(*_TEXTS[op])


def is_legal(op: str, *types: DType) -> bool:
    """Returns whether the operator takes these types for its variables."""
    return types in signature(op).legal


@cache
def _first_uses(op: str) -> tuple[tuple[int, int], ...]:
    """Finds the first operand of each type variable but "acc", as whether it is an output and its position."""
    sides = signature(op)[:2]
    places = [(operand.type, side, i) for side in (0, 1) for i, operand in enumerate(sides[side])]
    first = {type: (side, i) for type, side, i in reversed(places)}
    return tuple(first[variable] for variable in signature(op).variables if variable != "acc")


def requirements(operator: Operator, tensors: Mapping[str, TensorRecord]) -> frozenset[str] | None:
    """Returns the profiles and extensions that an operator needs, or None if its types are not legal."""
    op, sides, attributes = operator.op, (operator.inputs, operator.outputs), operator.attributes
    types = [tensors[sides[side][i]].dtype for side, i in _first_uses(op)]
    if "acc_type" in attributes:
        types.append(attributes["acc_type"])
    needs = signature(op).legal.get(tuple(types))
    if needs is not None and op == "RESCALE" and attributes["rounding_mode"] in _ROUNDING_EXTENSIONS:
        return needs | {_ROUNDING_EXTENSIONS[attributes["rounding_mode"]]}
    return needs
