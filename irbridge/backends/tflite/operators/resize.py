"""Writes resampling, where one of TFLite's modes reads the very same places with the very same weights."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Array, Dim, Shape, Value, dims
from irbridge.ir.types import inverse_permutation
from irbridge.ops.resize import Coordinates, Rounding

_MODES: dict[Coordinates, Rounding] = {"asymmetric": "floor", "half_pixel": "half_up", "align_corners": "half_up"}
"""Maps the coordinates that TFLite has to the way in which it then finds the nearest element."""
_FIXED_POINT_ONE = 1 << 10


def _nearest_places(coordinates: Coordinates, size: int, count: int) -> Array:
    """Follows the kernel's own float32 arithmetic, which decides the ties."""
    shrink = coordinates == "align_corners" and count > 1
    step = np.float32(size - shrink) / np.float32(count - shrink)
    places = (np.arange(count, dtype=np.float32) + np.float32(coordinates == "half_pixel") / 2) * step
    return np.minimum(np.floor(places.astype(np.float64) + 0.5 * (coordinates == "align_corners")), size - 1)


def _mean_places(indices: Array, weights: Array) -> Array:
    """Two neighbouring taps are told by the place that they average to."""
    return np.asarray((indices * weights).sum(1) / weights.sum(1))


def _reads(coordinates: Coordinates, is_linear: bool, size: int, taps: tuple[Array, Array]) -> bool:
    count = len(taps[0])
    if not is_linear:
        return np.array_equal(taps[0][:, 0], _nearest_places(coordinates, size, count))
    own = _mean_places(*ops.Resize((count,), "linear", coordinates).taps(0, size))
    return taps[0].shape[1] == 2 and bool(np.allclose(own, _mean_places(*taps), rtol=1e-7, atol=1e-6))


def _serves(coordinates: Coordinates, op: ops.Resize, axis: int, size: Dim) -> bool:
    count, scale = op.shape[axis], op.given_scale(axis)
    if isinstance(size, int) and isinstance(count, int):
        return _reads(coordinates, op.mode == "linear", size, op.taps(axis, size))
    if size == count and scale in (None, 1):
        return True
    factor = count // size
    if isinstance(factor, int) and count == factor * size and scale in (None, factor) and factor & factor - 1 == 0:
        # Positions are then exact in float32, and repeat from element to element, so small sizes decide for all.
        probes = (op.replace(shape=(n * factor,), scales=None) for n in (1, 4))
        is_periodic = "align_corners" not in (coordinates, op.coordinates)
        if is_periodic and all(_serves(coordinates, probe, 0, probe.shape[0] // factor) for probe in probes):
            return True
    return op.mode == "linear" and op.coordinates == coordinates and scale is None and not op.antialias


def coordinates_of(op: ops.Resize, shape: Shape) -> Coordinates | None:
    """Returns the mode for a tensor [N, H, W, C], if there is one."""
    if op.mode == "cubic" or len(shape) != 4 or not set(op.resized_axes(shape)) <= {1, 2} or 0 in (*shape, *op.shape):
        return None
    return next((mode for mode in _MODES if all(_serves(mode, op, axis, shape[axis]) for axis in (1, 2))), None)


def integer_drift(op: ops.Resize, shape: Shape) -> float:
    """Returns how many elements off its places the integer bilinear kernel reads, along both axes together.

    That kernel rounds its step to 10 fractional bits and adds it up, so the drift grows with the size of the result.
    """
    mode = coordinates_of(op, shape)
    assert mode

    def along(size: Dim, count: Dim) -> float:
        if not (isinstance(size, int) and isinstance(count, int)):
            factor = count // size
            is_exact = isinstance(factor, int) and count == factor * size and _FIXED_POINT_ONE % (2 * factor) == 0
            return 0 if size == count or (is_exact and mode != "align_corners") else 1
        shrink = mode == "align_corners" and count > 1
        step = (_FIXED_POINT_ONE * (size - shrink) + (count - shrink) // 2) // (count - shrink)
        places = np.arange(count) * step + (step // 2 - _FIXED_POINT_ONE // 2) * (mode == "half_pixel")
        wanted = ops.Resize((count,), "linear", mode).positions(0, size)
        return float(np.abs(places / _FIXED_POINT_ONE - wanted).max()) * (size > 1)

    return sum(along(shape[axis], op.shape[axis]) for axis in (1, 2))


@RULES.rejects(ops.Resize)
def _resize_form(at: NodeContext, op: ops.Resize, x: Value) -> str | None:
    return None if coordinates_of(op, x.shape) else "TFLite has no such resizing"


@RULES.writes({ops.Resize: "RESIZE_NEAREST_NEIGHBOR"})
def resize(w: GraphWriter, op: ops.Resize, x: Value) -> Wire:
    code, mode = "RESIZE_BILINEAR" if op.mode == "linear" else "RESIZE_NEAREST_NEIGHBOR", coordinates_of(op, x.shape)
    options = {"align_corners": mode == "align_corners", "half_pixel_centers": mode == "half_pixel"}
    return w.result(code, x, w.sizes.vector(op.shape[1:3]), **options)


@RULES.lowers(ops.Resize)
def _as_image(b: Lowerer, op: ops.Resize, x: Value) -> Value | None:
    """Resizes the last axes of rank 3 or 4 between transposes, which cancel against those of the convolutions."""
    if x.rank not in (3, 4) or min(op.resized_axes(x.shape)) < 2:
        return None
    perm = (0, *range(2, x.rank), 1)
    moved, y = op.permuted(perm), b.transpose(x, perm)
    assert isinstance(moved, ops.Resize)
    shape = moved.shape
    if x.rank == 3:
        scales = moved.scales and (None, None, *moved.scales[1:])
        moved, y = moved.replace(shape=(shape[0], 1, *shape[1:]), scales=scales), b.unsqueeze(y, 1)
    if coordinates_of(moved, y.shape) is None:
        return None
    return b.transpose(b.reshape(b.apply(moved, y), shape), inverse_permutation(perm))


@RULES.lowers(ops.RationalResize)
def _as_resize(b: Lowerer, op: ops.RationalResize, x: Value) -> Value | None:
    if not x.type.is_static or (op.bilinear and not x.dtype.is_float):
        return None
    sizes = dims.fixed_shape(x.shape)
    for mode, rounding in _MODES.items():
        resize = ops.Resize(b.node.output.shape, "linear" if op.bilinear else "nearest", mode, rounding)
        pairs = ((resize.taps(axis, sizes[axis]), op.taps(axis, sizes[axis])) for axis in (1, 2))
        if all(np.allclose(_mean_places(*own), _mean_places(*given), rtol=1e-7, atol=1e-6) for own, given in pairs):
            return b.apply(resize, x)
    return None
