"""Reads the operators that sample an image at computed places: GridSample, its AffineGrid, and DeformConv."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.windows import explicit_window
from irbridge.frontends.onnx.registry import MICROSOFT, Ints, reads
from irbridge.frontends.rules import choice
from irbridge.frontends.sampling import Taps, clamped, joined, taps_around, weighted_taps, zero_outside
from irbridge.ir import Dim, Shape, Value, dims
from irbridge.ir.types import dims_fit, require, shapes_fit
from irbridge.lowering.decompositions.precision import widen


def _reflected(b: Builder, taps: Taps, size: Dim, *, repeats_edge: bool) -> Taps:
    period = 2 * size if repeats_edge else dims.maximum(2 * size - 2, 1)
    places = b.mod(taps.places, period)
    return Taps(b.minimum(places, b.sub(period - repeats_edge, places)), taps.weights)


def as_pixel_rows(b: Builder, x: Value) -> Value:
    return b.reshape(b.move_axis(x, 1, -1), (x.shape[0], dims.product(x.shape[2:]), x.shape[1]))


def _interpolated(b: Builder, x: Value, by_axis: Sequence[Taps]) -> Value:
    """Interpolates an image [batch, channels, *spatial], which gives [batch, samples, channels]."""
    taps = by_axis[0]
    for inner, size in zip(by_axis[1:], x.shape[3:]):
        taps = joined(b, taps, inner, size)
    return b.cast(b.sum(weighted_taps(b, as_pixel_rows(b, x), taps), [2], keep=False), x.dtype)


@reads("GridSample", since=16)
@reads("GridSample", domain=MICROSOFT)
def grid_sample(
    b: Builder, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    """The grid's coordinates come innermost axis first."""
    require(x.rank == grid.rank > 2 and dims_fit(grid.shape[-1], x.rank - 2), "the grid does not suit the input")
    if not x.dtype.is_float:
        raise UnsupportedError(f"GridSample of {x.dtype} is not supported")
    mode = choice("mode", mode.removeprefix("bi"), {name: name for name in ("nearest", "linear", "cubic")})
    mirrored = partial(_reflected, repeats_edge=not align_corners)
    edges: dict[str, Callable[..., Taps]] = {"zeros": zero_outside, "border": clamped, "reflection": mirrored}
    confine = choice("padding_mode", padding_mode, edges)
    by_axis = []
    for size, coordinate in zip(x.shape[2:], b.split(widen(b, grid), -1, x.rank - 2)[::-1]):
        shifted = b.add(b.flatten(coordinate, 1), 1)
        at = b.mul(b.mul(shifted, size - 1) if align_corners else b.sub(b.mul(shifted, size), 1), 0.5)
        by_axis.append(confine(b, taps_around(b, at, mode), size))
    return b.move_axis(b.reshape(_interpolated(b, x, by_axis), (*grid.shape[:-1], x.shape[1])), -1, 1)


@reads("AffineGrid", since=20)
def affine_grid(b: Builder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    spatial = b.dims_of(size, 0)[2:]
    rank, wide = len(spatial), widen(b, theta)
    require(theta.rank == 3 and shapes_fit(theta.shape[1:], (rank, rank + 1)), "theta does not suit the size")
    *columns, grid = (b.reshape(part, (theta.shape[0], *[1] * rank, rank)) for part in b.split(wide, 2, rank + 1))
    for axis, (count, column) in enumerate(zip(spatial, columns[::-1]), 1):
        doubled = b.mul(b.cast(b.iota(count, axis=axis, rank=rank + 2), wide.dtype), 2)
        along = b.div(doubled, dims.maximum(count - 1, 1)) if align_corners else b.div(b.add(doubled, 1), count)
        grid = b.add(grid, b.mul(b.sub(along, 1), column))
    return b.cast(grid, theta.dtype)


def _deformed_taps(b: Builder, conv: ops.Conv, spatial: Shape, kernel: Shape, offsets: Value) -> list[Taps]:
    """`offsets` is [images, kernel places, axes, *result sizes]."""
    rank, sizes, by_axis = len(kernel), offsets.shape[3:], []
    for axis, moved in enumerate(b.split(widen(b, offsets), 2, rank)):
        in_kernel = b.reshape(b.broadcast(b.iota(kernel[axis], axis=axis, rank=rank), kernel), (-1, 1, *[1] * rank))
        starts = b.sub(b.mul(b.iota(sizes[axis], axis=axis, rank=rank), conv.strides[axis]), conv.pads[axis][0])
        at = b.add(moved, b.cast(b.add(b.mul(in_kernel, conv.dilations[axis]), starts), moved.dtype))
        by_axis.append(zero_outside(b, taps_around(b, b.flatten(at, 1), "linear"), spatial[axis]))
    return by_axis


@reads("DeformConv", since=19)
def deformable_convolution(
    b: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """The sampled patches become the channels of a pointwise convolution."""
    rank, kernel = x.rank - 2, weight.shape[2:]
    require(len(pads) in (0, 2 * rank) and offset_group > 0, "the pads or the offset groups do not suit the input")
    conv = ops.Conv(
        strides or (1,) * rank,
        dilations or (1,) * rank,
        tuple(zip(pads, pads[rank:])) or ((0, 0),) * rank,
        groups=group,
    )
    batch, outputs, *sizes = conv.infer(x.type, weight.type).shape
    images, channels, places = batch * offset_group, x.shape[1] // offset_group, dims.product(kernel)
    by_axis = _deformed_taps(b, conv, x.shape[2:], kernel, b.reshape(offsets, (images, places, rank, *sizes)))
    patches = _interpolated(b, b.reshape(x, (images, channels, *x.shape[2:])), by_axis)
    patches = patches if mask is None else b.mul(patches, b.reshape(mask, (*patches.shape[:2], 1)))
    patches = b.reshape(b.move_axis(patches, 2, 1), (batch, x.shape[1] * places, *sizes))
    pointwise = ops.Conv(*explicit_window(rank, None, None, None), groups=group)
    return b.apply(pointwise, patches, b.reshape(weight, (outputs, -1, *[1] * rank)), *filter(None, [bias]))
