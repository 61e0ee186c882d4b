"""Reads the operators that make tensors from attributes and sizes."""

from __future__ import annotations

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends import formulas
from irbridge.frontends.onnx.registry import Floats, Ints, Strings, element_type, reads
from irbridge.frontends.operands import as_scalar, sizes_of
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import FLOAT32, INT64
from irbridge.ir.types import require
from irbridge.lowering.decompositions.precision import widen


@reads("Constant")
def constant(
    b: Builder,
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: Strings | None = None,
) -> Value:
    if value_string is not None or value_strings is not None:
        raise UnsupportedError("the element type string is not supported")
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [b.constant(numbers, FLOAT32) for numbers in (value_float, value_floats) if numbers is not None]
    given += [b.constant(numbers, INT64) for numbers in (value_int, value_ints) if numbers is not None]
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


@reads("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Value | None = None) -> Value:
    filler = as_scalar(b, value, "the value") if value else b.scalar(0, FLOAT32)
    return b.broadcast(filler, sizes_of(b, shape, "the shape", 0))


@reads("Shape")
def shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.dims(x.shape[start:end], INT64)


@reads("Size")
def size(b: Builder, x: Value) -> Value:
    return b.dims([x.size], INT64, ())


@reads("EyeLike")
def eye_like(b: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, "it takes a matrix")
    on_diagonal = b.equal(diagonal_numbers(b, x), clamped_offset(k))
    return b.cast(on_diagonal, x.dtype if dtype is None else element_type(dtype))


def diagonal_numbers(b: Builder, x: Value) -> Value:
    """Returns each element's column minus its row, for the last two axes."""
    return b.sub(b.iota(x.shape[-1], axis=1, rank=2), b.iota(x.shape[-2], axis=0, rank=2))


def clamped_offset(k: int) -> int:
    return max(-dims.LARGEST_SIZE, min(k, dims.LARGEST_SIZE))


@reads("Range")
def arange(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """Narrow floats are counted in float32, which is at least as exact as any `stash_type` asks."""
    dtype = start.dtype
    start, limit, delta = (widen(b, as_scalar(b, operand, "each operand")) for operand in (start, limit, delta))
    return b.cast(formulas.counted_range(b, start, limit, delta), dtype)
