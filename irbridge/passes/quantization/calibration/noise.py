"""The figure of accuracy: an output's signal to noise for each sample and each part, about the output's mean."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from irbridge.ir import Array
from irbridge.ir.loss import OutputLoss, PartLoss, Parts

_TRIMMED = 16
"""The largest of every so many samples is left out of the mean and the usual power, so that it flatters no other."""
_FAINTEST = 0.1
"""A sample with a fainter signal than this share of the usual one, such as silence, is measured against that share."""


class Noise:
    """Compares one output with the float model's, sample by sample."""

    def __init__(self, parts: Parts | None = None, *, is_classifier: bool = False) -> None:
        self._parts, self._is_classifier = parts, is_classifier
        self._bounds = list(pairwise(parts.bounds)) if parts else [(0, 0)]
        self._seen = [_PartNoise() for _ in self._bounds]
        self._equal = self._count = self._same_class = self._rows = 0

    def add(self, got: Array, wanted: Array, label: str = "", counts: Array | None = None) -> None:
        """`counts` marks the elements that matter. Those that are not finite in the float model never do."""
        if got.shape != wanted.shape:  # The size depends on the data, so nothing can be paired.
            got = np.zeros_like(wanted)
        got, wanted = np.nan_to_num(got.astype(np.float64), nan=0, posinf=0, neginf=0), wanted.astype(np.float64)
        counts = np.isfinite(wanted) & (True if counts is None else counts)
        self._equal, self._count = self._equal + int((got == wanted)[counts].sum()), self._count + int(counts.sum())
        for (start, stop), seen in zip(self._bounds, self._seen):
            place = (slice(None),) * self._parts.axis + (slice(start, stop),) if self._parts else ...
            seen.add(got[place][counts[place]], wanted[place][counts[place]], label)
        if self._is_classifier and wanted.size:
            best = [x.reshape(len(x) if x.ndim > 1 else 1, -1).argmax(1) for x in (got, wanted)]
            self._same_class, self._rows = self._same_class + int((best[0] == best[1]).sum()), self._rows + len(best[0])

    @property
    def share(self) -> float:
        """Returns the power of the errors as a share of the signal's, averaged over samples and summed over parts."""
        return sum(float(seen.shares().mean()) for seen in self._seen if seen.labels)

    def loss(self, name: str, is_float: bool) -> OutputLoss:
        if not is_float:
            return OutputLoss(name, None, self._equal / max(self._count, 1))
        shares = [seen.shares() if seen.labels else np.zeros(1) for seen in self._seen]
        worst = max(range(len(shares)), key=lambda part: shares[part].max())
        parts = [
            PartLoss(
                axis=self._parts.axis,
                start=start,
                stop=stop,
                snr_db=decibels(float(np.median(each))),
                worst_snr_db=decibels(float(each.max())),
            )
            for (start, stop), each in zip(self._bounds, shares)
            if self._parts
        ]
        return OutputLoss(
            name=name,
            snr_db=decibels(max(float(np.median(each)) for each in shares)),
            agreement=None,
            worst_snr_db=decibels(float(shares[worst].max())),
            worst_sample=self._seen[worst].labels[int(shares[worst].argmax())] if shares[worst].any() else "",
            top1_agreement=self._same_class / self._rows if self._rows else None,
            parts=tuple(parts),
        )


class _PartNoise:
    def __init__(self) -> None:
        self.labels: list[str] = []
        self._rows: list[tuple[float, ...]] = []

    def add(self, got: Array, wanted: Array, label: str) -> None:
        if wanted.size:
            error = np.square(got - wanted).mean()
            self._rows.append((wanted.size, wanted.mean(), wanted.var(), error, wanted.min(), wanted.max()))
            self.labels.append(label)

    def shares(self) -> Array:
        """Returns the power of each sample's error, as a share of its signal's."""
        sizes, means, variances, errors, lows, highs = np.array(self._rows).T
        left_out = math.ceil(len(means) / _TRIMMED) if len(means) > 2 else 0
        usual = np.argsort(variances + np.square(means))[: len(means) - left_out]
        powers = variances + np.square(means - means[usual].mean())
        floors = powers[usual].mean() * np.maximum(_FAINTEST, 1 / sizes)
        if lows.min() >= 0 and highs.max() <= 1:  # A picture without any object still has scores that could be high.
            floors = np.maximum(floors, np.square(_FAINTEST * highs.max()) / sizes)
        signals = np.maximum(powers, floors)
        signals = np.where(
            signals > 1e-12 * np.square(means), signals, np.square(means)
        )  # A constant has only its size.
        return np.divide(errors, signals, out=np.zeros_like(errors), where=signals > 0)


def decibels(share: float) -> float | None:
    return round(10 * math.log10(1 / share), 2) if share else None
