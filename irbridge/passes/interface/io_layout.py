"""Transposes the image-like inputs and outputs to the layout that the user asks for."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import Remedy, quoted
from irbridge.ir import Model, Node, Port, TensorType, Value
from irbridge.ir.types import inverse_permutation
from irbridge.lowering.windows import window_of
from irbridge.ops.windows import to_channels_first, to_channels_last
from irbridge.passes.boundary import Adapter, adapt_inputs, adapt_output

Perm = tuple[int, ...]
_RANK = 4
_IDENTITY = tuple(range(_RANK))


def set_io_layout(model: Model, layout: str) -> None:
    graph, users = model.graph, model.graph.users()
    wanted, perm = (3, to_channels_last(_RANK)) if layout == "nhwc" else (1, to_channels_first(_RANK))
    axes = [[channel_axis(value, users) for value in side] for side in (model.input_values, model.output_values)]
    inputs, outputs = ([i for i, axis in enumerate(side) if axis in (1, 3) and axis != wanted] for side in axes)
    if all(axis is None for side in axes for axis in side):
        model.note(
            "warning", str(Remedy("io_layout")), "no rank-4 input or output is tied to a convolution, pool or resize"
        )
    for index in outputs:
        adapt_output(graph, index, partial(Builder.transpose, perm=perm))
        model.outputs[index] = _recorded(model, "output", model.outputs[index], perm, layout)
    changes: dict[int, tuple[TensorType, Adapter]] = {}
    for index in inputs:
        type = ops.Transpose(perm).infer(graph.inputs[index].type)
        changes[index] = type, partial(Builder.transpose, perm=inverse_permutation(perm))
        model.inputs[index] = _recorded(model, "input", model.inputs[index], perm, layout)
    adapt_inputs(graph, changes)


def _recorded(model: Model, side: str, port: Port, perm: Perm, layout: str) -> Port:
    model.note("transposed", f"{side} {quoted(port.name)}", f"is now {layout.upper()}")
    total = tuple((port.perm or _IDENTITY)[axis] for axis in perm)
    return replace(port, perm=None if total == _IDENTITY else total, image=port.image if port.pixels else None)


def channel_axis(port: Value, users: dict[Value, list[Node]]) -> int | None:
    """Returns the port's axis that the nearest op with a layout takes for channels."""
    queue, seen = deque([(port, _IDENTITY)] if port.rank == _RANK else []), {port}
    while queue:
        value, axes = queue.popleft()  # Axis i of the value is axis axes[i] of the port.
        for node in (*users.get(value, ()), *filter(None, [value.producer])):
            if (axis := _own_channel_axis(node, value)) is not None:
                return axes[axis]
            for neighbour, moved in _neighbours(node, value, axes):
                if neighbour not in seen and neighbour.const is None and neighbour.rank == _RANK:
                    seen.add(neighbour)
                    queue.append((neighbour, moved))
    return None


def _own_channel_axis(node: Node, value: Value) -> int | None:
    if not node.inputs or value not in (node.inputs[0], *node.outputs):
        return None
    if window := window_of(node.op):
        return window.channel_axis
    if isinstance(node.op, ops.Resize):
        resized = node.op.resized_axes(node.inputs[0].shape)
        return {(2, 3): 1, (3,): 1, (1, 2): 3, (1,): 3}.get(tuple(resized))
    return 3 if isinstance(node.op, ops.RationalResize) else None


def _neighbours(node: Node, value: Value, axes: Perm) -> Iterator[tuple[Value, Perm]]:
    op = node.op
    if isinstance(op, ops.Transpose):
        forward = value is node.inputs[0]
        perm = op.perm if forward else inverse_permutation(op.perm)
        yield node.output if forward else node.inputs[0], tuple(axes[axis] for axis in perm)
    elif op.keeps_axes:
        yield from ((other, axes) for other in (node.inputs[0], node.output))
    elif node.outputs and node.output.rank == _RANK and op.permuted(_IDENTITY) is not None:
        yield from ((other, axes) for other in (*node.inputs, *node.outputs))
