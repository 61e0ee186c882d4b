"""Turns ONNX's ways to place a sliding window into explicit pads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from irbridge.frontends import formulas
from irbridge.frontends.onnx.registry import Ints
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Shape, dims
from irbridge.ir.types import require
from irbridge.ops.windows import Pads

AUTO_PADS = {mode: mode for mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")} | {"": "NOTSET"}


class Window(NamedTuple):
    strides: Ints
    dilations: Ints
    pads: Pads


def explicit_window(rank: int, pads: Ints | None, strides: Ints | None, dilations: Ints | None) -> Window:
    """Reads the window's attributes as they are given, with their defaults. `rank` counts the spatial axes."""
    pads, strides, dilations = pads or (0,) * 2 * rank, strides or (1,) * rank, dilations or (1,) * rank
    suit = rank > 0 and len(pads) == 2 * rank and len(strides) == len(dilations) == rank
    require(suit, f"the window's attributes do not suit {rank} spatial axes")
    require(min(*strides, *dilations) > 0, "strides and dilations must be positive")
    return Window(strides, dilations, tuple(zip(pads, pads[rank:])))


def halves(total: Dim, smaller_first: bool) -> tuple[Dim, Dim]:
    return (total // 2, total - total // 2) if smaller_first else (total - total // 2, total // 2)


def window(
    spatial: Shape,
    kernel: Sequence[Dim],
    auto_pad: str = "NOTSET",
    pads: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    ceil_mode: int = 0,
) -> Window:
    mode = choice("auto_pad", auto_pad, AUTO_PADS)
    strides, dilations, given = explicit_window(len(spatial), pads, strides, dilations)
    require(len(kernel) == len(spatial), f"the kernel does not suit {len(spatial)} spatial axes")
    spans = [(dims.fixed(size) - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    if mode.startswith("SAME"):
        totals = map(formulas.same_padding, spatial, spans, strides)
        pairs = tuple(halves(total, mode == "SAME_UPPER") for total in totals)
    else:
        pairs = ((0, 0),) * len(spatial) if mode == "VALID" else given
    require(pairs == given or not any(pads or ()), "auto_pad and pads contradict each other")
    if ceil_mode and not mode.startswith("SAME"):
        pairs = tuple(map(_rounded_up, spatial, spans, strides, pairs))
    return Window(strides, dilations, pairs)


def _rounded_up(size: Dim, span: int, stride: int, pads: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
    """More padding makes room for a last, partial window, unless that would start beyond the input."""
    before, after = pads
    allowed = dims.maximum(dims.minimum(stride - 1, span - 1 - after), 0)
    needed = (span - size - before - after) % stride
    if isinstance(needed, int) and isinstance(allowed, int):
        return before, after + (needed if needed <= allowed else 0)
    return before, after + allowed
