"""Offers assertions for the test suites of irbridge's users."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from irbridge.api import convert
from irbridge.api.keywords import WriteKeywords
from irbridge.api.signatures import takes
from irbridge.api.types import Samples, Source
from irbridge.driver.formats import usual_suffixes
from irbridge.driver.reading import read_whole_model
from irbridge.errors import VerificationError
from irbridge.ir.open_files import OpenFiles
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions, check_choice
from irbridge.verify.results import Verification
from irbridge.verify.verifier import Side, verify_models

__all__ = ["assert_round_trip"]


class _RoundTripError(VerificationError, AssertionError):
    """Test runners count it as a failed assertion."""


@takes(ReadOptions, WriteOptions)
def assert_round_trip(
    source: Source,
    via: str | Sequence[str] = "tosa",
    *,
    data: Samples | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[WriteKeywords],
) -> Verification:
    """Converts through each format of `via` and back to the source's, and compares every step with the source.

    `via` names "onnx", "tosa", "coreml", or the text forms "textproto", "json", "mlir" and "mil". `options` are those
    of `convert`; they apply to the first step, but `opset` and `deployment_target` to each step of their format.
    A mismatch raises an error that is both an AssertionError and a VerificationError, and names the node.
    """
    __tracebackhide__ = True
    steps = [step.strip() for step in (via.split(",") if isinstance(via, str) else via)]
    forms = usual_suffixes()
    for step in steps or [""]:
        check_choice("via", step, tuple(forms))
    given: dict[str, Any] = dict(options)
    reading, checking = ReadOptions.taken_from(given), VerifyOptions(data=data, seed=seed, rtol=rtol, atol=atol)
    owners = {keyword: each.only_for for keyword, each in WriteOptions.declared.items() if each.only_for}
    by_format = {keyword: given.pop(keyword) for keyword in owners if keyword in given}
    with tempfile.TemporaryDirectory() as scratch, OpenFiles():
        model = read_whole_model(source, reading)
        original, current = Side.of(model, source if reading.is_whole else None), model
        steps += [model.format] * (model.format not in ("", steps[-1]))
        for index, step in enumerate(steps):
            format, suffix = forms[step]
            path = Path(scratch, f"step{index + 1}{suffix}")
            own = {keyword: item for keyword, item in by_format.items() if format.name in owners[keyword]}
            convert(current, path, **(given if index == 0 else {}), **own)
            current = read_whole_model(path, ReadOptions())
            result = verify_models(original, Side(current, path), checking)
            if not result.ok:
                error = _RoundTripError(f"after the conversion to {' then '.join(steps[: index + 1])}, {result}")
                error.verification = result
                raise error
    return result
