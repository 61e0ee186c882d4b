"""Recognises the activation function, and the scales around it, that a table of 256 entries was made from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Op

_FUNCTIONS = (
    ops.Sigmoid(),
    ops.Tanh(),
    ops.HardSwish(),
    ops.Silu(),
    ops.Gelu(),
    ops.HardSigmoid(1 / 6, 0.5),
    ops.Elu(),
)
_ALL_INT8 = np.arange(-128.0, 128)
_FEWEST_LEVELS = 16
"""A table with fewer holds truths or classes, for which a step is no rounding."""
_MOST_MISS, _MOST_USUAL_MISS = 1.0, 0.3
"""Before rounding, the true function misses each entry by up to 0.5 steps, and by 0.25 on average."""


@dataclass(frozen=True, kw_only=True)
class Activation:
    op: Op
    input_scale: float
    input_zp: int
    output_scale: float
    output_zp: int

    def misses(self, table: Array) -> Array:
        steps = self.op.evaluate((_ALL_INT8 - self.input_zp) * self.input_scale) / self.output_scale
        return np.abs(np.clip(steps + self.output_zp, -128, 127) - table)


def activation_of(table: Array, input_zp: int | None) -> Activation | None:
    """Each guess is checked against every entry, so a wrong one is only ever refused."""
    entries = table.astype(np.float64)
    free = (entries > -128) & (entries < 127)
    if len(np.unique(entries[free])) < _FEWEST_LEVELS:
        return None
    with np.errstate(all="ignore"):
        guesses = [_leaky(entries, free, input_zp), *(_search(op, entries, free, input_zp) for op in _FUNCTIONS)]
        judged = [(guess, guess.misses(entries)) for guess in guesses if guess]
    close = [(guess, misses.mean()) for guess, misses in judged if misses.max() <= _MOST_MISS]
    best, usual = min(close, key=lambda item: item[1], default=(None, 0))
    return best if usual <= _MOST_USUAL_MISS else None


def _line(values: Array, wanted: Array) -> tuple[Array, Array, Array]:
    """Fits a line along the last axis by least squares, and returns its gain, its offset and the residual."""
    middle = values.mean(-1)
    centred = values - middle[..., None]
    gain = centred @ wanted / (centred * centred).sum(-1)
    rest = ((gain[..., None] * centred - (wanted - wanted.mean())) ** 2).sum(-1)
    return gain, wanted.mean() - gain * middle, np.where(gain > 0, np.nan_to_num(rest, nan=np.inf), np.inf)


def _fitted(op: Op, scale: float, zero_point: int, entries: Array, free: Array) -> Activation | None:
    values = op.evaluate((_ALL_INT8[free] - zero_point) * scale)
    offset = np.clip(np.rint(_line(values, entries[free])[1]), -128, 127)
    gain = float(values @ (entries[free] - offset) / (values @ values))
    if not 2**-16 < gain < 2**16:
        return None
    return Activation(
        op=op,
        input_scale=float(np.float32(scale)),
        input_zp=zero_point,
        output_scale=float(np.float32(1 / gain)),
        output_zp=int(offset),
    )


def _best_input(op: Op, zero_points: Array, entries: Array, free: Array) -> tuple[float, int]:
    """Returns the input's scale and zero point. For each zero point, a search closes in on the best scale."""
    exponents, rows = np.full(len(zero_points), -4.5), np.arange(len(zero_points))
    for width in 4.5 / 4.0 ** np.arange(6):
        tried = exponents[:, None] + np.linspace(-width, width, 11)
        rest = _line(
            op.evaluate((_ALL_INT8[free] - zero_points[:, None, None]) * 2 ** tried[..., None]), entries[free]
        )[2]
        exponents = tried[rows, rest.argmin(1)]
    best = rest.min(1).argmin()
    return 2 ** exponents[best], int(zero_points[best])


def _search(op: Op, entries: Array, free: Array, known: int | None) -> Activation | None:
    candidates = np.array([known])
    if known is None:
        rough = _best_input(op, np.arange(-128, 128, 8), entries, free)[1]
        candidates = np.arange(max(rough - 8, -128), min(rough + 9, 128))
    return _fitted(op, *_best_input(op, candidates, entries, free), entries, free)


def _leaky(entries: Array, free: Array, known: int | None) -> Activation | None:
    """Fits a leaky ReLU, which has the same shape at every scale and is linear in its slope."""

    def slopes(zero_point: int) -> tuple[float, int, float]:
        x, y = _ALL_INT8[free] - zero_point, entries[free] - entries[zero_point + 128]
        parts = np.stack([np.maximum(x, 0), np.minimum(x, 0)], 1)
        found = np.linalg.lstsq(parts, y, rcond=None)[0]
        return float(((parts @ found - y) ** 2).sum()), zero_point, float(found[1] / found[0])

    _, zero_point, alpha = min(map(slopes, range(-128, 128) if known is None else [known]))
    return _fitted(ops.LeakyRelu(alpha), 1 / 32, zero_point, entries, free) if 0 <= alpha < 1 else None
