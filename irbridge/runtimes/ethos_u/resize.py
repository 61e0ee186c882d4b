"""Runs the resize operation of an Ethos-U85."""

from __future__ import annotations

import numpy as np

from irbridge.ir import Array
from irbridge.runtimes.ethos_u.activation import finish
from irbridge.runtimes.ethos_u.feature_maps import load, output_shape
from irbridge.runtimes.ethos_u.machine import Machine
from irbridge.runtimes.ethos_u.scaling import register_scale

_FRACTION_BITS = 16


def resize(m: Machine) -> None:
    """The kernel's registers hold the input's size. A bilinear result is not divided by the sum of its weights."""
    r, shape = m.registers, output_shape(m)
    x = load(m, "IFM", (r.size("KERNEL_HEIGHT"), r.size("KERNEL_WIDTH"), shape[2]))
    for axis, name in enumerate("YX"):
        x = _along(m, x, axis, f"RESIZE_{name}", shape[axis])
    finish(m, register_scale(m, "OFM_SCALE").applied(x << _FRACTION_BITS))


def _along(m: Machine, x: Array, axis: int, name: str, count: int) -> Array:
    r = m.registers
    mode, unit = r.mode("RESIZE"), r.size(f"{name}_SCALE_N")
    step = r[f"{name}_STEP.whole"] * unit + r[f"{name}_STEP.remainder"]
    before, fraction = np.divmod(np.arange(count) * step + r[f"{name}_OFFSET"], unit)
    if mode != "BILINEAR":
        return x.take(before + ((2 * fraction >= unit) & (mode == "NEAREST")), axis, mode="clip")
    weight = fraction.reshape((-1, 1, 1) if axis == 0 else (-1, 1))
    return x.take(before, axis, mode="clip") * (unit - weight) + x.take(before + 1, axis, mode="clip") * weight
