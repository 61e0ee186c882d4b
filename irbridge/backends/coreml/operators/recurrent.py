"""Recurrent layers, whose weights must be constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irbridge import ops
from irbridge.backends.coreml import versions
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.registry import OPERATORS, lowers, objects, writes
from irbridge.ir import Node, Op, Value
from irbridge.ir.builder import Builder
from irbridge.ir.compressed import is_compressed_constant
from irbridge.ir.dtypes import FLOAT16

_GATES: dict[type[Op], str] = {ops.Lstm: "ifoc", ops.Gru: "rnz", ops.Rnn: "h"}
_ACTIVATIONS: dict[Op, str] = {ops.Sigmoid(): "sigmoid", ops.Tanh(): "tanh", ops.Clamp(0): "relu"}
_PARAMETERS = {
    "gate_activation": "recurrent_activation",
    "cell_activation": "cell_activation",
    "output_activation": "activation",
    "activation": "activation",
}
_SATURATING = 100
"""The sigmoid of this is exactly 1, in float32 too."""


def _activations(op: Op) -> dict[str, str | None]:
    return {_PARAMETERS[name]: _ACTIVATIONS.get(getattr(op, name)) for name in op.fields if name in _PARAMETERS}


def _has_no_form(ios: int, op: Op, x: Value) -> str | None:
    if None in _activations(op).values():
        return "Core ML's recurrent layers lack this activation"
    if isinstance(op, ops.Gru) and not op.reset_after:
        return "Core ML's gru resets after the recurrent product"
    return versions.too_old("a recurrent layer in float16", 17, ios) if x.dtype is FLOAT16 else None


def _is_zero(bias: Value) -> bool:
    return bias.const is not None and not bias.array().any()


@objects(ops.Recurrent)
def recurrent_form(ios: int, op: ops.Recurrent, x: Value, *operands: Value) -> str | None:
    if not all(weight.const is not None or is_compressed_constant(weight) for weight in operands[:3]):
        return "the weights of Core ML's recurrent layers must be constants"
    if op.gates != _GATES[type(op)] or (isinstance(op, ops.Gru) and not _is_zero(operands[-1])):
        return "Core ML has the gates in another form"
    return _has_no_form(ios, op, x)


@lowers(*_GATES)
def native_gates(b: Builder, node: Node, ios: int) -> Sequence[Value] | None:
    op: Any = node.op
    x, *operands = node.inputs
    given, states = operands[:3] + operands[3 + op.state_count :], operands[3 : 3 + op.state_count]
    weights = [dense for weight in given if (dense := b.dense(weight))]
    if _has_no_form(ios, op, x) or len(weights) < len(given):
        return None
    gates = [dict(zip(op.gates, b.split(weight, 0, len(op.gates)))) for weight in weights[:3]]
    native = op.replace(gates=_GATES[type(op)])
    if isinstance(op, ops.Gru) and not _is_zero(weights[3]):
        return _with_constant_unit(b, native, x, gates, weights[3], states[0])
    return b.emit(native, x, *_joined(b, native, gates), *states, *weights[3:])


def _joined(b: Builder, op: ops.Recurrent, gates: Sequence[dict[str, Value]]) -> list[Value]:
    joined = [b.concat([rows[gate] for gate in op.gates], 0) for rows in gates]
    return [b.dense(weight) or weight for weight in joined]


def _with_constant_unit(
    b: Builder, op: ops.Gru, x: Value, gates: Sequence[dict[str, Value]], recurrent_bias: Value, state: Value
) -> list[Value] | None:
    """MIL's gru has no bias under the reset gate. One more hidden unit, held at 1 by its update gate, supplies it."""
    if op.gate_activation != ops.Sigmoid():
        return None
    hidden, (weight, recurrence, bias) = state.shape[1], gates
    for gate in op.gates:
        column = recurrent_bias if gate == "n" else b.full((hidden,), 0, x.dtype)
        recurrence[gate] = b.pad(b.concat([recurrence[gate], b.unsqueeze(column, 1)], 1), {0: (0, 1)})
        weight[gate] = b.pad(weight[gate], {0: (0, 1)})
        bias[gate] = b.pad(bias[gate], {0: (0, 1)}, value=_SATURATING if gate == "z" else 0)
    start = b.pad(state, {1: (0, 1)}, value=1)
    results = b.emit(op, x, *_joined(b, op, gates), start, b.full((hidden + 1,), 0, x.dtype))
    return [b.slice(result, -1, 0, hidden) for result in results]


@writes({ops.Lstm: "lstm", ops.Gru: "gru", ops.Rnn: "rnn"})
def recurrent(w: GraphWriter, op: ops.Recurrent, *operands: Value) -> list[Variable]:
    names = ("x", "weight_ih", "weight_hh", "bias", "initial_h", "initial_c")[: 4 + op.state_count]
    arguments: dict[str, Any] = {name: w.get(operand) for name, operand in zip(names, operands)}
    arguments |= _activations(op) | {"direction": "forward", "output_sequence": True}
    if isinstance(op, ops.Gru) and w.ios >= 18:
        arguments["reset_after"] = False
    return w.results(OPERATORS[type(op)], w.node.outputs, **arguments)
