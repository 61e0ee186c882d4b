"""Builds ONNX's counted loop, which stacks a result of each iteration, from the IR's While."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import Dim, Node, TensorType, Value, dims
from irbridge.ir.dtypes import INT64
from irbridge.ir.liveness import symbols_of

_MOST_UNROLLED_ITERATIONS = 1000
_MOST_UNROLLED_NODES = 10_000


@dataclass(frozen=True, kw_only=True)
class Iteration:
    goes_on: Value
    carried: Sequence[Value]
    collected: Sequence[Value]


@dataclass(frozen=True, kw_only=True)
class CountedLoop:
    """Describes a loop that runs while its condition (at first, `start`) holds, but at most `limit` times."""

    limit: Value | None
    start: Value
    initial: Sequence[Value]
    iteration: Callable[[Builder, Value, Sequence[Value]], Iteration]
    """This builds the body from the iteration's number and the carried values."""


class _Trial(NamedTuple):
    """Holds what a trial build of the loop has shown."""

    carried: Sequence[TensorType]
    last: Iteration
    inner_symbols: set[str]
    """These are the sizes that change between iterations, or that only the body knows."""
    most_unrolled_iterations: int


class _Stack(NamedTuple):
    """Describes how the values that the iterations collect are kept.

    With a known `length`, they fill a tensor of fixed shape. Otherwise it grows from a spare first row, since some
    formats have no empty tensors. A `loose` row has sizes that only the body knows, so it is appended flat, and its
    sizes are carried beside it.
    """

    row: TensorType
    length: Dim | None
    loose: bool

    def initial(self, b: Builder) -> list[Value]:
        if self.loose:
            return [b.full([1], 0, self.row.dtype), b.dims([0] * self.row.rank)]
        return [b.full((1 if self.length is None else self.length, *self.row.shape), 0, self.row.dtype)]

    def types(self, b: Builder, initial: Sequence[Value]) -> list[TensorType]:
        first, *rest = (value.type for value in initial)
        grows = self.loose or self.length is None
        return [first.with_shape((b.new_symbol("rows", 1), *first.shape[1:])) if grows else first, *rest]

    def appended(self, b: Builder, stack: Value, row: Value, index: Value) -> list[Value]:
        if self.loose:
            return [b.concat([stack, b.reshape(row, [row.size])], 0), b.dims(row.shape)]
        if self.length is None:
            return [b.concat([stack, b.unsqueeze(row, 0)], 0)]
        return [b.apply(ops.ScatterND(), stack, b.reshape(index, (1, 1)), b.unsqueeze(row, 0))]

    def result(self, b: Builder, iterations: Value, stack: Value, sizes: Value | None = None) -> Value:
        if self.length is not None and sizes is None:
            return stack
        rows = b.slice(stack, 0, 1, stack.shape[0] - 1)
        return b.reshape(rows, (*b.dims_of(iterations, 0), *b.dims_of(sizes, 0))) if sizes else rows


def run_loop(b: Builder, loop: CountedLoop, *, collects: bool, may_differ: bool = False) -> list[Value]:
    """Builds the loop, and returns the last carried values followed by the stack of each collected one.

    With `may_differ`, nothing promises that the iterations collect tensors of one shape, so that has to be certain.
    """
    if not collects and (loop.limit is None or loop.limit.const is None):
        return _as_while(b, loop, [value.type for value in loop.initial], [], None)
    trial = _try_out(b, loop)
    length = _iteration_count(b, loop, trial)
    is_short = isinstance(length, int) and 0 < length <= trial.most_unrolled_iterations
    rows = trial.last.collected
    stacks = [_Stack(row.type, length, not trial.inner_symbols.isdisjoint(symbols_of([row]))) for row in rows]
    if may_differ and any(stack.loose for stack in stacks):
        raise UnsupportedError("the loop builds a sequence of tensors whose sizes are only known inside it")
    if (
        trial.inner_symbols and is_short
    ):  # Iteration by iteration, sizes that follow from the iteration's number are fixed.
        return unroll_loop(b, loop)
    if length == 0:
        shapes = ([0, *(0 if stack.loose else size for size in stack.row.shape)] for stack in stacks)
        return [*loop.initial, *(b.full(shape, 0, row.dtype) for shape, row in zip(shapes, rows))]
    return _as_while(b, loop, trial.carried, stacks, length)


def _try_out(b: Builder, loop: CountedLoop) -> _Trial:
    builds: list[tuple[Builder, Iteration]] = []

    def body(inner: Builder, index: Value, *carried: Value) -> list[Value]:
        builds.append((inner, result := loop.iteration(inner, index, carried)))
        return [index, *result.carried]

    results = b.nested().loop([b.scalar(0, INT64), *loop.initial], lambda *_: loop.start, body)[1:]
    inner, last = builds[-1]
    pairs = (pair for old, new in zip(loop.initial, results) for pair in zip(old.shape, new.shape))
    changing = dims.symbols_in(new for old, new in pairs if old != new)
    defined = {name for node in inner.nodes if node.op.defines for name in _own_symbols(node)}
    most_iterations = _MOST_UNROLLED_NODES // max(len(inner.nodes), 10)
    return _Trial([value.type for value in results], last, {*changing, *defined}, most_iterations)


def _own_symbols(node: Node) -> set[str]:
    """Returns the symbols that a node introduces. An If or a While also lists those that it is given."""
    given = () if isinstance(node.op, ops.DataDependent) else symbols_of(node.inputs)
    return set(node.op.defines).difference(given)


def _iteration_count(b: Builder, loop: CountedLoop, trial: _Trial) -> Dim | None:
    """Returns the number of iterations, if it is known before the first."""
    if loop.start.scalar() == 0:
        return 0
    if loop.limit and loop.start.scalar() and trial.last.goes_on.scalar():
        return b.dims_of(b.maximum(loop.limit, 0), 0)[0]
    if trial.last.collected and not b.depth:  # As in TensorFlow's loops, a counter may decide the condition.
        iterations = _decided_iterations(b.nested(), loop, trial.most_unrolled_iterations)
        return None if iterations is None else len(iterations)
    return None


def _as_while(
    b: Builder, loop: CountedLoop, carried: Sequence[TensorType], stacks: Sequence[_Stack], length: Dim | None
) -> list[Value]:
    count, empties = len(carried), [stack.initial(b) for stack in stacks]

    def by_stack(values: Sequence[Value]) -> list[list[Value]]:
        rest = iter(values)
        return [[next(rest) for _ in empty] for empty in empties]

    def condition(inner: Builder, index: Value, goes_on: Value, *_: Value) -> Value:
        if length is not None:
            return inner.less(index, length)
        return inner.logical_and(inner.less(index, loop.limit), goes_on) if loop.limit else goes_on

    def body(inner: Builder, index: Value, _: Value, *values: Value) -> list[Value]:
        iteration = loop.iteration(inner, index, values[:count])
        steps = zip(stacks, by_stack(values[count:]), iteration.collected)
        stacked = [value for stack, old, row in steps for value in stack.appended(inner, old[0], row, index)]
        return [inner.add(index, 1), iteration.goes_on, *iteration.carried, *stacked]

    initial = [b.scalar(0, INT64), loop.start, *loop.initial, *(value for empty in empties for value in empty)]
    types = [initial[0].type, initial[1].type, *carried]
    types += [type for stack, empty in zip(stacks, empties) for type in stack.types(b, empty)]
    iterations, _, *results = b.loop(initial, condition, body, types)
    return results[:count] + [
        stack.result(b, iterations, *last) for stack, last in zip(stacks, by_stack(results[count:]))
    ]


def _decided_iterations(b: Builder, loop: CountedLoop, most: int) -> list[Iteration] | None:
    """Builds one iteration after the other, as long as constants say whether there is another."""
    (limit,) = (b.known_dims(loop.limit) or [None]) if loop.limit else [dims.LARGEST_SIZE]
    iterations = [Iteration(goes_on=loop.start, carried=loop.initial, collected=())]
    while isinstance(limit, int) and (goes_on := iterations[-1].goes_on.scalar()) is not None:
        if len(iterations) > limit or not goes_on:
            return iterations[1:]
        if len(iterations) > most:
            break
        iterations.append(loop.iteration(b, b.scalar(len(iterations) - 1, INT64), iterations[-1].carried))
    return None


def unroll_loop(b: Builder, loop: CountedLoop) -> list[Value]:
    if (iterations := _decided_iterations(b, loop, _MOST_UNROLLED_ITERATIONS)) is None:
        raise UnsupportedError(
            "a loop that does more with a sequence than append to it needs a fixed number of iterations, "
            f"of at most {_MOST_UNROLLED_ITERATIONS}"
        )
    columns = zip(*(iteration.collected for iteration in iterations))
    return [*(iterations[-1].carried if iterations else loop.initial), *(b.stack(column, 0) for column in columns)]
