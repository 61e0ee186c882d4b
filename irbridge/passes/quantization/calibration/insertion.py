"""Builds the quantised graph, by inserting Quantize and Dequantize nodes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, Graph, Node, Value, dtypes
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.graph import Origin
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.lowering.target import QuantizationConstraints
from irbridge.passes.quantization.calibration.layers import Layer
from irbridge.passes.quantization.calibration.placement import Placement, chosen_from
from irbridge.passes.quantization.calibration.ranges import choose_qparams
from irbridge.passes.quantization.calibration.sharing import Form, SharedQuantParams, error_model_of_constant
from irbridge.passes.quantization.calibration.weights import RoundedWeight, WeightRounder, bias_operand
from irbridge.passes.quantization.calibration.widths import NARROW, WIDE
from irbridge.passes.quantization.core.channels import weight_axes
from irbridge.passes.quantization.core.parameters import QuantParams
from irbridge.passes.quantization.to_integers.fuse import too_fine_scales

Switch = Callable[[Builder, Origin, Value, Value], Value]
"""Given a layer, one of its float values and that value rounded, this returns the value to use."""
_MOST_TRIALS = 4


class Plan:
    """Holds every scale, rounded weight and bias of the quantised graph."""

    def __init__(
        self, placement: Placement, shared: SharedQuantParams, rounder: WeightRounder, *, leaves_wide_float: bool
    ) -> None:
        """With `leaves_wide_float`, what would have 16 bits is not quantised at all."""
        self.placement, self.shared, self.widths = placement, shared, shared.widths
        self.leaves_wide_float = leaves_wide_float
        self.layers: dict[Node, tuple[Layer, RoundedWeight, Array]] = {}
        self.noise: dict[Origin, float] = defaultdict(float)
        """This is the noise that each layer's own rounding adds, as a share of its signal's power."""
        weights: dict[tuple[Value, int], RoundedWeight] = {}
        for layer in filter(None, map(Layer.of, placement.nodes)):
            if (key := (layer.node.inputs[1], layer.axes.channels)) not in weights:
                weights[key] = rounder.rounded(layer, self.input_qparams(layer))
            self.layers[layer.node] = layer, weights[key], layer.bias()
            self.noise[layer.node.origin] += weights[key].noise
        for form in dict.fromkeys(shared.makers.values()):
            self.noise[self.owner(form)] += shared.noise(*form)

    def input_qparams(self, layer: Layer) -> QuantParams:
        x = layer.node.inputs[0]
        return self.shared.of(x, self.widths.read(layer.node, x))

    def owner(self, form: Form) -> Origin:
        """Returns the layer that rounding the value is part of. For an input, the origin has no operator."""
        maker = self.shared.makers[form][0]
        return maker.producer.origin if maker.producer else Origin(maker.name)


def coarsen_for_integers(plan: Plan, constraints: QuantizationConstraints) -> None:
    """Tries the integer forms, and coarsens each scale that is finer than 32-bit arithmetic can keep to."""
    for _ in range(_MOST_TRIALS):
        insertion = _Insertion(plan, lambda b, layer, plain, rounded: rounded)
        excesses = too_fine_scales(insertion.graph(), constraints)
        if not (factors := {insertion.forms[node]: 2.0 ** math.ceil(math.log2(x)) for node, x in excesses.items()}):
            return
        plan.shared.coarsen(factors)


def build(plan: Plan, switch: Switch = lambda b, layer, plain, rounded: rounded) -> Graph:
    """Any inputs that the switch makes come last."""
    return _Insertion(plan, switch).graph()


def build_probe(plan: Plan) -> tuple[Graph, dict[Value, Value]]:
    """Extends the float graph with each layer's input as it is when quantised, keyed by the float input.

    These start anew from the float result of each layer, so they hold only the errors made since then.
    """
    insertion = _Probe(plan, lambda b, layer, plain, rounded: rounded)
    old, b = plan.placement.graph, insertion.b
    insertion.copy(old.inputs)
    graph = Graph(old.inputs, old.nodes + b.nodes, old.outputs)
    return graph, {node.inputs[0]: insertion.read(node, node.inputs[0]) for node in plan.layers}


class _Insertion:
    def __init__(self, plan: Plan, switch: Switch) -> None:
        self.plan, self.placement, self.switch, self.b = plan, plan.placement, switch, Builder(literal=True)
        self.plain: dict[Value, Value] = {}
        self.rounded: dict[Form, Value] = {}
        self.forms: dict[Node, Form] = {}
        """This says which form each Quantize makes."""
        self.constants: dict[object, Value] = {}

    def graph(self) -> Graph:
        b, old = self.b, self.placement.graph
        self.copy([b.input(x.type, x.name) for x in old.inputs])
        graph = b.finish([self._outside(x) for x in old.outputs])
        remove_dead_nodes(graph)
        return graph

    def copy(self, inputs: Sequence[Value]) -> None:
        b, old = self.b, self.placement.graph
        for x, new in zip(old.inputs, inputs):
            b.origin = Origin(x.name)
            self._define(x, new)
        for node in old.nodes:
            b.origin = node.origin
            for x, new in zip(node.outputs, self._results(node)):
                self._define(x, new)

    def _results(self, node: Node) -> Sequence[Value]:
        return self.b.append(node.op, self._operands(node), [x.type for x in node.outputs])

    def _define(self, x: Value, new: Value) -> None:
        self.plain[x], new.name = new, x.name
        if x not in self.placement.rounded or self._is_only_clamped(x):
            return
        for bits in self.plan.widths.forms(x):  # The narrow form is made from the wide one.
            if not self._stays_float(bits):
                qparams = self.plan.shared.of(x, bits)
                quantized = qparams.quantize(self.b, new)
                self.forms[self.b.nodes[-1]] = x, bits
                new = self.switch(self.b, self.plan.owner((x, bits)), new, qparams.dequantize(self.b, quantized))
            self.rounded[x, bits] = new

    def _stays_float(self, bits: int) -> bool:
        return bits == WIDE and self.plan.leaves_wide_float

    def read(self, reader: Node | None, x: Value) -> Value:
        return self.rounded.get((x, self.plan.widths.read(reader, x)), self.plain[x])

    def _is_only_clamped(self, x: Value) -> bool:
        """A layer and its clamp are rounded once, after both."""
        users = self.placement.users.get(x, [])
        if x.producer not in self.placement.nodes or x in self.placement.graph.outputs or len(users) != 1:
            return False
        result = users[0].output
        is_in_no_chain = all(user.output not in self.placement.chains for user in self.placement.users.get(result, []))
        return isinstance(users[0].op, ops.Clamp) and result in self.placement.rounded and is_in_no_chain

    def _outside(self, x: Value) -> Value:
        """Returns the operand for a float node. It is rounded only if a quantised node makes it."""
        return self.read(None, x) if x.producer in self.placement.nodes else self.plain.get(x, x)

    def _operands(self, node: Node) -> list[Value]:
        if node not in self.placement.nodes:
            return [self._outside(x) for x in node.inputs]
        if node in self.plan.layers:
            return [self.read(node, node.inputs[0]), *self._parameters(*self.plan.layers[node])]
        return [self._operand(node, place, x) for place, x in enumerate(node.inputs)]

    def _operand(self, node: Node, place: int, x: Value) -> Value:
        if x.const is not None:
            rounded = self._constant(node, place, x) if x.dtype is FLOAT32 and x.size != 0 else None
            return self.switch(self.b, node.origin, x, rounded) if rounded else x
        return self.plain[x] if self.placement.continues_chain(node, x) else self.read(node, x)

    def _parameters(self, layer: Layer, weight: RoundedWeight, bias: Array) -> tuple[Value, Value]:
        b, source, origin = self.b, layer.node.inputs[1], layer.node.origin
        if (key := (source, layer.axes.channels)) not in self.constants:
            self.constants[key] = weight.dequantized(b)
        corrected = bias_operand(b, layer, bias, weight, self.plan.input_qparams(layer))
        plain_bias = b.constant(layer.bias(), FLOAT32)
        return self.switch(b, origin, source, self.constants[key]), self.switch(b, origin, plain_bias, corrected)

    def _constant(self, node: Node, place: int, x: Value) -> Value | None:
        """Numbers and vectors stay as they are: they join a scale or an offset."""
        if isinstance(node.op, ops.Convolution | ops.Linear) and place == 1:
            return RoundedWeight.of(x, weight_axes(node)[1]).dequantized(self.b)
        widths = self.plan.widths
        bits = max([widths.read(node, each) for each in node.inputs if each.const is None], default=NARROW)
        if x in chosen_from(node) and x.size != 1 and node.output in self.placement.rounded:
            return self._quantized_constant(x, self.plan.shared.of(node.output, widths.of(node.output)))
        is_matrix = isinstance(node.op, ops.Add | ops.Sub | ops.Mul) and sum(size != 1 for size in x.shape) > 1
        if is_matrix or (isinstance(node.op, ops.MatMul | ops.Convolution | ops.Linear) and place < 2):
            dtype = dtypes.integer(
                bits if isinstance(node.op, ops.MatMul) else max(bits, widths.of(node.output)), signed=True
            )
            return self._quantized_constant(x, choose_qparams([error_model_of_constant(x)], dtype).qparams)
        return None

    def _quantized_constant(self, x: Value, qparams: QuantParams) -> Value | None:
        if x.const is None or self._stays_float(qparams.dtype.bits):
            return None
        if (x, qparams) not in self.constants:
            quantized = self.b.constant(x.const.map(qparams.dtype, qparams.quantized), name=x.name)
            self.constants[x, qparams] = qparams.dequantize(self.b, quantized, FLOAT32)
        return self.constants[x, qparams]


class _Probe(_Insertion):
    def _results(self, node: Node) -> Sequence[Value]:
        is_exact = node in self.plan.layers or node not in self.placement.nodes
        return node.outputs if is_exact else super()._results(node)
