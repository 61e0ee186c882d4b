"""Defines the ops that compute each element from those at the same place. Operands have one rank, and broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from irbridge.ir.dtypes import BOOL, Array, DType
from irbridge.ir.op import Op, Operand, SignUse
from irbridge.ir.types import TensorType, TypeRuleError, broadcast_shapes, require

if TYPE_CHECKING:
    from irbridge.build.builder import Builder
    from irbridge.ir.graph import Value

FLOATS, INTEGERS, NUMBERS, BOOLS, ANY = "f", "iu", "iuf", "b", "biuf"


class Elementwise(Op):
    """An elementwise op. All its operands have one element type, whose kind is among `kinds`."""

    is_elementwise = True
    kinds: ClassVar[str] = FLOATS
    arity: ClassVar[int] = 1
    gives_bool: ClassVar[bool] = False
    function: ClassVar[Callable[..., Any]]

    def infer(self, *operands: Any, **_: Any) -> TensorType:
        if len(operands) != self.arity:
            raise TypeRuleError(f"{self.name} takes {self.arity} operands, not {len(operands)}")
        result = operands[0]
        if result.dtype.kind not in self.kinds:
            raise TypeRuleError(f"{self.name} does not take {result.dtype}")
        for other in operands[1:]:
            if other != result:
                if other.dtype is not result.dtype or other.rank != result.rank:
                    raise TypeRuleError(f"{self.name} needs operands of one type and rank, not {result} and {other}")
                result = result.with_shape(broadcast_shapes(result.shape, other.shape))
        return result.with_dtype(BOOL) if self.gives_bool else result

    def evaluate(self, *operands: Any, **_: Any) -> Array:
        return type(self).function(*operands)

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return self


class Binary(Elementwise):
    kinds = NUMBERS
    arity = 2
    neutral: ClassVar[float | None] = None
    """The second operand that leaves the first as it is. Among floats, the sign of a zero counts."""
    commutes: ClassVar[bool] = False

    def neutral_in(self, dtype: DType) -> float | None:
        return self.neutral

    def simplify(self, b: Builder, x: Value, y: Value) -> Value | None:
        neutral = self.neutral_in(x.dtype)
        for kept, other in ((x, y), (y, x))[: 1 + self.commutes] if neutral is not None else ():
            if _is_exactly(other, neutral) and broadcast_shapes(x.shape, y.shape) == kept.shape:
                return kept
        return None


class Abs(Elementwise):
    ignores_zero_sign = True
    kinds, function = NUMBERS, np.abs


class Neg(Elementwise):
    is_modular = True
    on_unsigned = SignUse.WRAPPING
    kinds, function = NUMBERS, np.negative


class Sign(Elementwise):
    result_range = -1, 1
    is_discontinuous = True
    kinds, function = NUMBERS, np.sign


class Ceil(Elementwise):
    is_rounding = is_discontinuous = True
    function = np.ceil


class Floor(Elementwise):
    is_rounding = is_discontinuous = True
    function = np.floor


class Round(Elementwise):
    """Rounds to the nearest integer, and halves to the even neighbour."""

    is_rounding = is_discontinuous = True
    function = np.rint


class Trunc(Elementwise):
    is_rounding = is_discontinuous = True
    function = np.trunc


class Exp(Elementwise):
    ignores_zero_sign = True
    function = np.exp


class Log(Elementwise):
    function = np.log


class Reciprocal(Elementwise):
    function = np.reciprocal

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x.operands[0] if x.made_by(Reciprocal) else None


class Sqrt(Elementwise):
    function = np.sqrt


class Rsqrt(Elementwise):
    def evaluate(self, x: Array) -> Array:
        return 1 / np.sqrt(x)


class Sin(Elementwise):
    result_range = -1, 1
    function = np.sin


class Cos(Elementwise):
    ignores_zero_sign = True
    result_range = -1, 1
    function = np.cos


class Tan(Elementwise):
    function = np.tan


class Asin(Elementwise):
    function = np.arcsin


class Acos(Elementwise):
    function = np.arccos


class Atan(Elementwise):
    function = np.arctan


class Sinh(Elementwise):
    function = np.sinh


class Cosh(Elementwise):
    ignores_zero_sign = True
    function = np.cosh


class Tanh(Elementwise):
    result_range = -1, 1
    function = np.tanh


class Asinh(Elementwise):
    function = np.arcsinh


class Acosh(Elementwise):
    function = np.arccosh


class Atanh(Elementwise):
    function = np.arctanh


class IsNan(Elementwise):
    gives_bool, function = True, np.isnan


class Not(Elementwise):
    kinds, function = BOOLS, np.logical_not

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x.operands[0] if x.made_by(Not) else None


class BitNot(Elementwise):
    is_modular = True
    on_unsigned = SignUse.NONE
    kinds, function = INTEGERS, np.invert


class CountLeadingZeros(Elementwise):
    on_unsigned = SignUse.NONE
    depends_on_type = True
    kinds = INTEGERS

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.bits <= 32, "leading zeros are counted in at most 32 bits")
        return super().infer(x)

    def evaluate(self, x: Array) -> Array:
        return x.itemsize * 8 - np.frexp(_unsigned(x).astype(np.float64))[1]


class Add(Binary):
    """Adds its operands. Integer arithmetic that overflows has no defined result, here and in the other ops."""

    is_modular = True
    on_unsigned = SignUse.WRAPPING
    neutral, commutes, function = -0.0, True, np.add


class Sub(Binary):
    is_modular = True
    on_unsigned = SignUse.WRAPPING
    neutral, function = 0, np.subtract


class Mul(Binary):
    is_modular = True
    on_unsigned = SignUse.WRAPPING
    neutral, commutes, function = 1, True, np.multiply


class Div(Binary):
    """Divides its operands. An integer quotient is truncated toward zero."""

    is_division = True
    neutral = 1

    def evaluate(self, x: Array, y: Array) -> Array:
        return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


class FloorDiv(Binary):
    is_division = is_discontinuous = True

    def evaluate(self, x: Array, y: Array) -> Array:
        return np.floor(x / y) if x.dtype.kind == "f" else x // y


class Mod(Binary):
    """Computes the remainder with the divisor's sign, as Python's % does."""

    is_division = is_discontinuous = True
    function = np.mod


class Remainder(Binary):
    """Computes the remainder with the dividend's sign, as C's fmod does."""

    is_division = is_discontinuous = True
    function = np.fmod


class Pow(Binary):
    """Computes powers as C does, so a negative base takes whole exponents. A fractional integer result is truncated."""

    neutral = 1

    def evaluate(self, x: Array, y: Array) -> Array:
        if x.dtype.kind == "f":
            return np.power(x, y)
        return np.where((y >= 0) | (np.abs(x) == 1), np.power(x, np.abs(y)), 0)


class Maximum(Binary):
    compares_only = True
    ignore_nan: bool = False

    def evaluate(self, x: Array, y: Array) -> Array:
        return np.fmax(x, y) if self.ignore_nan else np.maximum(x, y)

    def neutral_in(self, dtype: DType) -> float | None:
        return dtype.range[0] if dtype.is_integer else None


class Minimum(Binary):
    compares_only = True
    ignore_nan: bool = False

    def evaluate(self, x: Array, y: Array) -> Array:
        return np.fmin(x, y) if self.ignore_nan else np.minimum(x, y)

    def neutral_in(self, dtype: DType) -> float | None:
        return dtype.range[1] if dtype.is_integer else None


class And(Binary):
    kinds, neutral, commutes, function = BOOLS, 1, True, np.logical_and


class Or(Binary):
    kinds, neutral, commutes, function = BOOLS, 0, True, np.logical_or


class Xor(Binary):
    kinds, function = BOOLS, np.logical_xor


class BitAnd(Binary):
    is_modular = True
    on_unsigned = SignUse.NONE
    kinds, function = INTEGERS, np.bitwise_and


class BitOr(Binary):
    is_modular = True
    on_unsigned = SignUse.NONE
    kinds, function = INTEGERS, np.bitwise_or


class BitXor(Binary):
    is_modular = True
    on_unsigned = SignUse.NONE
    kinds, function = INTEGERS, np.bitwise_xor


class ShiftLeft(Binary):
    """Shifts left, dropping the bits that leave the type. In all shifts, the amount lies in [0, bits)."""

    is_modular = True
    on_unsigned = SignUse.NONE
    kinds, function = INTEGERS, np.left_shift


class ShiftRight(Binary):
    """Computes floor(x / 2**y). With `round`, it adds the last bit that was shifted out."""

    kinds = INTEGERS
    round: bool = False

    def evaluate(self, x: Array, y: Array) -> Array:
        return (x >> y) + ((y > 0) & (x >> (np.maximum(y, 1) - 1)) & 1) if self.round else x >> y


class LogicalShiftRight(Binary):
    """Shifts zeros in, whatever the sign."""

    on_unsigned = SignUse.NONE
    depends_on_type = True
    kinds = INTEGERS

    def evaluate(self, x: Array, y: Array) -> Array:
        return _unsigned(x) >> _unsigned(y)


class Equal(Binary):
    is_comparison = is_discontinuous = True
    on_unsigned = SignUse.NONE
    kinds, gives_bool, function = ANY, True, np.equal


class Greater(Binary):
    is_comparison = is_discontinuous = True
    on_unsigned = SignUse.ORDER
    gives_bool, function = True, np.greater


class GreaterEqual(Binary):
    is_comparison = is_discontinuous = True
    on_unsigned = SignUse.ORDER
    gives_bool, function = True, np.greater_equal


class Select(Elementwise):
    """Takes a condition and two values, and selects from the first where the condition is true."""

    moves_data, function = True, np.where

    def data_operands(self, operands: Sequence[Operand]) -> Sequence[Operand]:
        return operands[1:]

    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        require(condition.dtype is BOOL, "the condition must be bool")
        if x.dtype is not y.dtype or not condition.rank == x.rank == y.rank:
            raise TypeRuleError(f"cannot select between {x} and {y} by {condition}")
        return x.with_shape(broadcast_shapes(condition.shape, x.shape, y.shape))

    def simplify(self, b: Builder, condition: Value, x: Value, y: Value) -> Value | None:
        if condition.const is None or (flags := condition.array()).any() != flags.all():
            return None
        return b.broadcast(x if flags.any() else y, broadcast_shapes(condition.shape, x.shape, y.shape))


def _is_exactly(x: Value, number: Any) -> bool:
    given = x.scalar()
    return given is not None and given == number and not (x.dtype.is_float and np.signbit(given) != np.signbit(number))


def _unsigned(x: Array) -> Array:
    return x.astype(f"u{x.itemsize}")
