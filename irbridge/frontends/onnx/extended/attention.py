"""The standard Attention and RotaryEmbedding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from irbridge import ops
from irbridge.frontends.onnx.extended.heads import (
    after_past,
    as_bias,
    attend,
    key_positions,
    merge_heads,
    per_batch,
    query_positions,
    rotated,
    split_heads,
    total_bias,
)
from irbridge.frontends.onnx.registry import choice, reads
from irbridge.ir.builder import Builder
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import BOOL, DType
from irbridge.ir.emitter import Operand
from irbridge.ir.graph import Value
from irbridge.ir.types import require


def _mask_bias(b: Builder, mask: Value, dtype: DType, length: Dim) -> Value:
    """Keys beyond the end of a short mask are hidden."""
    require(0 < mask.rank <= 4, "the mask must have rank 1 to 4")
    bias = as_bias(b, mask, dtype) if mask.dtype is BOOL else b.cast(mask, dtype)
    return b.pad(bias, {-1: (0, length - mask.shape[-1])}, value=-math.inf)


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
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> Sequence[Value]:
    """As in ONNX Runtime, the cap comes before the mask, and a query that may see no key gives zeros."""
    is_flat = query.rank == 3
    if is_flat:
        query, key, value = map(partial(split_heads, b), (query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
    require(query.rank == key.rank == 4, "query, key and value must have rank 3 or 4")
    all_keys, all_values = after_past(b, past_key, key), after_past(b, past_value, value)
    length, places = all_keys.shape[2], key_positions(b, all_keys.shape[2])
    biases = [mask and _mask_bias(b, mask, query.dtype, length)]
    first: Operand = length - key.shape[2]
    if key_counts is not None:
        biases.append(as_bias(b, b.less(places, per_batch(b, key_counts)), query.dtype))
        first = b.sub(per_batch(b, key_counts), query.shape[2])
    if is_causal:
        biases.append(as_bias(b, b.less_equal(places, query_positions(b, query.shape[2], first)), query.dtype))
    bias = total_bias(b, biases)
    stages = attend(b, (query, all_keys, all_values), bias, scale, softcap)
    if bias and (mask or key_counts) and (blind := _sees_nothing(b, bias)):
        stages = stages._replace(weights=b.select(blind, 0, stages.weights), result=b.select(blind, 0, stages.result))
    scores = choice("qk_matmul_output_mode", qk_matmul_output_mode, dict(enumerate(stages[:4])))
    return merge_heads(b, stages.result) if is_flat else stages.result, all_keys, all_values, scores


@reads("RotaryEmbedding", since=23)
def rotary_embedding(
    b: Builder,
    x: Value,
    cosines: Value,
    sines: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(b, x, num_heads) if x.rank == 3 else x
    require(heads.rank == 4, "the input must have rank 3 or 4")
    tables = [b.slice(table, -1, 0, (rotary_embedding_dim or heads.shape[3]) // 2) for table in (cosines, sines)]
    cosines, sines = tables if positions is None else (b.gather(table, positions, 0) for table in tables)
    y = rotated(b, heads, cosines, sines, interleaved)
    return merge_heads(b, y) if x.rank == 3 else y
