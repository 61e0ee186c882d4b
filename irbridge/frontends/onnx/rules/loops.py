"""ONNX's counted loop, which stacks a result of each turn, in terms of the IR's While."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from irbridge import ops
from irbridge.errors import UnsupportedError
from irbridge.ir import Dim, TensorType, Value, dims
from irbridge.ir.builder import Builder
from irbridge.ir.dtypes import INT64
from irbridge.ir.liveness import symbols_of

_MOST_UNROLLED_TURNS = 4096


class Turn(NamedTuple):
    goes_on: Value
    carried: Sequence[Value]
    collected: Sequence[Value]


TurnBuilder = Callable[[Builder, Value, Sequence[Value]], Turn]
"""From the turn's number and the carried values."""


class _Plan(NamedTuple):
    carried: Sequence[TensorType]
    rows: Sequence[TensorType]
    """The type of each collected value."""
    length: Dim | None
    """The number of turns, if it is known before the first."""


def run_loop(
    b: Builder, limit: Value | None, start: Value, initial: Sequence[Value], turn: TurnBuilder, *, collects: bool
) -> list[Value]:
    """The last carried values, and then the stack of each collected one.

    A stack of known length is filled in place, so its shape is fixed. Any other grows from a spare first row,
    since some formats have no empty tensors.
    """
    plan = _plan(b, limit, start, initial, turn) if collects else _Plan([x.type for x in initial], (), None)
    stacks = [b.full((1 if plan.length is None else plan.length, *row.shape), 0, row.dtype) for row in plan.rows]
    stack_types = [x.type if plan.length is not None else _growing(b, x.type) for x in stacks]
    count = len(initial)

    def condition(inner: Builder, index: Value, goes_on: Value, *_: Value) -> Value:
        if plan.length is not None:
            return inner.less(index, plan.length)
        return inner.logical_and(inner.less(index, limit), goes_on) if limit else goes_on

    def body(inner: Builder, index: Value, _: Value, *values: Value) -> list[Value]:
        result = turn(inner, index, values[:count])
        stacked = (_stacked(inner, *pair, index, plan.length) for pair in zip(values[count:], result.collected))
        return [inner.add(index, 1), result.goes_on, *result.carried, *stacked]

    if plan.length == 0:
        return [*initial, *stacks]
    first = b.scalar(0, INT64)
    types = [first.type, start.type, *plan.carried, *stack_types]
    results = b.loop([first, start, *initial, *stacks], condition, body, types)[2:]
    stacks = [x if plan.length is not None else b.slice(x, 0, 1, x.shape[0] - 1) for x in results[count:]]
    return [*results[:count], *stacks]


def _growing(b: Builder, type: TensorType) -> TensorType:
    return type.with_shape((b.new_symbol("turns", 1), *type.shape[1:]))


def _stacked(b: Builder, stack: Value, row: Value, index: Value, length: Dim | None) -> Value:
    rows = b.unsqueeze(row, 0)
    if length is None:
        return b.concat([stack, rows], 0)
    return b.apply(ops.ScatterND(), stack, b.reshape(index, (1, 1)), rows)


def _plan(b: Builder, limit: Value | None, start: Value, initial: Sequence[Value], turn: TurnBuilder) -> _Plan:
    """Build the loop once on the side, to learn the types that its turns settle on."""
    turns: list[tuple[Builder, Turn]] = []

    def body(inner: Builder, index: Value, *carried: Value) -> list[Value]:
        turns.append((inner, result := turn(inner, index, carried)))
        return [index, *result.carried]

    carried = [x.type for x in b.nested().loop([b.scalar(0, INT64), *initial], lambda *_: start, body)[1:]]
    inner, last = turns[-1]
    varying = {
        name
        for x, type in zip(initial, carried)
        for a, c in zip(x.shape, type.shape)
        if a != c
        for name in dims.symbols_in([c])
    }
    varying |= {name for node in inner.nodes if isinstance(node.op, ops.DataDependent) for name in node.op.defines}
    if not varying.isdisjoint(symbols_of(last.collected)):
        raise UnsupportedError("the loop collects tensors whose size is only known inside it")
    length = None
    if start.scalar() == 0:
        length = 0
    elif limit and start.scalar() and last.goes_on.scalar():
        length = b.dims_of(b.maximum(limit, 0), 0)[0]
    return _Plan(carried, [x.type for x in last.collected], length)


def unroll_loop(
    b: Builder, limit: Value | None, start: Value, initial: Sequence[Value], turn: TurnBuilder
) -> list[Value]:
    """For a loop that carries sequences, which exist only while reading."""
    known = b.known_dims(limit) if limit else (dims.LARGEST_SIZE,)
    result, rows = Turn(start, initial, ()), []
    for index in range(_MOST_UNROLLED_TURNS + 1):
        if known is None or (goes_on := result.goes_on.scalar()) is None:
            break
        if index >= dims.fixed(known[0]) or not goes_on:
            return [*result.carried, *(b.stack(column, 0) for column in zip(*rows))]
        result = turn(b, b.scalar(index, INT64), result.carried)
        rows.append(result.collected)
    raise UnsupportedError(
        f"a loop that carries a sequence needs a fixed number of turns, of at most {_MOST_UNROLLED_TURNS}"
    )
