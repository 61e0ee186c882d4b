"""Changes the float type of weights and arithmetic. Inputs, outputs and states keep theirs.

In half precision, a node stays in float32 if its numbers may not fit: it has a huge or tiny constant, takes a float
that counts or indexes, or squares or sums. Such a result stays wide until an op bounds it or a weight meets it.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from irbridge import ops
from irbridge.analysis.ranges import extremes
from irbridge.analysis.rounding import index_arithmetic
from irbridge.build.builder import Builder
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.errors import Problem, Remedy
from irbridge.ir import DType, Model, Node, Op, Tensor, Value
from irbridge.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from irbridge.lowering.retype import compute_in
from irbridge.passes.boundary import set_boundary_types
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.retyping import ConstantCaster, Retyping, types_in

_LARGEST_HALF, _SMALLEST_NORMAL_HALF = 65504.0, 2.0**-14
_LOWEST_MASK = -_LARGEST_HALF / 2
"""This leaves room to add a score."""

_WEIGHTED = (ops.Linear, ops.Convolution, ops.Recurrent, ops.Attention)
_GROWING = (ops.ReduceSum, ops.ReduceProd, ops.CumSum, ops.Exp, ops.Pow, ops.Fft2d, ops.Rfft2d, ops.Stft)
_STRUCTURAL = (ops.Unfoldable, ops.Bitcast, ops.Cast)

_SUMS = "kept in float32, since its squares or sums may overflow float16"
_INDICES = "kept in float32, so that arithmetic on counts and indices stays exact"
_HUGE = "kept in float32 for a constant beyond the range of float16, such as an attention mask's"
_TINY = "kept in float32 for a constant that float16 would blur or lose, such as an epsilon"
_STEPS = "kept in float32, so that quantisation steps stay where they are"


def change_precision(model: Model, precision: str, keep_float: Sequence[str] | None = None) -> list[Problem]:
    widened = {FLOAT64, BFLOAT16, FLOAT16} if precision == "fp32" else {FLOAT64, BFLOAT16}
    changed = widened & types_in(model.graph)
    if problems := as_float32(model, changed):
        return problems
    if precision == "fp16":
        _Halving(model, exempt_nodes(model.graph, keep_float)).run()
    if changed or precision == "fp16":
        model.note("precision", "weights and arithmetic", f"are {FLOAT16 if precision == 'fp16' else FLOAT32}")
    return []


def as_float32(model: Model, others: Set[DType]) -> list[Problem]:
    """Computes in float32 what was in these types, and keeps the types of the inputs and outputs."""
    if not others:
        return []
    inputs, outputs = ([value.type for value in side] for side in (model.graph.inputs, model.graph.outputs))
    retyping = Retyping(dict.fromkeys(others, FLOAT32))
    model.graph = retyping.apply(model.graph)
    set_boundary_types(model.graph, inputs, outputs)
    return retyping.problems


class _Halving:
    def __init__(self, model: Model, exempt: Set[Node]) -> None:
        self.model = model
        asked = f"kept in float32, as {Remedy('keep_float')} asks"
        self._kept = {node: asked for node in model.graph.walk() if node in exempt and _has_floats(node)}
        self._unbounded: dict[Value, str] = {}
        self._clamped: dict[Node, list[bool]] = {}
        self._misfits: dict[Tensor, str | None] = {}
        self._caster = ConstantCaster()
        self._halves: dict[Tensor, Value] = {}

    def run(self) -> None:
        for graph in self.model.graph.graphs():
            self._kept.update(dict.fromkeys(index_arithmetic(graph, _may_compute_indices, _is_float32), _INDICES))
            for node in graph.nodes:
                self._classify(node)
        for node, reason in self._kept.items():
            if not node.op.moves_data and not isinstance(node.op, _STRUCTURAL):
                self.model.note("kept_wide", str(node.origin), reason)
        rewrite(self.model.graph, self._halve, share=True)

    def _classify(self, node: Node) -> None:
        if not _has_floats(node):
            return
        op, inherited = node.op, [self._unbounded.get(x) for x in node.inputs]
        misfit = next(filter(None, map(self._misfit, node.inputs)), None)
        if isinstance(op, _WEIGHTED):
            is_mask = isinstance(op, ops.Attention) and not any(map(self._misfit, node.inputs[:3]))
            if misfit and not is_mask:
                self._kept[node] = misfit
            self._clamped[node] = [bool(why or self._misfit(x)) for why, x in zip(inherited, node.inputs)]
        elif reason := _own_reason(node) or misfit or next(filter(None, inherited), None):
            self._kept.setdefault(node, reason)
            if not _ends_wide_region(node, inherited, misfit):
                self._unbounded.update(dict.fromkeys(node.outputs, reason))

    def _misfit(self, value: Value) -> str | None:
        if value.const is None or value.dtype is not FLOAT32:
            return None
        if value.const not in self._misfits:
            reach = max(map(abs, extremes(value.const)))
            tiny = 0 < reach < _SMALLEST_NORMAL_HALF
            self._misfits[value.const] = _HUGE if reach > _LARGEST_HALF else _TINY if tiny else None
        return self._misfits[value.const]

    def _halve(self, b: Rewriter, node: Node) -> Replacement:
        if node in self._kept or isinstance(node.op, _STRUCTURAL) or not _has_floats(node):
            return None
        for index, is_unbounded in enumerate(self._clamped.get(node, ())):
            if is_unbounded:
                low = _LOWEST_MASK if index == 3 and isinstance(node.op, ops.Attention) else -_LARGEST_HALF
                bounded = b.clamp(node.inputs[index], low, _LARGEST_HALF)
                node.inputs = (*node.inputs[:index], bounded, *node.inputs[index + 1 :])

        def convert(b: Builder, x: Value, dtype: DType) -> Value:
            if x.const is None or dtype is not FLOAT16:
                return b.apply(ops.Cast(dtype), x)
            return self._halves.setdefault(x.const, Value.of(self._caster.cast(x.const, dtype), x.name))

        if getattr(node.op, "accumulator", None) is FLOAT32:
            node.op = node.op.replace(accumulator=None)
        return compute_in(b, node, {FLOAT32: FLOAT16}, convert)


def _is_float32(value: Value) -> bool:
    return value.dtype is FLOAT32


def _has_floats(node: Node) -> bool:
    return any(map(_is_float32, (*node.inputs, *node.outputs)))


def _may_compute_indices(node: Node) -> bool:
    return _has_floats(node) and not isinstance(node.op, _WEIGHTED)


def _own_reason(node: Node) -> str | None:
    op: Op = node.op
    if op.is_norm or isinstance(op, _GROWING) or (isinstance(op, ops.Mul) and node.inputs[0] is node.inputs[1]):
        return _SUMS
    if isinstance(op, ops.ReduceMean | ops.BatchNorm) or getattr(op, "result", None) is FLOAT32:
        return _SUMS
    if isinstance(op, ops.Iota | ops.NonMaxSuppression | ops.PickDetections):
        return _INDICES
    if isinstance(op, ops.Cast | ops.Bitcast) and node.inputs[0].dtype.is_integer and node.inputs[0].dtype.bits > 8:
        return _INDICES
    if isinstance(op, ops.Quantize | ops.DynamicQuantize | ops.Dequantize):
        is_narrow = node.inputs[0].dtype.bits <= 8 or node.inputs[0].made_by(ops.Palette)
        return None if is_narrow and is_compressed_constant(node.output) else _STEPS
    numbers = [op.value] if isinstance(op, ops.Pad) else [op.low, op.high] if isinstance(op, ops.Clamp) else []
    sizes = [abs(number) for number in numbers if number and abs(number) != float("inf")]
    if any(size < _SMALLEST_NORMAL_HALF for size in sizes):
        return _TINY
    return _HUGE if any(size > _LARGEST_HALF for size in sizes) else None


def _ends_wide_region(node: Node, inherited: list[str | None], misfit: str | None) -> bool:
    op = node.op
    is_bounded = op.is_norm or (op.result_range and not isinstance(op, ops.HardSigmoid))
    if is_bounded or isinstance(op, ops.Quantize | ops.Dequantize):
        return True
    if isinstance(op, ops.ReduceMean | ops.BatchNorm):
        return not any(inherited)
    # Dividing an ordinary tensor by its sum or norm gives an ordinary tensor.
    if isinstance(op, ops.Div):
        return not misfit and inherited[0] is None
    if isinstance(op, ops.Mul) and not misfit and inherited.count(None) == 1:
        return any(
            why and (x.made_by(ops.Rsqrt) or x.made_by(ops.Reciprocal)) for why, x in zip(inherited, node.inputs)
        )
    return False
