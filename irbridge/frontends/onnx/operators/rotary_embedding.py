"""Reads rotary position embeddings, as the standard and as ONNX Runtime define them."""

from __future__ import annotations

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.heads import (
    merge_heads,
    rotated,
    rotated_by_position,
    split_heads,
)
from irbridge.frontends.onnx.registry import MICROSOFT, reads
from irbridge.ir import Value, dims
from irbridge.ir.types import require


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


@reads("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_from_tables(
    b: Builder,
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """One position alone is that of the first token."""
    if is_packed_batching or scale != 1:
        raise UnsupportedError("RotaryEmbedding with is_packed_batching or a scale is not supported")
    require(x.rank in (3, 4) and cosines.rank == 2 and cosines.shape[1] != 0, "the angles do not suit the input")
    heads = x if x.rank == 4 else split_heads(b, x, num_heads or dims.fixed(x.shape[2] // (2 * cosines.shape[1])))
    tables = [b.slice(table, 1, 0, (rotary_embedding_dim or heads.shape[3]) // 2) for table in (cosines, sines)]
    if positions.rank < 2:
        positions = b.add(b.iota(heads.shape[2], positions.dtype, axis=1, rank=2), b.reshape(positions, ()))
    y = rotated_by_position(b, heads, tables, positions, interleaved)
    return y if x.rank == 4 else merge_heads(b, y)
