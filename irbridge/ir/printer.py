"""Prints the IR as text for people to read. Only the tests of passes parse it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from irbridge.errors import printable
from irbridge.ir.graph import Graph, Value
from irbridge.ir.names import UniqueNames
from irbridge.ir.tensors import ArrayTensor

_LONGEST_LITERAL = 8


class _Printer:
    def __init__(self) -> None:
        self._unique = UniqueNames()
        self._names: dict[Value, str] = {}

    def name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = self._unique.claim(value.name or str(len(self._names)))
        return f"%{self._names[value]}"

    def declared(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def used(self, value: Value) -> str:
        if value.const is None:
            return self.name(value)
        if isinstance(value.const, ArrayTensor) and value.const.size <= _LONGEST_LITERAL:
            return f"{value.type}({', '.join(map(str, value.const.values.reshape(-1)))})"
        return f"const {self.name(value)}: {value.type}"

    def lines(self, graph: Graph, indent: str) -> Iterator[str]:
        yield f"{indent}graph({self.declared(graph.inputs)}) {{"
        for node in graph.nodes:
            op = node.op.name if node.op.graphs else repr(node.op).removesuffix("()")
            origin = f"  # {node.origin.name}" if node.origin.name else ""
            yield f"{indent}  {self.declared(node.outputs)} = {op} {', '.join(map(self.used, node.inputs))}{origin}"
            for nested in node.op.graphs:
                yield from self.lines(nested, indent + "    ")
        yield f"{indent}  return {', '.join(map(self.used, graph.outputs))}"
        yield f"{indent}}}"


def format_graph(graph: Graph) -> str:
    return "\n".join(map(printable, _Printer().lines(graph, "")))
