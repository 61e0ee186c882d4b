"""Builds the quantised graph, by inserting Quantize and Dequantize nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Graph, Node, Value
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.graph import Origin
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.passes.quantization.calibration.layers import Layer
from irbridge.passes.quantization.calibration.placement import Placement, chosen_from
from irbridge.passes.quantization.calibration.ranges import choose_qparams
from irbridge.passes.quantization.calibration.sharing import SharedQuantParams, error_model_of_constant
from irbridge.passes.quantization.calibration.weights import RoundedWeight, bias_operand, round_weight
from irbridge.passes.quantization.core.channels import weight_axes
from irbridge.passes.quantization.core.parameters import QuantParams

Switch = Callable[[Builder, Origin, Value, Value], Value]
"""Given a layer, one of its float values and that value rounded, this returns the value to use."""


class Plan:
    """Holds every scale, rounded weight and bias of the quantised graph."""

    def __init__(self, placement: Placement, shared: SharedQuantParams, dtype: DType) -> None:
        self.placement, self.shared, self.dtype = placement, shared, dtype
        self.layers: dict[Node, tuple[Layer, RoundedWeight, Array]] = {}
        self.noise: dict[Origin, float] = defaultdict(float)
        """This is the noise that each layer's own rounding adds, as a share of its signal's power."""
        weights: dict[tuple[Value, int], RoundedWeight] = {}
        for layer in filter(None, map(Layer.of, placement.nodes)):
            x, source = layer.node.inputs[:2]
            if (key := (source, layer.axes.channels)) not in weights:
                weights[key] = round_weight(layer, shared[x])
            self.layers[layer.node] = layer, weights[key], layer.bias()
            self.noise[layer.node.origin] += weights[key].noise
        for x in dict.fromkeys(shared.makers.values()):
            self.noise[self.owner(x)] += shared.noise(x)

    def owner(self, x: Value) -> Origin:
        """Returns the layer that rounding the value is part of. For an input, the origin has no operator."""
        maker = self.shared.makers[x]
        return maker.producer.origin if maker.producer else Origin(maker.name)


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
    return graph, {node.inputs[0]: insertion.rounded[node.inputs[0]] for node in plan.layers}


class _Insertion:
    def __init__(self, plan: Plan, switch: Switch) -> None:
        self.plan, self.placement, self.switch, self.b = plan, plan.placement, switch, Builder(literal=True)
        self.plain: dict[Value, Value] = {}
        self.rounded: dict[Value, Value] = {}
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
        if x in self.placement.rounded and not self._is_only_clamped(x):
            b, qparams = self.b, self.plan.shared[x]
            self.rounded[x] = self.switch(b, self.plan.owner(x), new, qparams.dequantize(b, qparams.quantize(b, new)))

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
        return self.rounded[x] if x in self.rounded and x.producer in self.placement.nodes else self.plain.get(x, x)

    def _operands(self, node: Node) -> list[Value]:
        if node not in self.placement.nodes:
            return [self._outside(x) for x in node.inputs]
        if node in self.plan.layers:
            return [self.rounded[node.inputs[0]], *self._parameters(*self.plan.layers[node])]
        return [self._operand(node, place, x) for place, x in enumerate(node.inputs)]

    def _operand(self, node: Node, place: int, x: Value) -> Value:
        if x.const is not None:
            rounded = self._constant(node, place, x) if x.dtype is FLOAT32 and x.size != 0 else None
            return self.switch(self.b, node.origin, x, rounded) if rounded else x
        return self.plain[x] if self.placement.continues_chain(node, x) else self.rounded.get(x, self.plain[x])

    def _parameters(self, layer: Layer, weight: RoundedWeight, bias: Array) -> tuple[Value, Value]:
        b, (x, source, *_), origin = self.b, layer.node.inputs, layer.node.origin
        if (key := (source, layer.axes.channels)) not in self.constants:
            self.constants[key] = weight.dequantized(b)
        corrected = bias_operand(b, layer, bias, weight, self.plan.shared[x])
        plain_bias = b.constant(layer.bias(), FLOAT32)
        return self.switch(b, origin, source, self.constants[key]), self.switch(b, origin, plain_bias, corrected)

    def _constant(self, node: Node, place: int, x: Value) -> Value | None:
        """Numbers and vectors stay as they are: they join a scale or an offset."""
        if isinstance(node.op, ops.Convolution | ops.Linear) and place == 1:
            return RoundedWeight.of(x, weight_axes(node)[1]).dequantized(self.b)
        if x in chosen_from(node) and x.size != 1 and node.output in self.placement.rounded:
            return self._quantized_constant(x, self.plan.shared[node.output])
        is_matrix = isinstance(node.op, ops.Add | ops.Sub | ops.Mul) and sum(size != 1 for size in x.shape) > 1
        if is_matrix or (isinstance(node.op, ops.MatMul | ops.Convolution | ops.Linear) and place < 2):
            return self._quantized_constant(x, choose_qparams([error_model_of_constant(x)], self.plan.dtype).qparams)
        return None

    def _quantized_constant(self, x: Value, qparams: QuantParams) -> Value:
        assert x.const is not None
        if (x, qparams) not in self.constants:
            quantized = self.b.constant(x.const.map(qparams.dtype, qparams.quantized), name=x.name)
            self.constants[x, qparams] = qparams.dequantize(self.b, quantized, FLOAT32)
        return self.constants[x, qparams]


class _Probe(_Insertion):
    def _results(self, node: Node) -> Sequence[Value]:
        is_exact = node in self.plan.layers or node not in self.placement.nodes
        return node.outputs if is_exact else super()._results(node)
