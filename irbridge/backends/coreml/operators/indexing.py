"""Writes gathers and scatters. From iOS 17 on a negative index is undefined, and none of these operators takes bool."""

from __future__ import annotations

from typing import Any

from irbridge import ops
from irbridge.backends.coreml import versions
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.backends.coreml.storage import MAX_RANK, stored_shape
from irbridge.ir import Op, Value, dims
from irbridge.ir.dtypes import BOOL, INT32
from irbridge.ir.types import replaced

_SCATTER_MODES = {"replace": "update", "add": "add", "mul": "mul", "max": "max", "min": "min"}
_BY_COORDINATES = (ops.GatherND, ops.ScatterND)


@RULES.rejects(ops.Indexing)
def index_form(at: NodeContext, op: Any, data: Value, indices: Value, *updates: Value) -> str | None:
    if isinstance(op, ops.GatherND) and indices.const is None:
        return "devices misread the computed indices of gather_nd (microsoft/onnxruntime, change 28598)"
    if getattr(op, "wraps", False):
        return "Core ML takes no negative indices"
    if isinstance(op, _BY_COORDINATES) and indices.rank == 1:
        return "Core ML takes coordinates in a matrix"
    if isinstance(op, ops.GatherElements | ops.ScatterElements):
        same = replaced(data.shape, op.axis) == replaced(indices.shape, op.axis)
        if not same or (updates and any(isinstance(size, dims.Expr) for size in replaced(data.shape, op.axis))):
            return "Core ML needs indices of the data's size along all other axes"
    return versions.too_old("a gather with batch axes", 16, at.dialect.ios) if getattr(op, "batch_dims", 0) else None


@RULES.lowers(ops.GatherElements, ops.GatherND, ops.ScatterElements, ops.ScatterND)
def simpler_indices(
    b: Lowerer, op: ops.GatherElements | ops.GatherND | ops.ScatterElements | ops.ScatterND, *operands: Value
) -> Value | None:
    from irbridge.lowering.decompositions.gathers import covered_part, plain_indices

    data, indices, *updates = operands
    if isinstance(op, ops.GatherND) and indices.const is None:
        return None
    if op.wraps:
        sizes = op.indexed_sizes(data.shape, indices.shape)
        ends = b.dims(sizes) if isinstance(op, _BY_COORDINATES) else b.scalar(sizes[0], INT32)
        indices = plain_indices(b, indices, ends, True)
        return b.apply(op.replace(wraps=False), data, indices, *updates)
    if isinstance(op, _BY_COORDINATES) and indices.rank == 1:
        return b.reshape(b.apply(op, data, *(b.unsqueeze(x, 0) for x in (indices, *updates))), b.node.output.shape)
    if isinstance(op, _BY_COORDINATES) or index_form(b.context, op, *operands) is None:
        return None
    if isinstance(op, ops.GatherElements):
        return b.apply(op, covered_part(b, data, indices, op.axis), indices)
    places = [b.iota(size, axis=axis, rank=data.rank) for axis, size in enumerate(indices.shape)]
    places[op.axis] = b.cast(indices, INT32)
    coordinates = b.concat([b.reshape(place, (indices.size, 1)) for place in b.broadcast_all(*places)], 1)
    return b.apply(ops.ScatterND(op.combine), data, coordinates, b.reshape(updates[0], (indices.size,)))


def _unchecked(w: GraphWriter) -> dict[str, Any]:
    return {"validate_indices": False} if w.ios >= 17 else {}


def _as_result(w: GraphWriter, y: Variable) -> Variable:
    return w.cast(y, BOOL) if w.node.output.dtype is BOOL else y


@RULES.writes({ops.Gather: "gather", ops.GatherElements: "gather_along_axis", ops.GatherND: "gather_nd"})
def gather(w: GraphWriter, op: Op, data: Value, indices: Value) -> Variable:
    x, places = w.number(data) if data.dtype is BOOL else w.stored(data), w.get(indices)
    known = ("axis", "batch_dims") if w.ios >= 16 else ("axis",)
    attributes = {name: getattr(op, name) for name in op.fields if name in known}
    attributes |= _unchecked(w)
    if isinstance(op, ops.Gather) and indices.rank == 0 and data.rank == MAX_RANK:
        # With a scalar index this rank fails to compile (Chromium, bug 391672283).
        kept = w.op("gather", x.dtype, replaced(data.shape, op.axis, 1), x=x, indices=places, **attributes)
        return _as_result(w, w.moved("squeeze", kept, axes=(op.axis,)))
    if indices.rank == 0 and data.rank > 1:
        places = w.scalar(places)
    return _as_result(w, w.moved(RULES.operator(op), x, indices=places, **attributes))


@RULES.writes({ops.ScatterElements: "scatter_along_axis", ops.ScatterND: "scatter_nd"})
def scatter(w: GraphWriter, op: Any, data: Value, indices: Value, updates: Value) -> Variable:
    x = w.number(data)
    arguments = {"data": x, "indices": w.get(indices), "updates": w.number(updates), "mode": _SCATTER_MODES[op.combine]}
    if isinstance(op, ops.ScatterElements):
        arguments["axis"] = op.axis
    return _as_result(w, w.op(RULES.operator(op), x.dtype, stored_shape(data.shape), **arguments, **_unchecked(w)))
