"""Presents TFLite as a target of the passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from irbridge import ops
from irbridge.backends.backend import Backend, Function, Written, note_grown_weights
from irbridge.backends.stored_data import stored_bytes
from irbridge.backends.tflite import element_types
from irbridge.backends.tflite.constants import rearrange_before_widening
from irbridge.backends.tflite.draft import DraftGraph
from irbridge.backends.tflite.functions import DraftFunction, draft_function
from irbridge.backends.tflite.model_writer import build_model
from irbridge.backends.tflite.recurrent_layers import bytes_within_layers, restore_recurrent_layers
from irbridge.backends.tflite.rules import RULES, Dialect
from irbridge.errors import Problem, Remedy, quoted
from irbridge.formats.destination import Destination
from irbridge.formats.tflite.c_array import write_in_any_form
from irbridge.ir import DType, Model
from irbridge.ir.dtypes import BOOL, INT8, INT32, INT64
from irbridge.lowering.retype import retag_widened_inputs
from irbridge.lowering.target import LastPass, QuantizationConstraints
from irbridge.options import WriteOptions, npus
from irbridge.passes.interface.cuts import advised_cut
from irbridge.passes.legalization import legalize_the_rest
from irbridge.passes.quantization.islands import has_quantized_activations

_DEFAULT_SIGNATURE = "serving_default"


class TfliteBackend(Backend[Dialect]):
    rules = RULES
    quantization = QuantizationConstraints(products_keep_width=(ops.Convolution, ops.Linear, ops.MatMul))
    composites = frozenset(
        {ops.Softmax, ops.LogSoftmax, ops.LayerNorm, ops.RmsNorm, ops.InstanceNorm, ops.ReduceMean}
        | {ops.Gelu, ops.HardSwish, ops.LeakyRelu, ops.Elu, ops.Round, ops.IsNan}
        | {ops.Linear, ops.MatMul, ops.Conv, ops.Gather, ops.Dequantize, ops.DynamicQuantize, ops.IntegerMatMul}
    )

    def __init__(self, model: Model, options: WriteOptions) -> None:
        self.dialect = Dialect(
            integer_ports=bool(options.integer_io or options.npu),
            npu=npus.unit_of(options.npu) if options.npu else None,
        )
        self.title = "TFLite with integer ports" if self.dialect.integer_ports else "TFLite"
        if npu := self.dialect.npu:  # Vela 5.2 takes some flexible sizes for fixed ones, and crashes on others.
            self.title, self.static_shapes = f"TFLite for an {npu.title}", True
        self._keep_float = options.keep_float if options.quantize else None
        self._is_quantized = self._is_pruned = False
        self._compressed_bytes = 0
        self._source = model.graph.clone() if options.npu else None

    def replacement_dtype(self, dtype: DType) -> DType:
        """TFLite Micro and the NPUs have no 64-bit indices or arithmetic."""
        wide = element_types.REPLACEMENT_DTYPES.get(dtype, dtype)
        return INT32 if dtype is INT64 and self.dialect.integer_ports else wide

    def port_dtype(self, dtype: DType) -> DType:
        if dtype is BOOL and self.dialect.is_u55_or_u65:  # Vela 5.2 fails on such a port, even for the CPU.
            return INT8
        return element_types.port_dtype(self.replacement_dtype(dtype))

    def restore_own_operators(self, model: Model) -> None:
        restore_recurrent_layers(model, self.dialect)
        self.dialect = self.dialect._replace(keeps_source_kernels=True)

    def prepare(self, model: Model) -> None:
        if model.graph.has(ops.DynamicQuantize):
            from irbridge.lowering.float_products import multiply_as_floats

            multiply_as_floats(model.graph)
        retag_widened_inputs(model, element_types.CARRIERS.get)
        if any(node.op.decompresses for node in model.graph.walk()):
            self._compressed_bytes = stored_bytes(model.graph) + bytes_within_layers(model.graph)
        self._is_pruned = model.graph.has(ops.Densify)
        self._is_quantized = has_quantized_activations(model.graph)
        if self._is_quantized:
            from irbridge.backends.tflite.integer.preparation import prepare_quantized

            prepare_quantized(model, self.dialect, self._keep_float)

    def last_passes(self, model: Model, as_text: bool) -> Sequence[LastPass]:
        return [rearrange_before_widening, *[self.make_quantized_operators] * self._is_quantized]

    def make_quantized_operators(self, model: Model) -> list[Problem]:
        """Comes last, so that the float ops already have their final padding and layout."""
        from irbridge.backends.tflite.integer.fusion import fuse_quantized

        fuse_quantized(model, self.dialect, self._keep_float)
        return legalize_the_rest(model, self, literal=False)

    def boundary_problems(self, model: Model) -> list[Problem]:
        problems = [
            Problem(f"{side} {quoted(name)}", "it is no numeric tensor")
            for side, names, values in (
                ("input", model.input_names, model.graph.inputs),
                ("output", model.output_names, model.graph.outputs),
            )
            for name, value in zip(names, values)
            if value.dtype not in element_types.CARRIERS
        ]
        is_float = any(y.dtype.is_float for node in model.graph.walk() for y in node.outputs)
        if self.dialect.npu and is_float and not self._is_quantized:
            remedy = f"add {Remedy('quantize', 'int8')} and {Remedy('calibration', 'FILE')}"
            problems.append(Problem("the model", f"it computes in float, and an NPU has no floats; {remedy}"))
        empty = (port for port, y in zip(model.outputs, model.output_values) if 0 in y.shape)
        cause = "it is always empty, and LiteRT refuses to hand out an empty tensor"
        problems += [Problem(f"output {quoted(port.name)}", cause) for port in empty]
        held = zip(model.states, model.state_values)
        flexible = (state for state, value in held if not value.type.is_static)
        problems += [Problem(f"state {quoted(state.name)}", "a variable needs a fixed shape") for state in flexible]
        return problems

    def explained(self, model: Model, problems: list[Problem]) -> list[Problem]:
        if self._source is None:
            return problems
        cut = advised_cut(self._source, {node.origin for node in model.graph.walk() if self.objection(node)})
        return [*problems, Problem("the NPU's part", cut)] if cut else problems

    def write(self, model: Model, destination: Destination) -> Written:
        source = model.native.get("tflite")
        function = self.draft(model, (source and source.signature_key) or _DEFAULT_SIGNATURE)
        return write_drafts([function], destination)[0]

    def write_functions(self, functions: Sequence[Function], destination: Destination) -> list[Written]:
        return write_drafts([backend.draft(model, name) for name, model, backend in functions], destination)

    def draft(self, model: Model, name: str) -> DraftFunction:
        function = draft_function(model, name, self.dialect)
        if self._is_pruned and not self.dialect.integer_ports:  # TFLite Micro has no DENSIFY.
            from irbridge.backends.tflite.sparse_weights import store_sparsely

            for graph in function.graph.graphs():
                store_sparsely(graph)
        if self.dialect.keeps_source_kernels and not self.dialect.integer_ports:  # TFLite Micro has no dynamic range.
            from irbridge.backends.tflite.dynamic_range import restore_dynamic_range

            restore_dynamic_range(model, function.graph)
        if self._compressed_bytes:
            note_grown_weights(model, self.title, self._compressed_bytes, _constant_bytes(function.graph))
        return function


def _constant_bytes(graph: DraftGraph) -> int:
    operands = (wire for nested in graph.graphs() for operator in nested.operators for wire in operator.operands)
    return sum(data.nbytes for data in {wire.data for wire in operands if wire.data})


def write_drafts(functions: Sequence[DraftFunction], destination: Destination) -> list[Written]:
    written = [_described(function) for function in functions]
    record = build_model(functions)
    write_in_any_form(record, destination)
    return written


def _described(function: DraftFunction) -> Written:
    origins = Counter((x.origin.name, x.name) for graph in function.graph.graphs() for x in graph.operators)
    operators = Counter(operator.name for graph in function.graph.graphs() for operator in graph.operators)
    requirements = {}
    if function.dialect.integer_ports:
        from irbridge.backends.tflite.firmware import firmware_requirements

        requirements = firmware_requirements(function)
    inputs, outputs = ([wire.name for wire in side] for side in (function.graph.inputs, function.graph.outputs))
    return Written(
        version="3",
        operators=operators,
        input_names=inputs,
        output_names=outputs,
        requirements=requirements,
        origins=origins,
    )
