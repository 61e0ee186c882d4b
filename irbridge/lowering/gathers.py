"""A Gather of consecutive constant indices as a slice, which accelerators take more readily."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Value

_MOST_EXAMINED = 1 << 16


def consecutive_run(op: ops.Gather, data: Value, indices: Value) -> range | None:
    """Returns the indices as a range, if they are one that lies within a fixed axis."""
    size = data.shape[op.axis]
    if indices.const is None or op.batch_dims or not isinstance(size, int):
        return None
    if not 0 < indices.const.size <= _MOST_EXAMINED:
        return None
    places = indices.array().reshape(-1)
    places = np.where(places < 0, places + size, places)
    is_run = places[0] >= 0 and places[-1] < size and (np.diff(places) == 1).all()
    return range(int(places[0]), int(places[-1]) + 1) if is_run else None


def run_as_slice(b: Builder, op: ops.Gather, data: Value, indices: Value) -> Value | None:
    if (run := consecutive_run(op, data, indices)) is None:
        return None
    return b.reshape(b.slice(data, op.axis, run.start, len(run)), op.infer(data.type, indices.type).shape)
