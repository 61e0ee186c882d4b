"""Reads the operators of one subgraph in their order. What has no meaning in the IR becomes an opaque node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.tflite.passthrough import ForeignOperator, RecurrentLayer
from irbridge.formats.tflite.records import ABSENT, DTYPES, FLEXIBLE, Operator, Quantization, TensorRecord
from irbridge.formats.tflite.schema import SCHEMA
from irbridge.frontends.custom_rules import CUSTOM_RULES, apply_custom_rule, way_to_define
from irbridge.frontends.scope import Scope
from irbridge.frontends.tflite import quantization
from irbridge.frontends.tflite.call import Call, Complex
from irbridge.frontends.tflite.custom_options import custom_options
from irbridge.frontends.tflite.operators import RULES
from irbridge.frontends.tflite.program import Program, Variable, called_subgraphs
from irbridge.frontends.tflite.registry import DOMAIN
from irbridge.frontends.tflite.sparsity import densified
from irbridge.ir import Origin, TensorType, Value
from irbridge.ir.types import UNKNOWN_TYPE, require

_RECURRENT = {"SVDF"} | {
    f"{kind}{cell}" for kind in ("", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_") for cell in ("RNN", "LSTM")
}
_WAYS_OUT = {"edgetpu-custom-op": "use the model from before the Edge TPU compiler"}
_COMPLEX_AT_RUN_TIME = "a complex tensor is needed at run time, and only real ones are supported"


class SubgraphReader:
    """Holds the stored value of each tensor. `variables` has those of all variables, and is updated in place."""

    def __init__(self, program: Program, index: int, scope: Scope, variables: dict[Variable, Value]) -> None:
        self.program, self.index, self.scope, self.variables = program, index, scope, variables
        self.b, self.subgraph, self.names = scope.b, program.file.subgraphs[index], program.names(index)
        self.values: dict[int, Value] = {}
        self.producers: dict[int, Operator] = {}
        self._dequantized: dict[tuple[Value, Quantization], Value] = {}

    def is_handle(self, tensor: int) -> bool:
        return (self.index, tensor) in self.program.handles

    def value(self, tensor: int) -> Value:
        variable = self.program.variable_in(self.index, tensor)
        if (value := self.variables.get(variable) or self.values.get(tensor)) is None:
            value = self.values[tensor] = self._constant(self.subgraph.tensors[tensor], self.names[tensor])
        return value

    def _constant(self, record: TensorRecord, name: str) -> Value:
        if record.unknown:
            raise UnsupportedError(f"the tensor {quoted(name)} has {record.unknown}")
        if record.data is None and 0 in record.shape and record.type in DTYPES:
            require(max(record.shape) <= limits.MAX_TABLE_ELEMENTS, f"the empty tensor {quoted(name)} is too large")
            return self.b.full(record.shape, 0, DTYPES[record.type])
        if record.data is None:
            raise InvalidModelError(f"the tensor {quoted(name)} has no data, and no operator before this makes it")
        if record.sparsity:
            return densified(self.b, record.data, record.shape, record.sparsity)
        if record.type == "COMPLEX64" and record.data.size == 8 * np.prod(record.shape, dtype=object):
            parts = record.data.array().view(np.float32).reshape(*record.shape, 2)
            return Complex(self.b.constant(parts[..., 0]), self.b.constant(parts[..., 1]))
        return Value.of(record.data, name)

    def dequantized(self, value: Value, given: Quantization) -> Value:
        """Dequantises a value once, however many operators use it."""
        if (key := (value, given)) not in self._dequantized:
            if blockwise := given.blockwise:
                zero_point = None if blockwise.zero_points == ABSENT else self.value(blockwise.zero_points)
                parameters = blockwise.block_size, self.value(blockwise.scales), zero_point
                self._dequantized[key] = quantization.dequantized_by_blocks(self.b, value, *parameters)
            else:
                self._dequantized[key] = quantization.dequantized(self.b, value, given)
        return self._dequantized[key]

    def run(self) -> None:
        self.program.operators_read += len(self.subgraph.operators) + 1
        if self.program.operators_read > limits.MAX_EXPANDED_NODES:
            raise InvalidModelError(f"its subgraphs expand beyond the limit of {limits.MAX_EXPANDED_NODES} operators")
        for number, operator in enumerate(self.subgraph.operators):
            name = self.names[operator.outputs[0]] if operator.outputs else f"{operator.name}_{number}"
            self.b.origin = origin = Origin(name, operator.name)
            try:
                self._read(operator, origin)
            except InvalidModelError as error:
                raise type(error)(f"{origin} ({quoted(operator.name)[1:-1]}): {error}") from error.__cause__

    def run_nested(
        self, b: Builder, index: int, arguments: Sequence[Value], variables: dict[Variable, Value]
    ) -> list[Value]:
        """Reads another subgraph into a builder. Handles are neither among its arguments nor among its results."""
        inner, origin = SubgraphReader(self.program, index, Scope(b), variables), b.origin
        inputs = [tensor for tensor in inner.subgraph.inputs if not inner.is_handle(tensor)]
        require(len(inputs) == len(arguments), f"subgraph {index} takes {len(inputs)} values, not {len(arguments)}")
        for tensor, value in zip(inputs, arguments):
            declared = inner.subgraph.tensors[tensor].type
            fits = value.type == UNKNOWN_TYPE or declared not in DTYPES or DTYPES[declared] is value.dtype
            require(fits, f"subgraph {index} takes {declared} where it is given {value.dtype}")
            inner.values[tensor] = value
        inner.run()
        b.origin = origin
        return [inner.at_run_time(tensor) for tensor in inner.subgraph.outputs if not inner.is_handle(tensor)]

    def at_run_time(self, tensor: int) -> Value:
        """Returns a tensor's value for a port or a nested graph, where a pair of parts cannot stand for it."""
        if not isinstance(value := self.value(tensor), Complex):
            return value
        op = ops.Opaque("tflite", "COMPLEX", _COMPLEX_AT_RUN_TIME, (UNKNOWN_TYPE,))
        return self.b.append(op, value.parts, op.results)[0]

    def _read(self, operator: Operator, origin: Origin) -> None:
        call = Call(self, operator)
        outputs = [tensor for tensor in operator.outputs if not self.is_handle(tensor)]
        call.output_records = [self.subgraph.tensors[tensor] for tensor in outputs]
        try:
            layer = self._recurrent_layer(call)
            results = self._results(call)
            if layer:
                self.program.recurrent_layers.append(layer)
                results = [self.b.append(ops.Identity(), [y], [y.type])[0] for y in results]
        except UnsupportedError as error:
            self.b.origin = origin
            results = self._opaque(call, str(error))
        for tensor, value in zip(outputs, results):
            self.producers[tensor] = operator
            variable = self.program.variable_in(self.index, tensor)
            if variable in self.variables or self.program.is_in_arena(self.subgraph.tensors[tensor]):
                self.variables[variable] = value
            else:
                self.values[tensor] = self.scope.define(self.names[tensor], value)

    def _recurrent_layer(self, call: Call) -> RecurrentLayer | None:
        """Describes a recurrent operator for the writer of TFLite, if it can be copied apart from the rest."""
        operator = call.operator
        if (
            self.index != self.program.entry
            or operator.code not in _RECURRENT
            or (DOMAIN, operator.code) in CUSTOM_RULES
        ):
            return None
        records = [(tensor, x) for tensor, x in zip(operator.inputs, call.input_records) if x]
        variables = [tensor for tensor, x in records if x.is_variable]
        are_private = all((self.index, tensor) in self.variables and self._uses[tensor] == 1 for tensor in variables)
        if not (variables and are_private and all(_is_plain(x) for _, x in records)):
            return None
        return RecurrentLayer(
            operator=operator,
            inputs=call.input_records,
            outputs=call.output_records,
            intermediates=call.intermediate_records,
            origin=self.b.origin,
            operands=[self.value(tensor).name for tensor, x in records if x.data is None and not x.is_variable],
            states=[self.value(tensor).name for tensor in variables],
            results=[self.names[tensor] for tensor in operator.outputs],
        )

    @cached_property
    def _uses(self) -> Counter[int]:
        mentioned = (tensor for each in self.subgraph.operators for tensor in (*each.inputs, *each.outputs))
        return Counter((*mentioned, *self.subgraph.outputs))

    def _results(self, call: Call) -> Sequence[Value]:
        operator = call.operator
        if (key := (DOMAIN, operator.name)) in CUSTOM_RULES:
            operands = [call.real(at) if call.has(at) else None for at in range(len(operator.inputs))]
            options = custom_options(operator) if operator.code == "CUSTOM" else operator.options
            results = apply_custom_rule(self.b, key, operands, options, len(call.output_records))
            return [call.as_stored(y, record) for y, record in zip(results, call.output_records)]
        is_misnamed = operator.code == "CUSTOM" and operator.name in SCHEMA.numbers["BuiltinOperator"]
        if is_misnamed or (rule := RULES.get(operator.name)) is None:
            kind = "builtin" if operator.code != "CUSTOM" else "Flex" if operator.name.startswith("Flex") else "custom"
            way_out = _WAYS_OUT.get(operator.name) or way_to_define(DOMAIN, operator.name)
            raise UnsupportedError(f"the {kind} operator {quoted(operator.name)} is not supported; {way_out}")
        return call.apply(rule)

    def _opaque(self, call: Call, cause: str) -> Sequence[Value]:
        """Keeps an operator for the writer of TFLite, unless it is tied to other parts of the file."""
        operator, inputs = call.operator, [tensor for tensor in call.operator.inputs if tensor != ABSENT]
        nested = [self.program.assigned[index] for index in called_subgraphs(operator)]
        has_variables = any(self.is_handle(tensor) or (self.index, tensor) in self.variables for tensor in inputs)
        if (has_variables or any(nested)) and not call.output_records:  # Without results the node would vanish.
            raise UnsupportedError(f"{self.b.origin}: {cause or 'a variable gets a value of unknown type'}")
        records = [self.subgraph.tensors[tensor] for tensor in inputs]
        readable = [tensor for tensor, x in zip(inputs, records) if not (x.unknown or self.is_handle(tensor))]
        values = [self.value(tensor) for tensor in readable]
        operands = [part for x in values for part in (x.parts if isinstance(x, Complex) else [x])]
        stands_alone = operands == values and readable == inputs and not (nested or has_variables or operator.unknown)
        foreign = ForeignOperator(
            operator=operator,
            inputs=call.input_records,
            outputs=call.output_records,
            intermediates=call.intermediate_records,
        )
        types = tuple(map(self._declared_type, call.output_records))
        op = ops.Opaque("tflite", operator.name, cause, types, ops.Payload(foreign) if stands_alone else None)
        return self.b.append(op, operands, types)

    def _declared_type(self, record: TensorRecord) -> TensorType:
        """A converter leaves the shape empty where it does not know the rank, so no result is taken for a scalar."""
        if record.type not in DTYPES or not record.shape:
            return UNKNOWN_TYPE
        shape = record.shape_signature or record.shape
        return TensorType(DTYPES[record.type], tuple(self.b.new_symbol() if n == FLEXIBLE else n for n in shape))


def _is_plain(record: TensorRecord) -> bool:
    """Says whether a tensor's record refers to no other tensor, and holds no initial value of a variable."""
    is_blockwise = record.quantization and record.quantization.blockwise
    return not (record.sparsity or is_blockwise or (record.is_variable and record.data))
