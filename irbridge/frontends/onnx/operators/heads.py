"""Holds what the attention operators share. Heads are laid out as [batch, head, position, size]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.emitter import Operand
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import INT32, DType
from irbridge.ir.types import dims_fit, require
from irbridge.lowering.decompositions.movement import repeated


def split_heads(b: Builder, x: Value, count: int) -> Value:
    require(x.rank == 3 and count > 0 and dims_fit(x.shape[2] % count, 0), f"{x.type} does not hold {count} heads")
    return b.transpose(b.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), (0, 2, 1, 3))


def merge_heads(b: Builder, x: Value) -> Value:
    batch, count, length, size = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, length, count * size))


def after_past(b: Builder, past: Value | None, new: Value) -> Value:
    return new if past is None else b.concat([past, new], 2)


def key_positions(b: Builder, length: Dim) -> Value:
    return b.iota(length, axis=3, rank=4)


def query_positions(b: Builder, length: Dim, first: Operand = 0) -> Value:
    return b.add(b.iota(length, axis=2, rank=4), first)


def per_batch(b: Builder, counts: Value) -> Value:
    return b.reshape(b.cast(counts, INT32), (counts.size, 1, 1, 1))


def as_bias(b: Builder, allowed: Value, dtype: DType, hidden: float = -math.inf) -> Value:
    return b.select(allowed, b.scalar(0, dtype, allowed.rank), hidden)


def total_bias(b: Builder, biases: Sequence[Value | None]) -> Value | None:
    given = [b.with_rank(bias, 4) for bias in biases if bias is not None]
    return reduce(b.add, given) if given else None


@dataclass(frozen=True, kw_only=True)
class Stages:
    """Holds the scores after each step, and the result. Unused ones are dropped with other dead nodes."""

    scaled: Value
    capped: Value
    biased: Value
    weights: Value
    result: Value


def with_equal_heads(b: Builder, query: Value, key: Value, value: Value) -> tuple[Value, Value, Value]:
    """Repeats the heads of the key and the value for each group of query heads that shares them."""
    require(query.rank == key.rank == value.rank == 4, "query, key and value must have rank 4 once split into heads")
    if query.shape[1] != key.shape[1]:
        count, shared = dims.fixed(query.shape[1]), dims.fixed(key.shape[1])
        require(shared and count % shared == 0, "the key's heads do not divide the query's")
        key, value = (repeated(b, x, 1, count // shared) for x in (key, value))
    require(query.shape[3] != 0, "the heads are empty")
    return query, key, value


def attend(
    b: Builder,
    heads: Sequence[Value],
    bias: Value | None,
    scale: float | None,
    softcap: float = 0,
    sink: Value | None = None,
) -> Stages:
    """Builds attention over query, key and value. A `sink` is one more score for each head, with no value."""
    query, key, value = with_equal_heads(b, *heads)
    scale = scale or 1 / math.sqrt(dims.fixed(query.shape[3]))
    scaled = b.matmul(b.mul(query, scale), b.move_axis(key, 3, 2))
    capped = b.mul(b.tanh(b.div(scaled, softcap)), softcap) if softcap > 0 else scaled
    biased = capped if bias is None else b.add(capped, bias)
    if sink is None:
        weights = b.softmax(biased, 3)
    else:
        extended = b.concat([biased, b.broadcast(b.reshape(sink, (sink.size, 1, 1)), (*biased.shape[:3], 1))], 3)
        weights = b.slice(b.softmax(extended, 3), 3, 0, biased.shape[3])
    if softcap > 0 or sink is not None or value.dtype is not query.dtype:
        result = b.matmul(weights, b.cast(value, query.dtype))
    else:
        result = b.apply(ops.Attention(scale), query, key, value, *filter(None, [bias]))
    return Stages(scaled=scaled, capped=capped, biased=biased, weights=weights, result=result)


def rotated(b: Builder, x: Value, cosines: Value, sines: Value, interleaved: int) -> Value:
    """Rotates pairs at the start of each head by angles [batch or 1, position, pair]."""
    require(x.rank == 4 and cosines.rank == sines.rank == 3, "the angles do not suit the input")
    half, (cosines, sines) = cosines.shape[2], (b.unsqueeze(part, 1) for part in (cosines, sines))
    if interleaved:
        first, second = (b.slice(x, 3, start, half, 2) for start in (0, 1))
    else:
        first, second = b.split(x, 3, [half, half])
    turned = [b.sub(b.mul(first, cosines), b.mul(second, sines)), b.add(b.mul(second, cosines), b.mul(first, sines))]
    if interleaved:
        turned = [b.reshape(b.stack(turned, 4), (*x.shape[:3], 2 * half))]
    return b.concat([*turned, b.slice(x, 3, 2 * half, x.shape[3] - 2 * half)], 3)


def rotated_by_position(b: Builder, x: Value, tables: Sequence[Value], positions: Value, interleaved: int) -> Value:
    cosines, sines = (b.gather(table, positions, 0) for table in tables)
    return rotated(b, x, cosines, sines, interleaved)
