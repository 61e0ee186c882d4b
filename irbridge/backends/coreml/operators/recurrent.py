"""Writes recurrent layers, whose weights must be constants.

`gru` is never written: its documentation applies the reset gate after the recurrent product, and Apple's tests before.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irbridge import ops
from irbridge.backends.coreml import versions
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.build.compressed import is_compressed_constant
from irbridge.ir import Op, Value
from irbridge.ir.dtypes import FLOAT16
from irbridge.lowering.gates import in_gate_order

_GATES: dict[type[Op], str] = {ops.Lstm: "ifoc", ops.Rnn: "h"}
_ACTIVATIONS: dict[Op, str] = {ops.Sigmoid(): "sigmoid", ops.Tanh(): "tanh", ops.Clamp(0): "relu"}
_PARAMETERS = {
    "gate_activation": "recurrent_activation",
    "cell_activation": "cell_activation",
    "output_activation": "activation",
    "activation": "activation",
}


def _activations(op: Op) -> dict[str, str | None]:
    return {_PARAMETERS[name]: _ACTIVATIONS.get(getattr(op, name)) for name in op.fields if name in _PARAMETERS}


def _has_no_form(ios: int, op: Op, x: Value) -> str | None:
    if None in _activations(op).values():
        return "Core ML's recurrent layers lack this activation"
    return versions.too_old("a recurrent layer in float16", 17, ios) if x.dtype is FLOAT16 else None


@RULES.rejects(*_GATES)
def recurrent_form(at: NodeContext, op: ops.Recurrent, x: Value, *operands: Value) -> str | None:
    if not all(weight.const is not None or is_compressed_constant(weight) for weight in operands[:3]):
        return "the weights of Core ML's recurrent layers must be constants"
    if op.gates != _GATES[type(op)]:
        return "Core ML has the gates in another order"
    return _has_no_form(at.dialect.ios, op, x)


@RULES.lowers(*_GATES)
def native_gate_order(b: Lowerer, op: Any, x: Value, *operands: Value) -> Sequence[Value] | None:
    weights, order = [dense for weight in operands[:3] if (dense := b.dense(weight))], _GATES[type(op)]
    if _has_no_form(b.dialect.ios, op, x) or len(weights) < 3:
        return None
    joined = in_gate_order(b, op, order, weights)
    return b.emit(op.replace(gates=order), x, *(b.dense(weight) or weight for weight in joined), *operands[3:])


@RULES.lowers(ops.Gru)
def as_loop(b: Lowerer, op: ops.Gru, *operands: Value) -> Sequence[Value]:
    """Writes a loop, as Apple's converter does. Unrolled, each step would add some twenty operations."""
    from irbridge.lowering.decompositions.recurrent import by_steps

    return by_steps(b, op, *operands, longest_unrolled=1)


@RULES.writes({ops.Lstm: "lstm", ops.Rnn: "rnn"})
def recurrent(w: GraphWriter, op: ops.Recurrent, *operands: Value) -> list[Variable]:
    names = ("x", "weight_ih", "weight_hh", "bias", "initial_h", "initial_c")
    arguments: dict[str, Any] = {name: w.get(operand) for name, operand in zip(names, operands)}
    arguments |= _activations(op) | {"direction": "forward", "output_sequence": True}
    return w.results(RULES.operator(op), w.node.outputs, **arguments)
