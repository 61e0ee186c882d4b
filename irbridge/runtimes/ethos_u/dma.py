"""Runs DMA transfers: copies of up to three dimensions, whose rows an Ethos-U85 can also select by index."""

from __future__ import annotations

import numpy as np

from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.ir import Array
from irbridge.runtimes.ethos_u.machine import Machine
from irbridge.runtimes.ethos_u.memory import Region, Window

_INDEX = np.dtype("<i4")


def transfer(m: Machine) -> None:
    r = m.registers
    modes = [r.mode(f"DMA0_{side}_REGION.dimensions") for side in ("SRC", "DST")[: 1 if m.is_u85 else 2]]
    dimensions = int(max(modes)[0])
    shape = r["DMA0_SIZE1"] if dimensions > 2 else 1, r["DMA0_SIZE0"] if dimensions > 1 else 1, r["DMA0_LEN"]
    if not all(shape):
        raise UnsupportedError("it transfers nothing, and what the NPU then does is not established")
    regions = [_region(m, side) for side in ("SRC", "DST")]
    windows = [_window(m, side, shape) for side in ("SRC", "DST")]
    indexed = [m.is_u85 and r[f"DMA0_{side}_REGION.indexed"] for side in ("SRC", "DST")]
    if not any(indexed):
        return regions[0].copy(windows[0], regions[1], windows[1])
    for (plane, row), index in np.ndenumerate(_indices(m, shape[0], shape[1])):
        source, target = (
            Window.dense(each.offset + plane * each.strides[0] + int(index if by else row) * each.strides[1], shape[2])
            for each, by in zip(windows, indexed)
        )
        regions[0].copy(source, regions[1], target)
    return None


def _region(m: Machine, side: str) -> Region:
    name = f"DMA0_{side}_REGION"
    return m.internal if m.registers[f"{name}.internal"] else m.region(m.registers[name])


def _window(m: Machine, side: str, shape: tuple[int, int, int]) -> Window:
    r, (planes, rows, length) = m.registers, shape
    if m.is_u85:
        row_stride = r[f"DMA0_{side}_STRIDE0"] if rows > 1 or r[f"DMA0_{side}_REGION.indexed"] else 0
        plane_stride = r[f"DMA0_{side}_STRIDE1"] if planes > 1 else 0
    else:
        mode = r.mode(f"DMA0_{side}_REGION.dimensions")
        row_stride = length + (r["DMA0_SKIP0"] if mode != "1D" else 0)
        plane_stride = length * rows + r["DMA0_SKIP1"] if mode == "3D" else row_stride * rows
    return Window(
        offset=r[f"DMA0_{side}"], dtype=np.dtype(np.uint8), shape=shape, strides=(plane_stride, row_stride, 1)
    )


def _indices(m: Machine, planes: int, rows: int) -> Array:
    r = m.registers
    plane_stride = rows * _INDEX.itemsize + (r["DMA0_IDX_SKIP1"] if planes > 1 else 0)
    window = Window(offset=r["DMA0_IDX"], dtype=_INDEX, shape=(planes, rows), strides=(plane_stride, _INDEX.itemsize))
    indices = m.region(r["DMA0_IDX_REGION"]).read(window).copy()
    if len(beyond := indices[(indices < 0) | (indices > r["DMA0_IDX_MAX"])]):
        raise InvalidModelError(f"the index {beyond[0]} lies outside 0 to {r['DMA0_IDX_MAX']}")
    return indices
