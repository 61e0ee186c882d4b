"""Provides the samples that the quantiser calibrates on, and the runtime that runs them."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from irbridge import progress
from irbridge.driver.drawn_samples import seeded_data
from irbridge.driver.running import state_arrays
from irbridge.driver.samples import read_samples
from irbridge.errors import UnsupportedError, UsageError, quoted
from irbridge.ir import Array, Graph, Model, Port
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.evaluator import evaluate
from irbridge.ir.open_files import close_with_owner
from irbridge.passes.quantization.calibration.observation import Program

_DRAWN_SAMPLES = 2
_SMALLEST_VOCABULARY = 256


class Calibrator:
    """All samples are checked before any is run. Those that can be read only once are kept in a temporary file."""

    def __init__(self, model: Model, data: Any) -> None:
        self._samples, self._states = read_samples(model, data), state_arrays(model, {})
        self._spool: IO[bytes] | None = None if self._samples.is_repeatable else tempfile.TemporaryFile()  # noqa: SIM115
        close_with_owner(self)
        self._labels: list[str] = []
        self._dtypes = [x.dtype.numpy for x in model.input_values]
        for label, sample in self._samples.labelled():
            self._labels.append(label)
            for name, array in sample.items():
                if array.dtype.kind not in "biu" and not (array < np.inf).all():  # A mask may hold minus infinity.
                    raise UsageError(f"{label}: input {quoted(name)} holds NaN or infinity, which has no range")
                if self._spool:
                    np.save(self._spool, array)

    def close(self) -> None:
        if spool := getattr(self, "_spool", None):
            spool.close()

    __del__ = close

    def samples(self, activity: str, most: int | None = None) -> Iterator[tuple[str, list[Array]]]:
        """Fewer than all are taken evenly from among them, unless their order matters to a state."""
        total = len(self._labels)
        count = min(total, most or total)
        step = 1 if self._states else total // count
        progress.begin(activity, count)
        for each in islice(zip(self._labels, self._arrays()), 0, count * step, step):
            yield each
            progress.advance(1)

    def _arrays(self) -> Iterator[list[Array]]:
        if self._spool is None:
            yield from (list(sample.values()) for sample in self._samples)
            return
        self._spool.seek(0)
        for _ in self._labels:
            yield [np.load(self._spool).view(dtype) for dtype in self._dtypes]

    def initial_states(self) -> list[Array]:
        return list(self._states)

    def compiled(self, graph: Graph) -> Program:
        return _Program(graph)


class DrawnSamples(Calibrator):
    """Stands in for the user's samples with seeded ones. Reading them fails where none can be drawn for the model."""

    def __init__(self, model: Model) -> None:
        self._model, self._labels = model, [f"drawn sample {seed}" for seed in range(_DRAWN_SAMPLES)]
        self._states = state_arrays(model, {})

    def _arrays(self) -> Iterator[list[Array]]:
        if any(x.dtype is UNKNOWN for x in self._model.graph.inputs):
            raise UnsupportedError("no samples can be drawn for an input of unknown type")
        for seed in range(_DRAWN_SAMPLES):
            arrays = list(seeded_data(self._model, seed).values())
            yield arrays if seed else list(map(_with_first_tokens, arrays))


def _with_first_tokens(x: Array) -> Array:
    """A vocabulary starts with its special and its commonest tokens, which draw far larger activations than others."""
    if x.dtype.kind != "i" or x.itemsize < 4 or x.max(initial=0) < _SMALLEST_VOCABULARY:
        return x
    return (np.arange(x.size, dtype=x.dtype)[::-1] % _SMALLEST_VOCABULARY).reshape(x.shape)


class _Program:
    """Runs a graph on ONNX Runtime where that can, and else on the evaluator, whose errors name the node."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._session = graph, None
        self._folder = tempfile.TemporaryDirectory(prefix="irbridge-")
        close_with_owner(self)
        if find_spec("onnxruntime"):
            with suppress(Exception):  # The runtime's exceptions share no base class.
                self._session = _session(graph, self._folder.name)

    def close(self) -> None:
        """The session goes first, since it keeps a weight file mapped."""
        self._session = None
        self._folder.cleanup()

    __del__ = close

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self._session:
            try:
                return list(self._session.run(None, {f"in{place}": array for place, array in enumerate(inputs)}))
            except Exception:
                self._session = None
        return evaluate(self._graph, inputs)


def _session(graph: Graph, folder: str) -> Any:
    from irbridge.driver.writing import Output, write_model
    from irbridge.options import WriteOptions
    from irbridge.runtimes.onnx_runtime import open_session

    inputs, outputs = (
        [Port(f"{side}{i}") for i in range(len(ends))] for side, ends in (("in", graph.inputs), ("out", graph.outputs))
    )
    with progress.listening(None):
        output = Output.chosen(Path(folder, "model.onnx"), None)
        write_model(Model(graph.clone(), inputs, outputs), output, WriteOptions())
        return open_session(str(output.path))  # The optimiser stays off, since it would round in ways of its own.
