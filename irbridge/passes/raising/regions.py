"""Finds the part of a graph that computes a value from one tensor and single numbers, and its formula."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Node, Op, Value, dims
from irbridge.passes.raising import formulas as f
from irbridge.passes.raising.formulas import Formula, NoFormula

_MOST_NODES = 28
_REDUCTIONS = (ops.ReduceSum, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin)
_SPELLED_OUT = (ops.Sigmoid, ops.HardSigmoid, ops.IsNan)
"""Some sources have these ops and others spell them out, so they stand for their decompositions."""


class Region(NamedTuple):
    """`nodes` are in running order, and the last gives the result."""

    source: Value
    nodes: Sequence[Node]

    @property
    def signature(self) -> Hashable:
        """Returns a key that is equal for regions that compute the same function."""
        places = {self.source: 0} | {node.output: -1 - place for place, node in enumerate(self.nodes)}
        steps = ((node.op, *((places[x],) if x in places else x.scalar() for x in node.inputs)) for node in self.nodes)
        return self.source.type, *steps

    @property
    def numbers(self) -> list[float]:
        constants = (x for node in self.nodes for x in node.inputs if x.const is not None)
        return list(dict.fromkeys(float(x.scalar() or 0) for x in constants))

    @property
    def axes(self) -> tuple[int, ...]:
        """Returns the axes that the region reduces."""
        return tuple(sorted({axis for node in self.nodes for axis in _reduced_axes(node)}))


def _reduced_axes(node: Node) -> tuple[int, ...]:
    op = node.op
    if isinstance(op, _REDUCTIONS):
        return op.axes
    if isinstance(op, ops.AvgPool) and op.is_global(node.inputs[0].shape) and node.output.dtype.is_float:
        return tuple(op.spatial_axes)
    return ()


def _has_formula(node: Node) -> bool:
    op = node.op
    if any(x.const is not None and x.const.size != 1 for x in node.inputs):
        return False
    return (op.is_elementwise and not op.depends_on_type) or bool(_reduced_axes(node))


def regions_of(last: Node, order: Mapping[Node, int]) -> Iterator[Region]:
    """Yields ever larger regions that end in this node."""
    open_values, nodes = {last.output}, list[Node]()
    while open_values and len(nodes) < _MOST_NODES:
        latest = max(open_values, key=lambda value: order[value.producer] if value.producer else -1)
        if (node := latest.producer) is None or not _has_formula(node):
            return
        nodes.append(node)
        open_values.remove(latest)
        open_values.update(x for x in node.inputs if x.const is None)
        if len(open_values) == 1 and len(nodes) > 1:
            yield Region(next(iter(open_values)), nodes[::-1])


_ARITHMETIC: dict[type[Op], Callable[..., Formula]] = {
    ops.Add: f.add,
    ops.Sub: lambda x, y: f.add(x, f.scale(y, -1)),
    ops.Neg: lambda x: f.scale(x, -1),
    ops.Mul: f.multiply,
    ops.Div: lambda x, y: f.multiply(x, f.power(y, -1)),
    ops.Reciprocal: lambda x: f.power(x, -1),
    ops.Sqrt: lambda x: f.power(x, 0.5),
    ops.Rsqrt: lambda x: f.power(x, -0.5),
    ops.Exp: f.exponential,
    ops.Tanh: lambda x: f.add(f.scale(f.power(f.add(f.exponential(f.scale(x, -2)), f.number(1)), -1), 2), f.number(-1)),
}


class FormulaReader:
    """Computes the formulas of values in terms of `source`, whose axis `perm[i]` is called i."""

    def __init__(self, source: Value, perm: Sequence[int]) -> None:
        self._perm = perm
        self._known = {
            source: f.variable(frozenset(place for place, axis in enumerate(perm) if source.shape[axis] != 1))
        }

    def formula(self, value: Value) -> Formula:
        if value not in self._known:
            if value.producer is not None:
                self._known[value] = self._of_node(value.producer)
            elif (number := value.scalar()) is not None:
                return f.number(number)
            else:
                raise NoFormula
        return self._known[value]

    def _of_node(self, node: Node) -> Formula:
        op = node.op
        if axes := _reduced_axes(node):
            return self._reduction(op, node.inputs[0], axes)
        if isinstance(op, _SPELLED_OUT):
            return self.formula(decomposition(op, *node.inputs)[0])
        if not op.is_elementwise or any(x.dtype.is_integer for x in node.inputs):
            raise NoFormula
        operands = [self.formula(x) for x in node.inputs]
        if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](*operands)
        if isinstance(op, ops.Pow) and (exponent := node.inputs[1].scalar()) is not None:
            return f.power(operands[0], exponent)
        if isinstance(op, ops.Clamp) and op.low is not None and op.high is not None and not op.ignore_nan:
            return f.clamp(operands[0], op.low, op.high)
        return f.applied(op, *operands)

    def _reduction(self, op: Op, x: Value, given: tuple[int, ...]) -> Formula:
        count = dims.product(x.shape[axis] for axis in given)
        axes = frozenset(map(self._perm.index, given))
        if isinstance(op, ops.ReduceMax | ops.ReduceMin):
            return f.reduced(op.replace(axes=()), self.formula(x), axes)
        average = f.mean(self.formula(x), axes)
        if not isinstance(op, ops.ReduceSum):
            return average
        return f.multiply(average, f.number(count) if isinstance(count, int) else f.applied(count))


def decomposition(op: Op, *operands: Value) -> Sequence[Value]:
    """Returns the op's results as its own decomposition computes them, in no graph."""
    from irbridge.lowering.decompositions import decompose

    results = decompose(Builder(), op, *operands)
    assert results is not None
    return [results] if isinstance(results, Value) else results
