"""Runs recurrent layers step by step. A short sequence is unrolled, and a long one becomes a loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.dtypes import INT32
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.lowering.decompositions.registry import decomposes

Step = Callable[..., Sequence[Value]]
Activation = Callable[[Builder, Value], Value]

_LONGEST_UNROLLED = 16


def scan(
    b: Builder, sequence: Value, states: Sequence[Value], step: Step, longest_unrolled: int = _LONGEST_UNROLLED
) -> tuple[Value, ...]:
    """Runs `step(builder, sequence[t], *states)` over time. Returns each step's first state, and the last states."""
    length = sequence.shape[0]
    if isinstance(length, int) and 0 < length <= longest_unrolled:
        history = []
        for item in b.split(sequence, 0, length):
            states = step(b, b.squeeze(item, 0), *states)
            history.append(states[0])
        return b.stack(history, 0), *states
    shape, size = states[0].shape, states[0].size

    def turn(b: Builder, time: Value, history: Value, *states: Value) -> list[Value]:
        new = step(b, b.squeeze(b.gather(sequence, time, 0), 0), *states)
        history = b.apply(ops.ScatterRows(), history, b.unsqueeze(time, 0), b.reshape(new[0], (1, 1, size)))
        return [b.add(time, 1), history, *new]

    initial = [b.scalar(0, INT32, 1), b.full((1, length, size), 0, states[0].dtype), *states]
    _, filled, *last = b.loop(initial, lambda b, time, *_: b.less(time, length), turn)
    return b.reshape(filled, (length, *shape)), *last


def _by_gate(b: Builder, gates: str, x: Value, axis: int = -1) -> dict[str, Value]:
    return dict(zip(gates, b.split(x, axis, len(gates))))


def as_activation(op: Op) -> Activation:
    return lambda b, x: b.apply(op, x)


def rnn_step(recurrence: Value, activation: Activation) -> Step:
    return lambda b, projected, hidden: [activation(b, b.add(projected, b.apply(ops.Linear(), hidden, recurrence)))]


def lstm_step(
    gates: str, recurrence: Value, activations: Sequence[Activation], peepholes: Mapping[str, Value], coupled: bool
) -> Step:
    """A gate with a peephole also sees the cell state. With `coupled`, the forget gate is one less the input gate."""
    of_gates, of_candidate, of_output = activations

    def step(b: Builder, projected: Value, hidden: Value, cell: Value) -> list[Value]:
        sums = _by_gate(b, gates, b.add(projected, b.apply(ops.Linear(), hidden, recurrence)))

        def gate(name: str, cell: Value) -> Value:
            return of_gates(b, b.add(sums[name], b.mul(peepholes[name], cell)) if peepholes else sums[name])

        admit = gate("i", cell)
        forget = b.sub(1, admit) if coupled else gate("f", cell)
        cell = b.add(b.mul(forget, cell), b.mul(admit, of_candidate(b, sums["c"])))
        return [b.mul(gate("o", cell), of_output(b, cell)), cell]

    return step


def gru_step(b: Builder, op: ops.Gru, recurrence: Value, bias: Value, activations: Sequence[Activation]) -> Step:
    """Computes one step of a GRU. `bias` is the recurrent bias of the candidate state."""
    (of_gates, of_candidate), rows = activations, _by_gate(b, op.gates, recurrence, 0)

    def step(b: Builder, projected: Value, hidden: Value) -> list[Value]:
        sums = _by_gate(b, op.gates, projected)
        update, reset = (of_gates(b, b.add(sums[gate], b.apply(ops.Linear(), hidden, rows[gate]))) for gate in "zr")
        recalled = b.apply(ops.Linear(), hidden if op.reset_after else b.mul(reset, hidden), rows["n"], bias)
        candidate = of_candidate(b, b.add(sums["n"], b.mul(reset, recalled) if op.reset_after else recalled))
        return [b.add(b.mul(update, hidden), b.mul(b.sub(1, update), candidate))]

    return step


@decomposes(ops.Rnn, ops.Lstm, ops.Gru)
def by_steps(
    b: Builder, op: ops.Rnn | ops.Lstm | ops.Gru, x: Value, *operands: Value, longest_unrolled: int = _LONGEST_UNROLLED
) -> Sequence[Value]:
    weight, recurrence, bias, *states = operands
    if isinstance(op, ops.Lstm):
        activations = [as_activation(f) for f in (op.gate_activation, op.cell_activation, op.output_activation)]
        step = lstm_step(op.gates, recurrence, activations, {}, coupled=False)
    elif isinstance(op, ops.Gru):
        step = gru_step(
            b, op, recurrence, states.pop(), [as_activation(f) for f in (op.gate_activation, op.activation)]
        )
    else:
        step = rnn_step(recurrence, as_activation(op.activation))
    return scan(b, b.apply(ops.Linear(), x, weight, bias), states, step, longest_unrolled)
