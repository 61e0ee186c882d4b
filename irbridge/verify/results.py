"""Defines the records in which a verification reports what it found."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple

from irbridge.errors import Remedy, VerificationError, counted, printable, quoted


@dataclass(frozen=True, kw_only=True)
class OutputComparison:
    name: str
    ok: bool
    max_error: float | None = None
    """The largest absolute difference. It and the cosine are None where the two cannot be compared."""
    cosine: float | None = None
    tolerance: str = ""
    problem: str | None = None
    snr_db: float | None = None
    """The ratio of signal to noise of a float output. It is None if there is no noise."""


def worst_of(first: Sequence[OutputComparison], second: Sequence[OutputComparison]) -> list[OutputComparison]:
    """Returns the worse comparison of each output. The first list may be empty, or lack outputs at its end."""

    def badness(output: OutputComparison) -> tuple[bool, bool, float]:
        return not output.ok, output.cosine is not None, output.max_error or 0.0

    return [max(filter(None, pair), key=badness) for pair in zip_longest(first, second)]


@dataclass(frozen=True, kw_only=True)
class Divergence:
    """The first node of model A whose result model B does not reproduce, on the way to an output that differs."""

    node: str
    operator: str
    kind: str
    """This is "step" if the error jumps at this node, or "drift" if it has been growing on the way.

    It is "compiled" for the first node whose command stream gives other values. The errors are then 1 and 0.
    """
    error: float
    input_error: float = 0.0
    """Both are root-mean-square errors relative to the tensor's spread."""
    saved: str | None = None
    """The folder in which the node was saved as a model of its own."""
    earlier: int = 0
    """The number of layers before the node whose errors are beyond the tolerance too, but are not the cause."""


class LayerError(NamedTuple):
    node: str
    error: float


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The verdict on two models. Its truth value tells whether they agree."""

    models: tuple[str, str]
    runtimes: tuple[str, str]
    """The runtime that ran each model."""
    outputs: tuple[OutputComparison, ...]
    first_divergence: Divergence | None = None
    warnings: tuple[str, ...] = ()
    layers: tuple[LayerError, ...] = ()
    """The nodes of A that have a counterpart in B. They are traced on a mismatch, and for a report."""
    tolerance: float = 0.0
    """The approximate relative error that the outputs may have, as a scale for the layers' errors."""
    samples: int = 1
    """The number of samples that were run. The first on which the models differ is the last."""
    lossy: tuple[str, ...] = ()
    """The lossy options, such as "weights=int8", that made only one of the models. They set the tolerance."""

    @classmethod
    def of_functions(cls, results: Mapping[str, Verification]) -> Verification:
        """Joins the verdicts on several functions. Its layers and divergence are those of the first that fails."""
        return replace(
            min(results.values(), key=bool),
            outputs=tuple(replace(y, name=f"{name}: {y.name}") for name, each in results.items() for y in each.outputs),
            warnings=tuple(f"{name}: {warning}" for name, each in results.items() for warning in each.warnings),
            samples=sum(each.samples for each in results.values()),
        )

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def raise_for_mismatch(self) -> None:
        if not self.ok:
            error = VerificationError(str(self))
            error.verification = self
            raise error

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "models": list(self.models),
            "runtimes": list(self.runtimes),
            "outputs": [_plain(asdict(output)) for output in self.outputs],
            "first_divergence": self.first_divergence and _plain(asdict(self.first_divergence)),
            "warnings": list(self.warnings),
            "layers": [_plain(layer._asdict()) for layer in self.layers],
            "tolerance": self.tolerance,
            "samples": self.samples,
            "lossy": list(self.lossy),
        }

    def __str__(self) -> str:
        sides = [f"{model} (run on {runtime})" for model, runtime in zip(self.models, self.runtimes)]
        verdict = f"agree on {counted(self.samples, 'sample')}" if self.ok else "DIFFER"
        lines = [f"{sides[0]} and {sides[1]} {verdict}"]
        if self.lossy:
            given = " and ".join(str(Remedy(*option.split("=", 1))) for option in self.lossy)
            lines.append(f"  one was made with {given}, so the error may be {self.tolerance:.0%} of an output's spread")
        shown = sorted(self.outputs, key=lambda output: output.ok)[:20] if len(self.outputs) > 20 else self.outputs
        lines += [f"  {_output_line(output, bool(self.lossy))}" for output in shown]
        lines += [f"  ... and {len(self.outputs) - len(shown)} more outputs"] * (len(shown) < len(self.outputs))
        lines += [f"  {line}" for line in divergence_lines(self.first_divergence)]
        return "\n".join(map(printable, lines + [f"  warning: {warning}" for warning in self.warnings]))


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity and no NaN."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields.items()}


def _output_line(output: OutputComparison, shows_loss: bool) -> str:
    facts = [] if output.max_error is None else [f"largest error {output.max_error:.3g}"]
    facts += [] if output.cosine is None else [f"cosine {output.cosine:.6f}"]
    facts += [f"signal to noise {output.snr_db:.1f} dB"] if shows_loss and output.snr_db is not None else []
    verdict = "ok" if output.ok else f"differs: {output.problem}"
    return f"{output.name}: {', '.join([*facts, verdict])}"


def divergence_lines(found: Divergence | None) -> list[str]:
    if found is None:
        return []
    kind = "a wrong step" if found.kind == "step" else "drift that has built up, so no one node is at fault"
    operator = f" ({found.operator})" if found.operator else ""
    if found.kind == "compiled":
        return [f"first divergence: node {quoted(found.node)}{operator}, which Vela compiles wrongly"]
    earlier = f"before it, the error of {counted(found.earlier, 'layer')} is beyond the tolerance too"
    return [
        f"first divergence: node {quoted(found.node)}{operator}",
        f"{kind}: the relative error is {found.input_error:.2g} before the node and {found.error:.2g} after it",
        *[f"{earlier}, but that is rounding that has added up, or reaches no output that differs"]
        * bool(found.earlier),
        f"the node and its inputs are saved in {found.saved}"
        if found.saved
        else f"to save the node as a small model with its inputs, pass {Remedy('save_divergence', 'FOLDER')}",
    ]
