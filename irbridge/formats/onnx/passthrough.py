"""The reader keeps these parts of a source, so that the ONNX writer can carry over what the IR cannot express."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from irbridge.formats.onnx.protos import Message, NodeProto


@dataclass(frozen=True, kw_only=True)
class SourceFacts:
    """The facts about an ONNX source that are kept in `model.native["onnx"]`."""

    header: Message
    """A ModelProto with the source's ir_version, producer, domain, model_version and doc_string, and nothing else."""
    graph_name: str
    opsets: Mapping[str, int]
    """The opset version of each domain. The standard domain is ""."""
    input_types: Mapping[str, Message]
    """The declared TypeProto by port name, for ports whose type in the IR is unknown."""
    output_types: Mapping[str, Message]


class ForeignNode(NamedTuple):
    """The content of an Opaque node's payload.

    The IR node's operands are the node's non-empty inputs and then `captured`; its results are the non-empty outputs.
    """

    node: Message
    """A NodeProto that stands alone: its tensors hold their data, and no attribute refers to a function's."""
    opsets: Mapping[str, int]
    """The versions that the node and its subgraphs are written for. The standard domain is "", and is always here."""
    captured: tuple[str, ...] = ()
    """The outer values that its subgraphs use."""
    declared_types: tuple[Message | None, ...] = ()
    """The TypeProto that the source declares for each result."""
    functions: tuple[Message, ...] = ()
    """The FunctionProtos that its subgraphs may call."""

    def renamed(self, operands: Sequence[str], results: Sequence[str], claim: Callable[[str], str]) -> Message:
        """Returns a copy of the node with other value names. `claim` makes unique names for its subgraphs' values."""
        node = NodeProto()
        node.CopyFrom(self.node)
        given, made = iter(operands), iter(results)
        node.input[:] = [name and next(given) for name in self.node.input]
        node.output[:] = [name and next(made) for name in self.node.output]
        outer = dict(zip(self.captured, given))
        for graph in subgraphs(node):
            _rename_graph(graph, outer, claim)
        return node


def subgraphs(node: Message) -> Iterator[Message]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def names_defined_in(graph: Message) -> list[str]:
    """Lists the graph's inputs, initializers and node outputs, but not those of nested graphs."""
    declared = (*graph.input, *graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    return [item.name for item in declared] + [name for node in graph.node for name in node.output if name]


def _rename_graph(graph: Message, outer: Mapping[str, str], claim: Callable[[str], str]) -> None:
    names = {**outer, **{name: claim(name) for name in dict.fromkeys(names_defined_in(graph))}}
    sparse_values = [sparse.values for sparse in graph.sparse_initializer]
    for item in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse_values):
        item.name = names.get(item.name, item.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for nested in subgraphs(node):
            _rename_graph(nested, names, claim)
