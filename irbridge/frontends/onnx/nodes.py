"""Decodes a graph's nodes once, and puts them in an order in which they can run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.onnx.passthrough import names_defined_in, subgraphs
from irbridge.formats.onnx.protos import Message
from irbridge.frontends.onnx.declarations import checked_text
from irbridge.frontends.ordering import in_dependency_order
from irbridge.ir import Origin


class SourceNode(NamedTuple):
    proto: Message
    origin: Origin
    domain: str
    inputs: list[str]
    outputs: list[str]
    captured: tuple[str, ...]
    """These are the outer values that the node's subgraphs use."""

    @property
    def place(self) -> str:
        return f"{self.origin} ({quoted(self.origin.operator)[1:-1]})"


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else checked_text(domain)


def decode_node(proto: Message) -> SourceNode:
    name, operator, domain, outputs = proto.name, proto.op_type, proto.domain, proto.output[:]
    if bytes in map(type, (name, operator, *outputs)):
        for text in (name, operator, *outputs):
            checked_text(text)
    origin = Origin(name or next(filter(None, outputs), ""), operator)
    if not operator:
        raise InvalidModelError(f"{origin} has no operator")
    captured = captured_names(proto) if proto.attribute else ()
    return SourceNode(proto, origin, domain and plain_domain(domain), proto.input[:], outputs, captured)


def captured_names(node: Message) -> tuple[str, ...]:
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *names_defined_in(graph)}
        used = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        captured.update((name, None) for name in (*used, *(output.name for output in graph.output)) if name not in own)
    return tuple(captured)


def count_operators(nodes: Iterable[Message], counts: Counter[str]) -> None:
    for node in nodes:
        counts[checked_text(node.op_type)] += 1
        if node.attribute:
            for graph in subgraphs(node):
                count_operators(graph.node, counts)


def in_running_order(nodes: list[SourceNode], is_given: Callable[[str], object]) -> list[SourceNode]:
    """Sorts nodes topologically. The specification asks for that order, but some tools do not keep it."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name and not is_given(name)}
    return list(in_dependency_order(nodes, makers, lambda node: (*node.inputs, *node.captured), attrgetter("place")))


def module_paths(graph: Message) -> dict[str, tuple[str, ...]]:
    """PyTorch's exporter lists the qualified name of each module around a node, and then the node's own name."""
    paths = {}
    for node in graph.node:
        for entry in node.metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes" and isinstance(entry.value, str):
                names = re.findall(r"'([^']*)'", entry.value)[:-1]
                paths[node.name] = tuple(b.removeprefix(f"{a}.") for a, b in pairwise(["", *filter(None, names)]))
    return paths
