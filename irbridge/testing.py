"""Assertions for test suites."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from irbridge.api import convert, load
from irbridge.errors import VerificationError
from irbridge.options import READING_KEYWORDS, check_choice
from irbridge.verify.results import Verification
from irbridge.verify.verifier import Side, VerifyOptions, verify_models

__all__ = ["assert_round_trip"]

_SUFFIXES = {
    "onnx": ".onnx",
    "tosa": ".tosa",
    "coreml": ".mlpackage",
    "json": ".json",
    "mil": ".mil",
    "textproto": ".textproto",
}
_OWN_OPTIONS = {"opset": ("onnx", "textproto"), "deployment_target": ("coreml", "mil")}


class _RoundTripError(VerificationError, AssertionError):
    """Test runners count it as a failed assertion."""


def assert_round_trip(
    source: Any,
    via: str | Sequence[str] = "tosa",
    *,
    data: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Verification:
    """Convert through each format of `via` and back to the source's, and compare every step with the source.

    `via` names "onnx", "tosa", "coreml", or the text forms "textproto", "json" and "mil". `options` are those of
    `convert`; they apply to the first step, but `opset` and `deployment_target` to each step of their format.
    A mismatch raises an error that is both an AssertionError and a VerificationError, and names the node.
    """
    __tracebackhide__ = True
    steps = [step.strip() for step in (via.split(",") if isinstance(via, str) else via)]
    for step in steps or [""]:
        check_choice("via", step, tuple(_SUFFIXES))
    reading = {key: options.pop(key) for key in READING_KEYWORDS if key in options}
    by_format = {key: options.pop(key) for key in _OWN_OPTIONS if key in options}
    model = load(source, **reading)
    is_whole = not any(reading.get(key) for key in ("inputs", "outputs", "function"))
    original, current = Side.of(model, source if is_whole else None), model
    steps += [model.format] * (model.format not in ("", steps[-1]))
    with tempfile.TemporaryDirectory() as scratch:
        for index, step in enumerate(steps):
            path = Path(scratch, f"step{index + 1}{_SUFFIXES[step]}")
            own = {key: item for key, item in by_format.items() if step in _OWN_OPTIONS[key]}
            convert(current, path, **(options if index == 0 else {}), **own)
            current = load(path)
            result = verify_models(original, Side(current, path), VerifyOptions(data, seed, rtol, atol))
            if not result.ok:
                error = _RoundTripError(f"after the conversion to {' then '.join(steps[: index + 1])}, {result}")
                error.verification = result
                raise error
    return result
