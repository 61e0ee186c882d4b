"""Recognises functions of one tensor: activations, softmax, the norms and dynamic quantisation.

None has a pattern of its own. A row of the table only guesses attributes, and a region becomes that op if it has the
formula of the op's decomposition.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from itertools import islice, permutations
from typing import NamedTuple

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, TensorType, Value
from irbridge.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32
from irbridge.ir.types import inverse_permutation
from irbridge.ops.windows import to_channels_first
from irbridge.passes.raising.formulas import Formula, NoFormula, are_equal
from irbridge.passes.raising.regions import FormulaReader, Region, decomposition, regions_of

_TOLERANCES = {FLOAT32: 2e-6, FLOAT16: 4e-3, BFLOAT16: 2e-2}
"""Exporters round constants to the tensor's type, or to a few digits."""
_MOST_REGIONS = 4


class _Clues(NamedTuple):
    """Holds a region's constants, and the axes that it reduces."""

    numbers: list[float]
    axes: tuple[int, ...]


class _Function(NamedTuple):
    """Describes a function to look for. A region that computes it ends in one of `ends`, and has one of `marks`."""

    kind: type[Op]
    ends: tuple[type[Op], ...]
    marks: tuple[type[Op], ...]
    attributes: Callable[[_Clues], Iterable[Sequence[object]]] = lambda clues: [()]


def _one_axis(clues: _Clues) -> Iterable[Sequence[object]]:
    return [clues.axes] if len(clues.axes) == 1 else []


def _axis_and_epsilon(clues: _Clues) -> Iterable[Sequence[object]]:
    epsilons = sorted(number for number in clues.numbers if number > 0)
    return [(clues.axes[0], epsilon) for epsilon in (*epsilons, 0.0)] if clues.axes else []


def _one_number(clues: _Clues) -> Iterable[Sequence[object]]:
    return [(number,) for number in (*clues.numbers, 1.0)]


_PRODUCTS = (ops.Mul, ops.Div)
_ROOTS = (ops.Sqrt, ops.Rsqrt, ops.Pow)
_FUNCTIONS = (
    _Function(ops.LayerNorm, _PRODUCTS, _ROOTS, _axis_and_epsilon),
    _Function(ops.RmsNorm, _PRODUCTS, _ROOTS, _axis_and_epsilon),
    _Function(ops.Softmax, _PRODUCTS, (ops.Exp,), _one_axis),
    _Function(ops.LogSoftmax, (ops.Sub,), (ops.Log,), _one_axis),
    _Function(ops.ReduceMean, (ops.Mul,), (ops.ReduceSum,), lambda clues: [(clues.axes,)]),
    _Function(ops.Silu, _PRODUCTS, (ops.Sigmoid, ops.Exp)),
    _Function(ops.Gelu, _PRODUCTS, (ops.Erf,)),
    _Function(ops.Gelu, _PRODUCTS, (ops.Tanh, ops.Sigmoid), lambda clues: [(True,)]),
    _Function(ops.HardSwish, _PRODUCTS, (ops.Clamp, ops.HardSigmoid)),
    _Function(
        ops.HardSigmoid,
        (ops.Clamp, *_PRODUCTS),
        (ops.Clamp,),
        lambda clues: [(1 / 6, 0.5), *permutations(clues.numbers[:2], 2)],
    ),
    _Function(ops.LeakyRelu, (ops.Maximum, ops.Select), (ops.Maximum, ops.GreaterEqual), _one_number),
    _Function(ops.Elu, (ops.Select,), (ops.Exp,), _one_number),
    _Function(ops.Softplus, (ops.Add,), (ops.Log,)),
    _Function(ops.Softsign, _PRODUCTS, (ops.Abs,)),
    _Function(ops.Round, (ops.Select,), (ops.Ceil,)),
    _Function(ops.IsNan, (ops.Not,), (ops.Equal,)),
    _Function(ops.DynamicQuantize, (ops.Select, ops.Clamp), (ops.ReduceMin,)),
)


class _Match(NamedTuple):
    """The region gives this result of the op, when its operand is transposed by `perm` and the result back."""

    op: Op
    result: int
    perm: tuple[int, ...]


def raise_functions(graph: Graph, wanted: Set[type[Op]], present: Set[type[Op]]) -> set[type[Op]]:
    """Returns the kinds of op that it made."""
    search = _Search([row for row in _FUNCTIONS if row.kind in wanted and not present.isdisjoint(row.marks)])
    found = {node: item for nested in graph.graphs() if search.by_end for node, item in search.run(nested)}
    made: dict[tuple[Op, Value, tuple[int, ...]], Sequence[Value]] = {}

    def rule(b: Rewriter, node: Node) -> Replacement:
        if node not in found:
            return None
        source, (op, index, perm) = found[node]
        if (key := (op, source, perm)) not in made:
            made[key] = b.emit(op, b.transpose(b.current(source), perm))
        result = made[key][index]
        result = b.transpose(result, inverse_permutation(perm)) if result.rank == len(perm) else result
        return b.reshape(b.cast(result, node.output.dtype), node.output.shape)

    if found:
        rewrite(graph, rule)
    return {type(match.op) for _, match in found.values()}


class _Search:
    """A network repeats its blocks, so each distinct region is examined once."""

    def __init__(self, functions: Sequence[_Function]) -> None:
        ends = {end for row in functions for end in row.ends}
        self.by_end = {end: [row for row in functions if end in row.ends] for end in ends}
        self._verdicts: dict[Hashable, _Match | None] = {}
        self._definitions: dict[tuple[Op, TensorType], list[tuple[Formula, Value]]] = {}

    def run(self, graph: Graph) -> Iterable[tuple[Node, tuple[Value, _Match]]]:
        """Searches from the end, so that the largest function wins and the nodes that only it needs are skipped."""
        order, needed = {node: place for place, node in enumerate(graph.nodes)}, set(graph.outputs)
        for node in reversed(graph.nodes):
            rows = self.by_end.get(type(node.op))
            if rows and node.output not in needed:
                continue
            if rows and (found := self._largest(node, rows, order)):
                needed.add(found[0])
                yield node, found
            else:
                needed.update(node.inputs)

    def _largest(self, node: Node, rows: list[_Function], order: dict[Node, int]) -> tuple[Value, _Match] | None:
        marked = (
            (region, fitting)
            for region in regions_of(node, order)
            if region.source.dtype in _TOLERANCES and (fitting := _marked(region, rows))
        )
        for region, fitting in reversed(list(islice(marked, _MOST_REGIONS))):
            if (key := region.signature) not in self._verdicts:
                self._verdicts[key] = self._examine(region, fitting)
            if match := self._verdicts[key]:
                return region.source, match
        return None

    def _examine(self, region: Region, rows: list[_Function]) -> _Match | None:
        rank = region.source.rank
        if match := self._examine_as(region, rows, tuple(range(rank))):
            return match
        if rank > 2 and region.axes == tuple(range(1, rank - 1)):  # An instance norm with its channels last.
            return self._examine_as(region, [row for row in rows if row.kind is ops.LayerNorm], to_channels_first(rank))
        return None

    def _examine_as(self, region: Region, rows: list[_Function], perm: tuple[int, ...]) -> _Match | None:
        source, result = region.source, region.nodes[-1].output
        try:
            formula = FormulaReader(source, perm).formula(result)
        except (NoFormula, ArithmeticError):
            return None
        axes = tuple(sorted(perm.index(axis) for axis in region.axes))
        clues, operand = _Clues(region.numbers, axes), TensorType(FLOAT32, source.shape)
        for op in (row.kind(*attributes) for row in rows for attributes in row.attributes(clues)):
            if isinstance(op, ops.DynamicQuantize) and source.dtype is not FLOAT32:
                continue
            for index, (defined, value) in enumerate(self._definition(op, ops.Transpose(perm).infer(operand))):
                suits = value.shape == tuple(result.shape[axis] for axis in perm)
                if suits and are_equal(formula, defined, _TOLERANCES[source.dtype]):
                    return _Match(op, index, perm)
        return None

    def _definition(self, op: Op, operand: TensorType) -> list[tuple[Formula, Value]]:
        if (op, operand) not in self._definitions:
            reader = FormulaReader(x := Value(operand), range(operand.rank))
            try:
                floats = map(_as_computed, decomposition(op, x))
                self._definitions[op, operand] = [(reader.formula(y), y) for y in floats]
            except (NoFormula, ArithmeticError):
                self._definitions[op, operand] = []
        return self._definitions[op, operand]


def _as_computed(result: Value) -> Value:
    """Returns the result as it was before it was cast to an integer, or lost its axes of size 1."""
    return look_through(result, ops.Cast, ops.Reshape)


def _marked(region: Region, rows: list[_Function]) -> list[_Function]:
    kinds = {type(node.op) for node in region.nodes}
    return [row for row in rows if not kinds.isdisjoint(row.marks)]
