"""Reads ONNX Runtime's Attention, QAttention and MultiHeadAttention."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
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
)
from irbridge.frontends.onnx.operators.quantization import matmul_integer_to_float
from irbridge.frontends.onnx.registry import MICROSOFT, Ints, NodeFacts, reads
from irbridge.ir import Dim, Value, dims
from irbridge.ir.types import require


def _unpadded_keys(b: Builder, mask: Value, batch: Dim, length: Dim) -> Value:
    """Marks the keys that are no padding. A vector has the ends, then perhaps the starts; other masks have flags."""
    if mask.rank in (2, 3):
        return b.greater(b.unsqueeze(mask, *range(1, 5 - mask.rank)), 0)
    if mask.rank != 1 or mask.shape[0] not in (batch, 2 * batch):
        raise UnsupportedError(f"a key mask of shape {list(mask.shape)} is not supported")
    ends, *starts = (per_batch(b, part) for part in b.split(mask, 0, 1 if mask.shape[0] == batch else 2))
    places = key_positions(b, length)
    return reduce(b.logical_and, (b.greater_equal(places, start) for start in starts), b.less(places, ends))


def _bias(
    b: Builder, query: Value, keys: Value, mask: Value | None, fill: float, past_length: Dim | None
) -> Value | None:
    """Padding only lowers a score by `fill`. With a `past_length`, the future is hidden altogether."""
    biases, length = [], keys.shape[2]
    if mask is not None:
        biases.append(
            as_bias(b, _unpadded_keys(b, mask, query.shape[0], length), query.dtype, max(fill, query.dtype.range[0]))
        )
    if past_length is not None and query.shape[2] != 1:
        seen = b.less_equal(key_positions(b, length), query_positions(b, query.shape[2], past_length))
        biases.append(as_bias(b, seen, query.dtype))
    return total_bias(b, biases)


@reads("Attention", domain=MICROSOFT)
def packed_attention(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints | None = None,
    rotary_embedding_dim: int = 0,
    scale: float | None = None,
    unidirectional: int = 0,
    node: NodeFacts,
) -> Sequence[Value | None]:
    if do_rotary or past_present_share_buffer:
        raise UnsupportedError("Attention with do_rotary or past_present_share_buffer is not supported")
    require(weight.rank == 2 and len(qkv_hidden_sizes or "qkv") == 3, "the weight must hold three matrices")
    weights = b.split(weight, 1, qkv_hidden_sizes or 3)
    parts = [b.matmul(x, part) for part in weights]
    parts = parts if bias is None else list(map(b.add, parts, b.split(bias, 0, qkv_hidden_sizes or 3)))
    query, key, value = _heads_after_past(b, parts, num_heads, past)
    hidden = _bias(b, query, key, mask, mask_filter_value, key.shape[2] - query.shape[2] if unidirectional else None)
    result = attend(b, (query, key, value), total_bias(b, [hidden, attention_bias]), scale).result
    return merge_heads(b, result), b.stack([key, value], 0) if node.wants(1) else None


def _heads_after_past(b: Builder, parts: Sequence[Value], heads: int, past: Value | None) -> tuple[Value, Value, Value]:
    query, key, value = (split_heads(b, part, heads) for part in parts)
    if past is not None:
        require(past.rank == 5 and past.shape[0] == 2, "the past must be keys and values, stacked")
        key, value = (after_past(b, b.squeeze(old, 0), new) for old, new in zip(b.split(past, 0, 2), (key, value)))
    return query, key, value


@reads("QAttention", domain=MICROSOFT)
def quantized_attention(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float | None = None,
    unidirectional: int = 0,
    node: NodeFacts,
) -> Sequence[Value | None]:
    """Only the projection is quantised."""
    if do_rotary or past_present_share_buffer:
        raise UnsupportedError("QAttention with do_rotary or past_present_share_buffer is not supported")
    projected = matmul_integer_to_float(b, x, weight, x_scale, weight_scale, x_zero_point, weight_zero_point, bias)
    query, key, value = _heads_after_past(b, b.split(projected, -1, 3), num_heads, past)
    hidden = _bias(b, query, key, mask, mask_filter_value, key.shape[2] - query.shape[2] if unidirectional else None)
    result = attend(b, (query, key, value), hidden, scale).result
    return merge_heads(b, result), b.stack([key, value], 0) if node.wants(1) else None


def _unpacked(b: Builder, query: Value, key: Value | None, value: Value | None) -> list[Value]:
    """A packed operand is [batch, position, head, part, size]."""
    parts = []
    for x in filter(None, (query, key, value)):
        if x.rank == 5:
            flat = (*x.shape[:2], x.shape[2] * x.shape[4])
            parts += [b.reshape(part, flat) for part in b.split(x, 3, min(dims.fixed(x.shape[3]), 4) or 1)]
        else:
            parts.append(x)
    require(len(parts) == 3 and parts[0].rank == 3, "the operands do not hold a query, a key and a value")
    return parts


@reads("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> Sequence[Value]:
    """A key and a value that are already split into heads have had their bias."""
    if past_length or cache_indirection:
        raise UnsupportedError("MultiHeadAttention over a shared cache buffer is not supported")
    parts = _unpacked(b, query, key, value)
    if bias is not None:
        sizes = [x.shape[2] if x.rank == 3 else x.shape[-1] * num_heads for x in parts]
        parts = [b.add(x, own) if x.rank == 3 else x for x, own in zip(parts, b.split(bias, 0, sizes))]
    query, key, value = (x if x.rank == 4 else split_heads(b, x, num_heads) for x in parts)
    all_keys, all_values = after_past(b, past_key, key), after_past(b, past_value, value)
    if unidirectional and query.shape[2] != 1 and dims.is_equal(query.shape[2], key.shape[2]) is False:
        raise UnsupportedError("unidirectional MultiHeadAttention needs as many new keys as queries")
    earlier = all_keys.shape[2] - key.shape[2] if unidirectional else None
    hidden = _bias(b, query, all_keys, mask, mask_filter_value, earlier)
    stages = attend(b, (query, all_keys, all_values), total_bias(b, [hidden, attention_bias]), scale)
    return merge_heads(b, stages.result), all_keys, all_values, stages.biased
