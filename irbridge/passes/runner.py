"""Runs a list of passes over a model. `pipeline.py` holds the list.

IRBRIDGE_VALIDATE=1 checks the graph's invariants as it was read and after each pass.
IRBRIDGE_DUMP=FOLDER writes the graph there as text at the same moments, one numbered file each.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from irbridge.errors import Problem
from irbridge.ir import Graph, Model, Op
from irbridge.ir.validator import BrokenGraphError, validate_model
from irbridge.lowering.target import Target
from irbridge.options import WriteOptions

if TYPE_CHECKING:
    from irbridge.passes.quantizer.observation import Calibration


class Job(NamedTuple):
    """One model on its way to one target: all that a pass's condition and arguments may depend on."""

    model: Model
    target: Target
    options: WriteOptions
    same_format: bool = False
    """The model was read from the target's format."""
    calibrator: Callable[[Model], Calibration] | None = None
    """Gives the samples of `options.calibration`, for the model as it is then."""

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def is_verbatim(self) -> bool:
        """The graph is to be written as it was read, as far as the target allows."""
        return self.same_format and self.target.keeps_own_graphs and not self.options.transforms

    def has(self, *kinds: type[Op]) -> bool:
        return any(isinstance(node.op, kinds) for node in self.graph.walk())


class Pass(NamedTuple):
    """A function that changes the model in place. It returns None, or the problems that end the conversion."""

    name: str
    """`module.function`, under irbridge.passes. The module is imported only when the pass runs."""
    arguments: Callable[[Job], tuple[Any, ...]] = lambda job: (job.model,)
    when: Callable[[Job], object] = lambda job: True
    required: bool = False
    """It runs on a verbatim job too."""

    @property
    def function(self) -> Callable[..., Sequence[Problem] | None]:
        module, _, function = self.name.rpartition(".")
        return getattr(import_module(f"{__package__}.{module}"), function)


class Runner:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._validates = os.environ.get("IRBRIDGE_VALIDATE", "") not in ("", "0")
        self._dump_folder = os.environ.get("IRBRIDGE_DUMP")
        self._dumped = 0
        self._examine("reading")

    def run(self, passes: Iterable[Pass]) -> list[Problem]:
        """Stops at the first pass that has problems, and returns them."""
        job = self.job
        for each in passes:
            if (each.required or not job.is_verbatim) and each.when(job):
                if problems := each.function(*each.arguments(job)):
                    self._dump(each.name)  # A pass that gives up need not leave a valid graph.
                    return list(problems)
                self._examine(each.name)
        return []

    def _examine(self, step: str) -> None:
        self._dump(step)
        if self._validates:
            try:
                validate_model(self.job.model)
            except BrokenGraphError as error:
                raise BrokenGraphError(f"after {step}: {error}") from error

    def _dump(self, step: str) -> None:
        if self._dump_folder:
            from irbridge.ir.printer import format_graph

            file = Path(self._dump_folder, f"{self._dumped:02}-{step}.txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(format_graph(self.job.graph) + "\n", encoding="utf-8")
            self._dumped += 1
