"""Runs a graph on the calibration samples, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeAlias

from irbridge.ir import Array, Graph, Model, Value
from irbridge.ir.liveness import remove_dead_nodes

Program: TypeAlias = "Callable[[Sequence[Array]], list[Array]]"


class Calibration(Protocol):
    """Provides the samples, and the fastest way there is to run a graph."""

    def samples(self, activity: str, most: int | None = None) -> Iterator[tuple[str, list[Array]]]:
        """Yields each sample's label and its arrays in the order of the inputs, and reports progress."""

    def initial_states(self) -> list[Array]: ...

    def compiled(self, graph: Graph) -> Program: ...


class Observer(Protocol):
    """Summarises a tensor's values over the samples."""

    def add(self, array: Array) -> None: ...


class Recorder:
    """Computes some values of a graph. States carry over from each sample to the next, as in use."""

    def __init__(self, model: Model, graph: Graph, values: Sequence[Value], calibration: Calibration) -> None:
        """`graph` has the model's inputs and outputs. After the inputs it may have others, which are settings."""
        watched = Graph(graph.inputs, list(graph.nodes), [*values, *graph.outputs[len(model.outputs) :]]).clone()
        remove_dead_nodes(watched)
        self._program, self._count = calibration.compiled(watched), len(values)
        self.states = calibration.initial_states()

    def __call__(self, sample: Sequence[Array], settings: Sequence[Array] = ()) -> list[Array]:
        results = self._program([*sample, *self.states, *settings])
        self.states = results[self._count :]
        return results[: self._count]
