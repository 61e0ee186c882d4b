"""Looks up a number for each quantised value: by a table where that is precise enough, else by other means."""

from __future__ import annotations

from functools import reduce

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Value
from irbridge.ir.dtypes import INT8, INT16, INT32
from irbridge.passes.quantization.to_integers import arithmetic
from irbridge.passes.quantization.to_integers.region import Region
from irbridge.passes.quantization.to_integers.scaled import Scaled

_ALL_INT16 = np.arange(1 << 16) + INT16.range[0]
_STEEPEST = INT16.range[1]
"""Neighbouring entries may differ by at most this."""
_INTERVALS, _FRACTIONS = 512, 128
"""A 16-bit Table has this many intervals, and this many inputs within each."""


def look_up(r: Region, quantized: Value, wanted: Array, tolerance: float) -> Scaled:
    """`wanted` has a number within int16's range for each value of the input's type.

    A Table interpolates between 513 entries. Where that misses by more than the tolerance, all entries are stored.
    """
    b, stride = r.b, (1 << 16) // wanted.size
    places = _ALL_INT16[::stride]
    entries = _fitted_entries(places, wanted)
    error = float(np.abs(_interpolated(places, entries) - wanted).max())
    if error <= tolerance and not _is_too_steep(entries):
        index = quantized if stride == 1 else arithmetic.rescale(b, Scaled.of(quantized, 1), np.full(1, stride), INT16)
        return Scaled.of(_table(b, index, entries), 1 / _FRACTIONS, 1 << 22).with_error(error)
    if stride == 1 and not r.constraints.gathers:
        return _by_pieces(b, quantized, wanted, tolerance)
    return Scaled.of(gathered(r, quantized, wanted, INT16), 1).with_error(0.5)


def gathered(r: Region, quantized: Value, wanted: Array, dtype: DType) -> Value:
    """Looks up the rounded entries of `wanted`. Where the target has no gathers, the input must have 8 bits."""
    b = r.b
    if r.constraints.gathers:
        return b.gather(
            b.constant(np.rint(wanted), dtype), b.sub(b.cast(quantized, INT32), quantized.dtype.range[0]), 0
        )
    numbers, total = np.rint(wanted).astype(np.int64), None
    for shift in reversed(range(0, max(int(np.abs(numbers).max()).bit_length() + 1, 1), 8)):
        offset = 0 if total is None else 128  # Only the highest byte has a sign.
        entries = numbers >> shift if total is None else (numbers >> shift & 255) - offset
        byte = Scaled.of(b.apply(ops.Table(), quantized, b.constant(entries, INT8)), 1, zero_point=-offset)
        part = arithmetic.as_int32(b, byte).data
        total = part if total is None else b.add(b.apply(ops.ShiftLeft(), total, 8), part)
    assert total is not None
    return b.cast(total, dtype)


def _by_pieces(b: Builder, quantized: Value, wanted: Array, tolerance: float) -> Scaled:
    """Adds up one Table for all inputs, and a finer one for each run of inputs where that misses.

    A finer table holds what is missing, and is zero at both ends, where inputs outside its run saturate.
    """
    entries = _fitted_entries(_ALL_INT16, wanted)
    for place in range(1, len(entries)):
        entries[place] = np.clip(entries[place], entries[place - 1] - _STEEPEST, entries[place - 1] + _STEEPEST)
    missing, wide = wanted - _interpolated(_ALL_INT16, entries), b.cast(quantized, INT32)
    terms = [_table(b, quantized, entries)]
    while (errors := np.abs(missing)).max() > tolerance:
        start, zoom, fix, unit = _widest_piece(missing, int(np.argmax(errors > tolerance)), tolerance)
        length = (1 << 16) // zoom
        within = b.sub(b.mul(b.clamp(b.sub(wide, int(_ALL_INT16[0]) + start), 0, length), zoom), 1 << 15)
        index = arithmetic.rescale(b, Scaled.of(within, 1), np.ones(1), INT16)
        terms.append(b.apply(ops.ShiftRight(round=True), _table(b, index, fix), unit))
        run = missing[max(start, 0) : start + length]
        added = np.floor(_interpolated(_ALL_INT16[::zoom], fix) * _FRACTIONS / 2**unit + 0.5) / _FRACTIONS
        run -= added[max(-start, 0) :][: len(run)]
    return Scaled.of(reduce(b.add, terms), 1 / _FRACTIONS, (1 << 22) + 256).with_error(float(errors.max()))


def _widest_piece(missing: Array, first: int, tolerance: float) -> tuple[int, int, Array, int]:
    """Returns the start, zoom, entries and extra bits of a finer table that begins just before this input."""
    for zoom in (4, 16, 64, _FRACTIONS):
        step = _FRACTIONS // zoom
        start = first - step
        places = start + np.arange(_INTERVALS * step)
        part = np.where((places >= 0) & (places < len(missing)), missing[np.clip(places, 0, len(missing) - 1)], 0)
        unit = int(np.clip(13 - np.ceil(np.log2(np.abs(part).max())), 0, 7))
        entries = np.clip(np.rint(np.append(part[::step], 0) * 2**unit), -_STEEPEST // 2 + 1, _STEEPEST // 2)
        entries[[0, -2, -1]] = 0
        left = np.abs(part - _interpolated(_ALL_INT16[::zoom], entries) / 2**unit)
        if left[: -2 * step].max() <= tolerance:
            break
    return start, zoom, entries, unit  # With an entry for each input, only a steep jump leaves work for the next.


def _table(b: Builder, index: Value, entries: Array) -> Value:
    return b.apply(ops.Table(), index, b.constant(entries, INT16))


def _interpolated(places: Array, entries: Array) -> Array:
    return ops.Table().evaluate(places.astype(np.int16), entries) / _FRACTIONS


def _is_too_steep(entries: Array) -> bool:
    return bool(np.abs(np.diff(entries)).max() > _STEEPEST)


def _fitted_entries(places: Array, wanted: Array) -> Array:
    """Moving each entry by half of what its chords miss at their middles halves the worst error."""
    knots = np.arange(513) * 128 + INT16.range[0]
    entries = np.interp(knots, places, wanted)
    if wanted.size > knots.size:
        sag = np.interp(knots[:-1] + 64, places, wanted) - (entries[:-1] + entries[1:]) / 2
        entries += (np.append(sag, sag[-1]) + np.append(sag[0], sag)) / 4
    return np.clip(np.rint(entries), *INT16.range)
