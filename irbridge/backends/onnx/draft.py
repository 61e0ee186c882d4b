"""Holds an ONNX graph before it has names, as nodes that are joined by wires."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from irbridge.ir import Tensor, TensorType


class Wire:
    """A wire is a tensor of the file. `hint` is the name that it would like, and `name` the one that it got."""

    __slots__ = ("hint", "name", "tensor")

    def __init__(self, hint: str = "", tensor: Tensor | None = None) -> None:
        self.hint, self.name, self.tensor = hint, "", tensor


class DraftNode:
    """An input of None is an optional one that is left out. `source` names the node that this one came from."""

    __slots__ = ("attributes", "domain", "foreign", "inputs", "operator", "outputs", "source")

    def __init__(
        self, operator: str, inputs: Sequence[Wire | None], outputs: list[Wire], attributes: dict[str, Any], source: str
    ) -> None:
        self.operator, self.inputs, self.outputs = operator, inputs, outputs
        self.attributes, self.source = attributes, source
        self.domain = ""
        self.foreign: Any = None
        """This is the Opaque op that the node copies."""

    @property
    def graphs(self) -> list[DraftGraph]:
        return [item for item in self.attributes.values() if isinstance(item, DraftGraph)]


class DraftGraph:
    """Constants belong to no graph. All become initializers of the outermost one, which nested graphs can see."""

    def __init__(self) -> None:
        self.inputs: list[tuple[Wire, TensorType]] = []
        self.nodes: list[DraftNode] = []
        self.outputs: list[tuple[Wire, TensorType]] = []

    def walk(self) -> Iterator[DraftNode]:
        for node in self.nodes:
            yield node
            for graph in node.graphs if node.attributes else ():
                yield from graph.walk()

    def drop_dead_nodes(self, live: set[Wire | None]) -> None:
        """Writing a node may look through those that made its operands, and leave them unused."""
        live.update(wire for wire, _ in self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs):
                kept.append(node)
                live.update(node.inputs)
                for graph in node.graphs if node.attributes else ():
                    graph.drop_dead_nodes(live)
        self.nodes = kept[::-1]
