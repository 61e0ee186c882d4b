"""Foresees a command stream that would be too long for an NPU, from the operations that Vela unrolls.

The sizes were measured with Vela 5.2. They leave out whatever does not grow with a tensor, so the sum is too low.
"""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.errors import Problem
from irbridge.ir import Graph, Node, dims

_MOST_BYTES = 16 << 20
_BYTES_OF_A_SLICE = 20
_BYTES_OF_A_COLUMN = 168


def overlong_stream(graph: Graph, is_u55: bool) -> list[Problem]:
    sizes = {node: unrolled_bytes(node, is_u55) for node in graph.walk()}
    if (total := sum(sizes.values())) < _MOST_BYTES:
        return []
    cause = (
        f"Vela would unroll this and other nodes into {total >> 20} MiB of commands or more, and an NPU takes "
        f"{_MOST_BYTES >> 20} MiB; use a smaller batch or smaller inputs, or cut the model"
    )
    return [Problem(str(max(sizes, key=sizes.__getitem__).origin), cause)]


def unrolled_bytes(node: Node, is_u55: bool) -> int:
    if not node.outputs or not (result := node.outputs[0].type).is_static:
        return 0
    op, shape = node.op, dims.fixed_shape(result.shape)
    if isinstance(op, ops.IntegerMatMul) and is_u55 and node.inputs[1].const is None:
        return _BYTES_OF_A_COLUMN * shape[-1]
    if isinstance(op, ops.Transpose) and is_u55:
        return _BYTES_OF_A_SLICE * _slices(shape, op.perm)
    is_window = isinstance(op, ops.IntegerConv | ops.MaxPool) and node.inputs[0].shape[1:3] != shape[1:3]
    return _BYTES_OF_A_SLICE * shape[0] if is_window else 0


def _slices(result: tuple[int, ...], perm: tuple[int, ...]) -> int:
    """Vela sorts the axes by swaps. It swaps the first two in one operation, and any others a matrix at a time."""
    sizes = {axis: size for axis, size in zip(perm, result) if size > 1}
    wanted, order, count = list(sizes), sorted(sizes), 0
    for at, axis in enumerate(wanted):
        if (other := order.index(axis)) > max(at, 1):
            count += math.prod(result) // (sizes[axis] * sizes[order[at]])
        order[at], order[other] = order[other], order[at]
    return count
