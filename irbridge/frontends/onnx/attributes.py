"""Decodes a node's attributes as the annotations of its rule ask."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.onnx.protos import AttributeProto, Message
from irbridge.frontends.onnx.nodes import SourceNode
from irbridge.frontends.onnx.registry import NodeFacts
from irbridge.frontends.onnx.schemas import rules_out_attribute
from irbridge.frontends.rules import Signature
from irbridge.ir import Value

if TYPE_CHECKING:
    from irbridge.frontends.onnx.graphs import GraphReader

_Decoder = Callable[["GraphReader", Message], Any]
_DECODERS: dict[str, dict[int, _Decoder]] = {
    "int": {AttributeProto.INT: lambda _, a: a.i},
    "float": {AttributeProto.FLOAT: lambda _, a: a.f, AttributeProto.INT: lambda _, a: float(a.i)},
    "str": {AttributeProto.STRING: lambda _, a: a.s.decode(errors="replace")},
    "Ints": {AttributeProto.INTS: lambda _, a: tuple(a.ints)},
    "Floats": {AttributeProto.FLOATS: lambda _, a: tuple(a.floats)},
    "Strings": {AttributeProto.STRINGS: lambda _, a: tuple(text.decode(errors="replace") for text in a.strings)},
    "Value": {
        AttributeProto.TENSOR: lambda reader, a: Value.of(reader.model.tensors.tensor(a.t)),
        AttributeProto.SPARSE_TENSOR: lambda reader, a: reader.model.tensors.sparse(reader.scope.b, a.sparse_tensor),
    },
    "Subgraph": {AttributeProto.GRAPH: lambda reader, a: reader.subgraph(a.g)},
    "DeclaredType": {AttributeProto.TYPE_PROTO: lambda _, a: a.tp},
}


def bind_attributes(reader: GraphReader, node: SourceNode, signature: Signature) -> dict[str, Any]:
    opset, given = reader.opsets[node.domain], {}
    for attribute in node.proto.attribute:
        if attribute.name in given:
            raise InvalidModelError(f"the attribute {quoted(attribute.name)} is given twice")
        given[attribute.name] = attribute
    for name in signature.unknown(given):
        _check_ignorable(name, node, opset)
        del given[name]
    bound = signature.bind_named(given, partial(_decode, reader), "attribute")
    if signature.wants_context:
        bound["node"] = NodeFacts(node.origin.operator, opset, tuple(node.outputs), partial(reader.declared_size, node))
    return bound


def plain_attributes(reader: GraphReader, node: SourceNode) -> dict[str, Any]:
    """Decodes each attribute by its own type, for a rule that has no annotations."""
    kinds = {
        next(iter(decoders)): kind for kind, decoders in _DECODERS.items() if kind not in ("Subgraph", "DeclaredType")
    }
    for attribute in node.proto.attribute:
        if attribute.type not in kinds:
            raise UnsupportedError(f"a custom rule cannot be given the attribute {quoted(attribute.name)}")
    return {each.name: _decode(reader, kinds[each.type], each.name, each) for each in node.proto.attribute}


def _decode(reader: GraphReader, kind: str, name: str, attribute: Message) -> Any:
    decoders = _DECODERS[kind]
    if attribute.ref_attr_name:
        raise InvalidModelError(f"the attribute {quoted(name)} refers to a function's, outside any function")
    if (decode := decoders.get(attribute.type)) is None:
        given, wanted = map(AttributeProto.AttributeType.Name, (attribute.type, next(iter(decoders))))
        raise InvalidModelError(f"the attribute {quoted(name)} has the type {given}, and not {wanted}")
    return decode(reader, attribute)


def _check_ignorable(name: str, node: SourceNode, opset: int) -> None:
    if not node.domain and opset < 6 and name == "consumed_inputs":  # A hint about memory, and no more.
        return
    if not node.domain and rules_out_attribute(node.origin.operator, opset, name):
        raise InvalidModelError(f"the operator has no attribute {quoted(name)} in opset {opset}")
    raise UnsupportedError(f"the attribute {quoted(name)} is not supported")
