"""ONNX Runtime's fused activations, norms and products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError, quoted
from irbridge.frontends.onnx.operators.normalization import layer_norm, rms_norm
from irbridge.frontends.onnx.registry import (
    MICROSOFT,
    NEWEST_OPSET,
    Floats,
    Ints,
    NodeFacts,
    choice,
    element_type,
    find_rule,
    reads,
)
from irbridge.ir.dtypes import INT32
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.types import require, wrap_axis
from irbridge.lowering.decompositions.precision import widen

_NORM_EPSILON = 1e-12
# Each fused activation's op, and how many parameters it takes.
_FUSED: dict[str, tuple[Callable[..., Op], int]] = {
    "Relu": (lambda: ops.Clamp(0), 0),
    "Tanh": (ops.Tanh, 0),
    "Sigmoid": (ops.Sigmoid, 0),
    "Softplus": (ops.Softplus, 0),
    "Softsign": (ops.Softsign, 0),
    "HardSwish": (ops.HardSwish, 0),
    "Elu": (ops.Elu, 1),
    "LeakyRelu": (ops.LeakyRelu, 1),
    "HardSigmoid": (ops.HardSigmoid, 2),
    "Clip": (ops.Clamp, 2),
}


def _total(b: Builder, *terms: Value | None) -> Value:
    return reduce(b.add, filter(None, terms))


@reads("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(b: Builder, x: Value, bias: Value | None = None, *, node: NodeFacts) -> Value:
    return b.apply(ops.Gelu(approximate=node.operator == "FastGelu"), _total(b, x, bias))


@reads("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return b.apply(ops.Silu(), x) if alpha == 1 else b.mul(x, b.sigmoid(b.mul(x, alpha)))


@reads("BiasSplitGelu", domain=MICROSOFT)
def gated_gelu(b: Builder, x: Value, bias: Value) -> Value:
    left, right = b.split(b.add(x, bias), -1, 2)
    return b.mul(left, b.apply(ops.Gelu(), right))


@reads("BiasAdd", domain=MICROSOFT)
def bias_add(b: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return _total(b, x, bias, skip)


def _statistics(b: Builder, op: ops.LayerNorm | ops.RmsNorm, x: Value) -> tuple[Value, Value]:
    """The mean that the norm takes off, and the factor that it applies."""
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
    factor = b.cast(_statistics(b, op, x)[1], element_type(stash_type)) if node.wants(1) else None
    return rms_norm(b, x, scale, axis, epsilon), factor


@reads("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    *biases: Value | None,
    epsilon: float = _NORM_EPSILON,
    node: NodeFacts,
) -> Sequence[Value | None]:
    """The last bias is added before the norm. The one before it, which the simplified norm lacks, is the norm's own."""
    is_simplified = "Simplified" in node.operator
    require(len(biases) <= 2 - is_simplified, "there are too many operands")
    padded = (None, *biases, None, None)
    after, before = padded[:2] if is_simplified else padded[1:3]
    op = (ops.RmsNorm if is_simplified else ops.LayerNorm)(wrap_axis(-1, x.rank), epsilon)
    total = _total(b, x, skip, before)
    statistics = _statistics(b, op, total) if node.wants(1) or node.wants(2) else (None, None)
    y = rms_norm(b, total, scale, -1, epsilon) if is_simplified else layer_norm(b, total, scale, after, -1, epsilon)
    return y, *statistics, total


@reads("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    b: Builder,
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    bias: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = _NORM_EPSILON,
    mask_index_type: int = 1,
) -> Sequence[Value]:
    require(tokens.rank == 2, "the tokens must be [batch, position]")
    placed = b.gather(position_table, positions, 0) if positions else b.slice(position_table, 0, 0, tokens.shape[1])
    total = _total(
        b, b.gather(token_table, tokens, 0), placed, segments and segment_table and b.gather(segment_table, segments, 0)
    )
    counts = b.sum(b.cast(b.equal(mask, 1), INT32), [1], keep=False) if mask else b.full(tokens.shape[:1], 0, INT32)
    return layer_norm(b, total, scale, bias, 2, epsilon), counts, total


@reads("GroupNorm", domain=MICROSOFT)
def group_norm(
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


@reads("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_product(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(matrix: Value, swaps: int, batch_is_inside: int) -> Value:
        matrix = b.move_axis(matrix, 0, -2) if batch_is_inside else matrix
        return b.move_axis(matrix, -1, -2) if swaps and matrix.rank > 1 else matrix

    return b.mul(b.matmul(arranged(x, transA, transBatchA), arranged(y, transB, transBatchB)), alpha)


def _standard(operator: str) -> Callable[..., Value]:
    rule = find_rule("", operator, NEWEST_OPSET)
    assert rule is not None
    return rule.function


def _activated(b: Builder, x: Value, name: str, parameters: Floats) -> Value:
    if not name:
        return x
    if name not in _FUSED:
        raise UnsupportedError(f"the fused activation {quoted(name)} is not supported")
    make, count = _FUSED[name]
    require(len(parameters) >= count, f"{name} needs {count} parameter(s)")
    return b.apply(make(*parameters[:count]), x)


@reads("FusedConv", domain=MICROSOFT)
def fused_convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    window = {
        "auto_pad": auto_pad,
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    y = _standard("Conv")(b, x, weight, bias, group=group, **window)
    return _activated(b, _total(b, y, skip), activation, activation_params)


@reads("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: Builder,
    x: Value,
    y: Value,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = _standard("Gemm")(b, x, y, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(b, product, activation, tuple(p for p in (activation_alpha, activation_beta) if p is not None))
