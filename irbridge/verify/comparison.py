"""Decides how far two results may differ, given the types that they were computed in."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Model
from irbridge.ir.dtypes import BFLOAT16, FLOAT16
from irbridge.ir.loss import lossy_options
from irbridge.options import VerifyOptions
from irbridge.passes.retyping import types_in
from irbridge.verify.results import OutputComparison

_FLOAT32_SHARE = 1e-3
_LOSSY_NOISE = {
    "quantize=int8": 0.6,
    "quantize=int16": 0.32,
    "weights=int8": 0.15,
    "weights=palette8": 0.15,
    "weights=palette6": 0.5,
    "weights=int4": 0.7,
    "weights=palette4": 0.9,
}
"""The error that each lossy option may explain, relative to an output's spread. An unrelated model has 1 or more."""


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Without `noise`, each element is judged by itself. With it, the root-mean-square error is judged too."""

    rtol: float | None = None
    atol: float | None = None
    noise: float | None = None
    quantised: bool = False
    """Floats are quantised on the way, so an integer result may be a step off."""
    lossy: tuple[str, ...] = ()
    """The lossy options that made only one of the models, and that set `noise`."""

    @classmethod
    def suiting(cls, a: Model, b: Model) -> Tolerance:
        exact = cls.of_arithmetic(a, b)
        if not (lossy := sorted(_lossy_since(a, b) ^ _lossy_since(b, a))):
            return exact
        noise = max(exact.noise or 0, *(_LOSSY_NOISE[option] for option in lossy))
        return replace(exact, noise=noise, lossy=tuple(lossy))

    @classmethod
    def of_arithmetic(cls, *models: Model) -> Tolerance:
        nodes = [node for model in models for node in model.graph.walk()]
        if any(isinstance(n.op, ops.Quantize | ops.DynamicQuantize) and n.inputs[0].const is None for n in nodes):
            return cls(noise=0.15, quantised=True)
        if any(note.kind == "dynamic_range" for model in models for note in model.notes):
            return cls(noise=0.15, quantised=True)  # The runtime quantises where the graph does not.
        return cls.of_floats(*models)

    @classmethod
    def of_floats(cls, *models: Model) -> Tolerance:
        nodes = [node for model in models for node in model.graph.walk()]
        computed = {x.dtype for node in nodes if not node.op.moves_data for x in node.outputs}
        if any(dtype.is_float and dtype.bits <= 8 for dtype in computed):
            return cls(noise=0.15)
        types = computed | {dtype for model in models for dtype in types_in(model.graph)}
        noise = 0.08 if BFLOAT16 in types else 0.03 if FLOAT16 in types else None
        return cls(noise=noise)

    def overridden(self, options: VerifyOptions) -> Tolerance:
        return replace(self, rtol=options.rtol, atol=options.atol)

    def relative(self, model: Model) -> float:
        if self.rtol is not None or self.atol is not None:
            return self.rtol or 0.0
        return self.noise or _FLOAT32_SHARE * any(value.dtype.is_float for value in model.graph.outputs)

    @property
    def rounding(self) -> float:
        """The relative error that one op may add."""
        return 1e-5 if self.noise is None else self.noise / 8


def _lossy_since(other: Model, model: Model) -> set[str]:
    """Older files record no options, but integer arithmetic beside a float model can only come from quantising it."""
    if recorded := _LOSSY_NOISE.keys() & lossy_options(model):
        return recorded
    return {"quantize=int8"} if model.graph.has(ops.Rescale) and _is_float(other) else set()


def _is_float(model: Model) -> bool:
    quantized = (ops.Quantize, ops.DynamicQuantize, ops.Dequantize, ops.Rescale, ops.IntegerConv, ops.IntegerMatMul)
    return not model.graph.has(*quantized) and not any(port.quantization for port in (*model.inputs, *model.outputs))


def spread(values: Array) -> float:
    """Returns the root mean square, without the mean if there are enough values: an offset would hide errors."""
    if not values.size:
        return 0.0
    whole = float(np.sqrt(np.mean(np.square(values))))
    return max(float(values.std()), whole / 16) if values.size > 16 else whole


def _cosine(got: Array, want: Array) -> float | None:
    top = max(np.abs(got).max(initial=0), np.abs(want).max(initial=0))
    if not top:
        return 1.0 if want.size else None
    lengths = np.linalg.norm(got / top) * np.linalg.norm(want / top)
    return float(np.clip((got / top) @ (want / top) / lengths, -1, 1)) if lengths else 0.0


def compare(name: str, got: Array, want: Array, tolerance: Tolerance) -> OutputComparison:
    if got.shape != want.shape:
        return OutputComparison(name=name, ok=False, problem=f"shape {list(got.shape)}, expected {list(want.shape)}")
    is_integer = want.dtype.kind in "biu" or want.dtype.name.startswith(("int", "uint"))
    actual, expected = got.astype(np.float64).reshape(-1), want.astype(np.float64).reshape(-1)
    finite = np.isfinite(actual) & np.isfinite(expected)
    strays = np.count_nonzero(~finite & (actual != expected) & ~(np.isnan(actual) & np.isnan(expected)))
    actual, expected = actual[finite], expected[finite]
    with np.errstate(over="ignore"):
        errors = np.abs(actual - expected)
    if is_integer and got.dtype.kind in "iu":  # float64 cannot tell large integers apart.
        errors = np.maximum(errors, (got.astype(np.int64) != want.astype(np.int64)).reshape(-1))
    rule, problem = _judge(errors, expected, tolerance, is_integer)
    if strays:
        problem = f"{strays} of {want.size} values are infinite or NaN on one side only"
    largest, ratio = float(errors.max(initial=0)), None if is_integer else _decibels(errors, expected)
    return OutputComparison(
        name=name,
        ok=not problem,
        max_error=largest,
        cosine=_cosine(actual, expected),
        tolerance=rule,
        problem=problem,
        snr_db=ratio,
    )


def _decibels(errors: Array, expected: Array) -> float | None:
    with np.errstate(all="ignore"):
        ratio = 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(errors))
    return round(float(ratio), 2) if np.isfinite(ratio) else None


def _judge(errors: Array, expected: Array, tolerance: Tolerance, is_integer: bool) -> tuple[str, str | None]:
    """Returns the rule in words, and a description of how it is broken."""
    # Values that stand for minus infinity, as in a mask, must not set the scale for the others.
    ordinary = np.abs(expected) < 1e30
    top = float(np.abs(expected[ordinary]).max(initial=0))
    if tolerance.rtol is not None or tolerance.atol is not None:
        rtol, atol = tolerance.rtol or 0.0, tolerance.atol or 0.0
    elif is_integer and not tolerance.quantised:
        rtol = atol = 0.0
    elif tolerance.noise is None:
        rtol, atol = _FLOAT32_SHARE, _FLOAT32_SHARE * max(top, 1e-3) / 10
    else:
        rtol, atol = tolerance.noise, max(2 * tolerance.noise * top, float(is_integer and top > 1), 1e-6)
        noise = float(np.sqrt(np.mean(np.square(errors[ordinary])))) if ordinary.any() else 0.0
        limit = max(tolerance.noise * spread(expected[ordinary]), float(is_integer and top > 1), 1e-6)
        if noise > limit:
            return (
                f"root-mean-square error {limit:.3g}",
                f"the root-mean-square error is {noise:.3g}, above {limit:.3g}",
            )
    rule = f"{atol:.3g} + {rtol:.3g} * |expected|" if rtol or atol else "exact"
    count = np.count_nonzero(errors > atol + rtol * np.abs(expected))
    return rule, f"{count} of {errors.size} values are beyond the tolerance ({rule})" if count else None
