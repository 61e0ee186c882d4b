"""Function bodies, the model's own and those in ONNX's schemas, made ready to be read in place of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.formats.onnx.element_types import CODES
from irbridge.formats.onnx.passthrough import subgraphs
from irbridge.formats.onnx.protos import FunctionProto, Message, NodeProto, TypeProto
from irbridge.frontends.onnx.nodes import SourceNode
from irbridge.frontends.onnx.opaque import copied
from irbridge.ir import Value


def specialised_body(function: Message, call: SourceNode) -> list[Message]:
    """The function's nodes with the call's attributes, and without the inputs that the call leaves out."""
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


def schema_function(call: SourceNode, opset: int, operands: Sequence[Value | None]) -> Message | None:
    """The body by which the installed onnx package defines an operator, if it has one."""
    from onnx import defs

    try:
        schema = defs.get_schema(call.origin.operator, opset, call.domain)
    except (defs.SchemaError, TypeError):
        return None
    if schema.has_context_dependent_function:
        types = [_type_proto(operand).SerializeToString() for operand in operands]
        version = _closest(schema.context_dependent_function_opset_versions, opset)
        body = schema.get_context_dependent_function_with_opset_version(version, call.proto.SerializeToString(), types)
    elif schema.has_function:
        body = schema.get_function_with_opset_version(_closest(schema.function_opset_versions, opset))
    else:
        return None
    function = FunctionProto.FromString(body)
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function if function.node else None


def _closest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_proto(value: Value | None) -> Message:
    type = TypeProto()
    if value is not None:
        type.tensor_type.elem_type = CODES[value.dtype]
        type.tensor_type.shape.SetInParent()
        for size in value.shape:
            type.tensor_type.shape.dim.add(dim_value=size if isinstance(size, int) else None)
    return type
