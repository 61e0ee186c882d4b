"""Checks that two classifiers have the same label for each class, and make the same choice of the best."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irbridge.errors import quoted
from irbridge.ir import Array, Model
from irbridge.passes.interface.labels import distinct_labels

_TIE = 1e-3


def class_order(a: Model, b: Model) -> list[int] | None:
    """Returns each class's index in B, if B has the same distinct labels as A in another order, and else None."""
    places = {label: index for index, label in enumerate(b.labels)}
    if a.labels == b.labels or len(places) != len(b.labels) or sorted(map(repr, a.labels)) != sorted(map(repr, places)):
        return None
    return [places[label] for label in a.labels]


def reordered(probabilities: Array, order: Sequence[int]) -> Array:
    axes = [axis for axis, size in enumerate(probabilities.shape) if size == len(order)]
    return probabilities.take(order, axes[-1]) if axes else probabilities


def renumbered(chosen: Array, order: Sequence[int]) -> Array:
    return np.take(order, chosen, mode="clip").astype(chosen.dtype)


def other_labels(a: Model, b: Model) -> str | None:
    """Describes the first class to which the two models give different labels."""
    pairs = enumerate(zip(distinct_labels(a.labels), distinct_labels(b.labels)))
    differing = (f"class {index} is {quoted(y)}, expected {quoted(x)}" for index, (x, y) in pairs if x != y)
    return next(differing, None)


def wrong_choice(model: Model, results: Sequence[Array]) -> str | None:
    """Describes how the model's label output fails to name its own most probable class."""
    by_role = {port.role: np.ravel(array) for port, array in zip(model.outputs, results)}
    scores, chosen, labels = by_role.get("probabilities"), by_role["label"], model.labels
    if scores is None or not labels or (scores.size, chosen.size) != (len(labels), 1):
        return None
    scores = scores.astype(np.float64)
    classes = np.arange(len(labels)) if isinstance(labels[0], str) else np.array(labels)
    if np.isnan(scores).any() or chosen[0] in classes[np.isclose(scores, scores.max(), _TIE, 0)]:
        return None
    return f"in {model.label} it is not the most probable class, {quoted(labels[scores.argmax()])}"
