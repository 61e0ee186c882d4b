"""Runs the passes that `pipeline.py` names, one at a time.

IRBRIDGE_VALIDATE=1 checks the graph's invariants as it was read and after each pass.
IRBRIDGE_DUMP=FOLDER writes the graph there as text at the same moments, one numbered file each.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeAlias

from irbridge.errors import Problem
from irbridge.ir import Model
from irbridge.ir.validator import BrokenGraphError, validate_model

if TYPE_CHECKING:
    from irbridge.passes.quantization.calibration.observation import Calibration

P = ParamSpec("P")
Pass: TypeAlias = Callable[P, Sequence[Problem] | None]
"""A pass changes the model in place. It returns None, or the problems that end the conversion."""


@dataclass
class StoppedError(Exception):
    problems: list[Problem]


@dataclass
class Runner:
    model: Model
    _: KW_ONLY
    same_format: bool
    """The model was read from the target's format."""
    as_text: bool
    """The result is to be written in a text form of its format."""
    is_verbatim: bool
    """The graph is to be written as it was read, as far as the target allows."""
    calibrator: Callable[[Model], Calibration] | None
    """Gives the calibration samples for the model as it is then, or drawn ones if the user gave none."""

    def __post_init__(self) -> None:
        self._validates = os.environ.get("IRBRIDGE_VALIDATE", "") not in ("", "0")
        self._dump_folder = os.environ.get("IRBRIDGE_DUMP")
        self._dumped = 0
        self._examine("reading")

    def __call__(self, function: Pass[P], /, *arguments: P.args, **keywords: P.kwargs) -> None:
        """Runs a pass, unless the graph is to be written verbatim."""
        if not self.is_verbatim:
            self.always(function, *arguments, **keywords)

    def always(self, function: Pass[P], /, *arguments: P.args, **keywords: P.kwargs) -> None:
        """Runs a pass without which the graph could not be written. Raises StoppedError if it finds problems."""
        name = f"{function.__module__.removeprefix('irbridge.').removeprefix('passes.')}.{function.__name__}"
        if problems := function(*arguments, **keywords):
            self._dump(name)  # A pass that gives up need not leave a valid graph.
            raise StoppedError(list(problems))
        self._examine(name)

    def _examine(self, step: str) -> None:
        self._dump(step)
        if self._validates:
            try:
                validate_model(self.model)
            except BrokenGraphError as error:
                raise BrokenGraphError(f"after {step}: {error}") from error

    def _dump(self, step: str) -> None:
        if self._dump_folder:
            from irbridge.ir.printer import format_graph

            file = Path(self._dump_folder, f"{self._dumped:02}-{step}.txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(format_graph(self.model.graph) + "\n", encoding="utf-8")
            self._dumped += 1
