"""Writes a gather at constant indices as slices and concatenations."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.tosa.npu.limits import has_floats
from irbridge.backends.tosa.npu.units import lacking, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import Array, Value, dims
from irbridge.ir.types import replaced

_FEW_RUNS, _MOST_RUNS, _LONGEST_PERIOD = 8, 4096, 64


def picked(b: Builder, x: Value, axis: int, places: Array) -> Value | None:
    """Returns `x.take(places, axis)`, or None if that needs too many slices."""
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    if len(runs) > _FEW_RUNS and (regular := _periodic(b, x, axis, places, len(runs))):
        return regular
    if len(runs) > _MOST_RUNS:
        return None
    return b.concat([b.slice(x, axis, int(run[0]), len(run)) for run in runs], axis)


def _periodic(b: Builder, x: Value, axis: int, places: Array, runs: int) -> Value | None:
    """Handles indices that repeat a pattern, as those of a resize do, with one strided slice for each phase."""
    for period in range(1, min(_LONGEST_PERIOD, runs // 4) + 1):
        steps = places[period:] - places[:-period]
        step, middle = int(steps[len(steps) // 2]), len(steps) // 2
        breaks = np.flatnonzero(steps != step)
        start, end = breaks[breaks < middle].max(initial=-1) + 1, breaks[breaks > middle].min(initial=len(steps))
        count = int(end - start) // period + 1
        if step <= 0 or 2 * count * period <= len(places):
            continue
        phases = [b.slice(x, axis, int(first), count, step) for first in places[start : start + period]]
        ends = places[:start], places[start + count * period :]
        head, tail = ([picked(b, x, axis, part)] if len(part) else [] for part in ends)
        parts = [*head, interleaved(b, phases, axis), *tail]
        return b.concat([part for part in parts if part], axis) if all(parts) else None
    return None


def interleaved(b: Builder, phases: list[Value], axis: int) -> Value:
    """Takes one element of each tensor in turn. The last axis stays last, since an NPU has its channels there."""
    shape = phases[0].shape
    apart = (dims.product(shape[: axis + 1]), 1, dims.product(shape[axis + 1 : -1]), shape[-1])
    apart = (*apart[:3], 1) if axis == len(shape) - 1 else apart
    joined = b.concat([b.reshape(phase, (1, apart[0], apart[2], apart[3])) for phase in phases], 2)
    return b.reshape(joined, replaced(shape, axis, shape[axis] * len(phases)))


@u55_reject(ops.Gather)
def _no_gather(at: NodeContext, op: ops.Gather, *operands: Value) -> str | None:
    return None if has_floats(at.node) else lacking(at, "lookup by indices that are computed at run time")


@u55_lower(ops.Gather)
def _gather(b: Lowerer, op: ops.Gather, x: Value, indices: Value) -> Value | None:
    if has_floats(b.node) or b.dense(b.node.output) is not None:
        return None
    if (constant := b.dense(indices)) is None:
        raise UnsupportedError(str(_no_gather(b.context, op)))
    batch, size = dims.fixed(dims.product(x.shape[: op.batch_dims])), dims.fixed(x.shape[op.axis])
    rows = constant.array().reshape(batch, -1).astype(np.int64) % size
    if not (rows == rows[0]).all():
        return None  # The decomposition makes the batch part of the indices.
    if (y := picked(b, x, op.axis, rows[0])) is None:
        raise UnsupportedError(lacking(b, f"gather, and this one would take more than {_MOST_RUNS} slices"))
    return b.reshape(y, b.node.output.shape)


@u55_reject(ops.Reverse)
def _reversed_channels(at: NodeContext, op: ops.Reverse, x: Value) -> str | None:
    is_native = x.rank in (3, 4) and op.axis in (x.rank - 3, x.rank - 2) and x.dtype.bits <= 16
    return None if is_native or has_floats(at.node) else lacking(at, "such reversal")


@u55_lower(ops.Reverse)
def _reverse(b: Lowerer, op: ops.Reverse, x: Value) -> Value | None:
    """Reshapes so that the reversed axis is the width. A type of more than 16 bits is left to become a gather."""
    if x.dtype.bits > 16 or _reversed_channels(b.context, op, x) is None:
        return None
    image = b.reshape(x, (1, dims.product(x.shape[: op.axis]), x.shape[op.axis], -1))
    return b.reshape(b.reverse(image, 2), x.shape)
