"""Reads RNN, GRU and LSTM as the IR's layers where they fit, and spells their steps out otherwise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.quantization import dequantized
from irbridge.frontends.onnx.registry import MICROSOFT, Floats, NodeFacts, Strings, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Op, Value
from irbridge.ir.types import dims_fit, require
from irbridge.lowering.decompositions.recurrent import (
    Activation,
    Step,
    as_activation,
    gru_step,
    lstm_step,
    rnn_step,
    scan,
)

# Each activation's default parameters, and the op or the formula that it makes of them.
_ACTIVATIONS: dict[str, tuple[Floats, Callable[..., Any]]] = {
    "relu": ((), lambda: ops.Clamp(0)),
    "tanh": ((), ops.Tanh),
    "sigmoid": ((), ops.Sigmoid),
    "softsign": ((), ops.Softsign),
    "softplus": ((), ops.Softplus),
    "elu": ((1.0,), ops.Elu),
    "leakyrelu": ((0.01,), ops.LeakyRelu),
    "hardsigmoid": ((0.2, 0.5), ops.HardSigmoid),
    "thresholdedrelu": ((1.0,), lambda alpha: lambda b, x: b.select(b.greater(x, alpha), x, 0)),
    "affine": ((1.0, 0.0), lambda alpha, beta: lambda b, x: b.add(b.mul(x, alpha), beta)),
    "scaledtanh": ((1.0, 1.0), lambda alpha, beta: lambda b, x: b.mul(b.tanh(b.mul(x, beta)), alpha)),
}
_LAYERS: dict[str, tuple[ops.Recurrent, dict[str, str]]] = {
    "RNN": (ops.Rnn(), {"activation": "tanh"}),
    "GRU": (ops.Gru("zrn"), {"gate_activation": "sigmoid", "activation": "tanh"}),
    "LSTM": (ops.Lstm("iofc"), {"gate_activation": "sigmoid", "cell_activation": "tanh", "output_activation": "tanh"}),
}
_WAYS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(names: Strings, alphas: Floats, betas: Floats) -> list[Op | Activation]:
    """Only an activation that has a parameter takes the next one from its list."""
    given, made = (iter(alphas), iter(betas)), []
    for name in names:
        defaults, make = choice("an activation", name.lower(), _ACTIVATIONS)
        made.append(make(*(next(numbers, default) for numbers, default in zip(given, defaults))))
    return made


@dataclass(frozen=True, kw_only=True)
class _Direction:
    op: ops.Recurrent
    activations: dict[str, Op | Activation]
    clip: float | None
    coupled: bool
    weight: Value
    recurrence: Value
    biases: Value
    peepholes: Value | None
    quantises: bool = False
    """This says whether a weight's input is first quantised to 8 bits over its own range."""

    def split_biases(self, b: Builder) -> list[Value]:
        """Returns the sum of the biases. A GRU's recurrent bias of the candidate is kept apart."""
        of_input, of_state = b.split(self.biases, 0, 2)
        if not isinstance(self.op, ops.Gru):
            return [b.add(of_input, of_state)]
        size = self.recurrence.shape[1]
        of_gates, of_candidate = b.split(of_state, 0, [2 * size, size])
        return [b.add(of_input, b.pad(of_gates, {0: (0, size)})), of_candidate]

    def function(self, role: str) -> Activation:
        given, clip = self.activations[role], self.clip
        plain = as_activation(given) if isinstance(given, Op) else given
        return plain if clip is None or role == "output_activation" else lambda b, x: plain(b, b.clamp(x, -clip, clip))

    def step(self, b: Builder, extra_bias: Sequence[Value]) -> Step:
        functions = [self.function(role) for role in self.activations]
        if isinstance(self.op, ops.Gru):
            return gru_step(b, self.op, self.recurrence, extra_bias[0], functions)
        if isinstance(self.op, ops.Rnn):
            return rnn_step(self.recurrence, functions[0])
        peepholes = dict(zip("iof", b.split(self.peepholes, 0, 3))) if self.peepholes else {}
        step = lstm_step(self.op.gates, self.recurrence, functions, peepholes, self.coupled)
        return (lambda b, sums, hidden, cell: step(b, sums, _rounded(b, hidden), cell)) if self.quantises else step

    def run(self, b: Builder, x: Value, states: Sequence[Value], live: Value | None) -> Sequence[Value]:
        """Runs the layer. `live` is [time, batch, 1], and says whether each sequence has an element there."""
        bias, *extra_bias = self.split_biases(b)
        operands = x, self.weight, self.recurrence, bias, *states, *extra_bias
        is_plain = self.clip is None and not (self.coupled or self.peepholes or self.quantises or live)
        if is_plain and all(isinstance(activation, Op) for activation in self.activations.values()):
            return b.emit(self.op.replace(**self.activations), *operands)
        self.op.infer(*(operand.type for operand in operands))
        x = _rounded(b, x) if self.quantises else x
        projected, step = b.apply(ops.Linear(), x, self.weight, bias), self.step(b, extra_bias)
        return scan(b, projected, states, step) if live is None else _ragged_scan(b, projected, states, step, live)


def _rounded(b: Builder, x: Value) -> Value:
    data, scale, zero_point = b.emit(ops.DynamicQuantize(), x)
    return dequantized(b, data, scale, zero_point)


def _ragged_scan(b: Builder, projected: Value, states: Sequence[Value], step: Step, live: Value) -> list[Value]:
    """Where a sequence has no element, its states stay and its output is zero. An empty one ends in zeros."""

    def guarded(b: Builder, item: Value, *states: Value) -> list[Value]:
        sums, flag = b.split(item, 1, [projected.shape[2], 1])
        return [b.select(b.greater(flag, 0), new, old) for new, old in zip(step(b, sums, *states), states)]

    history, *last = scan(b, b.concat([projected, b.cast(live, projected.dtype)], 2), states, guarded)
    has_elements = b.reduce(ops.ReduceAny, live, [0], keep=False)
    return [b.select(live, history, 0), *(b.select(has_elements, state, 0) for state in last)]


def _live_steps(b: Builder, lengths: Value | None, time: Dim) -> Value | None:
    if lengths is None:
        return None
    if set(b.known_dims(look_through(lengths, ops.Broadcast, ops.Tile)) or ()) == {time}:
        return None
    return b.less(b.iota(time, lengths.dtype, rank=3), b.reshape(lengths, (1, lengths.size, 1)))


def _run_directions(
    b: Builder, x: Value, directions: dict[bool, _Direction], initial: Sequence[Value | None], lengths: Value | None
) -> list[Value]:
    """`directions` is keyed by whether each runs backwards."""
    live, results = _live_steps(b, lengths, x.shape[0]), []
    for index, (backwards, direction) in enumerate(directions.items()):
        zeros, time = b.full((x.shape[1], direction.recurrence.shape[1]), 0, x.dtype), [0] * backwards
        states = [_part(b, state, index) if state else zeros for state in initial]
        history, *last = direction.run(b, b.reverse(x, *time), states, live and b.reverse(live, *time))
        results.append([b.reverse(history, *time), *last])
    return [b.stack(parts, -3) for parts in zip(*results)]


def _part(b: Builder, x: Value, index: int) -> Value:
    return b.squeeze(b.slice(x, 0, index, 1), 0)


def _parts(b: Builder, index: int, **parameters: Value | None) -> dict[str, Any]:
    return {name: x and _part(b, x, index) for name, x in parameters.items()}


@reads("RNN", "GRU", "LSTM")
def recurrent_layer(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
    node: NodeFacts,
) -> Sequence[Value]:
    op, roles = _LAYERS[node.operator]
    op = op.replace(reset_after=bool(linear_before_reset)) if isinstance(op, ops.Gru) else op
    ways = choice("direction", direction, _WAYS)
    require(
        x.rank == weight.rank == recurrence.rank == 3 and weight.shape[0] == len(ways),
        "the weights do not suit the direction",
    )
    require(hidden_size is None or dims_fit(hidden_size, recurrence.shape[2]), "hidden_size does not suit the weights")
    functions = _activations(activations or (*roles.values(),) * len(ways), activation_alpha, activation_beta)
    require(len(functions) >= len(roles) * len(ways), "there are too few activations")
    biases = biases or b.full((len(ways), 2 * weight.shape[1]), 0, x.dtype)
    require(all(p.rank == 2 for p in (biases, peepholes) if p), "the biases and the peepholes must be matrices")
    peepholes = None if peepholes and peepholes.scalar() == 0 else peepholes
    directions = {}
    for index, backwards in enumerate(ways):
        own = _parts(b, index, weight=weight, recurrence=recurrence, biases=biases, peepholes=peepholes)
        by_role = dict(zip(roles, functions[index * len(roles) :]))
        directions[backwards] = _Direction(op=op, activations=by_role, clip=clip, coupled=bool(input_forget), **own)
    batch_axis = choice("layout", layout, {0: 1, 1: 0})
    initial = [state and b.move_axis(state, batch_axis, 1) for state in (hidden, cell)[: op.state_count]]
    results = _run_directions(b, b.move_axis(x, batch_axis, 1), directions, initial, lengths)
    return [b.move_axis(result, -2, 0) for result in results] if layout else results


@reads("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    biases: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    cell: Value | None,
    peepholes: Value | None,
    weight_scale: Value,
    weight_zero_point: Value,
    recurrence_scale: Value,
    recurrence_zero_point: Value,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> Sequence[Value]:
    """The weights are [direction, input, gates], with parameters for each direction or each of its columns."""
    (op, roles), ways = _LAYERS["LSTM"], choice("direction", direction, _WAYS)
    require(x.rank == weight.rank == recurrence.rank == 3, "the input and the weights must have rank 3")
    if _live_steps(b, lengths, x.shape[0]):
        raise UnsupportedError("DynamicQuantizeLSTM with sequence lengths is not supported; convert the float model")
    functions = _activations(activations or (*roles.values(),) * len(ways), activation_alpha, activation_beta)
    require(len(functions) >= len(roles) * len(ways), "there are too few activations")
    biases = biases or b.full((len(ways), 2 * weight.shape[2]), 0, x.dtype)
    packed = (weight, weight_scale, weight_zero_point), (recurrence, recurrence_scale, recurrence_zero_point)
    directions = {}
    for index, backwards in enumerate(ways):
        parts = ([_part(b, part, index) for part in matrix] for matrix in packed)
        matrices = [dequantized(b, b.transpose(data, (1, 0)), scale, zero, 0) for data, scale, zero in parts]
        own = _parts(b, index, biases=biases, peepholes=peepholes) | {"weight": matrices[0], "recurrence": matrices[1]}
        by_role = dict(zip(roles, functions[index * len(roles) :]))
        directions[backwards] = _Direction(
            op=op, activations=by_role, clip=clip, coupled=bool(input_forget), quantises=True, **own
        )
    return _run_directions(b, x, directions, (hidden, cell), None)
