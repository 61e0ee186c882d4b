"""Upgrades an operator from before 1.0, by turning attributes into operands and adding the implied ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.formats.tosa.records import TYPE_NAMES
from irbridge.frontends.tosa.call import Call
from irbridge.frontends.tosa.declarations import SHAPE, as_bytes, first_element
from irbridge.ir import DType, Value, dtypes
from irbridge.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32
from irbridge.ir.types import require

_TypeOf = Callable[[Call], DType]


def _input(index: int) -> _TypeOf:
    return lambda call: call.operands[index].dtype


def _always(dtype: DType) -> _TypeOf:
    return lambda call: dtype


_FIRST, _SECOND, _A_SHAPE = _input(0), _input(1), _always(SHAPE)
_WEIGHTED = 3, {"input_zp": _FIRST, "weight_zp": _SECOND}
_RESCALE_OPERANDS: dict[str, _TypeOf] = {
    "multiplier": lambda call: INT32 if call.attributes["scale32"] else INT16,
    "shift": _always(INT8),
    "input_zp": _FIRST,
    "output_zp": lambda call: call.result_dtype,
}
_BECAME_OPERANDS: dict[str, tuple[int, dict[str, _TypeOf]]] = {
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "FULLY_CONNECTED"), _WEIGHTED),
    "AVG_POOL2D": (1, {"input_zp": _FIRST, "output_zp": _FIRST}),
    "NEGATE": (1, {"input1_zp": _FIRST, "output_zp": _FIRST}),
    "MATMUL": (2, {"a_zp": _FIRST, "b_zp": _SECOND}),
    "MUL": (2, {"shift": _always(INT8)}),
    "TABLE": (1, {"table": _FIRST}),
    "PAD": (1, {"padding": _A_SHAPE, "pad_const": _FIRST}),
    "RESHAPE": (1, {"new_shape": _A_SHAPE}),
    "SLICE": (1, {"start": _A_SHAPE, "size": _A_SHAPE}),
    "TILE": (1, {"multiples": _A_SHAPE}),
    "RESIZE": (1, {"scale": _A_SHAPE, "offset": _A_SHAPE, "border": _A_SHAPE}),
    "RESCALE": (1, _RESCALE_OPERANDS),
}
"""This gives the number of operands that an operator always had, and the attributes that follow them in 1.0."""


def upgraded(b: Builder, call: Call) -> Call:
    if not call.operands or not call.results:
        return call
    call = call._replace(attributes=call.attributes | _implied_attributes(call))
    always, moved = _BECAME_OPERANDS.get(call.op, (0, {}))
    if not moved or len(call.operands) < always:
        return call
    operands = list(call.operands)
    for index, (key, type_of) in enumerate(moved.items(), always):
        if index < len(operands):
            stale = key.endswith("_zp") and call.attributes.get(key)
            require(not stale, f"{key} is both an operand and an attribute")
            operands[index] = _as_vector(b, operands[index])
        elif index == len(operands) and key in call.attributes:
            operands.append(_constant(b, key, call.attributes[key], type_of(call)))
    return call._replace(operands=operands)


def _as_vector(b: Builder, x: Value) -> Value:
    """Some drafts had a scalar where 1.0 has the shape [1]."""
    if x.rank:
        return x
    return b.reshape(x, (1,)) if x.const is None else b.constant(x.const.reshape((1,)), name=x.name)


def _constant(b: Builder, key: str, given: Any, dtype: DType) -> Value:
    values = np.array(given, ndmin=1)
    if dtype.is_integer and values.size:
        require(dtype.range[0] <= values.min() and values.max() <= dtype.range[1], f"{key} does not fit {dtype}")
    return b.constant(values, dtype)


def _implied_attributes(call: Call) -> dict[str, Any]:
    op, given, dtype = call.op, call.attributes, call.operands[0].dtype
    if op == "CLAMP":
        return {f"{end}_val": _bytes_of(_number(call, f"{end}_val", end), dtype) for end in ("min", "max")}
    if op == "PAD" and given:
        return {"pad_const": _number(call, "pad_const", "pad_const")}
    if op == "MUL":
        return {"shift": given.get("shift", 0)}
    if op == "RESCALE" and "double_round" in given:
        rounding = "DOUBLE_ROUND" if given["double_round"] else "SINGLE_ROUND"
        return {"rounding_mode": rounding, **_signed_zero_points(call)}
    if op == "TABLE" and "blocks" in call.generation.schema.tables["Graph"]:
        _refuse_wide_table(np.array(given["table"], np.int16))
    if _BECAME_OPERANDS.get(op) is _WEIGHTED or op == "AVG_POOL2D":
        is_given = given.get("acc_type", "UNKNOWN") != "UNKNOWN" and dtype is FLOAT16
        return {} if is_given else {"acc_type": TYPE_NAMES.get(_accumulator(call), "UNKNOWN")}
    return {}


def _signed_zero_points(call: Call) -> dict[str, int]:
    """Where a flag says that a signed tensor holds unsigned bits, 1.0 stores its zero point in the same way."""
    given, types = call.attributes, {"input": call.operands[0].dtype, "output": call.result_dtype}
    return {
        f"{side}_zp": given[f"{side}_zp"] - (1 << dtype.bits)
        for side, dtype in types.items()
        if given[f"{side}_unsigned"] and dtype.kind == "i" and given[f"{side}_zp"] > dtype.range[1]
    }


def _accumulator(call: Call) -> DType:
    """Returns the accumulator's type. Only float16 has a choice, and early converters wrote anything for the rest."""
    dtype = call.operands[0].dtype
    if dtype.is_float:
        return FLOAT16 if dtype.bits == 8 else FLOAT32
    return INT32 if call.op == "AVG_POOL2D" else call.result_dtype


def _refuse_wide_table(table: dtypes.Array) -> None:
    """Before 0.30 the entries were int32, in a file that looks the same and has no version either."""
    low, high = table[0:-1:2], table[1::2]
    if table.any() and np.array_equal(high, low >> 15):
        raise UnsupportedError("the TABLE seems to be from before TOSA 0.30, which is not supported")


def _number(call: Call, key: str, stem: str) -> float:
    """Reads a bound or a pad value, which was an int32 and a float32 up to February 2024, and bytes since."""
    given, dtype = call.attributes, call.operands[0].dtype
    if key not in given:
        return given[f"{stem}_fp" if dtype.is_float else f"{stem}_int"]
    # For some weeks the bytes of a narrow float were still those of a float32.
    is_wide = dtype.is_float and any(as_bytes(given[key], 4)[dtype.byte_count(1) :])
    return first_element(given[key], FLOAT32 if is_wide else dtype, key)


def _bytes_of(bound: float, dtype: DType) -> bytes:
    if dtype.is_integer or dtype is BOOL:
        bound = min(max(bound, dtype.range[0]), dtype.range[1])
    with np.errstate(all="ignore"):
        return dtypes.pack(np.array(bound).astype(dtype.numpy), dtype).tobytes()
