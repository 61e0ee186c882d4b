"""Unrolls the loops whose number of turns follows from constants.

The quantiser gives each turn its own scales only then. An Ethos-U55 or U65 has no loops at all.
"""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Value, dims
from irbridge.ir.types import replaced

LONGEST_UNROLLED = 1024
_MOST_NODES = 50_000
_UNIQUE = (ops.DataDependent, ops.Random, ops.Opaque)
"""Two nodes of such an op are not the same thing twice: each has its own symbols, draws or record."""


def unroll_counted_loops(graph: Graph) -> None:
    rewrite(graph, _unrolled)


def _unrolled(b: Rewriter, node: Node) -> Replacement:
    if not isinstance(op := node.op, ops.While) or any(graph.has(*_UNIQUE) for graph in op.graphs):
        return None
    carried, turn = list(node.inputs), _Turn()
    for _ in range(LONGEST_UNROLLED + 1):
        goes_on = turn.run(b, op.condition, carried)[0].scalar()
        if goes_on is None or len(b.nodes) > _MOST_NODES:
            return None
        if not goes_on:
            return carried if all(x.type == y.type for x, y in zip(carried, node.outputs)) else None
        carried = turn.run(b, op.body, carried)
    return None


class _Turn(Replay):
    def emit(self, b: Builder, node: Node, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        replaces_rows = isinstance(op, ops.ScatterRows) or (isinstance(op, ops.ScatterND) and op.combine == "replace")
        if replaces_rows and operands[0].type.is_static and operands[1].size == 1:
            (rows, index, row), axis = operands, int(isinstance(op, ops.ScatterRows))
            if (place := index.scalar()) is not None and 0 <= place < dims.fixed(rows.shape[axis]):
                return [_with_row(b, rows, axis, int(place), b.reshape(row, replaced(rows.shape, axis, 1)))]
        return super().emit(b, node, op, operands)


def _with_row(b: Builder, rows: Value, axis: int, place: int, row: Value) -> Value:
    """Puts one row in. A history that gains a row in each turn so ends as one concatenation, with no copies before."""
    parts: list[Value] = []
    for part in rows.operands if rows.made_by(ops.Concat) == ops.Concat(axis) else [rows]:
        length = dims.fixed(part.shape[axis])
        if 0 <= place < length:
            before, _, after = b.split(part, axis, (place, 1, length - place - 1))
            parts += before, row, after
        else:
            parts.append(part)
        place -= length
    return b.concat([part for part in parts if part.shape[axis] != 0], axis)
