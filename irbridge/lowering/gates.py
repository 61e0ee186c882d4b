"""Reorders the gates of a recurrent layer."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Value


def in_gate_order(b: Builder, op: ops.Recurrent, order: str, weights: Sequence[Value]) -> list[Value]:
    """Reorders the rows of weights and biases from the op's order of gates to the given one."""
    by_gate = (dict(zip(op.gates, b.split(weight, 0, len(order)))) for weight in weights)
    return [b.concat([rows[gate] for gate in order], 0) for rows in by_gate]
