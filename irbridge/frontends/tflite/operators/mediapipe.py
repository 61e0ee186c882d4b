"""Reads MediaPipe's custom operators. The older ones hold a C struct as their options."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends import formulas, sampling
from irbridge.frontends.rules import choice
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.operators.windows import pool
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Value, dims
from irbridge.ir.types import dims_fit, require, shapes_fit
from irbridge.ops.windows import Layout

_PADDINGS = {1: "SAME", 2: "VALID"}
_ACTIVATIONS = dict(enumerate(("NONE", "RELU", "RELU_N1_TO_1", "RELU6")))


def _struct(call: Call, count: int) -> tuple[int, ...]:
    """Returns the leading integers of the options."""
    require(len(call.operator.custom_options) >= 4 * count, f"its options must hold {count} integers")
    return struct.unpack_from(f"<{count}i", call.operator.custom_options)


def _pool_options(call: Call) -> tuple[str, tuple[int, int], tuple[int, int], str]:
    """Returns the padding, the kernel, the strides and the fused activation."""
    padding, stride_w, stride_h, width, height, activation = _struct(call, 6)
    require(min(width, height) > 0 and width * height <= 256, "the window is empty or very large")
    padding_name = choice("the padding", padding, _PADDINGS)
    return padding_name, (height, width), (stride_h, stride_w), choice("the activation", activation, _ACTIVATIONS)


@reads("Convolution2DTransposeBias", stored=True)
def transposed_convolution(call: Call) -> Value:
    """Its SAME padding is computed from the size of the input, and not from that of the result."""
    (x, weight, bias), (padding, stride_w, stride_h) = map(call.real, range(3)), _struct(call, 3)
    strides, is_same = (stride_h, stride_w), choice("the padding", padding, _PADDINGS) == "SAME"
    require(x.rank == weight.rank == 4 and min(strides) > 0, "it needs operands of rank 4, and positive strides")
    kernel = dims.fixed_shape(weight.shape[1:3])
    totals = [formulas.same_padding(*axis) if is_same else 0 for axis in zip(x.shape[1:3], kernel, strides)]
    pads = tuple((total // 2, total - total // 2) for total in totals)
    return call.b.apply(ops.ConvTranspose(strides, (1, 1), pads, Layout.CHANNELS_LAST), x, weight, bias)


@reads("MaxPoolingWithArgmax2D", stored=True)
def max_pool_with_places(call: Call) -> list[Value]:
    """The second result is the first maximum's position in its window, plus 0.1 so that it truncates safely."""
    b, x, (padding, kernel, strides, activation) = call.b, call.real(0), _pool_options(call)
    op = pool(ops.MaxPool, x, padding, kernel, strides)
    y, padded = b.apply(op, x), b.pad(x, dict(enumerate(op.pads, 1)), value=x.dtype.range[0])
    places = b.scalar(math.prod(kernel) - 0.9, x.dtype)
    for place, (row, column) in list(enumerate(np.ndindex(kernel)))[-2::-1]:
        tap = b.apply(ops.Slice((0, row, column, 0), y.shape, (1, *strides, 1)), padded)
        places = b.select(b.equal(tap, y), place + 0.1, places)
    return [call.activated(y, activation), b.broadcast(places, y.shape)]


@reads("MaxUnpooling2D", stored=True)
def max_unpool(call: Call) -> Value:
    b, x, places, (_, kernel, strides, _) = call.b, call.real(0), call.real(1), _pool_options(call)
    require(x.rank == 4 and shapes_fit(x.shape, places.shape), "it takes two tensors of one shape [N, H, W, C]")
    if kernel != strides:
        raise UnsupportedError("MaxUnpooling2D is supported only where its windows tile the result")
    batch, height, width, channels = x.shape
    numbers = b.constant(np.arange(math.prod(kernel)).reshape(1, kernel[0], 1, kernel[1], 1), x.dtype)
    x, places = (b.reshape(part, (batch * height, 1, width, 1, channels)) for part in (x, places))
    spread = b.select(b.equal(b.floor(places), numbers), x, 0)
    return b.reshape(spread, (batch, height * kernel[0], width * kernel[1], channels))


def _sampled(b: Builder, image: Value, x: Value, y: Value) -> Value:
    """Interpolates an image at coordinates [N, samples], with zeros around it. Returns [N, samples, C]."""
    batch, height, width, channels = image.shape
    rows, columns = (
        sampling.zero_outside(b, sampling.taps_around(b, at, "linear"), size) for at, size in ((y, height), (x, width))
    )
    pixels = b.reshape(image, (batch, height * width, channels))
    return b.sum(sampling.weighted_taps(b, pixels, sampling.joined(b, rows, columns, width)), [2], keep=False)


@reads("Resampler", stored=True)
def resample(call: Call) -> Value:
    b, image, places = call.b, call.real(0), call.real(1)
    require(image.rank == 4 and shapes_fit(places.shape, (*image.shape[:3], 2)), "it needs an (x, y) for each pixel")
    return b.reshape(_sampled(b, image, *(b.flatten(part, 1) for part in b.split(places, 3, 2))), image.shape)


def _require_second_version(call: Call) -> None:
    if call.operator.version != 2:
        raise UnsupportedError(f"version {call.operator.version} of {call.operator.name} is not supported")


def _mapped(b: Builder, points: Value, matrix: Value) -> Value:
    """Applies the affine map in the first two rows of a 4 by 4 matrix to points [..., 2]."""
    rows = b.slice(b.reshape(matrix, (4, 4)), 0, 0, 2)
    return b.add(b.matmul(points, b.transpose(b.slice(rows, 1, 0, 2), (1, 0))), b.reshape(b.slice(rows, 1, 3, 1), (2,)))


@reads("TransformLandmarks")
def transform_landmarks(b: Builder, landmarks: Value, matrix: Value, *, call: Call) -> Value:
    _require_second_version(call)
    require(landmarks.rank == 3 and landmarks.shape[2] in (2, 3), "landmarks are [1, count, 2 or 3]")
    plane, depth = b.split(landmarks, 2, [2, landmarks.shape[2] - 2])
    return b.concat([_mapped(b, plane, matrix), *[depth] * (landmarks.shape[2] == 3)], 2)


@reads("TransformTensorBilinear")
def transform_image(
    b: Builder, image: Value, matrix: Value, *, output_height: int, output_width: int, call: Call
) -> Value:
    """The matrix maps the centres of pixels. A place beyond the image's outer centres gives 0."""
    _require_second_version(call)
    fits = min(output_height, output_width) > 0 and output_height * output_width <= 1 << 24
    require(fits and image.rank == 4 and dims_fit(image.shape[0], 1), "it takes one image, and a size for the result")
    centres = np.indices((output_height, output_width)).reshape(2, -1)[::-1].T[None] + 0.5
    places = b.sub(_mapped(b, b.constant(centres, image.dtype), matrix), 0.5)
    last = b.cast(b.dims([image.shape[2] - 1, image.shape[1] - 1]), image.dtype)
    is_inside = b.reduce(ops.ReduceAll, b.logical_and(b.greater_equal(places, 0), b.less_equal(places, last)), [2])
    pixels = _sampled(b, image, *(b.squeeze(part, 2) for part in b.split(places, 2, 2)))
    return b.reshape(b.select(is_inside, pixels, 0), (1, output_height, output_width, image.shape[3]))


@reads("Landmarks2TransformMatrix")
def matrix_of_landmarks(
    b: Builder,
    landmarks: Value,
    *,
    subset_idxs: Sequence[int],
    left_rotation_idx: int,
    right_rotation_idx: int,
    target_rotation_radians: float,
    output_height: int,
    output_width: int,
    scale_x: float,
    scale_y: float,
    call: Call,
) -> Value:
    """Returns the matrix that maps a crop onto the upright box around some landmarks.

    Upright means that the line from the left to the right landmark has the target angle.
    """
    _require_second_version(call)
    points, chosen = b.slice(b.reshape(landmarks, (-1, 3)), 1, 0, 2), [left_rotation_idx, right_rotation_idx]
    is_inside = all(0 <= index < dims.fixed(points.shape[0]) for index in (*subset_idxs, *chosen))
    require(subset_idxs and is_inside and min(output_height, output_width) > 0, "an index or a size is out of range")
    require(math.isfinite(target_rotation_radians), "the angle is not finite")
    left, right = b.split(b.gather(points, chosen, 0), 0, 2)
    line = b.sub(right, left)
    length = b.sqrt(b.sum(b.mul(line, line), [1]))
    direction = b.select(b.greater(length, 0), b.div(line, length), b.constant([1, 0], points.dtype))
    cos, sin = math.cos(target_rotation_radians), math.sin(target_rotation_radians)
    turns = b.constant([[cos, sin, -sin, cos], [sin, -cos, cos, sin]], points.dtype)
    to_image = b.reshape(b.matmul(direction, turns), (2, 2))  # It rotates by the line's angle less the target.
    upright = b.matmul(b.gather(points, subset_idxs, 0), to_image)
    low, high = (b.reduce(kind, upright, [0]) for kind in (ops.ReduceMin, ops.ReduceMax))
    extent = b.mul(b.sub(high, low), b.constant([scale_x, scale_y], points.dtype))
    linear = b.mul(to_image, b.div(extent, b.constant([output_width, output_height], points.dtype)))
    corner = b.matmul(to_image, b.reshape(b.mul(b.sub(b.add(low, high), extent), 0.5), (2, 1)))
    rows = b.concat([b.pad(linear, {1: (0, 1)}), corner], 1)
    return b.unsqueeze(b.concat([rows, b.constant(np.eye(4)[2:], points.dtype)], 0), 0)
