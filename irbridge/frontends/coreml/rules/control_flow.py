"""cond and while_loop. A list passes through them as its stacked tensor."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from irbridge.errors import UnsupportedError
from irbridge.frontends.coreml.items import Item, TensorList
from irbridge.frontends.coreml.registry import Items, Site, Values, reads
from irbridge.frontends.coreml.rules.lists import settled
from irbridge.ir import Value, dims, dtypes
from irbridge.ir.builder import Builder
from irbridge.ir.types import require


def _tensor(item: Item) -> Value:
    tensor = item.stacked if isinstance(item, TensorList) else item
    if not isinstance(tensor, Value) or tensor.dtype is dtypes.UNKNOWN:
        raise UnsupportedError("only numeric tensors and lists of them can pass through control flow")
    return tensor


def _like(models: Items, tensors: Values) -> list[Item]:
    return [replace(item, stacked=x) if isinstance(item, TensorList) else x for item, x in zip(models, tensors)]


def _run(site: Site, index: int, b: Builder, arguments: Items = ()) -> list[Item]:
    return site.interpreter.run(site.operation.blocks[index], site.environment.nested(b), arguments)


def _condition(b: Builder, items: Items) -> Value:
    require(len(items) == 1 and isinstance(items[0], Value), "the condition must be one tensor")
    return b.cast(_tensor(items[0]), dtypes.BOOL)


@reads("cond", blocks=2)
def cond(b: Builder, site: Site, pred: Value) -> Items:
    branches: list[Items] = []

    def branch(index: int, b: Builder) -> Values:
        branches.append(_run(site, index, b))
        return [_tensor(item) for item in branches[-1]]

    results = b.branch(_condition(b, [pred]), partial(branch, 0), partial(branch, 1))
    if any(isinstance(item, TensorList) and not item.is_settled for items in branches for item in items):
        raise UnsupportedError("a branch gives a list whose elements have no known shape")
    return _like(branches[0], results)


@reads("while_loop", blocks=2)
def while_loop(b: Builder, site: Site, loop_vars: Items) -> Items:
    if any(isinstance(item, TensorList) and not item.is_settled for item in loop_vars):
        loop_vars = _with_settled_lists(b, site, loop_vars)

    def test(b: Builder, *carried: Value) -> Value:
        return _condition(b, _run(site, 0, b, _like(loop_vars, carried)))

    def body(b: Builder, *carried: Value) -> Values:
        return [_tensor(item) for item in _run(site, 1, b, _like(loop_vars, carried))]

    return _like(loop_vars, b.loop([_tensor(item) for item in loop_vars], test, body))


def _with_settled_lists(b: Builder, site: Site, carried: Items) -> Items:
    """Build the body once and drop it, to learn the shapes of the elements that it writes."""
    trial = b.nested()
    results = _run(site, 1, trial, _like(carried, [trial.input(_tensor(item).type) for item in carried]))
    require(len(results) == len(carried), "the body does not give one result for each carried value")
    items = list(carried)
    for index, (item, result) in enumerate(zip(carried, results)):
        if isinstance(item, TensorList) and isinstance(result, TensorList) and result.is_settled:
            shape = result.stacked.shape[1:]
            inner = {name for node in trial.nodes for name in node.op.defines}
            if not inner.isdisjoint(dims.symbols_in(shape)):
                raise UnsupportedError("the shape of a list's elements depends on the turn of the loop")
            items[index] = settled(b, item, shape)
    return items
