"""Runs a model on its format's own runtime where that is installed, else on our evaluator."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from irbridge import ops
from irbridge.driver.formats import FORMATS
from irbridge.driver.running import evaluate_model, state_arrays
from irbridge.ir import Array, Model
from irbridge.ir.open_files import close_with_owner
from irbridge.options import VerifyOptions
from irbridge.runtimes import Call, Runtime
from irbridge.runtimes.ethos_u import EXECUTOR

EVALUATOR = "irbridge's evaluator"
_LONGEST_QUOTE = 400


class Side(NamedTuple):
    model: Model
    source: Any = None
    """The file or object that the format's own runtime may load, if that is the same model."""
    runtime: Runtime | None = None
    """The runtime that takes the place of the format's own."""

    @classmethod
    def of(cls, model: Model, source: Any) -> Side:
        return cls(model, Path(source) if isinstance(source, str | os.PathLike) else source)


class RefusedError(Exception):
    """A runtime refused a model, and not for want of something that the format allows."""


class Session:
    """Loads one model once. A stateful one is called twice, since the second call shows whether it remembers."""

    def __init__(self, side: Side, options: VerifyOptions) -> None:
        self.model, self._source, self._options = side.model, side.source, options
        own = side.runtime or (FORMATS[self.model.format].runtime if self.model.format in FORMATS else None)
        self._runtime = own if own and own.accepts(side.source, side.model) else None
        self._call: Call | None = None
        self._optimized_call: Call | None = None
        self.warning: str | None = None
        close_with_owner(self)

    def close(self) -> None:
        """Drops the loaded model, which may keep its weight file mapped."""
        self._call = self._optimized_call = None

    @property
    def title(self) -> str:
        if self._runtime:
            return self._runtime.title
        return EXECUTOR if is_compiled(self.model) else EVALUATOR

    @cached_property
    def _flaw(self) -> str | None:
        return self._runtime.known_flaw(self.model) if self._runtime else None

    def run(self, inputs: list[Array], *, forgives: bool = False) -> list[Array]:
        """Returns the outputs and the new states. With `forgives`, the evaluator takes over after any refusal."""
        if runtime := self._runtime:
            try:
                self._call = self._call or runtime.load(self._source, self.model, self._options)
                results = self._call(inputs)
            except Exception as error:  # The runtimes' exceptions share no base class.
                cause = " ".join(str(error).split())
                if not (forgives or re.search(runtime.lacks, cause)):
                    raise RefusedError(
                        f"{runtime.title} refuses {self.model.label}: {cause[:_LONGEST_QUOTE]}"
                    ) from error
                self.warning = f"{runtime.title} could not run {self.model.label}: {cause[:_LONGEST_QUOTE]}"
            else:
                # Asked after a call, so that a file which the runtime refuses still fails.
                if not self._flaw:
                    return results + self._hidden_states(inputs, len(results))
                self.warning = f"{runtime.title} cannot judge {self.model.label}: {self._flaw}"
            self._runtime = None
        return evaluate_model(self.model, with_warmed_states(self.model, inputs))

    def _hidden_states(self, inputs: list[Array], shown: int) -> list[Array]:
        """Takes from the evaluator the states that a runtime does not show. Its second call has still used its own."""
        if shown == len(self.model.graph.outputs) or not self.model.states:
            return []
        return evaluate_model(self.model, with_warmed_states(self.model, inputs))[shown:]

    def run_optimized(self, inputs: list[Array]) -> list[Array] | None:
        """Runs the model as `run` does, but with the runtime's default settings.

        None if `run` has those already, or is the evaluator.
        """
        runtime = self._runtime
        if runtime is None or runtime.load_optimized is None:
            return None
        try:
            self._optimized_call = self._optimized_call or runtime.load_optimized(
                self._source, self.model, self._options
            )
            return self._optimized_call(inputs)
        except Exception as error:  # The runtimes' exceptions share no base class.
            cause = " ".join(str(error).split())[:_LONGEST_QUOTE]
            raise RefusedError(
                f"with its default settings, {runtime.title} refuses {self.model.label}: {cause}"
            ) from error


def is_compiled(model: Model) -> bool:
    """Tells whether the model holds a command stream for an NPU, which shows none of its inner tensors."""
    return model.graph.has(ops.Compiled)


def with_warmed_states(model: Model, inputs: list[Array]) -> list[Array]:
    """Returns the inputs, followed by the states after one call."""
    states = evaluate_model(model, inputs + state_arrays(model, {}))[len(model.outputs) :] if model.states else []
    return inputs + states
