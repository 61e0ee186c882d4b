"""Reads constants, fills, ranges, masks and random numbers.

A Like layer takes its shape from a blob's shape, and a Dynamic one from a blob's values.
"""

from __future__ import annotations

from irbridge.build import random
from irbridge.build.builder import Builder
from irbridge.build.emitter import check_limits
from irbridge.errors import InvalidModelError
from irbridge.frontends.coreml.networks.blobs import (
    for_arithmetic,
    integers,
)
from irbridge.frontends.coreml.networks.registry import Parameters, reads
from irbridge.frontends.coreml.networks.weights import weight
from irbridge.frontends.coreml.operators import creation as mil
from irbridge.frontends.coreml.operators.random import categorical, given_seed
from irbridge.ir import Shape, TensorType, Value, dims
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.ir.types import require

_VARIANTS = "Like", "Static", "Dynamic"
_DISTRIBUTIONS = "randomNormal", "randomUniform", "randomBernoulli"


def wanted_shape(b: Builder, p: Parameters, given: Value | None, field: str = "targetShape") -> Shape:
    if p.kind.endswith("Static"):
        shape = tuple(getattr(p, field))
    elif given is None:
        raise InvalidModelError("the input that gives its shape is missing")
    else:
        shape = given.shape if p.kind.endswith("Like") else b.dims_of(integers(b, given), 0)
    check_limits(TensorType(FLOAT32, shape))
    return shape


@reads("loadConstant", "loadConstantND")
def constant(b: Builder, *, p: Parameters) -> Value:
    """Quantised data has one scale, whatever its shape."""
    require(p.kind == "loadConstantND" or len(p.shape) == 3, "its shape must be [C, H, W]")
    data = weight(b, p.data, p.shape)
    return data if p.kind == "loadConstantND" else b.with_rank(data, 5)


@reads(*(f"fill{variant}" for variant in _VARIANTS), any_type=True)
def fill(b: Builder, given: Value | None = None, *, p: Parameters) -> Value:
    return b.full(wanted_shape(b, p, given), p.value, FLOAT32)


@reads(*(f"broadcastTo{variant}" for variant in _VARIANTS), any_type=True)
def broadcast(b: Builder, x: Value, given: Value | None = None, *, p: Parameters) -> Value:
    return b.broadcast(x, wanted_shape(b, p, given))


@reads("rangeStatic", "rangeDynamic", any_type=True)
def evenly_spaced(
    b: Builder, end: Value | None = None, start: Value | None = None, step: Value | None = None, *, p: Parameters
) -> Value:
    require((end is None) == (p.kind == "rangeStatic"), "only the dynamic layer has inputs, and it needs its end")
    given = (start, "startValue"), (end, "endValue"), (step, "stepSizeValue")
    return mil.range_1d(b, *for_arithmetic(b, [x or b.scalar(getattr(p, field), FLOAT32) for x, field in given]))


@reads("getShape", any_type=True)
def shape_of(b: Builder, x: Value) -> Value:
    return b.dims(x.shape)


@reads("oneHot", any_type=True)
def one_hot(b: Builder, indices: Value, size: Value | None = None, *, p: Parameters) -> Value:
    require(p.oneHotVectorSize <= dims.LARGEST_SIZE, "the vectors are too long")
    size = integers(b, size) if size else b.scalar(p.oneHotVectorSize, INT32)
    return mil.one_hot(b, indices, size, p.axis, b.scalar(p.onValue, FLOAT32), b.scalar(p.offValue, FLOAT32))


@reads("matrixBandPart")
def band_part(b: Builder, x: Value, *, p: Parameters) -> Value:
    return mil.band_part(b, x, p.numLower, p.numUpper)


@reads("lowerTriangular", "upperTriangular")
def triangle(b: Builder, x: Value, *, p: Parameters) -> Value:
    require(x.rank >= 2, "the input must have rank 2 or more")
    rows, columns = (b.iota(x.shape[axis], axis=axis, rank=2) for axis in (-2, -1))
    is_outside = b.greater if p.kind == "lowerTriangular" else b.less
    return b.select(is_outside(b.sub(columns, rows), min(max(p.k, INT32.range[0]), INT32.range[1])), 0, x)


@reads(*(name + variant for name in _DISTRIBUTIONS for variant in _VARIANTS), any_type=True)
def random_numbers(b: Builder, given: Value | None = None, *, p: Parameters) -> Value:
    shape, seed = wanted_shape(b, p, given, "outputShape"), given_seed(p.seed)
    if "Bernoulli" in p.kind:
        return random.bernoulli(b, shape, p.prob, seed)
    if "Normal" in p.kind:
        return random.drawn(b, "normal", shape, FLOAT32, (p.mean, p.stdDev), seed)
    return random.drawn(b, "uniform", shape, FLOAT32, (p.minVal, p.maxVal), seed)


@reads("categoricalDistribution")
def categorical_distribution(b: Builder, x: Value, *, p: Parameters) -> Value:
    logits = x if p.isLogits else b.log(b.add(x, p.eps or 1e-10))
    return categorical(b, b.div(logits, p.temperature or 1), "logits", p.numSamples, p.seed)
