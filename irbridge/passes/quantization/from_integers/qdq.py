"""Chooses scales for 8-bit tensors, and builds the Quantize and Dequantize around them."""

from __future__ import annotations

import math

import numpy as np

from irbridge.build.rewrite import Rewriter
from irbridge.ir import DType, Shape, Value
from irbridge.ir.dtypes import INT8, UINT8
from irbridge.passes.quantization.core.parameters import QuantParams, with_sign_of

SCALE_SLACK = 2.0**-20
"""Scales that differ by this share count as one."""
_FREE_SCALE, _WIDEST_RATIO = 1 / 32, 2.0**24


def is_quantized(x: Value) -> bool:
    return x.dtype in (INT8, UINT8)


def _excess(dtype: DType) -> int:
    return 128 if dtype is INT8 else 0


class ScaleRatios:
    """Integer arithmetic fixes only ratios of scales, and any choice gives the same quantised values.

    But runtimes fuse best where a tensor is dequantised as it was quantised. So the ratios are kept where they do not
    contradict each other, in a union-find whose element None has the scale 1.
    """

    def __init__(self) -> None:
        self._links: dict[Value | None, tuple[Value | None, float]] = {}

    def _root(self, x: Value | None) -> tuple[Value | None, float]:
        root, ratio = x, 1.0
        while root in self._links:
            root, step = self._links[root]
            ratio *= step
        if root is not x:
            self._links[x] = root, ratio
        return root, ratio

    def tie(self, x: Value, ratio: float, other: Value | None) -> None:
        """The scale of x is this many times the other's."""
        (mine, a), (theirs, c) = self._root(x), self._root(other)
        link = ratio * c / a
        if mine is theirs or not 1 / _WIDEST_RATIO < link < _WIDEST_RATIO:
            return
        if theirs is None or (mine is not None and theirs is not other):
            self._links[mine] = theirs, link
        else:
            self._links[theirs] = mine, 1 / link

    def of(self, x: Value) -> float:
        root, ratio = self._root(x)
        scale = ratio if root is None else ratio * _FREE_SCALE
        return float(np.float32(scale)) if 1 / _WIDEST_RATIO < scale < _WIDEST_RATIO else _FREE_SCALE


class QdqBuilder:
    """Builds one graph's quantised tensors. It takes values as they were before the rewrite.

    Between ops they are all uint8, for which runtimes have the most kernels. A signed form is made from that, and is
    dropped again unless something else needs it.
    """

    def __init__(self, b: Rewriter, scales: ScaleRatios) -> None:
        self.b, self.scales = b, scales
        self._unsigned: dict[Value, Value] = {}
        self._before_reshape: dict[Value, Value] = {}

    def _dequantize(self, x: Value, scale: float, zero_point: int) -> Value:
        return QuantParams(x.dtype, scale, zero_point).dequantize(self.b, x)

    def _quantize(self, x: Value, scale: float, zero_point: int, dtype: DType = UINT8) -> Value:
        return QuantParams(dtype, scale, zero_point).quantize(self.b, x)

    def _as_unsigned(self, x: Value, scale: float, zero_point: int) -> Value:
        if x in self._unsigned or x.dtype is UINT8:
            return self._unsigned.get(x) or self.b.current(x)
        if x.const is not None:
            return with_sign_of(self.b, x, UINT8)
        return self._quantize(self._dequantize(self.b.current(x), scale, zero_point), scale, zero_point + 128)

    def _reshaped(self, x: Value, shape: Shape, scale: float, zero_point: int) -> Value:
        x = x if x.shape == shape else self._before_reshape.get(x, x)
        if x.shape == shape:
            return x
        result = self._quantize(self.b.reshape(self._dequantize(x, scale, zero_point), shape), scale, zero_point)
        self._before_reshape[result] = x
        return result

    def real(self, x: Value, scale: float, zero_point: int, shape: Shape | None = None) -> Value:
        """Builds scale * (x - zero_point), perhaps in another shape."""
        own = self.scales.of(x)
        quantized, moved = self._as_unsigned(x, own, zero_point), zero_point + _excess(x.dtype)
        quantized = quantized if shape is None else self._reshaped(quantized, shape, own, moved)
        return self._dequantize(quantized, own if math.isclose(own, scale, rel_tol=SCALE_SLACK) else scale, moved)

    def quantized(self, real: Value, scale: float, zero_point: int, result: Value) -> Value:
        """Builds the replacement for `result`, whose shape the real values need not have."""
        return self._standing_for(
            result, self._quantize(real, scale, zero_point + _excess(result.dtype)), scale, zero_point
        )

    def reshaped(self, x: Value, zero_point: int, result: Value) -> Value:
        scale = self.scales.of(result)
        return self._standing_for(result, self._as_unsigned(x, scale, zero_point), scale, zero_point)

    def _standing_for(self, result: Value, quantized: Value, scale: float, zero_point: int) -> Value:
        moved = zero_point + _excess(result.dtype)
        quantized = self._unsigned[result] = self._reshaped(quantized, result.shape, scale, moved)
        if result.dtype is UINT8:
            return quantized
        return self._quantize(self._dequantize(quantized, scale, moved), scale, zero_point, INT8)
