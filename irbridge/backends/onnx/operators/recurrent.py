"""Writes RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Any

import numpy as np

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, Lowerer, NodeContext, writes
from irbridge.ir import Op, Value, dims
from irbridge.ir.tensors import DeferredTensor
from irbridge.lowering.gates import in_gate_order

_GATE_ORDERS: dict[type[Op], str] = {ops.Rnn: "h", ops.Gru: "zrn", ops.Lstm: "iofc"}
_ACTIVATIONS = (ops.Tanh, ops.Sigmoid, ops.LeakyRelu, ops.HardSigmoid, ops.Elu, ops.Softsign, ops.Softplus)


def _activations(op: Op) -> list[Op]:
    """The ops declare their activations in ONNX's order."""
    return [getattr(op, name) for name in op.fields if name.endswith("activation")]


def _activation_name(op: Op) -> str | None:
    return "Relu" if op == ops.Clamp(0) else op.name if isinstance(op, _ACTIVATIONS) else None


def _attributes(op: Op, recurrence: Value) -> dict[str, Any]:
    functions = _activations(op)
    factors = {
        f"activation_{name}": [float(vars(function)[name]) for function in functions if name in function.fields] or None
        for name in ("alpha", "beta")
    }
    return {
        "hidden_size": dims.fixed(recurrence.shape[1]),
        "activations": [*map(_activation_name, functions)],
        **factors,
    }


def _one_direction(w: GraphWriter, x: Value) -> Wire:
    return w.reshaped(x, (1, *x.shape)) if x.type.is_static else w.over_axes("Unsqueeze", x, [0])


def _both_biases(w: GraphWriter, bias: Value, last: list[Value]) -> Wire:
    """Joins the input's bias and the recurrent one, which is zero but for its `last` part."""
    count = dims.fixed(bias.size)
    zeros = np.zeros(count - sum(dims.fixed(part.size) for part in last), bias.dtype.numpy)
    if any(part.const is None for part in (bias, *last)):
        return w.over_axes("Unsqueeze", w.node("Concat", bias, w.constant(zeros, bias.dtype), *last, axis=0), [0])
    tensors = (part.const for part in (bias, *last) if part.const)
    joined = DeferredTensor(bias.dtype, (1, 2 * count), lambda first, *rest: np.hstack([first, zeros, *rest]), *tensors)
    return w.pool.wire(joined, bias.name)


@writes(ops.Rnn, "RNN")
@writes(ops.Gru, "GRU")
@writes(ops.Lstm, "LSTM")
def recurrent(
    w: GraphWriter, op: ops.Recurrent, x: Value, weight: Value, recurrence: Value, bias: Value, *rest: Value
) -> list[Wire]:
    attributes, count = _attributes(op, recurrence), op.state_count
    if isinstance(op, ops.Gru):
        attributes["linear_before_reset"] = op.reset_after
    weights = _one_direction(w, weight), _one_direction(w, recurrence), _both_biases(w, bias, list(rest[count:]))
    inputs = [x, *weights, None, *(_one_direction(w, state) for state in rest[:count])]
    hidden, *last = w.add(op.name.upper(), inputs, 1 + count, **attributes).outputs
    return [w.over_axes("Squeeze", hidden, [1]), *(w.over_axes("Squeeze", state, [0]) for state in last)]


@RULES.rejects(ops.Recurrent)
def gates_or_activations(at: NodeContext, op: ops.Recurrent, *operands: Value) -> str | None:
    if op.gates != _GATE_ORDERS[type(op)]:
        return "ONNX orders the gates differently"
    return None if all(map(_activation_name, _activations(op))) else "ONNX's recurrent layers lack this activation"


@RULES.lowers(ops.Rnn, ops.Gru, ops.Lstm)
def native_gate_order(b: Lowerer, op: ops.Recurrent, x: Value, *operands: Value) -> tuple[Value, ...] | None:
    if op.gates == (order := _GATE_ORDERS[type(op)]):
        return None
    return b.emit(op.replace(gates=order), x, *in_gate_order(b, op, order, operands[:3]), *operands[3:])
