"""Computes long sums, reciprocals and roots in 32-bit fixed point. "Qn" is a number with n fractional bits."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Value
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

_NEWTON_STEPS = 3


def headroom_for(length: int, most: int) -> int:
    """Returns the bits by which a sum of this many terms may exceed one of them."""
    if length > 1 << most:
        raise StaysFloat(f"it sums more than {1 << most} elements, too many for 32 bits to keep it within one step")
    return (length - 1).bit_length()


def shifted_sum(b: Builder, terms: Value, axis: int, shift: int, *, exactly: bool) -> Value:
    """Computes sum / 2**shift of terms in [0, 2**30). With `exactly`, the bits that each term loses count too."""
    high = b.apply(ops.ShiftRight(round=not exactly), terms, shift)
    if not exactly:
        return b.sum(high, [axis])
    dropped = max(2 * shift - 30, 0)
    low = b.apply(ops.ShiftRight(round=True), b.sub(terms, b.apply(ops.ShiftLeft(), high, shift)), dropped)
    return b.add(b.sum(high, [axis]), b.apply(ops.ShiftRight(round=True), b.sum(low, [axis]), shift - dropped))


def reciprocal(b: Builder, x: Value) -> Value:
    """Takes Q31 in [1/2, 1) and gives Q29. The first guess is within 1/17, and each Newton step squares that."""
    guess = b.sub(round(48 / 17 * 2**29), b.apply(ops.FixedMul(31), x, round(32 / 17 * 2**29)))
    for _ in range(_NEWTON_STEPS):
        guess = b.apply(ops.FixedMul(29), guess, b.sub(1 << 30, b.apply(ops.FixedMul(31), x, guess)))
    return guess


def reciprocal_root(b: Builder, x: Value) -> Value:
    """Takes Q31 in [1/4, 1) and gives Q29. The first guess is within 9%, and the last within 1e-7."""
    guess = b.sub(round(2.13 * 2**29), b.apply(ops.FixedMul(31), x, round(1.217 * 2**29)))
    for _ in range(_NEWTON_STEPS):
        nearly_one = b.apply(ops.FixedMul(31), x, b.apply(ops.FixedMul(30), guess, guess))
        guess = b.apply(ops.FixedMul(29), guess, b.sub(3 << 28, nearly_one))
    return guess
