"""Decides for each node whether it runs in float16, and by which powers of two its tensors are scaled down there."""

from __future__ import annotations

import math
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import NamedTuple

from irbridge import ops
from irbridge.analysis.movement import look_through, trace_uses
from irbridge.analysis.ranges import ValueRanges
from irbridge.analysis.reachability import downstream, producers, upstream
from irbridge.analysis.rounding import index_arithmetic
from irbridge.build.compressed import is_compressed_constant
from irbridge.ir import Graph, Node, Op, Value
from irbridge.ir.dtypes import FLOAT16, FLOAT32
from irbridge.passes.half_precision.masks import LARGEST_SCORE
from irbridge.passes.half_precision.measuring import Measurements

LARGEST, SMALLEST_NORMAL = FLOAT16.range[1], 2.0**-14
_LARGEST_COUNT = 2048
"""Up to here, float16 holds every integer."""
_FAINTEST = 2.0**-11
"""If a tensor's largest element is below this, its usual ones have lost digits among the subnormals."""
_FAINTEST_SCALED = 2.0**-5
_MOST_SHIFT = 28

_OVERFLOWS = "its values may overflow float16, and it does not commute with scaling"
_FAINT = "its values are so small that float16 would blur or lose them"
_INDICES = "arithmetic on counts, indices and positions must stay exact"
_EPSILON = "it has a constant that float16 would blur or lose, such as an epsilon"
_STEPS = "quantisation steps must stay where they are"
_OPEN_SUM = "it sums along an axis whose size is not fixed"
_UNMEASURED = "no sample reached it"
_UNKNOWN_SCALE = "its result depends on how large the input is, which only real samples can show"
NEEDS_SAMPLES = (_UNMEASURED, _UNKNOWN_SCALE)


@dataclass(frozen=True, kw_only=True)
class Headroom:
    """Says how many times larger than on the samples a tensor may get."""

    scaled: float
    """Scaling costs little, so a tensor that can be scaled gets more."""
    least: float
    before_norm: float
    """A few tokens can make a residual stream far larger than usual. In T5-small they make it 60 times as large."""


ON_GIVEN_SAMPLES = Headroom(scaled=4, least=2, before_norm=16)
ON_DRAWN_SAMPLES = Headroom(scaled=16, least=4, before_norm=256)


class Halved(NamedTuple):
    """The node runs in float16 on each operand times 2**-shift, and then gives its result times 2**-result_shift."""

    shifts: tuple[int, ...]
    result_shift: int = 0


def has_floats(node: Node) -> bool:
    return any(value.dtype is FLOAT32 for value in (*node.inputs, *node.outputs))


def is_weighted(op: Op) -> bool:
    return isinstance(op, ops.Linear | ops.Convolution | ops.Recurrent | ops.Attention)


def _is_homogeneous(op: Op) -> bool:
    """Says whether scaling all float operands by one positive factor scales the result by it, or leaves it a bool."""
    linear = ops.Add | ops.Sub | ops.Neg | ops.ReduceSum | ops.ReduceMean | ops.CumSum | ops.AvgPool | ops.Resize
    return (
        op.picks or op.is_comparison or isinstance(op, linear | ops.Abs | ops.LeakyRelu | ops.MaxPool | ops.ArgExtreme)
    )


def _grows(node: Node) -> bool:
    is_square = isinstance(node.op, ops.Mul) and node.inputs[0] is node.inputs[1]
    return is_square or isinstance(node.op, ops.ReduceSum | ops.ReduceProd | ops.CumSum | ops.Exp | ops.Pow)


class Planner:
    """After `plan`, each node with floats is in `halved`, or in `wide` with the reason, or is neither's concern."""

    def __init__(
        self, graph: Graph, measured: Measurements, masked: Set[Value], *, are_drawn: bool, halves_quantization: bool
    ) -> None:
        self._graph, self._measured, self._are_drawn = graph, measured, are_drawn
        self._halves_quantization = halves_quantization
        self._headroom = ON_DRAWN_SAMPLES if are_drawn else ON_GIVEN_SAMPLES
        self._bounds, self._masked = ValueRanges(graph), masked
        self._delicate: dict[Value, str] = {}
        """Each of these stays in float32, for this reason, until an op bounds it or a weight meets it."""
        self._before_norms = {x for nested in graph.graphs() for x in _before_norms(nested)}
        self.halved: dict[Node, Halved] = {}
        self.wide: dict[Node, str] = {}
        self.guards: set[Node] = set()
        """The epsilons of these nodes only keep a divisor from being zero, and may be raised to a normal float16."""

    def plan(self, states: int) -> None:
        """The last `states` inputs of the graph are states."""
        for graph in self._graph.graphs():
            inputs = graph.inputs[: len(graph.inputs) - states] if graph is self._graph and self._are_drawn else []
            raw = _raw_inputs(graph, inputs)
            sensitive = [x for node in graph.nodes if node.op.is_norm or _grows(node) for x in node.inputs if x in raw]
            unknown = upstream(graph, [*sensitive, *raw.intersection(graph.outputs)]) & raw
            exact = {*index_arithmetic(graph, _may_compute_indices, _is_float32), *_angle_arithmetic(graph)}
            users = graph.users()
            for node in filter(has_floats, graph.nodes):
                if isinstance(node.op, ops.Unfoldable | ops.Bitcast) or node in self.wide:
                    continue
                reads_unknown = not unknown.isdisjoint(node.inputs) and (node.op.is_norm or _grows(node))
                is_unknown = reads_unknown or not unknown.isdisjoint(node.outputs)
                self._decide(node, _INDICES if node in exact else _UNKNOWN_SCALE if is_unknown else None, users)

    def _decide(self, node: Node, reason: str | None, users: dict[Value, list[Node]]) -> None:
        if not all(self._measured.interval(x) for x in (*node.inputs, *node.outputs) if x.dtype is FLOAT32):
            self.wide[node] = _UNMEASURED
            return
        inherited = [None if is_weighted(node.op) else self._delicate.get(x) for x in node.inputs]
        if reason := self._own_reason(node, users) or reason or next(filter(None, inherited), None):
            self.wide[node] = reason
            if not _ends_delicacy(node, inherited):
                self._delicate.update(dict.fromkeys(node.outputs, reason))
        elif isinstance(found := self._shifts(node), str):
            self.wide[node] = found
        else:
            self.halved[node] = found

    def _own_reason(self, node: Node, users: dict[Value, list[Node]]) -> str | None:
        op = node.op
        if isinstance(op, ops.Iota | ops.NonMaxSuppression | ops.PickDetections):
            return _INDICES
        if isinstance(op, ops.Cast) and node.inputs[0].dtype.is_integer:
            # Drawn integers are 0 and 1 for a mask, and say nothing of the real ones otherwise.
            is_small = self.peak(node.output) <= (1 if self._are_drawn else _LARGEST_COUNT / self._headroom.scaled)
            is_small &= not (self._are_drawn and look_through(node.inputs[0], ops.Movement).made_by(ops.Dims))
            return None if is_small or self._bounds[node.inputs[0]].magnitude <= _LARGEST_COUNT else _INDICES
        if isinstance(op, ops.Quantize | ops.DynamicQuantize | ops.Dequantize):
            return None if self._may_halve_quantization(node) else _STEPS
        if isinstance(op, ops.ReduceSum | ops.ReduceProd | ops.CumSum):
            axes = [op.axis] if isinstance(op, ops.CumSum) else op.axes
            return None if all(isinstance(node.inputs[0].shape[axis], int) for axis in axes) else _OPEN_SUM
        if isinstance(op, ops.Exp) and self._are_drawn and self.peak(node.output) > self._headroom.scaled:
            return _UNKNOWN_SCALE
        if isinstance(op, ops.BatchNorm) and (variance := self._measured.interval(node.inputs[4])):
            least = node.inputs[4].array().min() if node.inputs[4].const else variance.low
            return _EPSILON if least + op.epsilon < SMALLEST_NORMAL / 16 else None
        numbers = [op.value] if isinstance(op, ops.Pad) else [op.low, op.high] if isinstance(op, ops.Clamp) else []
        numbers += [self.peak(x) for x in node.inputs if x.const and x.dtype is FLOAT32 and op.is_elementwise]
        if any(0 < abs(number or 0) < SMALLEST_NORMAL for number in numbers):
            if not self._guards_divisor(node, users):
                return _EPSILON
            self.guards.add(node)
        return None

    def _may_halve_quantization(self, node: Node) -> bool:
        if is_compressed_constant(node.output):
            return node.inputs[0].dtype.bits <= 8 or bool(node.inputs[0].made_by(ops.Palette))
        if not self._halves_quantization or isinstance(node.op, ops.DynamicQuantize):
            return False
        quantized, scale = node.output if isinstance(node.op, ops.Quantize) else node.inputs[0], node.inputs[1]
        return quantized.dtype.bits <= 8 and scale.const is not None and abs(scale.array()).min() >= SMALLEST_NORMAL

    def _guards_divisor(self, node: Node, users: dict[Value, list[Node]]) -> bool:
        """Says whether the node keeps from zero a divisor that is far from zero on every sample."""
        interval = self._measured.interval(node.output)
        if not (isinstance(node.op, ops.Add | ops.Maximum | ops.Clamp) and interval and interval.low >= 2.0**-4):
            return False

        def passes_on(user: Node) -> bool:
            return user.op.moves_data or isinstance(user.op, ops.Sqrt)

        return node.output not in self._graph.outputs and all(
            passes_on(user)
            or isinstance(user.op, ops.Rsqrt | ops.Reciprocal)
            or (isinstance(user.op, ops.Div) and x is not user.inputs[0])
            for user, x in trace_uses(node.output, users, passes_on)
        )

    def peak(self, x: Value) -> float:
        interval = self._measured.interval(x) if x.dtype is FLOAT32 else None
        return interval.magnitude if interval else 0.0

    def fits(self, x: Value) -> bool:
        return self._needed(x, self._headroom.least) == 0

    def _needed(self, x: Value, headroom: float | None = None) -> int:
        """Returns the least shift with which a tensor cannot overflow."""
        reach = self.peak(x)
        if x.const is None and reach and not is_compressed_constant(x):
            reach *= headroom or (self._headroom.before_norm if x in self._before_norms else self._headroom.scaled)
            reach = reach if x in self._masked else min(reach, self._bounds[x].magnitude)
        return math.ceil(math.log2(reach / LARGEST)) if reach > LARGEST else 0

    def _shifts(self, node: Node) -> Halved | str:
        op, floats = node.op, [x for x in (*node.inputs, *node.outputs) if x.dtype is FLOAT32]
        if self._measured.scores.get(node, 0) > LARGEST_SCORE * 2:
            return _OVERFLOWS
        if not (op.result_range or op.picks or self._masked & set(floats)) and self._is_faint(node):
            return _FAINT
        if any(self._needed(x) for x in floats) and self._masked.isdisjoint(floats) and (scaled := self._scaled(node)):
            return scaled
        return Halved((0,) * len(node.inputs)) if all(map(self.fits, floats)) else _OVERFLOWS

    def _is_faint(self, node: Node) -> bool:
        """A faint term of a sum, such as a bias, does no harm."""
        op, faint = node.op, [0 < self.peak(x) < _FAINTEST and x.const is None for x in node.inputs]
        weights = node.inputs[1:2] if is_weighted(op) or op.decompresses or isinstance(op, ops.MatMul) else ()
        if any(0 < self.peak(x) < SMALLEST_NORMAL for x in weights):
            return True
        results = [0 < self.peak(y) < _FAINTEST and not op.decompresses for y in node.outputs]
        return any(results) or (not _is_homogeneous(op) and any(faint[:2]))

    def _scaled(self, node: Node) -> Halved | None:
        op, y = node.op, node.output
        shifts, result = [self._needed(x) for x in node.inputs], self._needed(y)
        if _is_homogeneous(op):
            result = max(result, *shifts)
            shifts, kept = [result] * len(shifts), [(y, result)]
        elif _is_product(op):
            bias = shifts[2:]
            result = max(result, shifts[0] + shifts[1], *bias)
            # What the result needs beyond its factors' shifts is taken from a computed factor, the larger one.
            order = [
                (x.const is None and not is_compressed_constant(x), self.peak(x) / 2**k)
                for x, k in zip(node.inputs[:2], shifts)
            ]
            shifts[order[1] > order[0]] += result - shifts[0] - shifts[1]
            shifts, kept = [*shifts[:2], *[result] * len(bias)], [*zip(node.inputs[:2], shifts), (y, result)]
        elif isinstance(op, ops.Div):
            shifts[0] = max(shifts[0], result + shifts[1])
            result = shifts[0] - shifts[1]
            kept = [*zip(node.inputs, shifts), (y, result)]
        elif isinstance(op, ops.LayerNorm | ops.RmsNorm | ops.InstanceNorm) and all(
            map(self.fits, (*node.inputs[1:], y))
        ):
            shifts, result, kept = [shifts[0], *[0] * len(shifts[1:])], 0, [(node.inputs[0], shifts[0])]
        else:
            return None
        loses_digits = any(shift and 0 < self.peak(x) / 2**shift < _FAINTEST_SCALED for x, shift in kept)
        return None if loses_digits or max(result, *shifts) > _MOST_SHIFT else Halved(tuple(shifts), result)


def _is_float32(value: Value) -> bool:
    return value.dtype is FLOAT32


def _may_compute_indices(node: Node) -> bool:
    return has_floats(node) and not is_weighted(node.op)


def _before_norms(graph: Graph) -> set[Value]:
    """Returns the tensors that reach a norm through sums and products, so that nothing limits their size."""
    ends = [node.inputs[0] for node in graph.nodes if node.op.is_norm]
    found = upstream(graph, ends, lambda node: node.inputs * (_is_homogeneous(node.op) or _is_product(node.op)))
    return found - {y for node in graph.nodes if node.op.is_norm or node.op.result_range for y in node.outputs}


def _is_product(op: Op) -> bool:
    return isinstance(op, ops.Mul | ops.MatMul | ops.Linear | ops.Convolution)


def _raw_inputs(graph: Graph, inputs: Iterable[Value]) -> set[Value]:
    """Returns the float inputs, and the tensors that are as large as those happen to be: no layer has met them."""
    raw = set(filter(_is_float32, inputs))
    for node in graph.nodes if raw else ():
        op, computed = node.op, [x for x in node.inputs if _is_float32(x) and x.const is None]
        is_bounded = op.is_norm or op.result_range or is_weighted(op) or isinstance(op, ops.MatMul)
        if computed and raw.issuperset(computed) and not is_bounded:
            raw.update(filter(_is_float32, node.outputs))
    return raw


def _angle_arithmetic(graph: Graph) -> list[Node]:
    """Returns the nodes that make angles from positions. In float16, an angle of 1,000 is up to 0.25 off."""
    waves = [node for node in graph.nodes if isinstance(node.op, ops.Sin | ops.Cos | ops.Tan)]
    if not waves:
        return []
    counts = [n.output for n in graph.nodes if n.outputs and not any(x.dtype.is_float for x in n.inputs)]
    from_counts = downstream(graph, filter(_is_float32, counts), _may_compute_indices)
    angles = upstream(graph, (x for node in waves for x in node.inputs), lambda n: n.inputs * _may_compute_indices(n))
    return [node for node in producers(graph, angles & from_counts) if _may_compute_indices(node)]


def _ends_delicacy(node: Node, inherited: list[str | None]) -> bool:
    op = node.op
    if op.is_norm or op.result_range or isinstance(op, ops.Quantize | ops.Dequantize | ops.BatchNorm | ops.Log):
        return True
    # Dividing a tensor by its sum or its norm gives an ordinary tensor.
    if isinstance(op, ops.Mul):
        return any(
            why and (x.made_by(ops.Rsqrt) or x.made_by(ops.Reciprocal)) for why, x in zip(inherited, node.inputs)
        )
    return isinstance(op, ops.Div) and inherited[1] is not None
