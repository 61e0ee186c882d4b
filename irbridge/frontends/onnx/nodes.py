"""A graph's nodes, decoded once and put in an order in which they can run."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.onnx.passthrough import names_defined_in, subgraphs
from irbridge.formats.onnx.protos import Message
from irbridge.frontends.onnx.declarations import checked_text
from irbridge.ir import Origin


class SourceNode(NamedTuple):
    proto: Message
    origin: Origin
    domain: str
    inputs: list[str]
    outputs: list[str]
    captured: tuple[str, ...]
    """The outer values that its subgraphs use."""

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
    """The specification asks for this order, but ONNX Runtime does not, so some tools do not keep it."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    waits_for = [
        {makers[name] for name in (*node.inputs, *node.captured) if name in makers and not is_given(name)}
        for node in nodes
    ]
    followers: list[list[int]] = [[] for _ in nodes]
    for index, earlier in enumerate(waits_for):
        for maker in earlier:
            followers[maker].append(index)
    ready, ordered = [index for index, earlier in enumerate(waits_for) if not earlier], []
    while ready:
        ordered.append(nodes[index := heapq.heappop(ready)])
        for follower in followers[index]:
            waits_for[follower].remove(index)
            if not waits_for[follower]:
                heapq.heappush(ready, follower)
    if len(ordered) < len(nodes):
        raise InvalidModelError(f"{nodes[_on_a_cycle(waits_for)].place} is part of a cycle: it needs its own result")
    return ordered


def _on_a_cycle(waits_for: list[set[int]]) -> int:
    index, seen = next(index for index, earlier in enumerate(waits_for) if earlier), set()
    while index not in seen:
        seen.add(index)
        index = min(waits_for[index])
    return index
