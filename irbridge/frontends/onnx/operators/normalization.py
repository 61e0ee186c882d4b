"""Reads the norms. The IR's own take their sums in at least float32, which is all that `stash_type` asks."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.registry import (
    MICROSOFT,
    Floats,
    Ints,
    NodeFacts,
    element_type,
    reads,
)
from irbridge.frontends.rules import choice
from irbridge.ir import Value, dims
from irbridge.ir.types import dims_fit, require, wrap_axis
from irbridge.lowering.decompositions.precision import widen

_EPSILON = 9.999999747378752e-06
"""This is the default, 1e-5, as a float32 attribute holds it."""


def _moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """Returns the mean and the population variance."""
    mean = b.mean(x, axes)
    centred = b.sub(x, mean)
    return mean, b.mean(b.mul(centred, centred), axes)


def _batch_norm(b: Builder, x: Value, parameters: Sequence[Value], epsilon: float) -> Value:
    """The parameters may be wider than the input, and the arithmetic then is too."""
    dtype = max((value.dtype for value in (x, *parameters)), key=lambda dtype: dtype.bits)
    channels = b.unsqueeze(x, 1) if x.rank == 1 else x
    y = b.apply(ops.BatchNorm(epsilon), *(b.cast(value, dtype) for value in (channels, *parameters)))
    return b.reshape(b.cast(y, x.dtype), x.shape)


@reads("BatchNormalization")
def batch_norm_by_outputs(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = _EPSILON,
    is_test: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
    node: NodeFacts,
) -> Sequence[Value]:
    """Before opset 14, asking for statistics is what selects training. Without `spatial`, each place has its own."""
    if node.wants(3) or node.wants(4):
        raise UnsupportedError("runtimes differ on the saved statistics of BatchNormalization; export with opset 14")
    operands = [x, scale, bias, mean, variance]
    if not spatial:
        operands = [b.flatten(x, 1), *(b.reshape(parameter, [-1]) for parameter in operands[1:])]
    training = not is_test and (node.wants(1) or node.wants(2))
    results = batch_norm(b, *operands, epsilon=epsilon, momentum=momentum, training_mode=training)
    return [b.reshape(result, like.shape) for result, like in zip(results, (x, mean, variance))]


@reads("BatchNormalization", since=14)
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Sequence[Value]:
    if not training_mode:
        return [_batch_norm(b, x, (scale, bias, mean, variance), epsilon)]
    axes = [axis for axis in range(x.rank) if axis != 1]
    current = [b.reshape(moment, [-1]) for moment in _moments(b, widen(b, x), axes)]
    running = (
        b.add(b.mul(old, momentum), b.mul(b.cast(new, old.dtype), 1 - momentum))
        for old, new in zip((mean, variance), current)
    )
    return [_batch_norm(b, x, (scale, bias, *current), epsilon), *running]


@reads("InstanceNormalization")
def instance_norm(b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = _EPSILON) -> Value:
    return b.apply(ops.InstanceNorm(epsilon), x, scale, bias)


def _over_normalised_axes(b: Builder, x: Value, axis: int, parameter: Value) -> Value | None:
    """Reshapes a parameter to those axes, or returns None if it varies along others or has another type."""
    rank = x.rank - axis
    if parameter.dtype is not x.dtype or any(size != 1 for size in parameter.shape[:-rank]):
        return None
    trimmed = b.with_rank(b.reshape(parameter, parameter.shape[-rank:]), rank)
    shape = [own if own != 1 else wanted for own, wanted in zip(trimmed.shape, x.shape[axis:])]
    return b.broadcast(trimmed, shape) if all(isinstance(size, int) for size in shape) else None


def layer_norm(b: Builder, x: Value, scale: Value, bias: Value | None, axis: int, epsilon: float) -> Value:
    axis = wrap_axis(axis, x.rank)
    op = ops.LayerNorm(axis, epsilon)
    parameters = [_over_normalised_axes(b, x, axis, given) for given in (scale, bias) if given]
    if all(parameters):
        return b.apply(op, x, *filter(None, parameters))
    scaled = b.mul(b.cast(b.apply(op, x), scale.dtype), scale)
    return b.add(scaled, bias) if bias else scaled


def rms_norm(b: Builder, x: Value, scale: Value, axis: int, epsilon: float) -> Value:
    axis = wrap_axis(axis, x.rank)
    op = ops.RmsNorm(axis, epsilon)
    if fitted := _over_normalised_axes(b, x, axis, scale):
        return b.apply(op, x, fitted)
    return b.mul(b.cast(b.apply(op, x), scale.dtype), scale)


@reads("LayerNormalization")
def layer_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
    node: NodeFacts,
) -> Sequence[Value]:
    y = layer_norm(b, x, scale, bias, axis, epsilon)
    if not (node.wants(1) or node.wants(2)):
        return [y]
    mean, variance = _moments(b, widen(b, x), range(wrap_axis(axis, x.rank), x.rank))
    return [y, *(b.cast(value, element_type(stash_type)) for value in (mean, b.rsqrt(b.add(variance, epsilon))))]


@reads("RMSNormalization")
def rms_normalization(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1
) -> Value:
    return rms_norm(b, x, scale, axis, epsilon)


@reads("GroupNormalization")
def group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
    node: NodeFacts,
) -> Value:
    """Before opset 21, the parameters have an element for each group, and not for each channel."""
    require(x.rank >= 2 and num_groups > 0 and dims_fit(x.shape[1] % num_groups, 0), "the groups do not divide it")
    groups = b.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups * dims.product(x.shape[2:])))
    if node.opset < 21:
        return b.reshape(b.apply(ops.InstanceNorm(epsilon), groups, scale, bias), x.shape)
    normal = b.reshape(b.apply(ops.LayerNorm(2, epsilon), groups), x.shape)
    scale, bias = (b.reshape(parameter, (x.shape[1], *[1] * (x.rank - 2))) for parameter in (scale, bias))
    return b.add(b.mul(normal, scale), bias)


@reads("MeanVarianceNormalization", since=9)
def mean_variance_norm(b: Builder, x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    wide = widen(b, x)
    mean, variance = _moments(b, wide, axes or range(x.rank))
    return b.cast(b.div(b.sub(wide, mean), b.add(b.sqrt(variance), epsilon)), x.dtype)


@reads("LpNormalization")
def lp_norm(b: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    """A vector of zeros stays zero."""
    require(p in (1, 2), "p must be 1 or 2")
    wide = widen(b, x)
    norm = b.sum(b.abs(wide), [axis]) if p == 1 else b.sqrt(b.sum(b.mul(wide, wide), [axis]))
    return b.cast(b.div(wide, b.select(b.equal(norm, 0), 1, norm)), x.dtype)


@reads("LRN")
def response_norm(
    b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return b.apply(ops.LocalResponseNorm(size, alpha, beta, bias), x)


@reads("GroupNorm", domain=MICROSOFT)
def activated_group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    require(x.rank == 4 and groups > 0, "the input must have rank 4, and the groups be positive")
    axis = 3 if channels_last else 1
    first = b.move_axis(x, axis, 1)
    normal = b.reshape(b.apply(ops.LayerNorm(2, epsilon), b.reshape(first, (x.shape[0], groups, -1))), first.shape)
    scale, bias = (b.reshape(b.cast(vector, x.dtype), (vector.size, 1, 1)) for vector in (scale, bias))
    y = b.move_axis(b.add(b.mul(normal, scale), bias), 1, axis)
    return b.apply(ops.Silu(), y) if choice("activation", activation, {0: False, 1: True}) else y


def norm_statistics(b: Builder, op: ops.LayerNorm | ops.RmsNorm, x: Value) -> tuple[Value, Value]:
    """Returns the mean that the norm subtracts, and the factor that it applies."""
    axes, wide = range(op.axis, x.rank), widen(b, x)
    mean = b.mean(wide, axes)
    mean = mean if isinstance(op, ops.LayerNorm) else b.full(mean.shape, 0, mean.dtype)
    centred = b.sub(wide, mean)
    return mean, b.rsqrt(b.add(b.mean(b.mul(centred, centred), axes), op.epsilon))


@reads("SimplifiedLayerNormalization")
@reads("SimplifiedLayerNormalization", domain=MICROSOFT)
def simplified_layer_norm(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1, node: NodeFacts
) -> Sequence[Value | None]:
    op = ops.RmsNorm(wrap_axis(axis, x.rank), epsilon)
    factor = b.cast(norm_statistics(b, op, x)[1], element_type(stash_type)) if node.wants(1) else None
    return rms_norm(b, x, scale, axis, epsilon), factor


@reads("ImageScaler")
def image_scaler(b: Builder, x: Value, *, bias: Floats = (), scale: float = 1.0) -> Value:
    """Reads an experimental operator that ONNX dropped with opset 10. Old image models hold it."""
    require(x.rank == 4, "it takes [N, C, H, W]")
    return b.add(b.mul(x, scale), b.reshape(b.constant(bias, x.dtype), (-1, 1, 1)) if bias else 0)
