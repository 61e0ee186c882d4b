"""Reads the operators of one block into a builder, and checks each result against its declaration."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, Remedy, UnsupportedError, quoted
from irbridge.formats.tosa.tables import (
    Attributes,
    OperatorTable,
)
from irbridge.frontends.custom_rules import CUSTOM_RULES, apply_custom_rule, way_to_define
from irbridge.frontends.ordering import in_dependency_order
from irbridge.frontends.scope import Scope
from irbridge.frontends.tosa import control_flow, registry
from irbridge.frontends.tosa.call import Call
from irbridge.frontends.tosa.declarations import Declared, as_bytes, constant_data, declarations
from irbridge.frontends.tosa.program import Block, Program, describe
from irbridge.ir import TensorType, Value
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.graph import Origin
from irbridge.ir.types import UNKNOWN_TYPE, require

_OPTIONAL_ATTRIBUTES = {"CAST", "MUL", "MATMUL", "NEGATE", "FULLY_CONNECTED", "RFFT2D", "MAXIMUM", "MINIMUM", "CUSTOM"}
"""These operators may lack their attribute table, which came late or holds only what floats do not need."""


class BlockReader:
    """Reads one block, which also sees the tensors around it. `variables` has each variable's current value."""

    def __init__(
        self, program: Program, block: Block, scope: Scope, parent: BlockReader | None, variables: dict[str, Value]
    ) -> None:
        program.charge(block)
        self.program, self.block, self.variables = program, block, variables
        self._scope, self._parent, self.b = scope, parent, scope.b
        self._declared = declarations(block)
        self._variable_of = {name: item.variable for name, item in self._declared.items() if item.variable is not None}

    def declared(self, name: str) -> Declared:
        if (declared := self._declared.get(name)) is None:
            raise InvalidModelError(f"the block {quoted(self.block['name'])} does not declare {quoted(name)}")
        return declared

    def _value(self, name: str) -> Value:
        if (value := self._scope.values.get(name)) is not None:
            return value
        if name in self._variable_of:
            return self.variables[self._variable_of[name]]
        if self._parent:
            return self._parent._outer_value(name)
        raise InvalidModelError(f"{quoted(name)} is used, but no input or operator provides it")

    def _outer_value(self, name: str) -> Value:
        require(
            name not in self._variable_of, f"a nested graph uses the variable {quoted(name)} but does not declare it"
        )
        return self._value(name)

    def run(self) -> list[Value]:
        """Reads the block, and returns its outputs."""
        for operator in self._in_running_order():
            try:
                self._read(operator)
            except (InvalidModelError, UnsupportedError) as error:
                raise type(error)(f"{describe(operator)}: {error}") from None
        return [self._value(name) for name in self.block["outputs"]]

    def _in_running_order(self) -> Iterator[OperatorTable]:
        """TOSA runs an operator once its inputs exist. A variable is always there, so it orders nothing."""
        operators = self.block["operators"]
        makers = {name: i for i, op in enumerate(operators) for name in op["outputs"] if name not in self._variable_of}
        return in_dependency_order(operators, makers, itemgetter("inputs"), describe)

    def run_nested(
        self, b: Builder, block: Block, arguments: Sequence[Value], variables: dict[str, Value]
    ) -> list[Value]:
        """Reads another block with these arguments and returns its outputs. It also updates `variables`."""
        scope = Scope(b)
        reader = BlockReader(self.program, block, scope, self, variables)
        inputs = [reader.declared(name) for name in block["inputs"]]
        fits = len(inputs) == len(arguments) and all(map(Declared.admits, inputs, (x.type for x in arguments)))
        require(fits, f"the inputs of the graph {quoted(block['name'])} must match the input list")
        for name, argument in zip(block["inputs"], arguments):
            scope.define(name, argument)
        return reader.run()

    def _read(self, operator: OperatorTable) -> None:
        op, location = operator["op"], operator.get("location")
        results = [self.declared(name) for name in operator["outputs"]]
        name = self.program.node_name(location["text"]) if location else ""
        self.b.origin = Origin(name or (results[0].name if results else op), op)
        operands = [self._value(name) for name in operator["inputs"]]
        call = Call(op, operands, self._attributes(operator), results, self.program.generation)
        values = operands if self._is_variable_access(operator) else self._results(call)
        if len(values) != len(results):
            raise InvalidModelError(f"it must have {len(values)} output(s), not {len(results)}")
        for declared, value in zip(results, values):
            if not declared.admits(value.type) and value.dtype is not UNKNOWN:
                raise InvalidModelError(f"its output must be {value.type}, but {quoted(declared.name)} is {declared}")
            if declared.variable is None:
                self._scope.define(declared.name, value)
            else:
                self.variables[declared.variable] = value

    def _attributes(self, operator: OperatorTable) -> Attributes:
        if operator["attribute"] is not None:
            return operator["attribute"]
        schema = self.program.generation.schema
        defaults = schema.defaults.get(schema.attribute_table.get(operator["op"], ""), {})
        moved_out = operator["op"] in ("RESHAPE", "SLICE", "TILE", "TABLE") and len(operator["inputs"]) > 1
        require(not defaults or moved_out or operator["op"] in _OPTIONAL_ATTRIBUTES, "its attributes are missing")
        return defaults

    def _results(self, call: Call) -> Sequence[Value]:
        op, operands = call.op, call.operands
        if any(x.dtype is UNKNOWN for x in operands):
            made = all(x.made_by(ops.Opaque) for x in operands if x.dtype is UNKNOWN)
            return self._opaque(
                call, "" if made else f"an input is block-scaled, or unranked without {Remedy('shapes')}"
            )
        for result in call.results:
            if result.dtype is UNKNOWN:
                return self._opaque(call, f"the block-scaled type {result.table['type']} is not supported")
        if op in ("CONST", "CONST_SHAPE"):
            require(not operands and len(call.results) == 1, "it must have no input and one output")
            return [Value.of(constant_data(call.results[0], self.program))]
        if op in control_flow.READERS:
            return control_flow.READERS[op](self, call)
        if op == "CUSTOM":
            data = call.attributes["implementation_attrs"]
            if id(data) not in self.program.payloads:
                self.program.payloads[id(data)] = as_bytes(data)
            fields = {**call.attributes, "implementation_attrs": self.program.payloads[id(data)]}
            return self._custom(call, fields)
        try:
            return registry.read(self.b, call)
        except UnsupportedError as error:
            return self._opaque(call, str(error))

    def _custom(self, call: Call, fields: Any) -> Sequence[Value]:
        key = fields.get("domain_name") or "", fields["operator_name"] or ""
        if key not in CUSTOM_RULES:
            cause = f"the CUSTOM operator has a meaning only in TOSA; {way_to_define(*key)}"
            return self._opaque(call, cause, ops.Payload(fields))
        given = {"implementation_attrs": bytes(data)} if len(data := fields["implementation_attrs"]) else {}
        try:
            return apply_custom_rule(self.b, key, call.operands, given, len(call.results))
        except UnsupportedError as error:
            return self._opaque(call, str(error))

    def _is_variable_access(self, operator: OperatorTable) -> bool:
        if not self._variable_of or operator["op"] not in ("IDENTITY", "VARIABLE_READ", "VARIABLE_WRITE"):
            return False
        names = (*operator["inputs"], *operator["outputs"])
        return len(operator["inputs"]) == 1 and any(name in self._variable_of for name in names)

    def _opaque(self, call: Call, cause: str, payload: ops.Payload | None = None) -> Sequence[Value]:
        types = tuple(map(self._opaque_type, call.results))
        return self.b.emit(ops.Opaque("tosa", call.op, cause, types, payload), *call.operands)

    def _opaque_type(self, declared: Declared) -> TensorType:
        if declared.shape is None or declared.dtype is UNKNOWN:
            return UNKNOWN_TYPE
        return TensorType(declared.dtype, tuple(size if size >= 0 else self.b.new_symbol() for size in declared.shape))
