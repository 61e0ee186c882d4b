"""Notices samples that cannot calibrate a model: one far outside the rest, or an input that never changes."""

from __future__ import annotations

from collections.abc import Sequence, Set

import numpy as np

from irbridge.errors import Placeholder, Remedy, UsageError, quoted
from irbridge.ir import Array, Model, Value

_FAR = 8
"""A sample that is this many times larger than all the ordinary ones costs those three of their bits."""
_RARE = 8
"""At most one in this many samples counts as an outlier. More are a part of the data."""


class SampleSurvey:
    """Observes the range of each float input in each sample."""

    def __init__(self, model: Model) -> None:
        ends = enumerate(zip(model.inputs, model.input_values))
        self._inputs = {place: (port.name, x) for place, (port, x) in ends if x.dtype.is_float}
        self._ranges: dict[int, list[tuple[float, float, str]]] = {place: [] for place in self._inputs}

    def add(self, label: str, sample: Sequence[Array]) -> None:
        for place, ranges in self._ranges.items():
            if sample[place].size:
                ranges.append((float(sample[place].min()), float(sample[place].max()), label))

    def refuse_unusable(self, quantized: Set[Value], masks: Set[Value]) -> None:
        """`quantized` has the values that reach a quantised node, and `masks` those that masks are made from."""
        for place, ranges in self._ranges.items():
            name, x = self._inputs[place]
            if x in masks or x not in quantized or not ranges:
                continue
            for label in (label for low, _, label in ranges if low == -np.inf):
                raise UsageError(f"{label}: input {quoted(name)} holds minus infinity, which has no range")
            if (number := min(low for low, _, _ in ranges)) == max(high for _, high, _ in ranges) and (
                len(ranges) > 1 or x.size != 1
            ):
                frozen = Remedy("constants", {name: Placeholder("VALUE")})
                raise UsageError(
                    f"input {quoted(name)} is {number:g} throughout all samples of {Remedy('calibration')}, so its "
                    f"range is not known; record the values that it has in use, or if it never changes, pass {frozen}"
                )

    def outlier(self, masks: Set[Value]) -> str | None:
        """Describes the largest of the few samples that lie far outside all others, if there are such."""
        for place, ranges in self._ranges.items():
            name, x = self._inputs[place]
            reaches = sorted(((max(-low, high), label) for low, high, label in ranges), reverse=True)
            for count in range(1, max(len(reaches) // _RARE, len(reaches) > 2) + 1) if x not in masks else ():
                if reaches[count - 1][0] > _FAR * reaches[count][0] > 0:
                    others = f"all but {count} of the samples" if count > 1 else "every other sample"
                    reach, label = reaches[0]
                    usual = f"in {others} at most {reaches[count][0]:.3g}"
                    return f"{label}: input {quoted(name)} reaches {reach:.3g}, and {usual}"
        return None
