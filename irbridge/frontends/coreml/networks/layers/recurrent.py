"""Reads recurrent layers over blobs [sequence, batch, size, 1, 1]. States that are left out start as zeros.

In reverse the input is flipped, and the results stay in the order in which they are computed, as in a program.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.networks.registry import Parameters, reads
from irbridge.frontends.coreml.networks.weights import stored_weight, weight
from irbridge.frontends.coreml.operators.operands import as_type
from irbridge.ir import Op, Value, dims
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.types import require
from irbridge.lowering.decompositions.recurrent import Activation, as_activation, gru_step, rnn_step, scan

_LARGEST_SUM = 50.0
"""An activation's input is clipped to this. It matters only to activations that never level off."""
_DEFAULT_CELL_CLIP = 50.0
_IDLE_CELL_CLIP = 500.0
"""coremltools writes this, or more, for a layer without clipping."""
_LSTM_GATES = "inputGate", "forgetGate", "outputGate", "blockInput"
_GRU_GATES = "updateGate", "resetGate", "outputGate"


def _activation(message: Message, limit: float | None = _LARGEST_SUM) -> Op | Activation:
    """coremltools leaves the numbers of an activation unset, and Core ML then takes the usual ones."""
    kind, scaled = message.WhichOneof("NonlinearityType"), message.scaledTanh
    if kind == "scaledTanh" and scaled.alpha:
        return lambda b, x: b.mul(b.tanh(b.mul(x, scaled.beta)), scaled.alpha)
    known = {
        "sigmoid": ops.Sigmoid(),
        "tanh": ops.Tanh(),
        "scaledTanh": ops.Tanh(),
        "sigmoidHard": ops.HardSigmoid(0.2, 0.5),
        "ReLU": ops.Clamp(0, limit),
        "linear": ops.Clamp(-limit, limit) if limit else ops.LeakyRelu(1.0),
    }
    require(kind in known, "a recurrent layer cannot have this activation")
    return known[kind]


def _callable(activation: Op | Activation) -> Activation:
    return as_activation(activation) if isinstance(activation, Op) else activation


def _joined(b: Builder, message: Message, fields: Sequence[str], shape: tuple[int, ...]) -> Value:
    parts = [stored_weight(b, getattr(message, field), shape) for field in fields]
    if len({part.dtype for part in parts}) > 1:
        parts = [as_type(b, part, FLOAT32) for part in parts]
    return as_type(b, b.concat(parts, 0), FLOAT32)


def _gate_weights(b: Builder, message: Message, gates: Sequence[str], has_bias: bool, p: Parameters) -> list[Value]:
    size, fields = p.outputVectorSize, {"WeightMatrix": p.inputVectorSize, "RecursionMatrix": p.outputVectorSize}
    matrices = [
        _joined(b, message, [gate + name for gate in gates], (size, columns)) for name, columns in fields.items()
    ]
    if not has_bias:
        return [*matrices, b.full((len(gates) * size,), 0, FLOAT32)]
    return [*matrices, _joined(b, message, [f"{gate}BiasVector" for gate in gates], (size,))]


def _sequence(b: Builder, x: Value, backwards: bool) -> Value:
    require(3 <= x.rank <= 5, "the input must have rank 5")
    x = b.with_rank(x, 5)
    return b.reverse(b.reshape(x, (*x.shape[:2], dims.product(x.shape[2:]))), *[0] * backwards)


def _state(b: Builder, given: Value | None, x: Value, p: Parameters) -> Value:
    shape = x.shape[1], p.outputVectorSize
    return b.broadcast(b.reshape(given, (-1, shape[1])), shape) if given else b.full(shape, 0, FLOAT32)


def _blobs(b: Builder, history: Value, last: Value, states: Sequence[Value], whole_sequence: bool) -> list[Value]:
    return [b.unsqueeze(b.with_rank(y, 3), 3, 4) for y in (history if whole_sequence else last, *states)]


@reads("simpleRecurrent")
def simple_recurrent(b: Builder, x: Value, hidden: Value | None = None, *, p: Parameters) -> Sequence[Value]:
    size, x, activation = p.outputVectorSize, _sequence(b, x, p.reverseInput), _activation(p.activation)
    matrix, recurrence = (
        weight(b, p.weightMatrix, (size, p.inputVectorSize)),
        weight(b, p.recursionMatrix, (size, size)),
    )
    bias = weight(b, p.biasVector, (size,)) if p.hasBiasVector else b.full((size,), 0, FLOAT32)
    state = _state(b, hidden, x, p)
    if isinstance(activation, Op):
        history, last = b.emit(ops.Rnn(activation=activation), x, matrix, recurrence, bias, state)
    else:
        history, last = scan(b, b.apply(ops.Linear(), x, matrix, bias), [state], rnn_step(recurrence, activation))
    return _blobs(b, history, last, [last], p.sequenceOutput)


@reads("gru")
def gru(b: Builder, x: Value, hidden: Value | None = None, *, p: Parameters) -> Sequence[Value]:
    require(len(p.activations) == 2, "it needs two activations")
    x, functions = _sequence(b, x, p.reverseInput), list(map(_activation, p.activations))
    matrix, recurrence, bias = _gate_weights(b, p, _GRU_GATES, p.hasBiasVectors, p)
    state, no_bias = _state(b, hidden, x, p), b.full((p.outputVectorSize,), 0, FLOAT32)
    if isinstance(functions[0], Op) and isinstance(functions[1], Op):
        op = ops.Gru("zrn", False, functions[0], functions[1])
        history, last = b.emit(op, x, matrix, recurrence, bias, state, no_bias)
    else:
        step = gru_step(b, ops.Gru("zrn"), recurrence, no_bias, list(map(_callable, functions)))
        history, last = scan(b, b.apply(ops.Linear(), x, matrix, bias), [state], step)
    return _blobs(b, history, last, [last], p.sequenceOutput)


def _lstm_one_way(
    b: Builder,
    x: Value,
    states: Sequence[Value | None],
    weights: Message,
    activations: Sequence[Message],
    p: Parameters,
) -> Sequence[Value]:
    require(len(activations) == 3, "it needs three activations")
    functions: list[Any] = [*map(_activation, activations[:2]), _activation(activations[2], None)]
    settings, size, initial = p.params, p.outputVectorSize, [_state(b, state, x, p) for state in states]
    matrix, recurrence, bias = _gate_weights(b, weights, _LSTM_GATES, settings.hasBiasVectors, p)
    if settings.forgetBias:
        bias = b.add(bias, b.constant(np.repeat([0, 1, 0, 0], size), FLOAT32))
    clip = settings.cellClipThreshold or _DEFAULT_CELL_CLIP
    # With the usual activations a cell grows by at most 1 in a step.
    is_usual = functions[:2] in ([ops.Sigmoid(), ops.Tanh()], [ops.HardSigmoid(0.2, 0.5), ops.Tanh()])
    stays_within = is_usual and states[1] is None and isinstance(x.shape[0], int) and x.shape[0] <= clip
    is_plain = (clip >= _IDLE_CELL_CLIP or stays_within) and all(isinstance(function, Op) for function in functions)
    if is_plain and not (settings.hasPeepholeVectors or settings.coupledInputAndForgetGate):
        return b.emit(ops.Lstm("ifoc", *functions), x, matrix, recurrence, bias, *initial)
    gates = _LSTM_GATES[:3] if settings.hasPeepholeVectors else ()
    peepholes = [weight(b, getattr(weights, f"{gate}PeepholeVector"), (size,)) for gate in gates]
    of_gates, of_candidate, of_output = map(_callable, functions)

    def step(b: Builder, projected: Value, hidden: Value, cell: Value) -> list[Value]:
        sums = b.split(b.add(projected, b.apply(ops.Linear(), hidden, recurrence)), 1, 4)

        def gate(place: int, cell: Value) -> Value:
            return of_gates(b, b.add(sums[place], b.mul(peepholes[place], cell)) if peepholes else sums[place])

        admit = gate(0, cell)
        forget = b.sub(1, admit) if settings.coupledInputAndForgetGate else gate(1, cell)
        cell = b.clamp(b.add(b.mul(forget, cell), b.mul(admit, of_candidate(b, sums[3]))), -clip, clip)
        return [b.mul(gate(2, cell), of_output(b, cell)), cell]

    return scan(b, b.apply(ops.Linear(), x, matrix, bias), initial, step)


@reads("uniDirectionalLSTM")
def lstm(
    b: Builder, x: Value, hidden: Value | None = None, cell: Value | None = None, *, p: Parameters
) -> Sequence[Value]:
    x = _sequence(b, x, p.reverseInput)
    history, *states = _lstm_one_way(b, x, (hidden, cell), p.weightParams, p.activations, p)
    return _blobs(b, history, states[0], states, p.params.sequenceOutput)


@reads("biDirectionalLSTM")
def bidirectional_lstm(b: Builder, x: Value, *given: Value, p: Parameters) -> Sequence[Value]:
    require(
        len(p.weightParams) == 2 and len(given) in (0, 4), "it needs weights for both ways, and four states or none"
    )
    x, initial = _sequence(b, x, False), given or (None,) * 4
    history, *states = _lstm_one_way(b, x, initial[:2], p.weightParams[0], p.activationsForwardLSTM, p)
    backward, *more = _lstm_one_way(b, b.reverse(x, 0), initial[2:], p.weightParams[1], p.activationsBackwardLSTM, p)
    history, last = b.concat([history, b.reverse(backward, 0)], 2), b.concat([states[0], more[0]], 1)
    return _blobs(b, history, last, [*states, *more], p.params.sequenceOutput)
