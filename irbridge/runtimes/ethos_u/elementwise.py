"""Runs the elementwise operations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.ir import Array
from irbridge.runtimes.ethos_u.activation import finish
from irbridge.runtimes.ethos_u.feature_maps import element_type, load, output_shape, zero_point
from irbridge.runtimes.ethos_u.machine import Machine
from irbridge.runtimes.ethos_u.scaling import Scale, output_rounding, register_scale, wrapped


def _quotient(x: Array, y: Array) -> Array:
    if not y.all():
        raise UnsupportedError("it divides by zero, and what the NPU then gives is not established")
    return np.sign(x) * np.sign(y) * (np.abs(x) // np.abs(y))


def _comparison(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """True has every bit set, so that it can serve as a mask."""
    return lambda x, y: -function(x, y).astype(np.int64)


_UNARY: dict[str, Callable[[Array], Array]] = {
    "ABS": np.abs,
    "NOT": np.invert,
    "CLZ": lambda x: np.where(x < 0, 0, 32 - np.frexp(x)[1].astype(np.int64)),
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": _quotient,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "AND_NOT": lambda x, y: x & ~y,
    "CMP_EQ": _comparison(np.equal),
    "CMP_NE": _comparison(np.not_equal),
    "CMP_GE": _comparison(np.greater_equal),
    "CMP_GT": _comparison(np.greater),
}
_SHIFTS = ("SHL", "SHR", "LSR")
_U55_SCALED = ("ADD", "SUB", "MUL", "ABS")


def elementwise(m: Machine) -> None:
    kind = m.registers.mode("ELEMENTWISE")
    result = _on_u85(m, kind) if m.is_u85 else _on_u55(m, kind)
    finish(m, np.broadcast_to(result, output_shape(m)))


def _on_u55(m: Machine, kind: str) -> Array:
    r, x = m.registers, load(m, "IFM", output_shape(m))
    if kind == "LRELU":
        return np.where(x < 0, register_scale(m, "OFM_SCALE").applied(x), x)
    if kind in _UNARY:
        result = _UNARY[kind](x)
    else:
        y = _operand(m, "IFM2", "IFM2_SCALAR")
        x, y = (y, x) if r["IFM2_BROADCAST.swapped"] else (x, y)
        if kind in _SHIFTS:
            return _shifted(m, kind, x, y)
        result = _BINARY[kind](*(_u55_terms(m, x, y) if kind in ("ADD", "SUB") else (x, y)))
    return _output_scale(m, kind).applied(result) if kind in _U55_SCALED else result


def _u55_terms(m: Machine, a: Array, b: Array) -> tuple[Array, Array]:
    """Scales both terms by 16-bit integers, or one by a 32-bit fraction and the other by a fixed left shift."""
    r, size = m.registers, element_type(m, "IFM").itemsize
    if size > 2:
        return a, b
    if (mode := r.mode("IFM_PRECISION.scaling")) == "BOTH_16":
        return a * (r["OPA_SCALE"] & 0xFFFF), b * r["OPB_SCALE"]
    shift = 20 if size == 1 else 15
    scale = Scale(
        multiplier=r["OPA_SCALE"],
        shift=r["OPA_SCALE.shift"],
        rounding=r.mode("IFM_PRECISION.rounding"),
        early_shift=shift,
    )
    return (scale.applied(a), b << shift - 1) if mode == "A_32" else (a << shift - 1, scale.applied(b))


def _on_u85(m: Machine, kind: str) -> Array:
    is_scaled = kind not in ("MUL", "DIV") and element_type(m, "IFM").itemsize <= 2

    def scaled(x: Array, name: str) -> Array:
        return register_scale(m, name).applied(x) if is_scaled else x

    x = _operand(m, "IFM", "OP_SCALAR")
    if kind == "LRELU":
        result = np.where(x < 0, scaled(x, "IFM2_SCALE"), scaled(x, "IFM_SCALE"))
    elif kind in _UNARY:
        result = _UNARY[kind](scaled(x, "IFM_SCALE"))
    else:
        x, y = scaled(x, "IFM_SCALE"), scaled(_operand(m, "IFM2", "OP_SCALAR"), "IFM2_SCALE")
        if kind in _SHIFTS:
            return _shifted(m, kind, x, y)
        result = _BINARY[kind](x, y)
    return result if kind == "DIV" else _output_scale(m, kind).applied(result)


def _operand(m: Machine, name: str, scalar_register: str) -> Array:
    """Reads an operand that may be a number in a register, or broadcast along the height, the width or the depth."""
    r = m.registers
    if r[f"{name}_BROADCAST.scalar"]:
        return np.full((1, 1, 1), r[scalar_register]).astype(element_type(m, name)).astype(np.int64) - zero_point(
            m, name
        )
    height, width, depth = (1 if r[f"{name}_BROADCAST"] >> at & 1 else n for at, n in enumerate(output_shape(m)))
    return load(m, name, (height, width, depth))


def _output_scale(m: Machine, kind: str) -> Scale:
    """Only the shift applies to a product of 32-bit operands, and on an Ethos-U55 to any result of them."""
    scale = register_scale(m, "OFM_SCALE")
    is_shift_only = element_type(m, "IFM").itemsize > 2 and (kind == "MUL" or not m.is_u85)
    return replace(scale, multiplier=1) if is_shift_only else scale


def _shifted(m: Machine, kind: str, x: Array, amount: Array) -> Array:
    if amount.min() < 0 or amount.max() > (63 if kind == "SHR" else 31):
        raise InvalidModelError(f"it shifts by {amount.min() if amount.min() < 0 else amount.max()} bits")
    if kind == "SHL":
        return wrapped(x << amount, 32)
    if kind == "LSR":
        return (x & (1 << 8 * element_type(m, "IFM").itemsize) - 1) >> amount
    return Scale(multiplier=1, shift=amount, rounding=output_rounding(m)).applied(x + np.zeros_like(amount))
