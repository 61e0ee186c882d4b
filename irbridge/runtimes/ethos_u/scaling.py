"""Multiplies by fixed-point scales with each of the NPU's rounding modes, and reads the per-channel scales."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from irbridge.errors import InvalidModelError
from irbridge.ir import Array
from irbridge.runtimes.ethos_u.machine import Machine

_ENTRY_BYTES = 10
"""Each channel has a bias, a multiplier and a byte of shift. The first two share 9 bytes, or 8 on an Ethos-U85."""


@dataclass(frozen=True, kw_only=True)
class Scale:
    """Stands for `multiplier / 2**shift`. Both may be arrays."""

    multiplier: Any
    shift: Any
    rounding: str
    early_shift: int = 0
    """Double rounding acts as if the value had been shifted left by this much first, as TFLite's addition does."""

    def applied(self, x: Array) -> Array:
        """With double rounding, the product is rounded half up to 31 bits fewer, and then half away from zero."""
        multiplier, shift = np.asarray(self.multiplier, np.int64), np.asarray(self.shift, np.int64)
        if not shift.any() and (multiplier == 1).all():
            return x
        largest = max(int(x.max()), -int(x.min())) * int(multiplier.max()) + (1 << int(shift.max())) // 2
        if (largest + (1 << 30)) >> 63 or shift.max() > 62:  # Python's own integers have no limit.
            x, multiplier, shift = (each.astype(object) for each in (x, multiplier, shift))
        product, step = x * multiplier, 1 << shift
        if self.rounding == "DOUBLE":
            first_half = (shift > 31 - self.early_shift) * ((1 << 30) >> self.early_shift)
            product = product + step // 2 + np.where(product < 0, -first_half, first_half)
        elif self.rounding == "NATURAL":
            product = product + step // 2
        elif self.rounding == "AWAY_FROM_ZERO":
            product = product + (step - (product < 0)) // 2
        elif self.rounding == "TO_ZERO":
            product = product + (step - 1) * (product < 0)
        product = product >> shift
        return product if product.dtype != object else np.clip(product, -(1 << 62), 1 << 62).astype(np.int64)


def output_rounding(m: Machine) -> str:
    return m.registers.mode("OFM_SCALE.rounding" if m.is_u85 else "OFM_PRECISION.rounding")


def register_scale(m: Machine, name: str) -> Scale:
    r = m.registers
    if m.is_u85:
        return Scale(
            multiplier=r[name],
            shift=r[f"{name}.shift"],
            rounding=r.mode(f"{name}.rounding"),
            early_shift=r[f"{name}.early_shift"],
        )
    return Scale(multiplier=r[name], shift=r[f"{name}.shift"], rounding=output_rounding(m))


def channel_scales(m: Machine, depth: int) -> tuple[Array, Scale]:
    """Returns the bias and the scale of each output channel. The cores of an Ethos-U65 take the channels in turn."""
    streams = 1 if m.is_u85 else m.accelerator.weight_streams
    entries = np.empty((depth, _ENTRY_BYTES), np.uint8)
    for index in range(min(streams, depth)):
        data, own = m.stream_bytes("SCALE", index), entries[index::streams]
        if len(data) < own.size:
            raise InvalidModelError(f"its stream of scales has {len(data)} bytes, where {own.size} are needed")
        own[...] = np.frombuffer(data, np.uint8, own.size).reshape(own.shape)
    bias_bytes, scale_bytes = (
        (5, 4) if not m.is_u85 else (4, 4) if m.registers.mode("ACC_FORMAT") == "INT32" else (6, 2)
    )
    bias, multiplier = _numbers(entries[:, :bias_bytes]), _numbers(entries[:, bias_bytes : bias_bytes + scale_bytes])
    shift = entries[:, bias_bytes + scale_bytes] & 0x3F
    return wrapped(bias, 8 * bias_bytes), Scale(multiplier=multiplier, shift=shift, rounding=output_rounding(m))


def wrapped(x: Array, bits: int) -> Array:
    """Keeps the low bits of int64 values, as a signed number."""
    return x << 64 - bits >> 64 - bits


def _numbers(columns: Array) -> Array:
    return columns.astype(np.int64) @ (1 << 8 * np.arange(columns.shape[1], dtype=np.int64))
