"""Presents Core ML as a target of the passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from irbridge import ops, progress
from irbridge.backends.backend import Backend, Function, Written, note_grown_weights
from irbridge.backends.coreml import boundary, legality, operators, pipeline, versions  # noqa: F401
from irbridge.backends.coreml.flexibility import enumerates_several_inputs, largest_sizes
from irbridge.backends.coreml.function import ModelBuilder
from irbridge.backends.coreml.multifunction import joined
from irbridge.backends.coreml.neural_engine import Obstacles
from irbridge.backends.coreml.operators.compression import unpack_bfloat16_as_float32
from irbridge.backends.coreml.rules import RULES, Dialect
from irbridge.backends.coreml.storage import CARRIERS
from irbridge.backends.stored_data import SharedData
from irbridge.build.builder import Builder
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Replacement, rewrite
from irbridge.errors import Problem, UnsupportedError
from irbridge.formats.coreml import blobs, package
from irbridge.formats.coreml.description import NATIVE_KEY
from irbridge.formats.coreml.integer_states import DIGITS_KEY
from irbridge.formats.coreml.schema import OPSETS
from irbridge.formats.destination import Destination
from irbridge.ir import DType, Model, Node, dtypes
from irbridge.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT64
from irbridge.lowering.retype import retag_widened_inputs
from irbridge.lowering.target import LastPass
from irbridge.options import WriteOptions
from irbridge.passes.legalization import legalize_the_rest

_REPLACEMENT_DTYPES = {INT64: INT32, UINT64: INT32, FLOAT64: FLOAT32}


class CoreMLBackend(Backend[Dialect]):
    """Without a deployment target, nodes may use the newest opset, and the file gets the oldest that has them all."""

    rules = RULES
    computes_in_half = True
    scalar_ports = False
    has_images = has_classifiers = True
    composites = frozenset(
        {ops.LayerNorm, ops.InstanceNorm, ops.Softmax, ops.Attention, ops.Linear, ops.MatMul, ops.Conv}
        | {ops.Gelu, ops.Silu, ops.HardSwish, ops.HardSigmoid, ops.LeakyRelu, ops.Elu, ops.Softplus, ops.Softsign}
        | {ops.ReduceMean, ops.IsNan, ops.Dequantize, ops.DynamicQuantize, ops.IntegerMatMul}
    )

    def __init__(self, model: Model, options: WriteOptions) -> None:
        self._rounds_states = options.precision == "fp16" or options.kv_cache is not None
        self._given = None if options.deployment_target is None else versions.parse(options.deployment_target)
        self.title = f"Core ML for iOS {self._given}" if self._given else "Core ML"
        self._given = self._given or next((ios for _, ios in _copied_nodes(model)), None)
        self.dialect = Dialect(self._given or versions.NEWEST_NEEDED)
        self.quantization = replace(self.quantization, activation_bits=(8,), scales_in_tables=self.dialect.ios >= 18)
        self._is_half, self._ends_in_suppression = options.precision == "fp16", False
        self._compressed_bytes = 0
        """This is the size of the source's constants, if some are compressed in a way that has no operator here."""
        held = zip(model.states, model.state_values)
        self._state_records: dict[str, dict[str, Any]] = {
            state.name: {"dtype": value.dtype.name} for state, value in held if value.dtype is not FLOAT16
        }

    def replacement_dtype(self, dtype: DType) -> DType:
        return _REPLACEMENT_DTYPES.get(dtype, dtype)

    def largest_sizes(self, model: Model) -> dict[str, int]:
        return largest_sizes(model)

    def port_dtype(self, dtype: DType) -> DType:
        if (dtype is FLOAT16 and self.dialect.ios >= 16) or (dtype is INT8 and (self._given or 0) >= 26):
            return dtype
        return FLOAT32 if dtype.is_float else INT32 if dtype.bits <= 32 else dtype

    def state_dtype(self, dtype: DType) -> DType:
        return FLOAT16 if dtypes.holds(FLOAT16, dtype) or (dtype.is_float and self._rounds_states) else dtype

    def prepare(self, model: Model) -> None:
        for name, dtype in boundary.split_integer_states(model).items():
            self._state_records.setdefault(name, {})[DIGITS_KEY] = dtype.name
        problems = [
            Problem(str(node.origin), f"is copied as it is, so its opset must stay; pass {versions.as_remedy(ios)}")
            for node, ios in _copied_nodes(model)
            if min(ios, versions.NEWEST_NEEDED) != min(self.dialect.ios, versions.NEWEST_NEEDED)
        ]
        if problems := problems + list(boundary.problems(model, self.dialect.ios)):
            raise UnsupportedError.listing(f"{model.label} cannot be written as {self.title}", problems)
        if model.graph.has(ops.DynamicQuantize):
            from irbridge.lowering.float_products import multiply_as_floats

            multiply_as_floats(model.graph)
        if any(node.op.decompresses and node.output.dtype is dtypes.BFLOAT16 for node in model.graph.walk()):
            rewrite(model.graph, unpack_bfloat16_as_float32, literal=True)
        retag_widened_inputs(model, CARRIERS.get)
        boundary.start_states_at_zero(model)
        self._ends_in_suppression = pipeline.find_ending(model) is not None
        unpacking = (node for node in model.graph.walk() if node.op.decompresses)
        if any(is_compressed_constant(node.output) and self.objection(node) for node in unpacking):
            self._compressed_bytes = sum(x.const.nbytes for x in model.graph.constants() if x.const is not None)

    def objection(self, node: Node) -> str | None:
        is_stage = self._ends_in_suppression and isinstance(node.op, ops.PickDetections)
        return None if is_stage else super().objection(node)

    def last_passes(self, model: Model, as_text: bool) -> Sequence[LastPass]:
        """MIL text has no pipelines, so there a suppression cannot be a stage of its own."""
        is_inlined = self._ends_in_suppression and (as_text or not pipeline.find_ending(model))
        return [self.inline_suppression] if is_inlined else []

    def inline_suppression(self, model: Model) -> list[Problem]:
        self._ends_in_suppression = False
        return legalize_the_rest(model, self, literal=False)

    def lower(self, b: Builder, node: Node) -> Replacement:
        """Only a decomposition can get rid of a type that has no carrier."""
        is_carried = all(value.dtype in CARRIERS for value in (*node.inputs, *node.outputs))
        return super().lower(b, node) if is_carried else None

    def write(self, model: Model, destination: Destination) -> Written:
        ending = pipeline.find_ending(model) if self._ends_in_suppression else None
        program = pipeline.first_stage(model, ending) if ending else model
        ios = self._given or self._oldest_version(program)
        boundary.warn_of_empty_ports(program)
        builder = ModelBuilder(program, ios, destination.as_text, self._state_records, blobs.BlobWriter())
        builder.build(obstacles := Obstacles())
        message, weights = builder.message, builder.encoder.blobs
        written = Written(
            version=OPSETS[ios].tag,
            operators=builder.encoder.operators,
            input_names=builder.input_names,
            output_names=builder.output_names,
            origins=builder.encoder.origins,
        )
        if ending:
            message, written = pipeline.assemble(model, ending, message, written)
        written = replace(written, requirements={"engine": obstacles.summary(is_half=self._is_half)})
        note_grown_weights(model, f"iOS {ios}", self._compressed_bytes, weights.total_bytes)
        progress.begin("Writing", weights.total_bytes)
        if destination.as_text:
            from irbridge.formats.coreml.printer import write_text

            destination.with_weights(
                blobs.WEIGHTS_NAME, weights.write, lambda file, name: write_text(file, message, name)
            )
        else:
            with destination.bundle(package.MANIFEST, "rootModelIdentifier") as folder:
                package.write_package(folder, message, weights)
        return written

    def write_functions(self, functions: Sequence[Function], destination: Destination) -> list[Written]:
        for _, _, backend in functions:
            if cause := versions.too_old("a model with several functions", 18, backend.dialect.ios):
                raise UnsupportedError(cause)
        ios = max(backend.dialect.ios for _, _, backend in functions)
        weights, messages, written = blobs.BlobWriter(SharedData(compares_contents=True).canonical), {}, []
        for name, model, backend in functions:
            boundary.warn_of_empty_ports(model)
            builder = ModelBuilder(model, ios, False, backend._state_records, weights)
            builder.build(obstacles := Obstacles())
            messages[name], needs = builder.message, {"engine": obstacles.summary(is_half=backend._is_half)}
            counts = builder.encoder.operators
            written.append(
                Written(
                    version=OPSETS[ios].tag,
                    operators=counts,
                    input_names=builder.input_names,
                    output_names=builder.output_names,
                    requirements=needs,
                    origins=builder.encoder.origins,
                )
            )
        progress.begin("Writing", weights.total_bytes)
        with destination.bundle(package.MANIFEST, "rootModelIdentifier") as folder:
            package.write_package(folder, joined(messages), weights)
        return written

    def _oldest_version(self, model: Model) -> int:
        if model.states or not model.inputs or enumerates_several_inputs(model):
            return self.dialect.ios
        newer = ops.Attention | ops.SliceUpdate
        doubtful = (node for node in model.graph.walk() if node.op.decompresses or isinstance(node.op, newer))
        return (
            self.dialect.ios
            if any(RULES.objection(node, Dialect(versions.DEFAULT)) for node in doubtful)
            else versions.DEFAULT
        )


def _copied_nodes(model: Model) -> list[tuple[Node, int]]:
    """An operation that is copied from a Core ML source has the parameters of that source's version."""
    return [
        (node, node.op.payload.content.opset.ios)
        for node in (model.graph.walk() if model.format == NATIVE_KEY else ())
        if isinstance(node.op, ops.Opaque) and node.op.payload
    ]
