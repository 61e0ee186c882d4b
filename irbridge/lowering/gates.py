"""The order of a recurrent layer's gates."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Value


def in_gate_order(b: Builder, op: ops.Recurrent, order: str, weights: Sequence[Value]) -> list[Value]:
    """Weights and biases whose rows are in the op's order of gates, with them in this one."""
    by_gate = (dict(zip(op.gates, b.split(weight, 0, len(order)))) for weight in weights)
    return [b.concat([rows[gate] for gate in order], 0) for rows in by_gate]
