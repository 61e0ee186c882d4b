"""Reads slices, gathers and scatters. Indices may count from the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.networks.blobs import (
    constant_integers,
    floats,
    integers,
)
from irbridge.frontends.coreml.networks.registry import Parameters, member, reads
from irbridge.frontends.coreml.operators import indexing as mil
from irbridge.frontends.coreml.operators import slicing, suppression
from irbridge.ir import Value
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import require, wrap_axis

_SLICED_AXES = {"CHANNEL_AXIS": -3, "HEIGHT_AXIS": -2, "WIDTH_AXIS": -1}


@reads("slice", any_type=True)
def slice_on_axis(b: Builder, x: Value, *, p: Parameters) -> Value:
    return b.python_slice(x, {_SLICED_AXES[member(p, "axis")]: (p.startIndex, p.endIndex, p.stride)})


@reads("sliceStatic", "sliceDynamic", any_type=True)
def slice_by_bounds(b: Builder, x: Value, *given: Value, p: Parameters) -> Value:
    """Inputs take the place of the parameters, which coremltools fills up to five whatever the rank."""
    fields = "beginIds", "endIds", "strides", "beginMasks", "endMasks", "squeezeMasks"
    require(
        bool(given) == (p.kind == "sliceDynamic") and len(given) <= len(fields), "it has the wrong number of inputs"
    )
    columns: list[Any] = [integers(b, bound) for bound in given[:2]]
    columns += [constant_integers(b, operand, field) for operand, field in zip(given[2:], fields[2:])]
    for field in fields[len(given) :]:
        numbers = getattr(p, field)[: x.rank]
        columns.append(b.dims(np.clip(numbers, *INT32.range).tolist()) if field.endswith("Ids") else numbers or None)
    return slicing.slice_by_index(b, x, *columns)


@reads("sliceBySize", any_type=True)
def slice_by_size(b: Builder, x: Value, begin: Value, *, p: Parameters) -> Value:
    (start,) = b.dims_of(b.reshape(integers(b, begin), (1,)), 0)
    return b.slice(x, p.axis, start, p.size)


@reads("slidingWindows", any_type=True)
def sliding_windows(b: Builder, x: Value, *, p: Parameters) -> Value:
    return slicing.sliding_windows(b, x, p.axis, p.windowSize, p.step)


@reads("gather", "gatherAlongAxis", any_type=True)
def gather(b: Builder, x: Value, indices: Value, *, p: Parameters) -> Value:
    kind = ops.Gather if p.kind == "gather" else ops.GatherElements
    return b.apply(kind(wrap_axis(p.axis, x.rank), wraps=True), x, integers(b, indices))


@reads("gatherND", any_type=True)
def gather_nd(b: Builder, x: Value, indices: Value) -> Value:
    return b.apply(ops.GatherND(wraps=True), x, integers(b, indices))


@reads("scatter", "scatterAlongAxis", "scatterND", any_type=True)
def scatter(b: Builder, data: Value, indices: Value, updates: Value, *, p: Parameters) -> Value:
    indices = integers(b, indices)

    def scattered(into: Value, updates: Value, combine: Any) -> Value:
        if p.kind == "scatterND":
            updates = b.reshape(updates, ops.GatherND().infer(into.type, indices.type).shape)
            return b.apply(ops.ScatterND(combine, wraps=True), into, indices, updates)
        axis = wrap_axis(p.axis, data.rank)
        if p.kind == "scatter":
            return mil.scatter_slices(b, into, indices, updates, axis, ops.ScatterND(combine, wraps=True))
        return b.apply(ops.ScatterElements(axis, combine, wraps=True), into, indices, updates)

    mode = member(p, "mode").removeprefix("SCATTER_").lower()
    return mil.in_mode(b, mode, floats(b, data), floats(b, updates), scattered)


@reads("reverseSeq", any_type=True)
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, p: Parameters) -> Value:
    return mil.reverse_sequence(b, x, integers(b, lengths), p.sequenceAxis, p.batchAxis)


@reads("whereNonZero", any_type=True)
def non_zero(b: Builder, x: Value) -> Value:
    return mil.non_zero(b, x)


@reads("NonMaximumSuppression")
def suppress(
    b: Builder,
    boxes: Value,
    scores: Value,
    overlap: Value | None = None,
    least_score: Value | None = None,
    most: Value | None = None,
    *,
    p: Parameters,
) -> Sequence[Value]:
    count = constant_integers(b, b.reshape(most, ()), "the number of boxes")[0] if most else p.maxBoxes
    thresholds = overlap or p.iouThreshold, least_score or p.scoreThreshold
    return suppression.padded_survivors(b, boxes, scores, *thresholds, count, p.perClassSuppression)
