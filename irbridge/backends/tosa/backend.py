"""TOSA 1.0 at level 8K as a target."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.backend import Backend, Written
from irbridge.backends.tosa import level
from irbridge.backends.tosa.constants import stored_bytes
from irbridge.backends.tosa.element_types import HOLDERS, STAND_INS, stored
from irbridge.backends.tosa.lowering import LOWERINGS
from irbridge.backends.tosa.lowering.holding import trust_held_inputs
from irbridge.backends.tosa.lowering.quotients import round_correctly_before_floors
from irbridge.backends.tosa.objections import CAUTIONS, DATA_DEPENDENT_SIZE, RULES, tensor_objection, type_objection
from irbridge.backends.tosa.writer import write_model
from irbridge.build.builder import Builder
from irbridge.build.rewrite import Replacement
from irbridge.errors import Problem, UnsupportedError, quoted
from irbridge.formats.destination import Destination
from irbridge.formats.tosa.signatures import is_legal
from irbridge.ir import DType, Model, Node, TensorType, Value
from irbridge.ir.dtypes import BOOL, FLOAT32, INT4, INT8, UNKNOWN
from irbridge.options import WriteOptions

_DECOMPRESSIONS = frozenset((ops.Dequantize, ops.Palette, ops.Densify))
_NOTABLE_GROWTH = 1.25
_SLACK = 1024
"""Bytes for the small constants that lowering adds."""


class TosaBackend(Backend):
    title = "TOSA 1.0"
    static_shapes = True
    integer_arithmetic = True
    keeps_own_graphs = True

    def __init__(self, model: Model, options: WriteOptions) -> None:
        self._compressed_bytes = 0
        self._from_tosa = model.format == "tosa"
        self._rules = (RULES,) if self._from_tosa and options.precision == "keep" else (RULES, CAUTIONS)
        self._tensor_objections: dict[TensorType, str | None] = {}
        self._accepted: dict[Node, tuple[Value, ...]] = {}

    def stand_in(self, dtype: DType) -> DType:
        return STAND_INS.get(dtype, dtype)

    def port_dtype(self, dtype: DType) -> DType:
        # TOSA can only copy int4, or use it as a weight, so only a TOSA source is sure to do nothing else with it.
        if dtype is INT4 and self._from_tosa:
            return dtype
        return HOLDERS.get(dtype) or stored(self.stand_in(dtype))

    def state_dtype(self, dtype: DType) -> DType:
        """Variables are int8, float16 or float32."""
        dtype = self.port_dtype(dtype)
        if is_legal("VARIABLE_READ", dtype) or (dtype.is_integer and dtype.bits > 16):
            return dtype
        return INT8 if dtype in (BOOL, INT4) else FLOAT32

    def prepare(self, model: Model) -> None:
        if any(type(node.op) in _DECOMPRESSIONS for node in model.graph.walk()):
            self._compressed_bytes = stored_bytes(model.graph)
        trust_held_inputs(model)
        round_correctly_before_floors(model.graph)

    def objection(self, node: Node) -> str | None:
        # Several passes ask about each node. A rewrite that changes its operands gives it a new tuple of them.
        if self._accepted.get(node) is node.inputs:
            return None
        if (reason := self._first_objection(node)) is None and not node.op.graphs:
            self._accepted[node] = node.inputs
        return reason

    def _first_objection(self, node: Node) -> str | None:
        op, known = node.op, self._tensor_objections
        if isinstance(op, ops.Opaque) and (reason := RULES.of(ops.Opaque)[0](op, node)):
            return reason
        for value in (*node.outputs, *node.inputs):
            if value.type not in known:
                known[value.type] = tensor_objection(value.type)
            if reason := known[value.type]:
                return reason
        if reason := type_objection(node):
            return reason
        for rules in self._rules:
            for rule in rules.of(type(op)):
                if reason := rule(op, node):
                    return reason
        return None

    def lower(self, b: Builder, node: Node) -> Replacement:
        values = (*node.inputs, *node.outputs)
        if not all(value.type.is_static for value in values):
            raise UnsupportedError(DATA_DEPENDENT_SIZE)
        if any(value.rank > level.MAX_RANK for value in values):
            from irbridge.lowering.rank import reduce_rank

            if (results := reduce_rank(b, node, level.MAX_RANK)) is not None:
                return results
            b.nodes.clear()
        for rule in LOWERINGS.of(type(node.op)):
            if (results := rule(b, node.op, node)) is not None:
                return results
        return None

    def write(self, model: Model, destination: Destination) -> Written:
        if (old := self._compressed_bytes) and (new := stored_bytes(model.graph)) > _NOTABLE_GROWTH * old + _SLACK:
            sizes = f"from {old / 1e6:.3g} to {new / 1e6:.3g} MB"
            model.note("dequantized", "weights", f"TOSA lacks some of their compression, so they grow {sizes}")
        return write_model(model, destination)

    def boundary_problems(self, model: Model) -> list[Problem]:
        graph, problems = model.graph, []
        for side, ports, values in (("input", model.inputs, graph.inputs), ("output", model.outputs, graph.outputs)):
            for port, value in zip(ports, values):
                if reason := "it is no numeric tensor" if value.dtype is UNKNOWN else tensor_objection(value.type):
                    problems.append(Problem(f"{side} {quoted(port.name)}", reason))
        for state, value in zip(model.states, graph.inputs[len(model.inputs) :]):
            untyped = None if is_legal("VARIABLE_READ", value.dtype) else f"TOSA has no variables of {value.dtype}"
            if reason := tensor_objection(value.type) or untyped:
                problems.append(Problem(f"state {quoted(state.name)}", reason))
        return problems
