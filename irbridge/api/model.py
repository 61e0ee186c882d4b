"""Defines the model that `load` returns: the IR's own, with read-only views of its ports and nodes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

from irbridge import ir
from irbridge.driver.summary import summarize_port
from irbridge.ir.open_files import OpenFiles
from irbridge.ir.printer import format_graph


@dataclass(frozen=True, kw_only=True, repr=False)
class Port(ir.Port):
    """Describes an input or output, with the attributes that it has in a report."""

    dtype: str
    shape: tuple[int | str, ...] | None
    scale: float | None
    zero_point: int | None

    @classmethod
    def of(cls, port: ir.Port, value: ir.Value) -> Self:
        facts = summarize_port(port, value)
        own = vars(port.plain())
        return cls(**own, dtype=facts.dtype, shape=facts.shape, scale=facts.scale, zero_point=facts.zero_point)

    def __repr__(self) -> str:
        return f"Port(name={self.name!r}, dtype={self.dtype!r}, shape={self.shape!r})"


@dataclass(frozen=True, kw_only=True)
class Node:
    """Describes a node of the source. Its tensors have the names that `inputs` and `outputs` take for a cut."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Model(ir.Model):
    """A model that has been read. No function changes it, and its weights stay in their files."""

    inputs: tuple[Port, ...]  # type: ignore[assignment]
    outputs: tuple[Port, ...]  # type: ignore[assignment]

    def __init__(self, model: ir.Model, files: OpenFiles) -> None:
        vars(self).update(vars(model))
        self.inputs = tuple(map(Port.of, model.inputs, model.graph.inputs))
        self.outputs = tuple(map(Port.of, model.outputs, model.graph.outputs))
        self._open_files = files

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Lists the source's nodes that compute at run time, in order. Those inside a loop or branch are left out."""
        graph, users, found = self.graph, self.graph.users(), []
        ports = dict(zip(graph.outputs, self.output_names)) | dict(zip(graph.inputs, self.input_names))

        def names(values: Iterable[ir.Value]) -> tuple[str, ...]:
            return tuple(name for x in dict.fromkeys(values) if (name := ports.get(x, x.name)))

        for origin, group in groupby(graph.nodes, lambda node: node.origin):
            parts = dict.fromkeys(group)  # One node of the source may have become several of the IR.
            taken = names(x for node in parts for x in node.inputs if x.producer not in parts)
            made = (y for node in parts for y in node.outputs)
            given = names(y for y in made if y in ports or any(user not in parts for user in users.get(y, ())))
            found.append(Node(name=origin.name, operator=origin.operator, inputs=taken, outputs=given))
        return tuple(found)

    def to_text(self) -> str:
        """Returns the graph in irbridge's own operators, for people to read. The form may change."""
        return format_graph(self.graph)

    def close(self) -> None:
        """Closes the files that hold the weights. The model stays usable while they are in place and unchanged."""
        self._open_files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
