"""Checks the number, ranks and types of an operator's operands, by the rules of the file's version."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

from irbridge.formats.tosa import signatures
from irbridge.formats.tosa.records import DTYPES
from irbridge.formats.tosa.signatures import Operand, Signature
from irbridge.frontends.tosa.call import Call
from irbridge.frontends.tosa.declarations import SHAPE
from irbridge.frontends.tosa.generations import CANDIDATE, Release
from irbridge.ir import dtypes
from irbridge.ir.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, DType
from irbridge.ir.types import TypeRuleError

_Kind = tuple[DType, int | None]
"""This pairs an element type with a rank, if that is known."""
_SHAPE_ARITHMETIC = "ADD SUB MUL DIV DIV_CEIL DIV_FLOOR MOD MAX MIN"
_OUTSIDE_1_0 = {
    "FULLY_CONNECTED": (
        "input:in2 weight:weight2 bias:out1 input_zp:in1 weight_zp:weight1 -> output:out2 acc",
        "CONV2D",
    ),
    "ARGMIN": ("input:in+ -> output:INT32", "ARGMAX"),
    "MATMUL_T": ("A:in3 B:in3 A_zp:in1 B_zp:in1 -> output:out3", "MATMUL"),
    "ROW_GATHER": ("values:in3 indices:INT32/2 row_count:INT32/1 -> output:in3", "GATHER"),
    "MAX_POOL2D_ADAPTIVE": ("input:in4 kernel:SHAPE stride:SHAPE pad:SHAPE -> output:in4", "MAX_POOL2D"),
    "AVG_POOL2D_ADAPTIVE": (
        "input:in4 input_zp:in1 output_zp:in1 kernel:SHAPE stride:SHAPE pad:SHAPE -> output:in4 acc",
        "AVG_POOL2D",
    ),
    "DIM": ("input:in+ -> output:SHAPE", "IDENTITY"),
    "SLICE_SHAPE": ("input:SHAPE start:INT32/1 size:INT32/1 -> output:SHAPE", "CONST_SHAPE"),
    "ASSERT_EQUAL_SHAPE": ("input1:SHAPE input2:SHAPE ->", "CONST_SHAPE"),
    "VARIABLE": ("->", "CONST_SHAPE"),
    **{
        f"{op}_SHAPE": ("input:SHAPE -> output:SHAPE", "CONST_SHAPE")
        for op in ("CONCAT", "EXP2", "LOG2_CEIL", "LOG2_FLOOR")
    },
    **{f"{op}_SHAPE": ("input1:SHAPE input2:SHAPE -> output:SHAPE", "CONST_SHAPE") for op in _SHAPE_ARITHMETIC.split()},
}
"""For each operator of another version, this gives its operands and the 1.0 operator whose types it takes."""
_SIGNED = {dtypes.UINT8: INT8, dtypes.UINT16: dtypes.INT16}
_FIXED_TYPES = DTYPES | {"SHAPE": SHAPE}
_ANY_TYPE_SINCE_1_1 = ("CAST", "GATHER", "SCATTER", "ROW_GATHER", "SELECT", "ARGMAX", "ARGMIN", "MATMUL", "MATMUL_T")


@cache
def _signature(op: str) -> Signature:
    if op not in _OUTSIDE_1_0:
        return signatures.signature(op)
    operands, like = _OUTSIDE_1_0[op]
    return signatures.parse_signature(operands, "")._replace(legal=signatures.signature(like).legal)


def check_signature(call: Call) -> None:
    inputs = tuple([(x.dtype, len(x.shape)) for x in call.operands])
    if call.op in ("CONCAT", "CONCAT_SHAPE"):
        inputs = tuple(dict.fromkeys(inputs))
        if len(inputs) > 1:
            raise TypeRuleError("its inputs must all have one type and one rank")
    outputs = tuple([(y.dtype, None if y.shape is None else len(y.shape)) for y in call.results])
    _check(call.op, call.generation.release, inputs, outputs, call.attributes.get("acc_type"))


@lru_cache(maxsize=1024)
def _check(op: str, release: Release, inputs: Sequence[_Kind], outputs: Sequence[_Kind], acc: str | None) -> None:
    signature, bound = _signature(op), dict[str, DType]()
    for side, operands, kinds in (("input", signature.inputs, inputs), ("output", signature.outputs, outputs)):
        if len(kinds) != len(operands):
            raise TypeRuleError(f"it must have {len(operands)} {side}(s), not {len(kinds)}")
        for operand, (dtype, rank) in zip(operands, kinds):
            _check_rank(operand, rank, release)
            _bind(operand, dtype, bound, op, release)
    if "acc" in signature.variables:
        bound["acc"] = DTYPES.get(acc or "", dtypes.UNKNOWN)
    if not _is_legal(op, signature, tuple(bound.values()), release):
        listed = ", ".join(f"{variable} {dtype}" for variable, dtype in bound.items())
        raise TypeRuleError(f"it does not take the types: {listed}")


def _check_rank(operand: Operand, rank: int | None, release: Release) -> None:
    if rank is not None and operand.rank not in (None, rank):
        raise TypeRuleError(f"{operand.name} must have rank {operand.rank}, not {rank}")
    if rank is not None and rank < operand.least_rank and release >= (1, 0):
        raise TypeRuleError(f"{operand.name} must have a rank of at least {operand.least_rank}")


def _bind(operand: Operand, dtype: DType, bound: dict[str, DType], op: str, release: Release) -> None:
    expected = _FIXED_TYPES.get(operand.type) or bound.setdefault(operand.type, dtype)
    if dtype is expected or (release < (1, 0) and operand.type == "SHAPE" and dtype is INT32):
        return
    is_wide_index = operand.type == "INT32" and dtype is INT64
    mixes_fp8 = op.startswith("MATMUL") and dtype.is_float and expected.is_float and dtype.bits == expected.bits == 8
    if not (release > (1, 0) and (is_wide_index or mixes_fp8)):
        wanted = "a shape" if operand.type == "SHAPE" else expected
        raise TypeRuleError(f"{operand.name} must be {wanted}, not {dtype}")


def _is_legal(op: str, signature: Signature, types: tuple[DType, ...], release: Release) -> bool:
    """Before 1.0, converters wrote integers and floats of any width. The draft of 1.1 adds int64, and more rows."""
    if types in signature.legal or release == (1, 0):
        return types in signature.legal
    if release == CANDIDATE:
        return tuple(_SIGNED.get(dtype, dtype) for dtype in types) in signature.legal
    if release < CANDIDATE:
        return op == "CAST" or _families(types) in map(_families, signature.legal)
    if op in _ANY_TYPE_SINCE_1_1:
        return not op.startswith("MATMUL") or (types[0].is_float and types[1] is FLOAT32)
    return any(
        tuple(narrow if dtype is INT64 else dtype for dtype in types) in signature.legal for narrow in (INT32, INT8)
    )


def _families(types: tuple[DType, ...]) -> tuple[int, ...]:
    return tuple(-1 if dtype is BOOL else int(dtype.is_float) for dtype in types)
