"""Runs model B with some of its tensors replaced by their counterparts in model A, so that errors do not build up.

Names and layouts do not survive a conversion, so a counterpart is known by its values: a tensor of B that, in some
order of its axes, agrees with an anchor. A few probes of each tensor rule out nearly all pairs at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from irbridge.analysis.reachability import downstream
from irbridge.driver.running import evaluate_model
from irbridge.ir import Array, Model, Node, Value
from irbridge.ops.windows import to_channels_first, to_channels_last
from irbridge.verify.comparison import Tolerance, compare, spread

_PROBES = 512
_MOST_PERMUTED_AXES = 4
_UNRELATED = 0.5
"""A relative error beyond which a tensor is not taken for a faulty counterpart."""


@dataclass(frozen=True, kw_only=True)
class Miss:
    """Describes how the nearest tensor of B differs from an anchor that none agrees with."""

    relative_error: float
    largest_error: float


class Anchor:
    """A tensor of A that is looked for in B. Quantised values agree within `steps`, and floats within `tolerance`."""

    def __init__(self, array: Array, tolerance: Tolerance, steps: int = 0) -> None:
        self.array, self._tolerance, self._steps = array, tolerance, steps
        self.is_matched = False
        self.miss: Miss | None = None
        self._forms = list(_axis_orders(array))
        self._probes = np.stack([_probed(_comparable(form)) for form in self._forms])
        self._spread = max(spread(self._probes[0]), 1.0 if steps else 1e-30)

    def candidates(self, probes: Array) -> Iterator[tuple[float, Array]]:
        """Yields the orders of its axes that lie near a tensor with these probes, each with its relative error."""
        errors = np.sqrt(np.mean(np.square(self._probes - probes), axis=1)) / self._spread
        yield from ((float(error), form) for error, form in zip(errors, self._forms) if error < _UNRELATED)

    def largest_error(self, form: Array, other: Array) -> float:
        first, second = (_comparable(array).reshape(-1) for array in (form, other))
        return float(np.abs(first - second if self._steps else _finite(first) - _finite(second)).max())

    def agrees(self, form: Array, other: Array) -> bool:
        if self._steps:
            return self.largest_error(form, other) <= self._steps
        return compare("", other.reshape(-1), form.reshape(-1), self._tolerance).ok


class Decision(Anchor):
    """The result of a threshold or a rounding. It agrees if it is equal wherever there was no `close` call."""

    def __init__(self, array: Array, close: Array, tolerance: Tolerance) -> None:
        super().__init__(array, tolerance)
        self._spread += np.sqrt(close.mean()) / _UNRELATED  # Each close call may be off by one.
        self._settled = {id(form): ~calls for form, calls in zip(self._forms, _axis_orders(close))}

    def agrees(self, form: Array, other: Array) -> bool:
        settled = self._settled[id(form)].reshape(-1)
        return compare("", other.reshape(-1)[settled], form.reshape(-1)[settled], self._tolerance).ok


def _axis_orders(array: Array) -> Iterator[Array]:
    squeezed = array.squeeze()
    if squeezed.ndim <= _MOST_PERMUTED_AXES:
        return (squeezed.transpose(perm) for perm in permutations(range(squeezed.ndim)))
    return iter([array, *(array.transpose(perm(array.ndim)) for perm in (to_channels_last, to_channels_first))])


def _centred(values: Array) -> Array:
    """Unsigned values are moved by half their range, as a conversion moves them to make them signed."""
    return values.astype(np.int32) - ((values.dtype.kind == "u") << 8 * values.itemsize - 1)


def _comparable(array: Array) -> Array:
    return _centred(array) if _is_quantized(array) else array


def _finite(array: Array) -> Array:
    return np.clip(np.nan_to_num(array.astype(np.float64)), -1e4, 1e4) if array.dtype.kind != "i" else array


def _probed(array: Array) -> Array:
    places = np.random.default_rng(0).integers(0, array.size, _PROBES) if array.size > _PROBES else slice(None)
    return _finite(np.asarray(array.flat[places])).astype(np.float64)


def _is_quantized(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.itemsize <= 2


def _kind(array: Array) -> tuple[int, str]:
    """A counterpart has the same size and sort of element. Quantised values keep their width too."""
    return array.size, f"{array.itemsize}" if _is_quantized(array) else {"b": "b", "i": "i", "u": "i"}.get(
        array.dtype.kind, "f"
    )


def _as_stored(form: Array, view: Array) -> Array:
    """Stores the anchor's values as B's are stored. Floats stay wide, since rounding would make ties of its own."""
    if not _is_quantized(view):
        return form.reshape(view.shape).astype(view.dtype if view.dtype.kind in "iu" else form.dtype, copy=False)
    return (_centred(form) - _centred(np.zeros((), view.dtype))).astype(view.dtype).reshape(view.shape)


def recorded(
    model: Model, inputs: Sequence[Array], wanted: Callable[[Value], object]
) -> tuple[dict[Value, Array], list[Array]]:
    """Runs a model, and returns the wanted tensors that have elements, and its outputs."""
    arrays = {x: array for x, array in zip(model.graph.inputs, inputs) if wanted(x) and array.size}

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        arrays.update((x, array) for x, array in zip(node.outputs, results) if wanted(x) and array.size)

    return arrays, evaluate_model(model, inputs, observe)


def run_anchored(model: Model, inputs: Sequence[Array], anchors: Iterable[Anchor]) -> list[Array]:
    """Returns B's outputs. Each anchor learns whether it has a counterpart, or else what came nearest."""
    by_kind: dict[tuple[int, str], list[Anchor]] = {}
    for anchor in anchors:
        by_kind.setdefault(_kind(anchor.array), []).append(anchor)
    live = downstream(model.graph, model.graph.inputs)

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> list[Array] | None:
        if live.isdisjoint(node.inputs):
            return None
        return [_anchored(array, by_kind.get(_kind(array), ())) for array in results]

    return evaluate_model(model, [_anchored(array, by_kind.get(_kind(array), ())) for array in inputs], observe)


def _anchored(array: Array, anchors: Sequence[Anchor]) -> Array:
    if not anchors:
        return array
    is_quantized = _is_quantized(array)
    # A format without unsigned types holds their bits in the signed ones.
    views = [array, array.view(f"u{array.itemsize}")] if is_quantized and array.dtype.kind == "i" else [array]
    near = [
        (error, anchor, form, view)
        for view in views
        for probes in [_probed(_comparable(view))]
        for anchor in anchors
        for error, form in anchor.candidates(probes)
    ]
    near.sort(key=lambda item: item[0])
    agreeing = [(anchor, form, view) for _, anchor, form, view in near if anchor.agrees(form, view)]
    for anchor, _, _ in agreeing:
        anchor.is_matched = True
    if agreeing:
        _, form, view = min(agreeing, key=lambda item: item[0].largest_error(*item[1:]))
        return _as_stored(form, view).view(array.dtype) if is_quantized else _as_stored(form, view)
    for error, anchor, form, view in near:
        if anchor.miss is None or error < anchor.miss.relative_error:
            anchor.miss = Miss(relative_error=error, largest_error=anchor.largest_error(form, view))
    return array
