"""Run a model on its format's own runtime where that is installed, else on our evaluator."""

from __future__ import annotations

from typing import Any, NamedTuple

from irbridge.driver.formats import FORMATS
from irbridge.driver.running import evaluate_model, state_arrays
from irbridge.ir import Array, Model

EVALUATOR = "irbridge's evaluator"


class Outcome(NamedTuple):
    runtime: str
    results: list[Array]
    """The outputs, and then the new states."""
    warning: str | None = None


def run_anywhere(source: Any, model: Model, inputs: list[Array]) -> Outcome:
    """`source` is what the model was read from, or None if only the evaluator may run it.

    Runtimes hide state, so a stateful model is evaluated, and twice: the second call shows whether it remembers.
    """
    warning, own = None, FORMATS[model.format].runtime if model.format in FORMATS else None
    if own and not model.states and own.accepts(source, model):
        try:
            return Outcome(own.title, own.run(source, model, inputs))
        except Exception as error:  # The runtimes' exceptions share no base class.
            warning = f"{own.title} could not run {model.label}: {' '.join(str(error).split())[:300]}"
    return Outcome(EVALUATOR, evaluate_model(model, inputs + warmed_states(model, inputs)), warning)


def warmed_states(model: Model, inputs: list[Array]) -> list[Array]:
    """The states after one call."""
    return evaluate_model(model, inputs + state_arrays(model, {}))[len(model.outputs) :] if model.states else []
