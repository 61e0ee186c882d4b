"""Reads cond and while_loop. A list passes through them as its stacked tensor, and a written state as its value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.coreml.items import Item, StateCell, TensorList
from irbridge.frontends.coreml.operators.lists import settled
from irbridge.frontends.coreml.registry import Context, Items, Values, reads
from irbridge.ir import Value, dims, dtypes
from irbridge.ir.types import require


def _tensor(item: Item) -> Value:
    tensor = item.stacked if isinstance(item, TensorList) else item
    if not isinstance(tensor, Value) or tensor.dtype is dtypes.UNKNOWN:
        raise UnsupportedError("only numeric tensors and lists of them can pass through control flow")
    return tensor


def _like(models: Items, tensors: Values) -> list[Item]:
    return [replace(item, stacked=x) if isinstance(item, TensorList) else x for item, x in zip(models, tensors)]


def _is_unsettled(item: Item) -> bool:
    return isinstance(item, TensorList) and not item.is_settled


def _set_states(states: Sequence[StateCell], items: Items) -> Items:
    """Sets the states to the first items, and returns the other items."""
    for state, item in zip(states, items):
        state.value = _tensor(item)
    return items[len(states) :]


def _run(context: Context, states: Sequence[StateCell], index: int, b: Builder, items: Items) -> list[Item]:
    """Reads a block from the states' values and its arguments, and returns their new values and its results."""
    outer, block = [state.value for state in states], context.operation.blocks[index]
    try:
        results = context.interpreter.run(block, context.environment.nested(b), _set_states(states, items))
        return [*(state.value for state in states), *results]
    finally:
        _set_states(states, outer)


def _condition(b: Builder, items: Items) -> Value:
    require(len(items) == 1 and isinstance(items[0], Value), "the condition must be one tensor")
    return b.cast(_tensor(items[0]), dtypes.BOOL)


@reads("cond", blocks=2)
def cond(b: Builder, context: Context, pred: Value) -> Items:
    states = context.environment.states_changed_by([context.operation])
    branches: list[Items] = []

    def branch(index: int, b: Builder) -> Values:
        branches.append(_run(context, states, index, b, [state.value for state in states]))
        return [_tensor(item) for item in branches[-1]]

    results = b.branch(_condition(b, [pred]), partial(branch, 0), partial(branch, 1))
    if any(_is_unsettled(item) for items in branches for item in items):
        raise UnsupportedError("a branch gives a list whose elements have no known shape")
    return _set_states(states, _like(branches[0], results))


@reads("while_loop", blocks=2)
def while_loop(b: Builder, context: Context, loop_vars: Items) -> Items:
    if context.environment.states_changed_by(context.operation.blocks[0].operations):
        raise UnsupportedError("writing a state in a loop's condition is not supported")
    states = context.environment.states_changed_by([context.operation])
    items: Items = [*(state.value for state in states), *loop_vars]
    if any(map(_is_unsettled, items)):
        # The body is built once and dropped, to learn the shapes of the elements that it writes.
        trial = b.nested()
        results = _run(context, states, 1, trial, _like(items, [trial.input(_tensor(item).type) for item in items]))
        items = _with_settled_lists(b, items, results, {name for node in trial.nodes for name in node.op.defines})

    def test(b: Builder, *carried: Value) -> Value:
        return _condition(b, _run(context, states, 0, b, _like(items, carried))[len(states) :])

    def body(b: Builder, *carried: Value) -> Values:
        return [_tensor(item) for item in _run(context, states, 1, b, _like(items, carried))]

    return _set_states(states, _like(items, b.loop([_tensor(item) for item in items], test, body)))


def _with_settled_lists(b: Builder, before: Items, after: Items, inner_symbols: set[str]) -> Items:
    require(len(after) == len(before), "the body does not give one result for each carried value")
    items = list(before)
    for index, (item, result) in enumerate(zip(before, after)):
        if isinstance(item, TensorList) and isinstance(result, TensorList) and result.is_settled:
            if not inner_symbols.isdisjoint(dims.symbols_in(result.stacked.shape[1:])):
                raise UnsupportedError("the shape of a list's elements depends on the turn of the loop")
            items[index] = settled(b, item, result.stacked.shape[1:])
    return items
