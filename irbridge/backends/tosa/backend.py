"""Presents TOSA 1.0 at level 8K as a target."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from irbridge import ops
from irbridge.backends.backend import Backend, Written, note_grown_weights
from irbridge.backends.stored_data import stored_bytes
from irbridge.backends.tosa import lowering  # noqa: F401
from irbridge.backends.tosa.element_types import HOLDERS, REPLACEMENT_DTYPES, stored
from irbridge.backends.tosa.legality import tensor_objection
from irbridge.backends.tosa.lowering.quotients import round_correctly_before_floors
from irbridge.backends.tosa.npu.faults import Family, avoid_faults
from irbridge.backends.tosa.rules import RULES, Dialect
from irbridge.backends.tosa.writer import write_model
from irbridge.errors import Problem, quoted
from irbridge.formats.destination import Destination
from irbridge.formats.tosa.signatures import is_legal
from irbridge.ir import DType, Model, Node, Value
from irbridge.ir.dtypes import BOOL, FLOAT32, INT4, INT8, UNKNOWN
from irbridge.lowering.retype import retag_widened_inputs
from irbridge.lowering.target import LastPass, QuantizationConstraints
from irbridge.options import WriteOptions


class TosaBackend(Backend[Dialect]):
    rules = RULES
    title = "TOSA 1.0"
    static_shapes = True
    integer_arithmetic = True
    quantization = QuantizationConstraints(
        bilinear_bits=(8, 16), max_resize_numerator=2048, max_resize_ratio=16, max_sum_kernel=64
    )
    keeps_own_graphs = True
    composites = frozenset({ops.DynamicQuantize, ops.IntegerMatMul})

    def __init__(self, model: Model, options: WriteOptions) -> None:
        self._compressed_bytes = 0
        self._from_tosa = model.format == "tosa"
        self._is_kept = self._from_tosa and not options.transforms
        self.dialect = Dialect(is_cautious=not self._from_tosa or options.precision != "keep")
        self._accepted: dict[Node, tuple[Value, ...]] = {}

    def replacement_dtype(self, dtype: DType) -> DType:
        return REPLACEMENT_DTYPES.get(dtype, dtype)

    def port_dtype(self, dtype: DType) -> DType:
        # TOSA can only copy int4, or use it as a weight, so only a TOSA source is sure to do nothing else with it.
        if dtype is INT4 and self._from_tosa:
            return dtype
        return HOLDERS.get(dtype) or stored(self.replacement_dtype(dtype))

    def state_dtype(self, dtype: DType) -> DType:
        """Variables are int8, float16 or float32."""
        dtype = self.port_dtype(dtype)
        if is_legal("VARIABLE_READ", dtype) or (dtype.is_integer and dtype.bits > 16):
            return dtype
        return INT8 if dtype in (BOOL, INT4) else FLOAT32

    def prepare(self, model: Model) -> None:
        if any(node.op.decompresses for node in model.graph.walk()):
            self._compressed_bytes = stored_bytes(model.graph)
        retag_widened_inputs(model, HOLDERS.get)
        round_correctly_before_floors(model.graph)

    def objection(self, node: Node) -> str | None:
        # Several passes ask about each node. A rewrite that changes its operands gives it a new tuple of them.
        if self._accepted.get(node) is node.inputs:
            return None
        if (reason := super().objection(node)) is None and not node.op.graphs:
            self._accepted[node] = node.inputs
        return reason

    def last_passes(self, model: Model, as_text: bool) -> Sequence[LastPass]:
        return [self.avoid_vela_faults] if self.npu_families(model) else []

    def npu_families(self, model: Model) -> Collection[Family]:
        """Lists the NPUs for which Vela may compile the result. It takes no floats, and a TOSA source is kept."""
        has_floats = any(x.dtype.is_float for node in model.graph.walk() for x in (*node.inputs, *node.outputs))
        return [] if has_floats or self._is_kept else list(Family)

    def avoid_vela_faults(self, model: Model) -> None:
        avoid_faults(model.graph, self.npu_families(model))

    def write(self, model: Model, destination: Destination) -> Written:
        if self._compressed_bytes:
            note_grown_weights(model, "TOSA", self._compressed_bytes, stored_bytes(model.graph))
        return write_model(model, destination)

    def boundary_problems(self, model: Model) -> list[Problem]:
        problems = []
        for subject, value in model.port_values():
            if reason := "it is no numeric tensor" if value.dtype is UNKNOWN else tensor_objection(value.type):
                problems.append(Problem(subject, reason))
        for state, value in zip(model.states, model.state_values):
            untyped = None if is_legal("VARIABLE_READ", value.dtype) else f"TOSA has no variables of {value.dtype}"
            if reason := tensor_objection(value.type) or untyped:
                problems.append(Problem(f"state {quoted(state.name)}", reason))
        return problems
