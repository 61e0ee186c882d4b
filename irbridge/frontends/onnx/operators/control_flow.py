"""Reads If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from irbridge.build.builder import Builder
from irbridge.errors import Remedy, UnsupportedError
from irbridge.frontends.onnx.containers import OpenList, StackedList, TensorList
from irbridge.frontends.onnx.operators.loops import CountedLoop, Iteration, run_loop, unroll_loop
from irbridge.frontends.onnx.registry import Ints, reads
from irbridge.frontends.operands import as_scalar
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import BOOL, INT64, UNKNOWN
from irbridge.ir.types import dims_fit, require, wrap_axis

if TYPE_CHECKING:
    from irbridge.frontends.onnx.graphs import Subgraph


def _condition(b: Builder, condition: Value) -> Value:
    if condition.dtype is UNKNOWN:
        raise UnsupportedError()
    require(condition.dtype is BOOL, "a condition must be a bool")
    return as_scalar(b, condition, "a condition")


@reads("If")
def branch(b: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Value]:
    condition = _condition(b, condition)
    if (decided := condition.scalar()) is not None:
        return (then_branch if decided else else_branch).build(b)
    try:
        return b.branch(condition, then_branch.build_branch, else_branch.build_branch)
    except UnsupportedError as error:
        if str(error) and _follows_from_sizes(condition):
            raise UnsupportedError(
                f"{error}; sizes pick the branch, so pin them with {Remedy('shapes')} or {Remedy('dims')}"
            ) from None
        raise


def _follows_from_sizes(value: Value, steps: int = 6) -> bool:
    if value.producer is None:
        return value.const is not None
    return steps > 0 and all(_follows_from_sizes(operand, steps - 1) for operand in value.operands[:3])


@reads("Loop", takes_containers=True)
def loop(b: Builder, limit: Value | None, condition: Value | None, *initial: Value, body: Subgraph) -> Sequence[Value]:
    """The body's condition counts even where the node has none, as in ONNX Runtime and ONNX's reference."""
    count, has_containers = len(initial), any(value.dtype is UNKNOWN for value in initial)
    require(body.output_count > count, "its body needs a condition and each carried value as outputs")

    def iteration(inner: Builder, index: Value, carried: Sequence[Value]) -> Iteration:
        counters = enumerate((index, inner.scalar(True, BOOL)))
        results = body.build(inner, *(inner.with_rank(x, body.input_rank(place)) for place, x in counters), *carried)
        kept = [new for old, new in zip(carried, results[1:]) if old.dtype is not UNKNOWN]
        body.require_tensors(inner, [results[0], *kept, *results[1 + count :]])
        return Iteration(
            goes_on=_condition(inner, results[0]), carried=results[1 : 1 + count], collected=results[1 + count :]
        )

    start = _condition(b, condition) if condition else b.scalar(True, BOOL)
    counted = CountedLoop(limit=limit and _iteration_limit(b, limit), start=start, initial=initial, iteration=iteration)
    if not has_containers:
        return run_loop(b, counted, collects=body.output_count > 1 + count)
    try:
        return _collecting_into_lists(b, counted)
    except UnsupportedError:
        results = unroll_loop(b, counted)
    if len(results) < body.output_count - 1:
        raise UnsupportedError(
            "a loop over a sequence makes no iteration, so the shapes of what it collects are not known"
        )
    return results


def _iteration_limit(b: Builder, limit: Value) -> Value | None:
    """Returns the trip count, or None for the largest integer, with which exporters write a while loop."""
    if limit.dtype is UNKNOWN:
        raise UnsupportedError()
    require(limit.dtype is INT64, "the trip count must be int64")
    return None if (limit.scalar() or 0) >= dims.LARGEST_SIZE else as_scalar(b, limit, "the trip count")


def _collecting_into_lists(b: Builder, loop: CountedLoop) -> list[Value]:
    """Treats a sequence that starts empty, and gains one tensor in each iteration, as one more collected output."""
    slots = [slot for slot, value in enumerate(loop.initial) if value.dtype is UNKNOWN]
    if not all(isinstance(value := loop.initial[slot], TensorList) and not value.items for slot in slots):
        raise UnsupportedError()

    def merged(tensors: Iterable[Value], lists: Iterable[Value]) -> list[Value]:
        sources = iter(tensors), iter(lists)
        return [next(sources[slot in slots]) for slot in range(len(loop.initial))]

    def iteration(inner: Builder, index: Value, tensors: Sequence[Value]) -> Iteration:
        tokens = {slot: object() for slot in slots}
        turn = loop.iteration(inner, index, merged(tensors, map(OpenList, tokens.values())))
        grown = [x.appended for at in slots if isinstance(x := turn.carried[at], OpenList) and x.earlier is tokens[at]]
        if [len(appended) for appended in grown] != [1] * len(slots):
            raise UnsupportedError()
        carried = [x for x in turn.carried if x.dtype is not UNKNOWN]
        return replace(turn, carried=carried, collected=[*(row for (row,) in grown), *turn.collected])

    tensors = [value for value in loop.initial if value.dtype is not UNKNOWN]
    results = run_loop(b, replace(loop, initial=tensors, iteration=iteration), collects=True, may_differ=True)
    stacks = results[len(tensors) :]
    return merged(results, map(StackedList, stacks)) + stacks[len(slots) :]


@reads("Scan", since=9)
def scan(
    b: Builder,
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Sequence[Value]:
    count = len(operands) - num_scan_inputs
    require(0 <= count < len(operands) and count <= body.output_count, "num_scan_inputs does not suit its inputs")
    scanned = []
    for x, axis, backwards in _with_settings(operands[count:], scan_input_axes, scan_input_directions):
        scanned.append(b.move_axis(b.reverse(x, axis) if backwards else x, wrap_axis(axis, x.rank), 0))
    length = scanned[0].shape[0]
    require(all(dims_fit(x.shape[0], length) for x in scanned), "the scanned inputs differ in length")

    def iteration(inner: Builder, index: Value, carried: Sequence[Value]) -> Iteration:
        results = body.require_tensors(
            inner, body.build(inner, *carried, *(inner.gather(x, index, 0) for x in scanned))
        )
        return Iteration(goes_on=inner.scalar(True, BOOL), carried=results[:count], collected=results[count:])

    limit, always = b.dims([length], INT64, ()), b.scalar(True, BOOL)
    results = list(
        run_loop(
            b,
            CountedLoop(limit=limit, start=always, initial=operands[:count], iteration=iteration),
            collects=body.output_count > count,
        )
    )
    stacks = _with_settings(results[count:], scan_output_axes, scan_output_directions)
    return results[:count] + [
        b.move_axis(b.reverse(y, 0) if backwards else y, 0, axis) for y, axis, backwards in stacks
    ]


def _with_settings(values: Sequence[Value], axes: Ints, directions: Ints) -> list[tuple[Value, int, int]]:
    axes, directions = axes or (0,) * len(values), directions or (0,) * len(values)
    require(len(values) == len(axes) == len(directions), "it needs an axis and a direction for each scanned tensor")
    return list(zip(values, axes, directions))


@reads("Scan", since=8)
def scan_batches(
    b: Builder, lengths: Value | None, *operands: Value, body: Subgraph, num_scan_inputs: int, directions: Ints = ()
) -> Sequence[Value]:
    """In opset 8, every operand and result has a leading batch axis."""
    if lengths:
        raise UnsupportedError("a Scan with sequence lengths is not supported; export with opset 9 or later")
    require(operands and all(x.rank for x in operands), "its inputs need a batch axis")

    def iteration(inner: Builder, index: Value, carried: Sequence[Value]) -> Iteration:
        row = [inner.gather(x, index, 0) for x in operands]
        results = scan(inner, *row, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        return Iteration(goes_on=inner.scalar(True, BOOL), carried=(), collected=results)

    batch = b.dims(operands[0].shape[:1], INT64, ())
    return run_loop(
        b, CountedLoop(limit=batch, start=b.scalar(True, BOOL), initial=(), iteration=iteration), collects=True
    )
