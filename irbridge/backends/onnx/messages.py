"""Turns a draft graph into protobuf messages with unique names. Initializers are left to the file writer."""

from __future__ import annotations

from collections import Counter
from typing import Any

from irbridge.backends.onnx.dialect import Dialect
from irbridge.backends.onnx.draft import DraftGraph, DraftNode, Wire
from irbridge.formats.onnx.element_types import CODES
from irbridge.formats.onnx.protos import AttributeProto, GraphProto, Message
from irbridge.ir import TensorType, dtypes
from irbridge.ir.names import UniqueNames


class MessageBuilder:
    def __init__(self, dialect: Dialect, names: UniqueNames) -> None:
        self._names, self._node_names = names, UniqueNames()
        self.initializers: list[Wire] = []
        self.operators: Counter[str] = Counter()
        self.origins: Counter[tuple[str, str]] = Counter()
        self.opsets = {"": dialect.opset}
        self.functions: dict[tuple[str, str, str], Message] = {}

    def main_graph(self, draft: DraftGraph, name: str) -> Message:
        """The ports have their names already, and the caller declares them."""
        for node in draft.walk():  # The source's own names come before those that are made up.
            for wire in (*node.outputs, *node.inputs):
                if wire and wire.hint and not wire.name and wire.hint not in self._names:
                    self._name(wire, "")
        graph = GraphProto(name=name)
        self._add_nodes(graph, draft)
        return graph

    def _name(self, wire: Wire, fallback: str) -> str:
        if not wire.name:
            wire.name = self._names.claim(wire.hint or fallback)
            if wire.tensor is not None:
                self.initializers.append(wire)
        return wire.name

    def _add_nodes(self, graph: Message, draft: DraftGraph) -> None:
        last_of_source = {node.source: node for node in draft.nodes}
        for node in draft.nodes:
            # The node that gives a source node's result has its name, and those that lead up to it a longer one.
            is_last = last_of_source[node.source] is node
            hint = node.source if is_last else f"{node.source}/{node.operator}"
            name = self._node_names.claim(hint if node.source else node.operator)
            inputs = [self._name(wire, "constant") if wire else "" for wire in node.inputs]
            outputs = [self._name(wire, f"{name}_output") for wire in node.outputs]
            self.operators[node.operator] += 1
            self.origins[node.source, node.operator] += 1
            if node.foreign:
                self._add_foreign(graph, node, inputs, outputs).name = name
                continue
            message = graph.node.add(input=inputs, output=outputs, name=name, op_type=node.operator)
            if node.domain:
                message.domain = node.domain
                self.opsets.setdefault(node.domain, 1)
            for key, item in node.attributes.items():
                self._add_attribute(message, key, item)

    def _add_foreign(self, graph: Message, node: DraftNode, inputs: list[str], outputs: list[str]) -> Message:
        foreign = node.foreign.payload.content
        graph.node.append(foreign.renamed(inputs, outputs, self._names.claim))
        self.opsets.update((domain, version) for domain, version in foreign.opsets.items() if domain)
        self.functions.update(((f.domain, f.name, f.overload), f) for f in foreign.functions)
        for name, declared in zip(outputs, foreign.declared_types):
            if declared is not None:
                graph.value_info.add(name=name).type.CopyFrom(declared)
        return graph.node[-1]

    def _add_attribute(self, node: Message, name: str, item: Any) -> None:
        add = node.attribute.add
        if isinstance(item, DraftGraph):
            self._fill_nested(add(name=name, type=AttributeProto.GRAPH).g, item, f"{node.name}/{name}")
        elif isinstance(item, float):
            add(name=name, type=AttributeProto.FLOAT, f=item)
        elif isinstance(item, str):
            add(name=name, type=AttributeProto.STRING, s=item.encode())
        elif not isinstance(item, list | tuple):
            add(name=name, type=AttributeProto.INT, i=int(item))
        elif item and isinstance(item[0], float):
            add(name=name, type=AttributeProto.FLOATS, floats=item)
        elif item and isinstance(item[0], str):
            add(name=name, type=AttributeProto.STRINGS, strings=[text.encode() for text in item])
        else:
            add(name=name, type=AttributeProto.INTS, ints=item)

    def _fill_nested(self, graph: Message, draft: DraftGraph, name: str) -> None:
        graph.name = name
        for wire, type in draft.inputs:
            declare(graph.input.add(name=self._name(wire, "carried")), type, named_sizes=False)
        self._add_nodes(graph, draft)
        for wire, type in draft.outputs:
            declare(graph.output.add(name=wire.name), type, named_sizes=False)


def declare(info: Message, type: TensorType, *, named_sizes: bool = True) -> None:
    """Fills in a ValueInfoProto. Runtimes take sizes of one name to be equal, which does not hold across a loop."""
    if type.dtype is dtypes.UNKNOWN:
        return
    tensor = info.type.tensor_type
    tensor.elem_type = CODES[dtypes.INT64 if type.dtype is dtypes.INT48 else type.dtype]
    tensor.shape.SetInParent()
    for size in type.shape:
        if isinstance(size, int):
            tensor.shape.dim.add(dim_value=size)
        else:
            tensor.shape.dim.add(dim_param=str(size) if named_sizes else None)
