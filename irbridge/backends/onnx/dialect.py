"""Decides which opset and which operators a file may use."""

from __future__ import annotations

from typing import Any

from irbridge import ops
from irbridge.backends.onnx.kernels import TYPE_OPSETS, kernel_opsets
from irbridge.errors import Remedy, UnsupportedError, UsageError, quoted
from irbridge.formats.onnx.element_types import CODES
from irbridge.formats.onnx.passthrough import ForeignNode, SourceFacts, subgraphs
from irbridge.formats.onnx.protos import Message
from irbridge.ir import DType, Model, Node, Op, dtypes

OLDEST, DEFAULT, NEWEST = 11, 18, 26
RUNTIME_DOMAIN = "com.microsoft"

_IR_VERSIONS = {11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13}
"""This maps an opset to the IR version that was released with it."""

_WIDER_STORAGE = {
    dtypes.UINT1: dtypes.UINT2,
    dtypes.UINT2: dtypes.UINT4,
    dtypes.UINT3: dtypes.UINT4,
    dtypes.UINT4: dtypes.UINT8,
    dtypes.UINT6: dtypes.UINT8,
    dtypes.INT2: dtypes.INT4,
    dtypes.INT4: dtypes.INT8,
    dtypes.INT48: dtypes.INT64,
}


class Dialect:
    """The file gets `opset`, which a node that has no good form there may raise as far as `ceiling`."""

    def __init__(self, model: Model, requested: int | None) -> None:
        if requested is not None and not (isinstance(requested, int) and OLDEST <= requested <= NEWEST):
            raise UsageError(f"{Remedy('opset')} must lie between {OLDEST} and {NEWEST}, not {quoted(requested)}")
        self.facts: SourceFacts | None = model.native.get("onnx")
        self.from_onnx = model.format == "onnx"
        """An ONNX source's own operators are best kept, since it was tested with their rounding and their speed."""
        source = self.facts.opsets.get("", DEFAULT) if self.facts else DEFAULT
        self.opset = requested or min(max(source, DEFAULT), NEWEST)
        self.ceiling = requested or NEWEST
        self.narrowed: dict[str, str] = {}
        """This maps the name of each source node that lost float64 to its operator."""
        if foreign := {node: found for node in model.graph.walk() if (found := foreign_node(node.op))}:
            self._admit(foreign, requested)

    def _admit(self, nodes: dict[Node, ForeignNode], requested: int | None) -> None:
        """Passed-through standard operators must mean in the file's opset what they meant in their own."""
        used = {(name, found.opsets[""]) for found in nodes.values() for name in _standard_operators(found.node)}
        if not used:
            return
        possible = [requested] if requested else range(OLDEST, max(NEWEST, *(opset for _, opset in used)) + 1)
        for name, opset in sorted(used):
            copies = {node: found for node, found in nodes.items() if name in _standard_operators(found.node)}
            possible = [other for other in possible if other == opset or _means_the_same(name, opset, other, copies)]
            if not possible:
                way_out = (
                    f"leave out {Remedy('opset')}" if requested else "upgrade the source with onnx.version_converter"
                )
                raise UnsupportedError(f"{quoted(name)} can only be copied as opset {opset} defines it; {way_out}")
        self.opset, self.ceiling = min(possible, key=lambda other: abs(other - self.opset)), max(possible)

    def raise_to(self, opset: int) -> None:
        if opset > self.ceiling:
            raise UnsupportedError(f"the types of its inputs and outputs need opset {opset}; raise {Remedy('opset')}")
        self.opset = max(self.opset, opset)

    @property
    def ir_version(self) -> int:
        known = max(version for opset, version in _IR_VERSIONS.items() if opset <= self.opset)
        return max(known, self.facts.header.ir_version) if self.facts and self.opset > NEWEST else known

    def stored(self, dtype: DType) -> DType:
        """Returns the file's narrowest type that holds these integers. Two bits alone do not raise the opset."""
        while dtype in _WIDER_STORAGE:
            if TYPE_OPSETS.get(dtype, NEWEST + 1) <= (self.opset if dtype.bits == 2 else self.ceiling):
                break
            dtype = _WIDER_STORAGE[dtype]
        return dtype

    def has_kernel(self, operator: str, dtype: DType) -> bool:
        dtype = dtypes.INT64 if dtype is dtypes.INT48 else dtype
        return kernel_opsets(operator).get(dtype, self.opset + 1) <= self.opset


def foreign_node(op: Op) -> ForeignNode | None:
    return op.payload.content if isinstance(op, ops.Opaque) and op.format == "onnx" and op.payload else None


def _standard_operators(node: Message) -> set[str]:
    nested = (name for graph in subgraphs(node) for inner in graph.node for name in _standard_operators(inner))
    return {*nested, *[node.op_type] * (node.domain in ("", "ai.onnx"))}


def _means_the_same(operator: str, opset: int, other: int, nodes: dict[Node, ForeignNode]) -> bool:
    """The installed package cannot tell what a later opset changed, so a node of one must show that it suits."""
    from onnx import defs

    try:
        schema = defs.get_schema(operator, other)
        is_same = defs.get_schema(operator, opset).since_version == schema.since_version
    except defs.SchemaError:
        return False
    return is_same and (opset <= defs.onnx_opset_version() or all(_suits(schema, *each) for each in nodes.items()))


def _suits(schema: Any, node: Node, found: ForeignNode) -> bool:
    """Says whether the schema has the node's attributes, inputs and types. Those of a nested node are not known."""
    from onnx import TensorProto

    proto = found.node
    if proto.op_type != schema.name or not all(attribute.name in schema.attributes for attribute in proto.attribute):
        return False
    if len(proto.input) > schema.max_input or len(proto.output) > schema.max_output:
        return False
    for names, values, formals in (
        (proto.input, node.inputs, schema.inputs),
        (proto.output, node.outputs, schema.outputs),
    ):
        for place, value in zip((place for place, name in enumerate(names) if name), values):
            code = CODES.get(value.dtype)
            allowed = formals[min(place, len(formals) - 1)].types
            if code and f"tensor({TensorProto.DataType.Name(code).lower()})" not in allowed:
                return False
    return True
