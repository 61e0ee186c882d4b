"""Reads the operators that make tensors from shapes, and shapes from tensors."""

from __future__ import annotations

from irbridge.build import random
from irbridge.build.builder import Builder
from irbridge.frontends import formulas
from irbridge.frontends.operands import as_scalar, fixed_integers, sizes_of
from irbridge.frontends.tflite.call import Call, Complex
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Shape, Value
from irbridge.ir.dtypes import INT32, INT64
from irbridge.ir.types import broadcast_shapes, require


def _shape_of(call: Call) -> Shape:
    call.record(0)
    value = call.reader.value(call.operator.inputs[0])
    return value.parts[0].shape if isinstance(value, Complex) else call.stored(0).shape


@reads("SHAPE", stored=True)
def shape_of(call: Call) -> Value:
    require(call.result_dtype() in (INT32, INT64), "a shape is int32 or int64")
    return call.b.dims(_shape_of(call), call.result_dtype())


@reads("RANK", stored=True)
def rank_of(call: Call) -> Value:
    return call.b.scalar(len(_shape_of(call)), INT32)


@reads("BROADCAST_ARGS")
def common_shape(b: Builder, first: Value, second: Value) -> Value:
    return b.dims(broadcast_shapes(*(sizes_of(b, shape, "a shape", 0) for shape in (first, second))), first.dtype)


@reads("ZEROS_LIKE")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.full(x.shape, 0, x.dtype)


@reads("FILL", keeps_scale=True)
def fill(b: Builder, shape: Value, filler: Value) -> Value:
    return b.broadcast(as_scalar(b, filler, "the value"), sizes_of(b, shape, "the shape", 0))


@reads("RANGE")
def counted_range(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    return formulas.counted_range(b, *(as_scalar(b, operand, "each operand") for operand in (start, limit, delta)))


def _seed(seed: int, seed2: int) -> int | None:
    """Two seeds of 0 ask for other numbers on each run."""
    return (seed * 31 + seed2) % (1 << 24) if seed or seed2 else None


@reads("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random_floats(b: Builder, shape: Value, *, seed: int, seed2: int, call: Call) -> Value:
    sizes, is_uniform = sizes_of(b, shape, "the shape", 0), call.operator.code == "RANDOM_UNIFORM"
    return random.drawn(
        b, "uniform" if is_uniform else "normal", sizes, call.result_dtype(), (0, 1), _seed(seed, seed2)
    )


@reads("MULTINOMIAL")
def multinomial(b: Builder, logits: Value, count: Value, *, seed: int, seed2: int, call: Call) -> Value:
    (draws,) = fixed_integers(b, as_scalar(b, count, "the count"), "the count")
    return b.cast(random.categorical(b, b.softmax(logits, -1), draws, _seed(seed, seed2)), call.result_dtype())
