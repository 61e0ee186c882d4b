"""Folds a factor or an offset for each channel into the weights and bias of the layer before it.

A fold is made only if its constants fit their type: none overflows, and no channel's weights sink among the subnormals.
"""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build.rewrite import Rewriter
from irbridge.ir import Array, DType, Op, Value, dims
from irbridge.ir.dtypes import FLOAT32, FLOAT64
from irbridge.ir.types import replaced

_HEADROOM = 4
"""A channel's largest weight lies this far above the subnormals, so that its usual ones keep their digits too."""


def with_norm(b: Rewriter, op: ops.BatchNorm, y: Value, *parameters: Value) -> Value | None:
    if any(parameter.const is None for parameter in parameters) or _layer_axis(b, y) != 1:
        return None
    scale, bias, mean, variance = (parameter.array().astype(np.float64) for parameter in parameters)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + op.epsilon)
        offset = bias - mean * factor
    dtype = FLOAT64 if y.dtype is FLOAT64 else FLOAT32
    if not (_keep_digits(np.abs(factor), np.inf, dtype) and _are_finite_in(offset, dtype)):
        return None
    return _rebuilt_layer(b, y, b.constant(factor, dtype), b.constant(offset, dtype))


def with_offset(b: Rewriter, y: Value, parameter: Value) -> Value | None:
    offset = _channel_vector(b, y, parameter)
    return offset and _rebuilt_layer(b, y, None, offset)


def with_factor(b: Rewriter, y: Value, parameter: Value, kind: type[Op] = ops.Convolution) -> Value | None:
    factor = _channel_vector(b, y, parameter) if y.made_by(kind) and y.dtype.bits >= 32 else None
    return factor and _rebuilt_layer(b, y, factor, None)


def _layer_axis(b: Rewriter, y: Value) -> int | None:
    """Returns the channel axis of a float convolution's or linear layer's result, if nothing else uses the result."""
    op = y.op
    if not isinstance(op, ops.Convolution | ops.Linear) or y.dtype is not y.operands[0].dtype or not b.is_used_once(y):
        return None
    return y.rank - 1 if isinstance(op, ops.Linear) else op.channel_axis


def _channel_vector(b: Rewriter, y: Value, parameter: Value) -> Value | None:
    """Returns as a vector a constant that varies only along the layer's channels."""
    if parameter.const is None or (axis := _layer_axis(b, y)) is None or not isinstance(y.shape[axis], int):
        return None
    if parameter.shape not in ((1,) * y.rank, replaced((1,) * y.rank, axis, y.shape[axis])):
        return None
    return b.dense(b.broadcast(b.reshape(parameter, (parameter.size,)), (y.shape[axis],)))


def _are_finite_in(values: Array, dtype: DType) -> bool:
    return bool((np.abs(values) <= dtype.range[1]).all())


def _smallest_normal(dtype: DType) -> float:
    if dtype.numpy.kind == "f" and dtype.bits >= 16:  # The usual types need no import.
        return float(np.finfo(dtype.numpy).smallest_normal)
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype.numpy).smallest_normal)


def _keep_digits(peaks: Array, earlier: Array | float, dtype: DType) -> bool:
    """Says whether the type holds numbers of these sizes as well as it held those that they replace."""
    least = np.minimum(_HEADROOM * _smallest_normal(dtype), earlier)
    return _are_finite_in(peaks, dtype) and bool(((peaks >= least) | (peaks == 0)).all())


def _rebuilt_layer(b: Rewriter, y: Value, factor: Value | None, offset: Value | None) -> Value | None:
    """Builds the layer that gives `y * factor + offset`."""
    assert y.producer is not None
    op, (x, weight, *bias) = y.producer.op, y.operands
    if bias and bias[0].const is None:
        return None
    if factor is not None:
        # A weight that others use stays as it is, so that it is stored once.
        if weight.const is None or not b.is_used_once(weight) or not (scaled := _scaled_weight(b, op, weight, factor)):
            return None
        weight, bias = scaled, [b.mul(b.cast(given, factor.dtype), factor) for given in bias]
    if offset is not None:
        bias = [b.add(b.cast(bias[0], offset.dtype), offset) if bias else offset]
    folded = [b.dense(b.cast(given, y.dtype)) or given for given in bias]
    if not all(np.isfinite(given.array().astype(np.float64)).all() for given in folded):
        return None
    b.origin = y.producer.origin
    return b.apply(op, x, weight, *folded)


def _scaled_weight(b: Rewriter, op: Op, weight: Value, factor: Value) -> Value | None:
    view: dims.Shape = weight.shape
    layout: dims.Shape = replaced((1,) * weight.rank, 0, factor.size)
    if isinstance(op, ops.ConvTranspose) and not op.channels_last:
        view = (op.groups, weight.shape[0] // op.groups, weight.shape[1], dims.product(weight.shape[2:]))
        layout = (op.groups, 1, weight.shape[1], 1)
    elif isinstance(op, ops.Conv) and op.layout is ops.Layout.DEPTHWISE_LAST:
        layout = (1,) * (weight.rank - 2) + weight.shape[-2:]
    within_channel = tuple(axis for axis, size in enumerate(layout) if size == 1)
    peaks = np.abs(weight.array().reshape(dims.fixed_shape(view))).max(within_channel, initial=0).astype(np.float64)
    with np.errstate(all="ignore"):
        if not _keep_digits(
            peaks * np.abs(factor.array().astype(np.float64).reshape(peaks.shape)), peaks, weight.dtype
        ):
            return None
    product = b.mul(b.cast(b.reshape(weight, view), factor.dtype), b.reshape(factor, layout))
    scaled = b.dense(b.reshape(b.cast(product, weight.dtype), weight.shape))
    assert scaled is not None
    scaled.name = weight.name
    return scaled
