"""Carries an operation that has no meaning in the IR from the Core ML reader to the Core ML writer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from irbridge.formats.coreml.schema import Message, Opset


class ForeignOperation(NamedTuple):
    """The content of an opaque node's payload. The node's operands are those of `named_bindings`.

    `operation` has no blocks and no blob values, and its strings are given in place.
    """

    operation: Message
    opset: Opset

    def write(self, operation: Message, operands: Sequence[str], results: Sequence[str]) -> None:
        """Copies the operation into an empty `Operation`, with these names for its operands and results."""
        operation.CopyFrom(self.operation)
        for binding, name in zip(named_bindings(operation), operands):
            binding.name = name
        for output, name in zip(operation.outputs, results):
            output.name = name


def named_bindings(operation: Message) -> Iterator[Message]:
    for parameter in sorted(operation.inputs):
        yield from (binding for binding in operation.inputs[parameter].arguments if binding.HasField("name"))
