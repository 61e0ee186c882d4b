"""Rebuilds a graph for a change that alters types, such as pinning sizes or narrowing integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.emitter import SymbolNames
from irbridge.errors import IRBridgeError
from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.graph import Graph, Node, Value
from irbridge.ir.liveness import remove_dead_nodes, symbols_in_graph
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType


def builder_after(graph: Graph) -> Builder:
    """Returns an empty builder whose new symbols differ from all of the graph's."""
    return Builder(symbols=SymbolNames(lambda: symbols_in_graph(graph)))


def _bind(old: Sequence[Value], new: Sequence[Value], sizes: dict[str, Dim]) -> None:
    """Records the new size of each symbol that is a whole dimension of an old value."""
    for before, after in zip(old, new):
        for was, now in zip(before.shape, after.shape if before.rank == after.rank else ()):
            if was != now and (name := dims.symbol_name(was)):
                sizes.setdefault(name, now)


class Replay:
    """Copies a graph node by node, folding what the new types decide. Subclasses override the three hooks."""

    def __init__(self) -> None:
        self._constants: dict[Value, Value] = {}

    def constant(self, value: Value) -> Value:
        """Returns the replacement of a constant. It is called once for each."""
        return value

    def emit(self, b: Builder, node: Node, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        """Builds the replacement of a node without nested graphs. `op` is its op, with the sizes substituted."""
        return b.emit(op, *operands)

    def result(self, b: Builder, old: Value, new: Value) -> Value:
        """Lets a subclass adjust each result of each node before its users see it."""
        return new

    def rebuild(self, graph: Graph, input_types: Sequence[TensorType]) -> Graph:
        b = builder_after(graph)
        arguments = [b.input(type, value.name) for type, value in zip(input_types, graph.inputs, strict=True)]
        rebuilt = b.finish(self.run(b, graph, arguments))
        remove_dead_nodes(rebuilt)
        return rebuilt

    def run(
        self, b: Builder, graph: Graph, arguments: Sequence[Value], sizes: Mapping[str, Dim] | None = None
    ) -> list[Value]:
        """Emits the graph's nodes over the arguments, and returns its outputs."""
        bound = dict(sizes or {})
        _bind(graph.inputs, arguments, bound)
        values = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            b.origin = node.origin
            try:
                results = self.step(b, node, [self._mapped(value, values) for value in node.inputs], bound)
            except IRBridgeError as error:
                raise type(error)(f"{node.origin}: {error}") from None
            if node.op.defines:
                _bind(node.outputs, results, bound)
            for old, new in zip(node.outputs, results, strict=True):
                new.name = new.name or old.name
                values[old] = self.result(b, old, new)
        return [self._mapped(value, values) for value in graph.outputs]

    def _mapped(self, value: Value, values: Mapping[Value, Value]) -> Value:
        if value.const is None:
            return values[value]
        if value not in self._constants:
            self._constants[value] = self.constant(value)
        return self._constants[value]

    def step(self, b: Builder, node: Node, operands: list[Value], sizes: dict[str, Dim]) -> Sequence[Value]:
        op = node.op
        if isinstance(op, ops.If):
            then, otherwise = op.graphs
            return b.branch(
                operands[0],
                lambda child: self.run(child, then, operands[1:], sizes),
                lambda child: self.run(child, otherwise, operands[1:], sizes),
            )
        if isinstance(op, ops.While):
            return self._loop(b, op, operands, sizes)
        if isinstance(op, ops.BindDim) and (known := b.known_dims(operands[0])):
            sizes[op.defines[0]] = known[0]
            return operands
        if sizes and op.fields:
            op = op.map_dims(lambda size: dims.substitute(size, sizes))
        return self.emit(b, node, op, operands)

    def _loop(self, b: Builder, op: ops.While, operands: list[Value], sizes: dict[str, Dim]) -> list[Value]:
        """Replays a loop. Values that the body leaves unchanged are not carried, so constants fold inside it."""
        changing = [i for i, (old, new) in enumerate(zip(op.body.inputs, op.body.outputs)) if old is not new]

        def complete(carried: Sequence[Value]) -> list[Value]:
            given = dict(zip(changing, carried))
            return [given.get(index, operand) for index, operand in enumerate(operands)]

        def body(child: Builder, *carried: Value) -> list[Value]:
            results = self.run(child, op.body, complete(carried), sizes)
            return [results[index] for index in changing]

        def condition(child: Builder, *carried: Value) -> Value:
            return self.run(child, op.condition, complete(carried), sizes)[0]

        def declared(index: int) -> TensorType:
            pairs = zip(op.body.inputs[index].shape, op.body.outputs[index].shape, operands[index].shape)
            return operands[index].type.with_shape(now if old == new else b.new_symbol() for old, new, now in pairs)

        return complete(b.loop([operands[i] for i in changing], condition, body, [declared(i) for i in changing]))
