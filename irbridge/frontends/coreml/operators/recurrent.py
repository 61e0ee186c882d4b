"""Reads lstm, gru and rnn. Where Apple's formulas and its tests on devices differ, the tests are followed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError
from irbridge.frontends.coreml.operators.operands import as_type
from irbridge.frontends.coreml.registry import Values, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Op, Value
from irbridge.ir.types import require

_ACTIVATIONS: dict[str, Op] = {
    "sigmoid": ops.Sigmoid(),
    "tanh": ops.Tanh(),
    "scaled_tanh": ops.Tanh(),
    "relu": ops.Clamp(0),
    "linear": ops.LeakyRelu(1.0),
    "hard_sigmoid": ops.HardSigmoid(0.2, 0.5),
    "sigmoid_hard": ops.HardSigmoid(0.2, 0.5),
}
_ONE_WAY = {"forward": False, "reverse": True}
"""In reverse, the input is flipped, and the results stay in the order in which they are computed."""


def _activation(name: str) -> Op:
    return choice("'activation'", name.lower(), _ACTIVATIONS)


def _weights(b: Builder, x: Value, weight: Value, recurrence: Value, bias: Value | None) -> list[Value]:
    bias = b.full(weight.shape[:1], 0, x.dtype) if bias is None else bias
    return [as_type(b, parameter, x.dtype) for parameter in (weight, recurrence, bias)]


def _results(b: Builder, results: Values, output_sequence: bool) -> list[Value]:
    return [results[0] if output_sequence else b.unsqueeze(results[1], 0), *results[1:]]


def _in_direction(b: Builder, x: Value, direction: str) -> Value:
    return b.reverse(x, 0) if choice("'direction'", direction, _ONE_WAY) else x


@reads("rnn")
def rnn(
    b: Builder,
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    activation: str = "tanh",
) -> Values:
    op, weights = ops.Rnn(activation=_activation(activation)), _weights(b, x, weight_ih, weight_hh, bias)
    return _results(b, b.emit(op, _in_direction(b, x, direction), *weights, initial_h), output_sequence)


@reads("gru")
def gru(
    b: Builder,
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    activation: str = "tanh",
    reset_after: bool = False,
    input_bias: Value | None = None,
) -> Values:
    """With `reset_after` it is PyTorch's, and `bias` is the recurrent one. Without, the reset comes first."""
    weight, recurrence, bias = _weights(b, x, weight_ih, weight_hh, bias)
    require(bias.rank == 1, "the bias must be a vector")
    reset, candidate, update = b.split(bias, 0, 3)
    summed = b.concat([reset, b.full(candidate.shape, 0, x.dtype), update], 0)
    summed = summed if input_bias is None else b.add(summed, as_type(b, input_bias, x.dtype))
    op = ops.Gru("rnz", reset_after, _activation(recurrent_activation), _activation(activation))
    results = b.emit(op, _in_direction(b, x, direction), weight, recurrence, summed, initial_h, candidate)
    return _results(b, results, output_sequence)


@reads("lstm")
def lstm(
    b: Builder,
    x: Value,
    initial_h: Value,
    initial_c: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    peephole: Value | None = None,
    weight_ih_back: Value | None = None,
    weight_hh_back: Value | None = None,
    bias_back: Value | None = None,
    peephole_back: Value | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float | None = None,
) -> Values:
    op = ops.Lstm("ifoc", *map(_activation, (recurrent_activation, cell_activation, activation)))
    run, weights = partial(_lstm_one_way, b, op, clip), _weights(b, x, weight_ih, weight_hh, bias)
    if direction != "bidirectional":
        results = run(_in_direction(b, x, direction), weights, peephole, (initial_h, initial_c))
        return _results(b, results, output_sequence)
    require(initial_h.rank == initial_c.rank == 2, "the initial states must have rank 2")
    forward_states, backward_states = zip(b.split(initial_h, 1, 2), b.split(initial_c, 1, 2))
    back_weights = _weights(b, x, _needed(weight_ih_back), _needed(weight_hh_back), bias_back)
    sequence, *states = run(b.reverse(x, 0), back_weights, peephole_back, backward_states)
    pairs = zip(run(x, weights, peephole, forward_states), (b.reverse(sequence, 0), *states))
    return _results(b, [b.concat(pair, -1) for pair in pairs], output_sequence)


def _needed(weight: Value | None) -> Value:
    if weight is None:
        raise InvalidModelError("a bidirectional layer needs 'weight_ih_back' and 'weight_hh_back'")
    return weight


def _lstm_one_way(
    b: Builder, op: ops.Lstm, clip: float | None, x: Value, weights: Values, peephole: Value | None, states: Values
) -> Sequence[Value]:
    types = op.result_types([value.type for value in (x, *weights, *states)])
    if clip is None and (peephole is None or peephole.scalar() == 0):
        return b.emit(op, x, *weights, *states)
    peephole = b.full((3 * types[1].shape[1],), 0, x.dtype) if peephole is None else as_type(b, peephole, x.dtype)
    peep_input, peep_forget, peep_output = b.split(b.reshape(peephole, (3 * types[1].shape[1],)), 0, 3)
    projected = b.apply(ops.Linear(), x, weights[0], weights[2])

    def step(b: Builder, time: Value, sequence: Value, hidden: Value, cell: Value) -> Values:
        sums = b.add(b.gather(projected, time, 0), b.apply(ops.Linear(), hidden, weights[1]))
        (i, f, o, c), gate = b.split(sums, 1, 4), partial(b.apply, op.gate_activation)
        admitted = b.mul(gate(b.add(i, b.mul(cell, peep_input))), b.apply(op.cell_activation, c))
        cell = b.add(b.mul(gate(b.add(f, b.mul(cell, peep_forget))), cell), admitted)
        cell = cell if clip is None else b.clamp(cell, -clip, clip)
        hidden = b.mul(gate(b.add(o, b.mul(cell, peep_output))), b.apply(op.output_activation, cell))
        sequence = b.apply(ops.ScatterND(), sequence, b.reshape(time, (1, 1)), b.unsqueeze(hidden, 0))
        return b.add(time, 1), sequence, hidden, cell

    initial = b.dims([0], shape=()), b.full(types[0].shape, 0, x.dtype), *states
    return b.loop(initial, lambda b, time, *_: b.less(time, x.shape[0]), step)[1:]
