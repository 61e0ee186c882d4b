"""Reads ONNX Runtime's GroupQueryAttention. Its cache is padded on the right, and grows or has a fixed length."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.heads import (
    as_bias,
    attend,
    key_positions,
    merge_heads,
    per_batch,
    query_positions,
    rotated_by_position,
    split_heads,
    total_bias,
)
from irbridge.frontends.onnx.registry import MICROSOFT, NodeFacts, reads
from irbridge.ir import Dim, Value, dims
from irbridge.ir.types import require


def _heads(b: Builder, operands: Sequence[Value | None], counts: Sequence[int]) -> list[Value]:
    given = [x for x in operands if x is not None]
    if len(given) == 1:
        return b.split(split_heads(b, given[0], sum(counts)), 1, counts)
    require(len(given) == 3, "the key and the value come together")
    return [split_heads(b, x, count) for x, count in zip(given, counts)]


def _cache_length(b: Builder, total: Value, past: Value | None, node: NodeFacts) -> Dim:
    """Finds the cache's new length. If the total is data, the declared shape avoids a size that only the run knows."""
    require(total.size == 1, "the total length must be one number")
    if b.known_dims(total) is None and (declared := node.declared_size(1, 2)) is not None:
        return declared
    return dims.maximum(b.dims_of(total, 0)[0], 0 if past is None else past.shape[2])


def _updated_cache(b: Builder, past: Value | None, new: Value, first: Value, length: Dim) -> Value:
    """Builds the cache from each sequence's past up to `first`, then the new rows, then zeros."""
    if past is None:
        return b.pad(new, {2: (0, length - new.shape[2])})
    rows, places, first = b.concat([past, new], 2), b.iota(length, axis=1, rank=2), b.reshape(first, (first.size, 1))
    ahead = b.sub(places, first)
    sources = b.select(b.less(ahead, 0), places, b.add(b.minimum(ahead, new.shape[2]), past.shape[2]))
    return b.apply(ops.Gather(2, 1), b.pad(rows, {2: (0, 1)}), sources)


def _given_positions(b: Builder, positions: Value, total: Value) -> Value:
    """A first prompt counts on from the very first position, and ignores the others."""
    require(positions.rank == 2, "position_ids must be [batch, position]")
    length = positions.shape[1]
    counted = b.add(b.slice(b.slice(positions, 0, 0, 1), 1, 0, 1), b.iota(length, positions.dtype))
    return b.select(b.equal(b.reshape(total, ()), length), counted, positions)


def _visible(b: Builder, positions: Value, ends: Value, length: Dim, causal: int, window: int) -> Value:
    places = key_positions(b, length)
    if not causal:
        return b.less(places, ends)
    newest = b.minimum(positions, b.sub(ends, 1))
    seen = b.less_equal(places, newest)
    return b.logical_and(seen, b.greater(places, b.sub(newest, window))) if window > 0 else seen


@reads("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *others: Value | None,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float | None = None,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 0.0,
    sliding_window_cache: int = 0,
    node: NodeFacts,
) -> Sequence[Value]:
    """The bit width matters only to a quantised cache, and the epsilons only with the norms' weights among `others`."""
    if sliding_window_cache:
        raise UnsupportedError("GroupQueryAttention with sliding_window_cache is not supported; export without it")
    if any(others) or qk_output or {k_quant_type.upper(), v_quant_type.upper()} != {"NONE"}:
        raise UnsupportedError(
            "GroupQueryAttention with a quantised cache, norms, query lengths or qk_output is not supported"
        )
    query, key, value = _heads(b, (query, key, value), (num_heads, kv_num_heads, kv_num_heads))
    ends, length = b.add(per_batch(b, last_positions), 1), _cache_length(b, total_length, past_key, node)
    first = b.maximum(b.sub(ends, key.shape[2]), 0)  # A first prompt may be padded beyond its end.
    positions = query_positions(b, query.shape[2], first)
    if do_rotary:
        tables = [table for table in (cosines, sines) if table is not None]
        require(len(tables) == 2, "do_rotary needs the tables of cosines and sines")
        turns = _given_positions(b, position_ids, total_length) if position_ids else b.squeeze(positions, 1, 3)
        query, key = (rotated_by_position(b, x, tables, turns, rotary_interleaved) for x in (query, key))
    key, value = (_updated_cache(b, past, new, first, length) for past, new in ((past_key, key), (past_value, value)))
    hidden = as_bias(b, _visible(b, positions, ends, length, causal, local_window_size), query.dtype)
    added = attention_bias and b.with_rank(attention_bias, 4)
    added = added and b.pad(added, {3: (0, length - added.shape[3])})
    sink = head_sink or (b.scalar(0, query.dtype) if smooth_softmax == 1 else None)
    result = attend(b, (query, key, value), total_bias(b, [hidden, added]), scale, softcap, sink).result
    return merge_heads(b, result), key, value
