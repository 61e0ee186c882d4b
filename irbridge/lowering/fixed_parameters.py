"""Finds constant parameters that mean the same as computed sizes, since computed ones keep a model off accelerators."""

from __future__ import annotations

from irbridge.ir import Dim, Shape, dims

_PROBE, _MOST_TRIES = 1 << 20, 16


def added_unit_axes(short: Shape, long: Shape) -> tuple[int, ...]:
    """Returns the axes of size 1 by which `long` exceeds `short`, if that is all the difference."""
    axes, matched = [], 0
    for axis, size in enumerate(long):
        if matched < len(short) and size == short[matched]:
            matched += 1
        elif size == 1:
            axes.append(axis)
        else:
            return ()
    return tuple(axes) if matched == len(short) else ()


def python_bounds(whole: Dim, start: Dim, size: Dim, step: int) -> tuple[int, int | None] | None:
    """Returns bounds that give this slice at every size, if they are clamped and count from the end as Python's do.

    One large size suggests them, and the symbolic arithmetic confirms them.
    """
    probes = {name: _PROBE + index for index, name in enumerate(dims.symbols_in([whole, start, size]))}
    length, first, count = dims.fixed_shape(dims.substitute(dim, probes) for dim in (whole, start, size))
    last = first + (count - 1) * step + 1
    begin = first if 2 * first < length else first - length
    stops = range(last, min(last + min(step, _MOST_TRIES), length))
    for stop in (None, *(stop if 2 * stop < length else stop - length for stop in stops)):
        plain_begin = begin if begin >= 0 else whole + begin
        plain_stop = whole if stop is None else stop if stop >= 0 else whole + stop
        unclamped = plain_begin, dims.ceildiv(plain_stop - plain_begin, step)
        if (start, size) in (unclamped, dims.slice_bounds(whole, begin, stop, step)):
            return begin, stop
    return None
