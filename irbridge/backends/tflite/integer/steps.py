"""Builds formulas of 16-bit operators, whose scales follow from bounds that hold for any data."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.tflite.integer.terms import Term, constant_term, extent, qparams_over, quantized_op
from irbridge.build.builder import Builder
from irbridge.ir import Array, ArrayTensor, Op
from irbridge.ir.dtypes import INT16

FLOOR = 1 / 128
"""RSQRT interpolates in a table, which is accurate only above this share of its input's range."""
MARGIN = 1.05
_TOP = INT16.range[1]


class Steps:
    """Builds 16-bit operators. Each is given the greatest magnitude that its result can have."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    def apply(self, op: Op, peak: float, *operands: Term) -> Term:
        qparams = qparams_over(0, peak, 16)
        return Term.exact(quantized_op(self.b, op, operands, qparams), qparams)

    def mul(self, x: Term, y: Term, peak: float) -> Term:
        return self.apply(ops.Mul(), peak, x, y)

    def constant(self, numbers: Array | float, rank: int) -> Term:
        array = np.asarray(numbers, np.float32)
        return constant_term(self.b, ArrayTensor(array.reshape((1,) * (rank - array.ndim) + array.shape)), 16)

    def raised(self, x: Term, share: float) -> Term:
        """Returns x, but no less than that share of its range."""
        return x._replace(integers=self.b.clamp(x.integers, round(share * _TOP)))

    def rough_inverse_root(self, x: Term, share: float = FLOOR) -> Term:
        """Returns about `x ** -0.5`, for an x that is first raised to that share of its range."""
        least = round(share * _TOP) * x.qparams.scale
        return self.apply(ops.Rsqrt(), MARGIN * least**-0.5, self.raised(x, share))


def peak_of(x: Term) -> float:
    return max(map(abs, extent(x.qparams)))
