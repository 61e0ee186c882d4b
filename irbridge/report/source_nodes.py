"""Recovers the nodes of the source's file from the IR, in which one source node may have become several ops.

What depends on constants or sizes alone is no node here, but an operand of its users. The records hold only text and
numbers, so they outlast the model's open files.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from itertools import dropwhile, groupby
from typing import Any

from irbridge import ops
from irbridge.analysis.workload import multiply_accumulates
from irbridge.errors import IRBridgeError, counted
from irbridge.ir import Graph, Model, Node, Origin, TensorType, Value
from irbridge.ops.control_flow import Payload, Unfoldable

_MOST_SHOWN_ELEMENTS = 16
"""The elements of a constant of up to this size are shown. A larger one counts as a weight."""
_MOST_ATTRIBUTES = 24
_BODY_LABELS = {ops.If: ("then", "else"), ops.While: ("condition", "body")}


@dataclass(kw_only=True)
class Operand:
    name: str
    type: str
    sources: tuple[SourceNode, ...] = ()
    """These nodes give the value. A constant has none."""
    details: tuple[str, ...] = ()
    weight_bytes: int = 0


@dataclass(eq=False, kw_only=True)
class SourceNode:
    """Describes a node of the source, or with `is_port` an input or an output."""

    name: str
    operator: str
    result: str = ""
    result_name: str = ""
    is_port: bool = False
    moves_data: bool = False
    quantizes: bool = False
    operands: list[Operand] = field(default_factory=list)
    users: list[SourceNode] = field(default_factory=list)
    attributes: list[tuple[str, str]] = field(default_factory=list)
    multiply_accumulates: int | None = 0
    """This is None where the count depends on a size that is not fixed."""
    bodies: list[tuple[str, list[SourceNode]]] = field(default_factory=list)
    """A branch or a loop has a label and the nodes for each of its graphs."""

    @property
    def sources(self) -> list[SourceNode]:
        return list(dict.fromkeys(source for operand in self.operands for source in operand.sources))

    def join_sources(self) -> None:
        """Lists this node among the users of those that give its operands."""
        for source in self.sources:
            source.users.append(self)

    @property
    def weight_bytes(self) -> int:
        return sum(operand.weight_bytes for operand in self.operands)


def source_nodes(model: Model) -> tuple[list[SourceNode], list[SourceNode], list[SourceNode]]:
    """Returns the inputs, the nodes in the order in which they run, and the outputs."""
    graph, reader = model.graph, _Reader()
    inputs = [_port(name, "input", x) for name, x in zip(model.input_names, graph.inputs)]
    reader.sources.update((x, (port,)) for x, port in zip(graph.inputs, inputs))
    nodes = list(reader.read(graph, None))
    outputs = [_port(name, "output", y) for name, y in zip(model.output_names, graph.outputs)]
    for port, y in zip(outputs, graph.outputs):
        port.operands.append(reader.operand(y))
        port.join_sources()
    return inputs, nodes, outputs


def _port(name: str, side: str, value: Value) -> SourceNode:
    return SourceNode(name=name, operator=side, result=str(value.type), is_port=True)


class _Reader:
    def __init__(self) -> None:
        self.sources: dict[Value, tuple[SourceNode, ...]] = {}
        self._weights: dict[Value, tuple[Value, ...]] = {}
        """This has the large constants behind each value that no input reaches."""

    def read(self, graph: Graph, holder: Origin | None) -> Iterator[SourceNode]:
        """In a nested graph, the ops that come from its `holder`, such as a loop's counter, only pass values on."""
        for origin, members in groupby(graph.nodes, lambda node: node.origin):
            run = list(members)
            for node in run:
                self._follow(node.inputs, node.outputs)
            live = [node for node in run if isinstance(node.op, Unfoldable) or self._sources_of(node.inputs)]
            if live and origin != holder:
                yield self._source_node(origin, live)

    def _follow(self, operands: Sequence[Value], results: Iterable[Value]) -> None:
        sources = self._sources_of(operands)
        weights = () if sources else tuple(dict.fromkeys(x for each in operands for x in self._weights_of(each)))
        for result in results:
            self.sources[result], self._weights[result] = sources, weights

    def _sources_of(self, values: Iterable[Value]) -> tuple[SourceNode, ...]:
        return tuple(dict.fromkeys(source for value in values for source in self.sources.get(value, ())))

    def _weights_of(self, value: Value) -> tuple[Value, ...]:
        if value.const is None:
            return self._weights.get(value, ())
        return (value,) if value.const.size > _MOST_SHOWN_ELEMENTS else ()

    def _source_node(self, origin: Origin, run: Sequence[Node]) -> SourceNode:
        made, used = [y for node in run for y in node.outputs], dict.fromkeys(x for node in run for x in node.inputs)
        inner, results = set(made), [y for y in made if y not in used]
        found = SourceNode(
            name=origin.name,
            operator=origin.operator or run[-1].op.name,
            result=", ".join([str(y.type) for y in results[:3]] + ["..."] * (len(results) > 3)),
            result_name=results[-1].name if results else "",
            moves_data=all(node.op.moves_data or isinstance(node.op, ops.Cast) for node in run),
            quantizes=isinstance(run[-1].op, ops.Quantize) and len(run) == 1,
            operands=[self.operand(x) for x in used if x not in inner],
            attributes=_attributes(run),
            multiply_accumulates=_multiply_accumulates(run),
        )
        for node in run:
            for label, graph in zip(_BODY_LABELS.get(type(node.op), ()), node.op.graphs):
                self._read_body(found, label, graph, node)
        found.join_sources()
        self.sources.update((y, (found,)) for y in made)
        return found

    def _read_body(self, found: SourceNode, label: str, graph: Graph, node: Node) -> None:
        for inner, outer in zip(graph.inputs[::-1], node.inputs[::-1]):
            self._follow([outer], [inner])
        if nodes := list(self.read(graph, node.origin)):
            found.bodies.append((label, nodes))
            results = (y for y in graph.outputs if not set(nodes).isdisjoint(self.sources.get(y, ())))
            found.operands += map(self.operand, results)

    def operand(self, value: Value) -> Operand:
        if sources := self.sources.get(value):
            return Operand(name=value.name, type=str(value.type), sources=sources)
        if value.const is not None and not value.name:  # The reader has added leading axes to match another rank.
            value = Value.of(value.const.reshape([*dropwhile(lambda size: size == 1, value.const.shape)]))
        weights = self._weights_of(value)
        details = [f"stored as {x.type}" for x in weights[:1] if x.type != value.type]
        if value.producer and isinstance(value.producer.op, ops.Dequantize):
            details.append(quantization_parameters(value.producer))
        elif value.const is None and not weights:
            details.append("computed from sizes and constants")
        elif not weights:
            details.append(_elements(value))
        size = sum(x.const.nbytes for x in weights if x.const is not None)
        name = next((x.name for x in weights if x.name), value.name)
        return Operand(name=name, type=str(value.type), details=tuple(details), weight_bytes=size)


def quantization_parameters(node: Node) -> str:
    """Words the integer type, the scale and the zero point of a Quantize or a Dequantize."""
    quantized = node.output if isinstance(node.op, ops.Quantize) else node.inputs[0]
    parts = [_parameter(noun, value) for noun, value in zip(("scale", "zero point"), node.inputs[1:])]
    return ", ".join([str(quantized.dtype), *parts])


def _parameter(noun: str, value: Value) -> str:
    if value.const is None:
        return f"{noun} computed at run time"
    with suppress(IRBridgeError, ValueError):  # The weights' file may be missing, or the tensor empty.
        array = value.array()
        low, high = _number(array.min().item()), _number(array.max().item())
        return f"{noun} {low}" if low == high else f"{counted(array.size, noun)} from {low} to {high}"
    return f"{noun} not known"


def _number(number: Any) -> str:
    return f"{number:.6g}" if isinstance(number, float) else str(number)


def _elements(value: Value) -> str:
    with suppress(IRBridgeError):
        return f"= {_attribute_text(value.array().tolist())}"
    return "its data is missing"


def _attributes(run: Sequence[Node]) -> list[tuple[str, str]]:
    """Lists the attributes as the IR has them. Of several ops, those that only move data say little."""
    main = [node.op for node in run if not node.op.moves_data] or [node.op for node in run]
    pairs = (
        (f"{op.name} " * (len(main) > 1) + name.replace("_", " "), _attribute_text(item))
        for op in main
        for name, item in vars(op).items()
        if item is not None and item is not False and not op.graphs and not isinstance(item, Payload)
    )
    return list(dict.fromkeys(pairs))[:_MOST_ATTRIBUTES]


def _attribute_text(item: Any) -> str:
    if isinstance(item, tuple | list) and not isinstance(item, TensorType):
        return f"[{', '.join(map(_attribute_text, item))}]"
    if isinstance(item, Enum):
        return item.name.lower().replace("_", " ")
    return str(item).lower() if isinstance(item, bool) else _number(item)


def _multiply_accumulates(run: Sequence[Node]) -> int | None:
    with suppress(IRBridgeError):  # The formula may be too large.
        total = sum(map(multiply_accumulates, run), 0)
        return total if isinstance(total, int) else None
    return None
