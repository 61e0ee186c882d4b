"""Reads the nodes of one graph or function body into a scope."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.onnx.protos import AttributeProto, Message, NodeProto
from irbridge.frontends.custom_rules import CUSTOM_RULES, apply_custom_rule, way_to_define
from irbridge.frontends.onnx.attributes import bind_attributes, plain_attributes
from irbridge.frontends.onnx.context import ModelContext, opsets_of
from irbridge.frontends.onnx.declarations import checked_name, declared_shape
from irbridge.frontends.onnx.functions import specialised_body
from irbridge.frontends.onnx.nodes import SourceNode, decode_node, in_running_order
from irbridge.frontends.onnx.opaque import emit_opaque
from irbridge.frontends.onnx.registry import NEWEST_OPSET, Rule
from irbridge.frontends.onnx.schemas import schema_function
from irbridge.frontends.scope import Scope
from irbridge.ir import Dim, Origin, Value
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.types import TypeRuleError

_STANDARD_DOMAINS = ("", "ai.onnx.ml")


class _InlinedScope(Scope):
    """Leaves values unnamed, since an inlined body's names mean nothing in the graph that its nodes end up in."""

    def define(self, name: str, value: Value) -> Value:
        given = value.name
        super().define(name, value).name = given
        return value


class GraphReader:
    """Reads a GraphProto or a FunctionProto. All nodes of a function body have the origin of their `caller`."""

    def __init__(
        self,
        model: ModelContext,
        proto: Message,
        scope: Scope,
        opsets: Mapping[str, int],
        depth: int = 0,
        caller: Origin | None = None,
    ) -> None:
        if depth > limits.MAX_NESTING:
            raise InvalidModelError(f"graphs and function calls are nested beyond the limit of {limits.MAX_NESTING}")
        self.model: ModelContext = model
        self.scope: Scope = scope
        self.proto = proto
        self.opsets, self.depth, self.caller = opsets, depth, caller

    @cached_property
    def _declared_types(self) -> dict[str, Message]:
        outputs = self.proto.output if self.proto.DESCRIPTOR.name == "GraphProto" else ()
        return {info.name: info.type for info in (*self.proto.value_info, *outputs) if info.type.WhichOneof("value")}

    def declared_type(self, name: str) -> Message | None:
        return self._declared_types.get(name)

    def declared_size(self, node: SourceNode, output: int, axis: int) -> Dim | None:
        declared = self.declared_type(node.outputs[output]) if output < len(node.outputs) else None
        shape = declared and declared_shape(declared, lambda _, name: self.model.sizes.get(name or "", -1))
        return shape[axis] if shape and axis < len(shape) and shape[axis] != -1 else None

    def subgraph(self, graph: Message) -> Subgraph:
        return Subgraph(self, graph)

    def read_initializers(self, skipped: Iterable[str] = ()) -> None:
        left_out, store = set(skipped), self.model.tensors
        self.model.spend(len(self.proto.initializer))
        for tensor in self.proto.initializer:
            if (name := checked_name(tensor.name)) in left_out:
                continue
            try:
                self.scope.define(name, Value.of(store.tensor(tensor)))
            except UnsupportedError:
                self._read_as_constant_node(name, name="value", type=AttributeProto.TENSOR, t=tensor)
            except InvalidModelError as error:
                raise InvalidModelError(f"initializer {quoted(name)}: {error}") from None
        for sparse in self.proto.sparse_initializer:
            name = checked_name(sparse.values.name)
            self._read_as_constant_node(
                name, name="sparse_value", type=AttributeProto.SPARSE_TENSOR, sparse_tensor=sparse
            )

    def _read_as_constant_node(self, output: str, /, **attribute: Any) -> None:
        self.read_nodes([NodeProto(op_type="Constant", output=[output], attribute=[AttributeProto(**attribute)])])

    def read_nodes(self, protos: Sequence[Message]) -> None:
        self.model.spend(len(protos))
        for index, proto in enumerate(protos):
            node = decode_node(proto)
            operands = self._operands(node)
            if operands is None:
                return self._read_unordered([decode_node(proto) for proto in protos[index:]])
            self._read_node(node, operands)

    def _read_unordered(self, nodes: list[SourceNode]) -> None:
        for node in in_running_order(nodes, self.scope.find):
            if (operands := self._operands(node)) is None:
                name = next(name for name in (*node.inputs, *node.captured) if name and not self.scope.find(name))
                raise InvalidModelError(f"{node.place} uses {quoted(name)}, which is not defined")
            self._read_node(node, operands)

    def _operands(self, node: SourceNode) -> list[Value | None] | None:
        """Looks the node's operands up, and returns None if it uses a name that is not defined yet."""
        find = self.scope.find
        operands = list(map(find, node.inputs))
        if None in operands and any(name and operand is None for name, operand in zip(node.inputs, operands)):
            return None
        return None if node.captured and not all(map(find, node.captured)) else operands

    def _read_node(self, node: SourceNode, operands: list[Value | None]) -> None:
        scope = self.scope
        scope.b.origin = origin = self.caller or node.origin
        try:
            try:
                results = self._results(node, operands)
            except UnsupportedError as error:
                scope.b.origin = origin
                results = emit_opaque(self, node, str(error))
            for index, name in enumerate(node.outputs):
                if name:
                    if index >= len(results) or (result := results[index]) is None:
                        raise InvalidModelError(f"the operator has no output {index} here")
                    scope.define(name, result)
        except InvalidModelError as error:
            raise type(error)(f"{node.place}: {error}") from error.__cause__

    def _results(self, node: SourceNode, operands: list[Value | None]) -> Sequence[Value | None]:
        model, operator = self.model, node.origin.operator
        if CUSTOM_RULES and (key := (node.domain, operator)) in CUSTOM_RULES:
            return apply_custom_rule(self.scope.b, key, operands, plain_attributes(self, node), len(node.outputs))
        function = model.function_for(node) if model.functions else None
        if function and node.domain:
            return self._inline(function, node, operands)
        if (opset := self.opsets.get(node.domain)) is None:
            raise InvalidModelError(f"the model imports no opset for its domain {quoted(node.domain)}")
        if rule := model.rule(node.domain, operator, opset):
            return self._apply(rule, node, operands)
        is_typed = not any(operand and operand.dtype is UNKNOWN for operand in operands)
        if function is None and is_typed and node.domain in _STANDARD_DOMAINS:
            function = schema_function(node, opset, operands)
        if function:
            return self._inline(function, node, operands)
        if not node.domain and opset > NEWEST_OPSET:
            raise UnsupportedError(f"opset {opset} is newer than irbridge; upgrade irbridge and onnx, or export again")
        name = quoted(f"{node.domain}.{operator}" if node.domain else operator)
        raise UnsupportedError(
            f"the operator {name} (opset {opset}) is not supported; {way_to_define(node.domain, operator)}"
        )

    def _apply(self, rule: Rule, node: SourceNode, operands: list[Value | None]) -> Sequence[Value | None]:
        signature = rule.signature
        operands = signature.bind_operands(operands)
        attributes = bind_attributes(self, node, signature)
        if not rule.takes_containers:
            for operand in operands:
                if operand is not None and operand.dtype is UNKNOWN:
                    raise self.model.refusal_of(operand)
        try:
            results = rule.function(self.scope.b, *operands, **attributes)
        except UnsupportedError as error:
            unknown = next((x for x in operands if x is not None and x.dtype is UNKNOWN), None)
            raise (self.model.refusal_of(unknown) if unknown and not str(error) else error) from None
        return (results,) if isinstance(results, Value) else results

    def _inline(self, function: Message, call: SourceNode, operands: list[Value | None]) -> list[Value | None]:
        body, scope = specialised_body(function, call), _InlinedScope(self.scope.b)
        for name, operand in zip(function.input, operands):
            if operand is not None:
                scope.define(checked_name(name), operand)
        opsets = {**self.opsets, **opsets_of(function)}
        GraphReader(self.model, function, scope, opsets, self.depth + 1, self.scope.b.origin).read_nodes(body)
        return [scope[formal] if actual else None for formal, actual in zip(function.output, call.outputs)]


class Subgraph:
    """Represents a graph attribute, which is read anew each time that it is built."""

    def __init__(self, outer: GraphReader, graph: Message) -> None:
        self._outer, self._graph = outer, graph
        self.input_count, self.output_count = len(graph.input), len(graph.output)

    def build(self, b: Builder, *arguments: Value) -> list[Value]:
        """Builds the graph and returns its outputs, which may be containers or of unknown type."""
        outer, graph, origin = self._outer, self._graph, b.origin
        if len(arguments) != self.input_count:
            raise InvalidModelError(f"its graph has {self.input_count} inputs, and not {len(arguments)}")
        scope = (_InlinedScope if b is outer.scope.b or outer.caller else Scope)(b, outer.scope)
        for declared, argument in zip(graph.input, arguments):
            scope.define(checked_name(declared.name), argument)
        reader = GraphReader(outer.model, graph, scope, outer.opsets, outer.depth + 1, outer.caller)
        outer.model.spend(1)
        reader.read_initializers(skipped=scope.values)
        reader.read_nodes(graph.node)
        b.origin = origin
        return [scope[output.name] for output in graph.output]

    def build_branch(self, b: Builder) -> Sequence[Value]:
        """Builds a branch. Pinned shapes may suit only the other branch, and the model is valid all the same."""
        try:
            return self.require_tensors(b, self.build(b))
        except TypeRuleError as error:
            if self._outer.model.has_pins:
                raise UnsupportedError(
                    f"the data picks the branch, and one cannot run with these shapes: {error}"
                ) from None
            raise

    def input_rank(self, index: int) -> int:
        """Returns the declared rank of an input, or 0."""
        return len(self._graph.input[index].type.tensor_type.shape.dim) if index < self.input_count else 0

    @staticmethod
    def require_tensors(b: Builder, values: Sequence[Value]) -> Sequence[Value]:
        """Refuses results that no nested graph of the IR can give, with the cause that made them so."""
        if any(value.dtype is UNKNOWN for value in values):
            causes = (node.op.cause for node in b.nodes if isinstance(node.op, ops.Opaque) and node.op.cause)
            raise UnsupportedError(next(causes, "a branch or a loop carries a value that is no numeric tensor"))
        return values
