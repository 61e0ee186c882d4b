"""Reads Det as Gaussian elimination with partial pivoting."""

from __future__ import annotations

from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.registry import reads
from irbridge.ir import Value, dims
from irbridge.ir.types import dims_fit, require
from irbridge.lowering.decompositions.precision import widen

_LARGEST_MATRIX = 256


def _eliminated(b: Builder, rows: Value) -> tuple[Value, Value]:
    """Eliminates a column of [N, n, n], and returns the signed pivot [N, 1, 1] and the rest [N, n-1, n-1]."""
    size = rows.shape[1]
    best = b.apply(ops.ArgMax(1), b.abs(b.slice(rows, 2, 0, 1)))
    others = b.add(b.iota(size - 1), 1)
    ordered = b.apply(ops.Gather(1, 1), rows, b.concat([best, b.select(b.equal(others, best), 0, others)], 1))
    (pivot, top), (left, rest) = (b.split(part, 2, [1, size - 1]) for part in b.split(ordered, 1, [1, size - 1]))
    factors = b.select(b.equal(pivot, 0), 0, b.div(left, pivot))
    return b.select(b.unsqueeze(b.equal(best, 0), 2), pivot, b.neg(pivot)), b.sub(rest, b.mul(factors, top))


@reads("Det", since=11)
def determinant(b: Builder, x: Value) -> Value:
    require(x.rank > 1 and dims_fit(*x.shape[-2:]), "the matrices must be square")
    if (size := dims.fixed(x.shape[-1])) > _LARGEST_MATRIX:
        raise UnsupportedError(f"Det is supported up to {_LARGEST_MATRIX} rows, and not for {size}")
    if size == 0:
        return b.full(x.shape[:-2], 1, x.dtype)
    rows, pivots = b.reshape(widen(b, x), (dims.product(x.shape[:-2]), size, size)), []
    for _ in range(size - 1):
        pivot, rows = _eliminated(b, rows)
        pivots.append(pivot)
    return b.cast(b.reshape(reduce(b.mul, pivots, rows), x.shape[:-2]), x.dtype)
