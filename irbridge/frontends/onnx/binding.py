"""Match a node's operands and attributes to the signature of its rule."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.onnx.protos import AttributeProto, Message
from irbridge.frontends.onnx.nodes import SourceNode
from irbridge.frontends.onnx.registry import NodeFacts, Signature
from irbridge.frontends.onnx.schemas import rules_out_attribute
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


def bind_operands(signature: Signature, operands: list[Value | None]) -> list[Value | None]:
    count = len(signature.operands)
    if len(operands) == count and None not in operands:
        return operands
    if not signature.variadic and any(operands[count:]):
        raise InvalidModelError(f"it has {len(operands)} inputs, but the operator takes at most {count}")
    bound = (operands if signature.variadic else operands[:count]) + [None] * (count - len(operands))
    for index, operand in enumerate(bound):
        if operand is None and not signature.optional[min(index, count)]:
            raise InvalidModelError(f"input {index} is missing")
    return bound


def bind_attributes(reader: GraphReader, node: SourceNode, signature: Signature) -> dict[str, Any]:
    bound: dict[str, Any] = {}
    opset = reader.opsets[node.domain]
    for attribute in node.proto.attribute:
        name = attribute.name
        if name not in signature.attributes:
            _check_unknown(name, node, opset)
        elif name in bound:
            raise InvalidModelError(f"the attribute {quoted(name)} is given twice")
        else:
            bound[name] = _decode(reader, attribute, _DECODERS[signature.attributes[name]])
    if signature.required and (missing := signature.required - bound.keys()):
        raise InvalidModelError(f"the attribute {quoted(min(missing))} is missing")
    if signature.wants_facts:
        bound["node"] = NodeFacts(node.origin.operator, opset, tuple(node.outputs), partial(reader.declared_size, node))
    return bound


def _decode(reader: GraphReader, attribute: Message, decoders: dict[int, _Decoder]) -> Any:
    if attribute.ref_attr_name:
        raise InvalidModelError(f"the attribute {quoted(attribute.name)} refers to a function's, outside any function")
    if (decode := decoders.get(attribute.type)) is None:
        given, wanted = map(AttributeProto.AttributeType.Name, (attribute.type, next(iter(decoders))))
        raise InvalidModelError(f"the attribute {quoted(attribute.name)} has the type {given}, and not {wanted}")
    return decode(reader, attribute)


def _check_unknown(name: str, node: SourceNode, opset: int) -> None:
    if not node.domain and opset < 6 and name == "consumed_inputs":  # A hint about memory, and no more.
        return
    if not node.domain and rules_out_attribute(node.origin.operator, opset, name):
        raise InvalidModelError(f"the operator has no attribute {quoted(name)} in opset {opset}")
    raise UnsupportedError(f"the attribute {quoted(name)} is not supported")
