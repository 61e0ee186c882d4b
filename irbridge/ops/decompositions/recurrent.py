"""Recurrent layers step by step: unrolled if the sequence is short, and else as a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irbridge import ops
from irbridge.ir.builder import Builder
from irbridge.ir.dtypes import INT32
from irbridge.ir.graph import Value
from irbridge.ops.decompositions.registry import decomposes

Step = Callable[..., Sequence[Value]]

_LONGEST_UNROLLED = 16


def scan(b: Builder, sequence: Value, states: Sequence[Value], step: Step) -> tuple[Value, ...]:
    """Run `step(builder, sequence[t], *states)` for the next states. Gives all first states, and the last states."""
    length = sequence.shape[0]
    if isinstance(length, int) and 0 < length <= _LONGEST_UNROLLED:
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


def _by_gate(b: Builder, op: ops.Recurrent, x: Value, axis: int = -1) -> dict[str, Value]:
    return dict(zip(op.gates, b.split(x, axis, len(op.gates))))


@decomposes(ops.Rnn)
def rnn(
    b: Builder, op: ops.Rnn, x: Value, weight: Value, recurrence: Value, bias: Value, state: Value
) -> Sequence[Value]:
    def step(b: Builder, projected: Value, hidden: Value) -> list[Value]:
        return [b.apply(op.activation, b.add(projected, b.apply(ops.Linear(), hidden, recurrence)))]

    return scan(b, b.apply(ops.Linear(), x, weight, bias), [state], step)


@decomposes(ops.Lstm)
def lstm(
    b: Builder, op: ops.Lstm, x: Value, weight: Value, recurrence: Value, bias: Value, *states: Value
) -> Sequence[Value]:
    def step(b: Builder, projected: Value, hidden: Value, cell: Value) -> list[Value]:
        sums = _by_gate(b, op, b.add(projected, b.apply(ops.Linear(), hidden, recurrence)))
        admit, forget, emit = (b.apply(op.gate_activation, sums[gate]) for gate in "ifo")
        cell = b.add(b.mul(forget, cell), b.mul(admit, b.apply(op.cell_activation, sums["c"])))
        return [b.mul(emit, b.apply(op.output_activation, cell)), cell]

    return scan(b, b.apply(ops.Linear(), x, weight, bias), states, step)


@decomposes(ops.Gru)
def gru(
    b: Builder, op: ops.Gru, x: Value, weight: Value, recurrence: Value, bias: Value, *rest: Value
) -> Sequence[Value]:
    (state, candidate_bias), rows = rest, _by_gate(b, op, recurrence, 0)

    def step(b: Builder, projected: Value, hidden: Value) -> list[Value]:
        sums = _by_gate(b, op, projected)
        update, reset = (
            b.apply(op.gate_activation, b.add(sums[gate], b.apply(ops.Linear(), hidden, rows[gate]))) for gate in "zr"
        )
        recalled = b.apply(ops.Linear(), hidden if op.reset_after else b.mul(reset, hidden), rows["n"], candidate_bias)
        candidate = b.apply(op.activation, b.add(sums["n"], b.mul(reset, recalled) if op.reset_after else recalled))
        return [b.add(b.mul(update, hidden), b.mul(b.sub(1, update), candidate))]

    return scan(b, b.apply(ops.Linear(), x, weight, bias), [state], step)
