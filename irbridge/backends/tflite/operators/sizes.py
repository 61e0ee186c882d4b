"""Writes the ops that turn sizes into data and data into sizes, and random numbers."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.element_types import CARRIERS
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, NodeContext
from irbridge.ir import Value
from irbridge.ir.dtypes import INT32, INT64


@RULES.writes({ops.Dims: "SHAPE"})
def sizes_as_tensor(w: GraphWriter, op: ops.Dims) -> Wire:
    return w.cast(w.reshape(w.sizes.vector(op.values), op.shape), CARRIERS[op.dtype])


@RULES.rejects(ops.Iota)
def _fixed_range(at: NodeContext, op: ops.Iota) -> str | None:
    return "a range of fixed size is a constant" if isinstance(op.size, int) else None


@RULES.writes({ops.Iota: "RANGE"})
def iota(w: GraphWriter, op: ops.Iota) -> Wire:
    bounds = w.constant(0, INT32), w.reshape(w.sizes.emit(op.size), ()), w.constant(1, INT32)
    return w.cast(w.add("RANGE", bounds, INT32, (op.size,)), CARRIERS[op.dtype])


@RULES.writes({ops.BindDim: ""})
def bind_dim(w: GraphWriter, op: ops.BindDim, x: Value) -> Wire:
    w.sizes.bind(op.size, w.reshape(w.cast(w.get(x), INT32), (1,)))
    return w.get(x)


@RULES.writes({ops.NonZero: "WHERE"})
def non_zero(w: GraphWriter, op: ops.NonZero, x: Value) -> Wire:
    return w.cast(w.add("WHERE", [x], INT64, w.node.output.shape), CARRIERS[op.dtype])


@RULES.writes({ops.Random: "RANDOM_UNIFORM"})
def random(w: GraphWriter, op: ops.Random) -> Wire:
    """LiteRT takes two seeds of 0 to mean that there is no seed."""
    is_uniform, (offset, second) = op.distribution == "uniform", op.parameters
    seeds = {} if op.seed is None else {"seed": op.seed, "seed2": 1}
    drawn = w.result("RANDOM_UNIFORM" if is_uniform else "RANDOM_STANDARD_NORMAL", w.sizes.vector(op.shape), **seeds)
    factor = second - offset if is_uniform else second
    drawn = drawn if factor == 1 else w.result("MUL", drawn, w.number(factor))
    return w.result("ADD", drawn, w.number(offset)) if offset else drawn
