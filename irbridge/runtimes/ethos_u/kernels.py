"""Runs the operations that slide a kernel over the input: convolutions and pools.

They collect results in accumulators.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.ir import Array
from irbridge.runtimes.ethos_u.activation import finish
from irbridge.runtimes.ethos_u.feature_maps import checked, load, output_shape
from irbridge.runtimes.ethos_u.machine import Machine
from irbridge.runtimes.ethos_u.scaling import channel_scales, register_scale, wrapped
from irbridge.runtimes.ethos_u.weights import read_weights

_BEYOND_ALL_VALUES = 1 << 30
_INDEX_SHIFT = 16
_Merge = Callable[[Array, Array], Array]


@dataclass(frozen=True, kw_only=True)
class _Axis:
    """The kernel's movement along the height or the width."""

    outputs: int
    span: int
    """The extent of the kernel, with the gaps that dilation adds."""
    stride: int
    dilation: int
    pads: tuple[int, int]

    @property
    def taps(self) -> int:
        return (self.span - 1) // self.dilation + 1

    @property
    def padded_size(self) -> int:
        return (self.outputs - 1) * self.stride + self.span


def _axes(m: Machine) -> tuple[_Axis, _Axis]:
    def axis(name: str, size: str, before: str, after: str) -> _Axis:
        r = m.registers
        low, high, dilated = (r[f"KERNEL_STRIDE.{name}_{field}"] for field in ("low", "high", "dilated"))
        pads = r[f"IFM_PAD_{before}"], r[f"IFM_PAD_{after}"]
        return _Axis(
            outputs=r.size(f"OFM_{size}"),
            span=r.size(f"KERNEL_{size}"),
            stride=1 + low + 2 * high,
            dilation=1 + dilated,
            pads=pads,
        )

    return axis("y", "HEIGHT", "TOP", "BOTTOM"), axis("x", "WIDTH", "LEFT", "RIGHT")


def _padded_input(m: Machine, axes: tuple[_Axis, _Axis], depth: int, fill: int = 0) -> Array:
    """No register holds the input's height and width. They follow from the output's, the kernel and the padding."""
    height, width = (max(axis.padded_size - sum(axis.pads), 0) for axis in axes)
    padded = np.full(checked((axes[0].padded_size, axes[1].padded_size, depth)), fill, np.int64)
    if not height or not width:
        return padded
    inner, upscale = padded[axes[0].pads[0] :, axes[1].pads[0] :][:height, :width], m.registers.mode("IFM_UPSCALE")
    if upscale == "NONE":
        inner[...] = load(m, "IFM", (height, width, depth))
    else:
        x = load(m, "IFM", (-(-height // 2), -(-width // 2), depth))
        inner[...] = x.repeat(2, 0).repeat(2, 1)[:height, :width] if upscale == "NEAREST" else 0
        inner[::2, ::2] = x
    return padded


def _windows(padded: Array, axes: tuple[_Axis, _Axis]) -> Array:
    """Returns a view of [output row, output column, channel, kernel row, kernel column]."""
    y, x = axes
    every = np.lib.stride_tricks.sliding_window_view(padded, (y.span, x.span), (0, 1))  # type: ignore[call-overload]
    return every[:: y.stride, :: x.stride, :, :: y.dilation, :: x.dilation]


def _taps(padded: Array, axes: tuple[_Axis, _Axis]) -> Iterator[tuple[int, int, Array]]:
    windows = _windows(padded, axes)
    return ((row, column, windows[..., row, column]) for row, column in np.ndindex(windows.shape[3:]))


def convolution(m: Machine) -> None:
    axes, outputs, inputs = _axes(m), output_shape(m)[2], m.registers.size("IFM_DEPTH")
    if m.is_u85 and m.registers["CONV.weights_in_ifm2"]:
        if axes[0].span * axes[1].span > 1:
            raise UnsupportedError("it takes the weights of a kernel larger than 1 by 1 from IFM2")
        weights = load(m, "IFM2", (1, outputs, inputs)).reshape(outputs, 1, 1, inputs)
    else:
        weights = read_weights(m, (outputs, axes[0].taps, axes[1].taps, inputs), is_depthwise=False)
    # float64 holds these sums exactly, and has fast matrix products.
    padded, filters = _padded_input(m, axes, inputs).astype(np.float64), weights.astype(np.float64)
    products = (x.reshape(-1, inputs) @ filters[:, row, column].T for row, column, x in _taps(padded, axes))
    _conclude(m, reduce(np.add, products).astype(np.int64).reshape(output_shape(m)), np.add, is_pool=False)


def depthwise_convolution(m: Machine) -> None:
    axes, depth = _axes(m), output_shape(m)[2]
    weights = read_weights(m, (depth, axes[0].taps, axes[1].taps, 1), is_depthwise=True).astype(np.int64)
    products = (x * weights[:, row, column, 0] for row, column, x in _taps(_padded_input(m, axes, depth), axes))
    _conclude(m, reduce(np.add, products), np.add, is_pool=False)


def pool(m: Machine) -> None:
    _conclude(m, *_pool_results(m), is_pool=True)


def _pool_results(m: Machine) -> tuple[Array, _Merge | None]:
    """Returns the accumulators, and how they would merge with earlier ones."""
    kind, axes, shape = m.registers.mode("POOL"), _axes(m), output_shape(m)
    if kind == "NONE":
        return np.zeros(shape, np.int64), np.add
    if kind == "REDUCE_SUM":
        sums = _padded_input(m, axes, m.registers.size("IFM_DEPTH")).sum(2, keepdims=True)
        return np.broadcast_to(_windows(sums, axes).sum((3, 4)), shape), np.add
    fill = {"SUM": 0, "AVERAGE": 0, "MIN": _BEYOND_ALL_VALUES}.get(kind, -_BEYOND_ALL_VALUES)
    padded = _padded_input(m, axes, shape[2], fill)
    if kind in ("MIN", "MAX"):
        extreme = np.minimum if kind == "MIN" else np.maximum
        return _pooled(extreme, padded, axes), extreme
    if kind in ("ARGMAX_X", "ARGMAX_Y"):
        windows = _windows(padded, axes)
        along = windows.max(3 if kind == "ARGMAX_X" else 4)
        return along.argmax(3) << _INDEX_SHIFT | along.max(3) & 0xFFFF, None
    sums = _pooled(np.add, padded, axes)
    # Without padding, an Ethos-U55 leaves the division to the output's scale.
    if kind == "SUM" or not (m.is_u85 or any(any(axis.pads) for axis in axes)):
        return sums, np.add
    counts = np.maximum(np.outer(*map(_counts, axes)), 1)[..., None]
    return np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts)), None


def _pooled(function: np.ufunc, padded: Array, axes: tuple[_Axis, _Axis]) -> Array:
    windows = _windows(padded, axes)
    if windows.shape[3] * windows.shape[4] > windows.shape[0] * windows.shape[1]:
        return function.reduce(windows, (3, 4))
    return reduce(function, (x for _, _, x in _taps(padded, axes)))


def _counts(axis: _Axis) -> Array:
    """Counts the taps of each window that lie outside the padding."""
    places = np.arange(axis.outputs)[:, None] * axis.stride + np.arange(axis.taps) * axis.dilation
    return ((places >= axis.pads[0]) & (places < axis.padded_size - axis.pads[1])).sum(1)


def _conclude(m: Machine, results: Array, combine: _Merge | None, *, is_pool: bool) -> None:
    """Merges results into what the accumulators start with, and then scales and stores them or leaves them there."""
    r = m.registers
    if m.is_u85 and (start := r.mode("ACC_FORMAT.start")) != "RESET":
        earlier = m.accumulators if start == "KEEP" else load(m, "IFM2", output_shape(m))
        if combine is None:
            raise UnsupportedError(f"ACC_FORMAT makes a pool of kind {r.mode('POOL')} continue earlier results")
        if earlier is None or earlier.shape != results.shape:
            raise InvalidModelError(f"it continues accumulators that hold no results of {list(results.shape)}")
        results = combine(earlier, results)
    if (accumulator := r.mode("ACC_FORMAT")) != "FLOAT16":
        results = wrapped(results, int(accumulator.removeprefix("INT")))
    elif combine is not np.maximum:
        raise UnsupportedError("ACC_FORMAT asks for sums in FLOAT16")
    m.accumulators = results
    if m.is_u85 and r["ACC_FORMAT.no_output"]:
        return
    if is_pool and not m.is_u85 and combine is not np.add:
        finish(m, results)  # An Ethos-U55 scales no maximum, and no average that it has divided itself.
    elif r["OFM_PRECISION.global_scale"]:
        finish(m, register_scale(m, "OFM_SCALE").applied(results))
    else:
        bias, scale = channel_scales(m, results.shape[2])
        finish(m, scale.applied(results + bias))
