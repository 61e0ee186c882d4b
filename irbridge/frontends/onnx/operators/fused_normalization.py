"""Reads ONNX Runtime's layer norms of a sum, which is a residual connection or a sum of embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.onnx.operators.normalization import layer_norm, norm_statistics, rms_norm
from irbridge.frontends.onnx.registry import (
    MICROSOFT,
    NodeFacts,
    reads,
)
from irbridge.ir import Value
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import require, wrap_axis

_NORM_EPSILON = 1e-12


def _total(b: Builder, *terms: Value | None) -> Value:
    return reduce(b.add, filter(None, terms))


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
    statistics = norm_statistics(b, op, total) if node.wants(1) or node.wants(2) else (None, None)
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
