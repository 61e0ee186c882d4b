"""Cuts one model's output into the parts that the other has, so that each part is compared on its own scale."""

from __future__ import annotations

from dataclasses import replace

from irbridge.build.builder import Builder
from irbridge.ir import Model
from irbridge.verify import ports
from irbridge.verify.sessions import Side


def split_like(side: Side, other: Model) -> Side:
    """The model is changed by that, so it then runs on the evaluator."""
    parts = [each for each in ports.outputs_of(other) if each.port.part_of]
    if not parts or any(port.part_of for port in side.model.outputs):
        return side
    model, b = side.model.clone(), Builder()
    for index, (port, y) in reversed(list(enumerate(zip(model.outputs, model.output_values)))):
        own = [each for each in parts if each.port.part_of and each.port.part_of[0] == (port.former_name or port.name)]
        axis = next((each.port.part_of[1] for each in own if each.port.part_of), y.rank)
        if axis >= y.rank or any(each.type.rank != y.rank for each in own):
            continue
        sizes, axis = [each.original_shape[axis] for each in own], port.perm.index(axis) if port.perm else axis
        if sum(sizes[1:], sizes[0]) == y.shape[axis]:
            b.origin = y.producer.origin if y.producer else b.origin
            names = (each.port.former_name or each.port.name for each in own)
            model.outputs[index : index + 1] = [
                replace(port, name=name, alias=None, former_name=None) for name in names
            ]
            model.graph.outputs[index : index + 1] = b.split(y, axis, sizes)
    model.graph.nodes += b.nodes
    return Side(model)
