"""What a verification finds."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from irbridge.errors import VerificationError, counted, printable, quoted


class OutputComparison(NamedTuple):
    name: str
    ok: bool
    max_error: float | None
    """The largest absolute difference. It and the cosine are None where the two cannot be compared."""
    cosine: float | None
    tolerance: str
    problem: str | None = None


class Divergence(NamedTuple):
    """The first node of model A whose result model B does not reproduce, on the way to an output that differs."""

    node: str
    operator: str
    kind: str
    """"step" if the error jumps at this node, or "drift" if it has been growing on the way."""
    error: float
    input_error: float
    """Both are root-mean-square errors relative to the tensor's spread."""
    saved: str | None = None
    """Where the node was saved as a model of its own."""


class LayerError(NamedTuple):
    node: str
    error: float


class Verification(NamedTuple):
    """It is true if the models agree."""

    models: tuple[str, str]
    runtimes: tuple[str, str]
    """What ran each model."""
    outputs: tuple[OutputComparison, ...]
    first_divergence: Divergence | None = None
    warnings: tuple[str, ...] = ()
    layers: tuple[LayerError, ...] = ()
    """The nodes of A that have a counterpart in B. They are traced on a mismatch, and for an HTML report."""
    tolerance: float = 0.0
    """About the relative error that the outputs may have, to set the layers' errors against."""
    samples: int = 1
    """How many were run. The first on which the models differ is the last."""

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
            "outputs": [_plain(output) for output in self.outputs],
            "first_divergence": self.first_divergence and _plain(self.first_divergence),
            "warnings": list(self.warnings),
            "layers": [_plain(layer) for layer in self.layers],
            "tolerance": self.tolerance,
            "samples": self.samples,
        }

    def __str__(self) -> str:
        sides = [f"{model} (run on {runtime})" for model, runtime in zip(self.models, self.runtimes)]
        verdict = f"agree on {counted(self.samples, 'sample')}" if self.ok else "DIFFER"
        lines = [f"{sides[0]} and {sides[1]} {verdict}"]
        shown = sorted(self.outputs, key=lambda output: output.ok)[:20] if len(self.outputs) > 20 else self.outputs
        lines += [f"  {_output_line(output)}" for output in shown]
        lines += [f"  ... and {len(self.outputs) - len(shown)} more outputs"] * (len(shown) < len(self.outputs))
        lines += [f"  {line}" for line in divergence_lines(self.first_divergence)]
        return "\n".join(map(printable, lines + [f"  warning: {warning}" for warning in self.warnings]))


def _plain(record: Any) -> dict[str, Any]:
    """JSON has no infinity and no NaN."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record._asdict().items()}


def _output_line(output: OutputComparison) -> str:
    facts = [] if output.max_error is None else [f"largest error {output.max_error:.3g}"]
    facts += [] if output.cosine is None else [f"cosine {output.cosine:.6f}"]
    verdict = "ok" if output.ok else f"differs: {output.problem}"
    return f"{output.name}: {', '.join([*facts, verdict])}"


def divergence_lines(found: Divergence | None) -> list[str]:
    if found is None:
        return []
    kind = "a wrong step" if found.kind == "step" else "drift that has built up, not one wrong step"
    operator = f" ({found.operator})" if found.operator else ""
    return [
        f"first divergence: node {quoted(found.node)}{operator}",
        f"{kind}: the relative error is {found.input_error:.2g} before the node and {found.error:.2g} after it",
        f"the node and its inputs are saved in {found.saved}"
        if found.saved
        else "to save the node as a small model with its inputs, pass --save-divergence FOLDER",
    ]
