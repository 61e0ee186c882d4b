"""Prepares a function's body to be read in place of a call."""

from __future__ import annotations

from collections.abc import Mapping

from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.formats.onnx.passthrough import subgraphs
from irbridge.formats.onnx.protos import Message, NodeProto
from irbridge.frontends.onnx.nodes import SourceNode
from irbridge.frontends.onnx.opaque import copied


def specialised_body(function: Message, call: SourceNode) -> list[Message]:
    """Copies the function's nodes with the call's attributes, and without the inputs that the call leaves out."""
    if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
        raise InvalidModelError("it has more inputs or outputs than the function that it calls")
    if call.captured:
        raise UnsupportedError("a function is given a graph that uses the caller's values")
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.proto.attribute)}
    absent = set(function.input) - {formal for formal, actual in zip(function.input, call.inputs) if actual}
    body = [copied(NodeProto, node) for node in function.node]
    for node in body:
        _specialise(node, attributes, absent)
    return body


def _specialise(node: Message, attributes: Mapping[str, Message], absent: set[str]) -> None:
    if not absent.isdisjoint(node.input):
        node.input[:] = ["" if name in absent else name for name in node.input]
    for graph in subgraphs(node):
        for inner in graph.node:
            _specialise(inner, attributes, absent)
    for index in reversed(range(len(node.attribute))):
        attribute = node.attribute[index]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference and reference in attributes:
            attribute.CopyFrom(attributes[reference])
            attribute.name = name
        elif reference:
            del node.attribute[index]
