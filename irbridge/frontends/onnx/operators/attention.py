"""Reads the standard Attention, and FlexAttention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.onnx.operators.heads import (
    after_past,
    as_bias,
    attend,
    key_positions,
    merge_heads,
    per_batch,
    query_positions,
    split_heads,
    total_bias,
    with_equal_heads,
)
from irbridge.frontends.onnx.registry import NodeFacts, element_type, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from irbridge.ir.types import require, shapes_fit

if TYPE_CHECKING:
    from irbridge.frontends.onnx.graphs import Subgraph


def _mask_bias(b: Builder, mask: Value, dtype: DType, length: Dim, opset: int) -> Value:
    """From opset 24, keys beyond the end of a short mask are hidden."""
    require(0 < mask.rank <= 4, "the mask must have rank 1 to 4")
    bias = as_bias(b, mask, dtype) if mask.dtype is BOOL else b.cast(mask, dtype)
    return bias if opset < 24 else b.pad(bias, {-1: (0, length - mask.shape[-1])}, value=-math.inf)


def _visible(
    b: Builder, queries: Dim, keys: Dim, past: Dim, counts: Value | None, reach: tuple[int, int]
) -> Value | None:
    """Marks the keys that each query sees. `reach` is its left and right window, or -1. Queries end at `counts`."""
    places, ends = key_positions(b, keys), counts and per_batch(b, counts)
    ahead = b.sub(places, query_positions(b, queries, b.sub(ends, queries) if ends else past))
    left, right = (min(distance, dims.LARGEST_SIZE) for distance in reach)
    tests = [b.less(places, ends)] if ends else []
    tests += [b.greater_equal(ahead, -left)] if left >= 0 else []
    tests += [b.less_equal(ahead, right)] if right >= 0 else []
    return reduce(b.logical_and, tests) if tests else None


def _sees_nothing(b: Builder, bias: Value) -> Value | None:
    hidden = b.equal(b.reduce(ops.ReduceMax, bias, [3]), -math.inf)
    return None if hidden.scalar() is False else hidden


@reads("Attention", since=23)
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    node: NodeFacts,
) -> Sequence[Value]:
    """As in ONNX Runtime, the cap comes before the mask, and a query that may see no key gives zeros."""
    is_flat = query.rank == 3
    if is_flat:
        query, key, value = map(partial(split_heads, b), (query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
    require(query.rank == key.rank == 4, "query, key and value must have rank 3 or 4")
    all_keys, all_values = after_past(b, past_key, key), after_past(b, past_value, value)
    length, reach = all_keys.shape[2], (left_window_size, 0 if is_causal else right_window_size)
    visible = _visible(b, query.shape[2], length, length - key.shape[2], key_counts, reach)
    given = mask and _mask_bias(b, mask, query.dtype, length, node.opset)
    bias = total_bias(b, [given, visible and as_bias(b, visible, query.dtype)])
    stages = attend(b, (query, all_keys, all_values), bias, scale, softcap)
    if bias and (mask or key_counts or left_window_size >= 0) and (blind := _sees_nothing(b, bias)):
        stages = replace(stages, weights=b.select(blind, 0, stages.weights), result=b.select(blind, 0, stages.result))
    by_mode = {0: stages.scaled, 1: stages.capped, 2: stages.biased, 3: stages.weights}
    scores = choice("qk_matmul_output_mode", qk_matmul_output_mode, by_mode)
    return merge_heads(b, stages.result) if is_flat else stages.result, all_keys, all_values, scores


def _modified(b: Builder, x: Value, modifier: Subgraph | None) -> Value:
    if modifier is None:
        return x
    require(modifier.output_count == 1, "a modifier must have one output")
    (y,) = modifier.require_tensors(b, modifier.build(b, x))
    require(y.dtype is x.dtype and shapes_fit(y.shape, x.shape), f"a modifier turns {x.type} into {y.type}")
    return y


@reads("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    *,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int | None = None,
) -> Value:
    """The two modifiers are inlined before and after the softmax, and see their tensor in the softmax's type."""
    query, key, value = with_equal_heads(b, query, key, value)
    wide = FLOAT64 if query.dtype is FLOAT64 else FLOAT32
    precision = wide if softmax_precision is None else element_type(softmax_precision)
    scores = b.matmul(b.cast(query, wide), b.move_axis(b.cast(key, wide), 3, 2))
    scores = b.mul(scores, 1 / math.sqrt(dims.fixed(query.shape[3])) if scale is None else scale)
    weights = _modified(b, b.softmax(_modified(b, b.cast(scores, precision), score_mod), 3), prob_mod)
    return b.cast(b.matmul(b.cast(weights, wide), b.cast(value, wide)), query.dtype)
