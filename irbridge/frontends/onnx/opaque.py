"""Keeps nodes that the IR has no op for, so that they can be reported together, cut off, or written back as ONNX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.formats.onnx.element_types import CODES
from irbridge.formats.onnx.passthrough import ForeignNode, subgraphs
from irbridge.formats.onnx.protos import AttributeProto, FunctionProto, Message, NodeProto, TypeProto
from irbridge.frontends.onnx.containers import Absent, OpenList, Present, StackedList, TensorList
from irbridge.frontends.onnx.declarations import declared_dtype, declared_shape
from irbridge.frontends.onnx.nodes import SourceNode
from irbridge.frontends.onnx.tensors import TensorStore
from irbridge.ir import Dim, TensorType, Value, dtypes
from irbridge.ir.types import UNKNOWN_TYPE

if TYPE_CHECKING:
    from irbridge.frontends.onnx.graphs import GraphReader

_FALLBACK_OPSET = 21
"""This opset is assumed for a source that uses no standard operator."""
_CONTAINER_AT_RUN_TIME = "a sequence or an optional is needed at run time, and only tensors are supported"


def emit_opaque(reader: GraphReader, node: SourceNode, cause: str) -> list[Value | None]:
    b, model = reader.scope.b, reader.model
    names = [*filter(None, node.inputs), *node.captured]
    operands = [at_run_time(b, reader.scope[name], reader.opsets) for name in names]
    declared = tuple(reader.declared_type(name) for name in node.outputs if name)
    may_call = any(subgraphs(node.proto)) or model.function_for(node) is not None
    functions = [copied(FunctionProto, function) for function in model.functions.values() if may_call]
    proto = copied(NodeProto, node.proto)
    for inner in (proto, *(inner for function in functions for inner in function.node)):
        _embed_tensors(inner, model.tensors)
    opsets = {"": _FALLBACK_OPSET, **reader.opsets}
    payload = ops.Payload(ForeignNode(proto, opsets, node.captured, declared, tuple(functions)))
    types = tuple(_result_type(b, type, model.sizes) for type in declared)
    results = iter(b.append(ops.Opaque("onnx", node.origin.operator, cause, types, payload), operands, types))
    return [next(results) if name else None for name in node.outputs]


def copied(kind: type, message: Message) -> Message:
    copy = kind()
    copy.CopyFrom(message)
    return copy


def _result_type(b: Builder, declared: Message | None, sizes: Mapping[str, Dim]) -> TensorType:
    if declared is None or (dtype := declared_dtype(declared)) is dtypes.UNKNOWN:
        return UNKNOWN_TYPE
    shape = declared_shape(
        declared, lambda _, name: sizes[name] if name and name in sizes else b.new_symbol(name or "size")
    )
    return UNKNOWN_TYPE if shape is None else TensorType(dtype, shape)


def _embed_tensors(node: Message, store: TensorStore) -> None:
    dense, sparse = [], []
    for attribute in node.attribute:
        dense += [attribute.t, *attribute.tensors]
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    for graph in subgraphs(node):
        dense += graph.initializer
        sparse += graph.sparse_initializer
        for inner in graph.node:
            _embed_tensors(inner, store)
    for tensor in dense + [part for whole in sparse for part in (whole.values, whole.indices)]:
        store.embed(tensor)


def at_run_time(b: Builder, value: Value, opsets: Mapping[str, int]) -> Value:
    """Returns the value itself, or adds a node that makes it if it is a container that only the reader knows of."""
    parts: Sequence[Value] = ()
    if isinstance(value, TensorList):
        node, parts = NodeProto(op_type="SequenceConstruct" if value.items else "SequenceEmpty"), value.items
        if not parts:
            node.attribute.add(name="dtype", type=AttributeProto.INT, i=CODES[value.element])
    elif isinstance(value, StackedList):
        node, parts = NodeProto(op_type="SplitToSequence"), [value.stack]
        node.attribute.add(name="keepdims", type=AttributeProto.INT, i=0)
    elif isinstance(value, OpenList):
        raise UnsupportedError("a turn of the loop reads the sequence that the loop builds")
    elif isinstance(value, Present):
        node, parts = NodeProto(op_type="Optional"), [at_run_time(b, value.item, opsets)]
    elif isinstance(value, Absent):
        node = NodeProto(op_type="Optional")
        node.attribute.add(name="type", type=AttributeProto.TYPE_PROTO, tp=copied(TypeProto, value.declared))
    else:
        return value
    node.input.extend(f"item_{index}" for index in range(len(parts)))
    node.output.append("container")
    payload = ops.Payload(ForeignNode(node, opsets, declared_types=(None,)))
    op = ops.Opaque("onnx", node.op_type, _CONTAINER_AT_RUN_TIME, (UNKNOWN_TYPE,), payload)
    return b.append(op, parts, op.results)[0]
