"""Recognises the two paddings that TFLite's convolutions and pools have."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.ir import Dim, Shape, dims


def _is_valid(size: Dim, reach: int, stride: int, before: Dim, count: Dim) -> bool:
    return before == 0 and count == (size - reach) // stride + 1


def _is_same(size: Dim, reach: int, stride: int, before: Dim, count: Dim) -> bool:
    """SAME pads for `ceil(size / stride)` windows, with the smaller half of the padding first."""
    if count != dims.ceildiv(size, stride):
        return False
    total = (count - 1) * stride + reach - size
    return before in (dims.maximum(total, 0) // 2, dims.maximum(total // 2, 0))


def padding_of(window: ops.Windowed, spatial: Shape, kernel: Sequence[int]) -> str | None:
    """Returns "VALID" or "SAME" if that gives the op's own windows. Padding that no window reaches does not count."""
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, window.dilations)]
    befores, counts = [before for before, _ in window.pads], window.window_counts(spatial, kernel)
    for name, matches in (("VALID", _is_valid), ("SAME", _is_same)):
        if all(map(matches, spatial, reaches, window.strides, befores, counts)):
            return name
    return None


def stride_options(window: ops.Windowed) -> dict[str, int]:
    return dict(zip(("stride_h", "stride_w"), window.strides))
