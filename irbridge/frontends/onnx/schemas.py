"""Asks the installed onnx package about operators without a rule. Only these functions import it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from irbridge.errors import InvalidModelError, printable
from irbridge.formats.onnx.element_types import CODES
from irbridge.formats.onnx.protos import FunctionProto, Message, TypeProto
from irbridge.frontends.onnx.nodes import SourceNode
from irbridge.frontends.onnx.registry import NEWEST_OPSET
from irbridge.ir import Value
from irbridge.ir.dtypes import Array


def _schema(domain: str, operator: str, opset: int) -> Any:
    """Returns an operator's schema, or None. An opset newer than the package has none, since it may differ."""
    from onnx import defs

    if not 0 < opset <= (defs.onnx_ml_opset_version() if domain else defs.onnx_opset_version()):
        return None
    return defs.get_schema(operator, opset, domain) if defs.has(operator, opset, domain) else None


def is_unchanged(operator: str, opset: int) -> bool:
    """Says whether a standard operator certainly means the same in this opset as in the newest that the rules know."""
    schema = _schema("", operator, opset)
    return schema is not None and schema.since_version <= NEWEST_OPSET


def rules_out_attribute(operator: str, opset: int, attribute: str) -> bool:
    """Says whether a standard operator is known to lack an attribute. ONNX can add one to an old opset."""
    schema = _schema("", operator, opset)
    return schema is not None and attribute not in schema.attributes


def schema_function(call: SourceNode, opset: int, operands: Sequence[Value | None]) -> Message | None:
    """Returns the function body by which the schema defines an operator, if it has one."""
    schema = _schema(call.domain, call.origin.operator, opset)
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        return None
    if not schema.min_input <= len(operands) <= schema.max_input:
        raise InvalidModelError(f"the operator does not take {len(operands)} inputs")
    try:
        function = FunctionProto.FromString(_serialised_body(schema, call.proto, opset, operands))
    except Exception as error:  # The exceptions of onnx's C++ code share no base class.
        raise InvalidModelError(f"it does not suit the operator's schema: {printable(str(error))}") from None
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function if function.node else None


def reference_implementation(operator: str, opset: int, **attributes: Any) -> Callable[[Array], Array] | None:
    """Returns the package's own implementation of a standard operator with one input and one output, if it has one."""
    if _schema("", operator, opset) is None:
        return None
    from onnx import helper, reference

    evaluator = reference.ReferenceEvaluator(helper.make_node(operator, ["x"], ["y"], **attributes))
    return lambda x: evaluator.run(None, {"x": x})[0]


def _serialised_body(schema: Any, node: Message, opset: int, operands: Sequence[Value | None]) -> bytes:
    if not schema.has_context_dependent_function:
        return schema.get_function_with_opset_version(_closest(schema.function_opset_versions, opset))
    version = _closest(schema.context_dependent_function_opset_versions, opset)
    types = [_type_proto(operand).SerializeToString() for operand in operands]
    return schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)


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
