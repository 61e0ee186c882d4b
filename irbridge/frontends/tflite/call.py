"""One operator while it is read: its operands, and how a rule is applied to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from irbridge import ops
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.tflite.records import ABSENT, DTYPES, Operator, Quantization, TensorRecord
from irbridge.formats.tflite.schema import OPTION_TABLES, SCHEMA
from irbridge.frontends.tflite import quantization
from irbridge.frontends.tflite.custom_options import custom_options
from irbridge.frontends.tflite.quantization import is_quantized, quantization_of
from irbridge.frontends.tflite.registry import Rule
from irbridge.ir import DType, Value
from irbridge.ir.dtypes import INT8, UINT8, UNKNOWN
from irbridge.ir.tensors import reinterpreted
from irbridge.ir.types import UNKNOWN_TYPE, require

if TYPE_CHECKING:
    from irbridge.frontends.tflite.subgraphs import SubgraphReader

ACTIVATION = "fused_activation_function"
CLAMPS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_REDUNDANT_OPTIONS = {
    ACTIVATION, "asymmetric_quantize_inputs", "depth_multiplier", "idx_out_type", "num", "num_splits", "out_type",
    "output_type", "pot_scale_int16", "quantized_bias_type", "validate_indices", "values_count",
}  # fmt: skip
"""A rule need not take these. They repeat what the tensors say, or only choose how a kernel rounds."""


class Complex(Value):
    """A complex tensor. The IR has none, so only the reader knows that these two parts belong together."""

    __slots__ = ("parts",)

    def __init__(self, real: Value, imaginary: Value) -> None:
        super().__init__(UNKNOWN_TYPE)
        self.parts = real, imaginary


class Call:
    """Gives a rule the records of an operator and its tensors, and its operands either as stored or as real numbers."""

    def __init__(self, reader: SubgraphReader, operator: Operator) -> None:
        self.reader, self.operator, self.b = reader, operator, reader.b
        self.file, self.subgraph_index, tensors = reader.program.file, reader.index, reader.subgraph.tensors
        self.options: Mapping[str, Any] = operator.options
        self.input_records = [None if index == ABSENT else tensors[index] for index in operator.inputs]
        self.output_records = [tensors[index] for index in operator.outputs]
        self.intermediate_records = [tensors[index] for index in operator.intermediates]
        self._is_hybrid = False

    def has(self, position: int) -> bool:
        return position < len(self.input_records) and self.input_records[position] is not None

    def record(self, position: int) -> TensorRecord:
        if position >= len(self.input_records) or (record := self.input_records[position]) is None:
            raise InvalidModelError(f"input {position} is missing")
        return record

    def result_dtype(self, position: int = 0) -> DType:
        require(position < len(self.output_records), f"output {position} is missing")
        if (name := self.output_records[position].type) not in DTYPES:
            raise UnsupportedError(f"{self.operator.name} of {name} is not supported")
        return DTYPES[name]

    def stored(self, position: int) -> Value:
        """Returns an operand with the numbers that the file or the runtime holds."""
        record, value = self.record(position), self.reader.value(self.operator.inputs[position])
        if value.dtype is UNKNOWN and not isinstance(value, Complex):
            raise UnsupportedError("")  # The node or input that it comes from has the cause.
        if record.type not in DTYPES:
            raise UnsupportedError(f"{self.operator.name} of {record.type} is not supported")
        return value

    def weight_quantization(self, position: int) -> tuple[Value, Quantization | None]:
        """Returns an operand as stored, and the parameters that the kernel reads it with."""
        value, given = self.stored(position), quantization_of(self.record(position))
        if self._is_hybrid and given and value.dtype is UINT8 and value.const is not None:
            # The first dynamic-range models hold signed weights under the unsigned type.
            value = self.b.constant(reinterpreted(value.const, INT8, value.const.shape), name=value.name)
            given = replace(given, zero_point=np.zeros_like(given.zero_point))
        return value, given

    def real(self, position: int) -> Value:
        """Returns an operand, dequantised if it is quantised. A narrow float constant gets the result's type."""
        value, given = self.weight_quantization(position)
        if given and is_quantized(self.record(position)):
            value = self.reader.dequantized(value, given)
        wanted = DTYPES.get(self.output_records[0].type) if self.output_records else None
        if value.dtype.is_float and wanted and wanted.is_float and wanted is not value.dtype:
            is_weight = value.const is not None and value.rank > 1 and value.dtype.bits < wanted.bits
            return self.b.apply(ops.Cast(wanted, keeps_storage=is_weight), value)
        return value

    def real_bias(self, bias: Value, x: int, weight: int) -> Value:
        """Dequantises an integer bias. Kernels count it in the scales of the input and weight at these positions."""
        if not bias.dtype.is_integer:
            return bias
        of_input, of_weight = quantization_of(self.record(x)), quantization_of(self.record(weight))
        if not (of_input and of_weight and len(of_input.scale) == 1):
            raise InvalidModelError("an integer bias needs a quantised input and weight")
        scale = of_input.scale * of_weight.scale
        given = Quantization(scale=scale, zero_point=np.zeros(len(scale), np.int64))
        return quantization.dequantized(self.b, self.b.reshape(bias, [-1]), given)

    def activated(self, y: Value, activation: str) -> Value:
        """Applies a fused activation, unless quantising the result clips it just as much."""
        require(self.output_records, "it has no outputs")
        if activation not in CLAMPS:
            raise UnsupportedError(f"{self.operator.name} has the fused activation {activation}, which kernels ignore")
        (low, high), (least, most) = CLAMPS[activation], quantization.saturation_bounds(self.output_records[0])
        is_needed = (low is not None and low > least) or (high is not None and high < most)
        return self.b.clamp(y, low, high) if is_needed else y

    def as_stored(self, y: Value, record: TensorRecord, given: Quantization | None = None) -> Value:
        """Quantises a result for its tensor, with that tensor's parameters unless others are given."""
        dtype, given = DTYPES.get(record.type), given or quantization_of(record)
        if isinstance(y, Complex) or y.dtype is UNKNOWN:
            return y
        if dtype and dtype.is_integer and given and y.dtype.is_float:
            return quantization.quantized(self.b, y, given, dtype)
        require(y.dtype is dtype, f"its result is {y.dtype}, but {quoted(record.name)} is declared as {record.type}")
        return y

    def apply(self, rule: Rule) -> list[Value]:
        """Returns the stored results."""
        records = [record for record in (*self.input_records, *self.output_records) if record]
        if unknown := self.operator.unknown or next((record.unknown for record in records if record.unknown), ""):
            raise UnsupportedError(f"{self.operator.name} has {unknown}")
        self._is_hybrid = rule.has_weights and self.result_dtype().is_float
        results: Sequence[Value]
        scale = None
        if rule.stored:
            results = _listed(rule.function(self))
        elif rule.keeps_scale is True or (rule.keeps_scale and rule.keeps_scale == self.record(0).type):
            results, scale = self._move(rule)
        else:
            operand = self._unscaled if rule.unscaled else self.real
            results = self._compute(rule, [operand(at) if self.has(at) else None for at in self._positions])
        if self._is_hybrid and self._quantizes_input():
            self.reader.program.dynamic_range_layers[self.b.origin.name] = self.operator
        count = len(self.output_records)
        require(len(results) == count, f"it has {count} outputs, but the operator gives {len(results)}")
        return [self.as_stored(y, record, scale) for y, record in zip(results, self.output_records)]

    @property
    def _positions(self) -> range:
        return range(len(self.input_records))

    def _unscaled(self, position: int) -> Value:
        return self.stored(position) if is_quantized(self.record(position)) else self.real(position)

    def _quantizes_input(self) -> bool:
        types = {record.type for record in self.input_records if record and record.type.startswith("FLOAT")}
        has_integer_weights = any(record and is_quantized(record) for record in self.input_records[1:])
        return bool(types) and has_integer_weights and self.operator.code != "EMBEDDING_LOOKUP"

    def _move(self, rule: Rule) -> tuple[Sequence[Value], Quantization | None]:
        """Applies a rule that keeps the scale. Returns its results, and the parameters that store them."""
        values = [self.reader.value(self.operator.inputs[at]) if self.has(at) else None for at in self._positions]
        if any(isinstance(value, Complex) for value in values):
            real, imaginary = (
                self._compute(rule, [x.parts[part] if isinstance(x, Complex) else x for x in values]) for part in (0, 1)
            )
            return [Complex(*parts) for parts in zip(real, imaginary)], None
        scaled = [at for at in self._positions if self.has(at) and is_quantized(self.record(at))]
        given = self.record(scaled[0]).quantization if scaled and self.result_dtype().is_integer else None
        if given and (self.operator.code in ("PAD", "PADV2") or self.options.get(ACTIVATION, "NONE") != "NONE"):
            self._require_one_scale(given)
        stays_stored = (
            given and self.operator.code in _COPYING and all(self.stored(at).const is not None for at in scaled)
        )

        def operand(at: int) -> Value:
            if stays_stored:
                return self.stored(at)
            if at in scaled[1:] and (first := quantization_of(self.record(scaled[0]))):
                return self.reader.dequantized(self.stored(at), first)
            return self.real(at)

        return self._compute(rule, [operand(at) if self.has(at) else None for at in self._positions]), given

    def _require_one_scale(self, given: Quantization) -> None:
        """Padding and fused activations count in the output's parameters, and the other elements in the input's."""
        declared = quantization_of(self.output_records[0]) or given
        is_same = np.array_equal(declared.zero_point, given.zero_point)
        if not (is_same and np.allclose(declared.scale, given.scale, rtol=1e-4, atol=0)):
            raise UnsupportedError(
                f"{self.operator.name} changes the scale or zero point, which TFLite's specification does not allow"
            )

    def _compute(self, rule: Rule, operands: list[Value | None]) -> Sequence[Value]:
        signature, name = rule.signature, self.operator.name
        require(self.output_records, "it has no outputs")
        if any(x and x.dtype is UNKNOWN for x in operands):
            raise UnsupportedError("")
        options = self.options if self.operator.code != "CUSTOM" else custom_options(self.operator)
        defaults = SCHEMA.defaults.get(OPTION_TABLES.get(name, ""), {})
        for option in signature.unknown(options):
            if (
                option not in _REDUNDANT_OPTIONS
                and not option.startswith("_")
                and options[option] != defaults.get(option)
            ):
                raise UnsupportedError(f"{name} with the option {quoted(option)} is not supported")
        keywords = signature.bind_named({k: v for k, v in options.items() if k in signature.named}, _option, "option")
        keywords |= {"call": self} if signature.wants_context else {}
        results = _listed(rule.function(self.b, *signature.bind_operands(operands), **keywords))
        if ACTIVATION in options and ACTIVATION not in signature.named:
            results[0] = self.activated(results[0], options[ACTIVATION])
        return results


_COPYING = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER", "GATHER_ND", "TILE"}
"""On a quantised constant these operators work on the integers, so that it is never expanded to floats."""


def _listed(results: Value | Sequence[Value]) -> list[Value]:
    return [results] if isinstance(results, Value) else list(results)


def _option(kind: str, name: str, given: Any) -> Any:
    """Checks the type of an option, since those of a custom operator follow no schema."""
    numbers = (int, bool, float) if kind == "float" else (int, bool)
    if kind == "Sequence[int]":
        fits = isinstance(given, list | tuple) and all(type(item) is int for item in given)
    else:
        fits = kind not in ("int", "float", "bool") or type(given) in numbers
    require(fits, f"the option {quoted(name)} must be of the type {kind}")
    return given
