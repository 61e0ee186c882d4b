"""A model's interface, size and operators, as plain data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from irbridge.ir import Model, Port, Value
from irbridge.ir.dtypes import UNKNOWN


class PortSummary(NamedTuple):
    """An input, output or state. A size is an integer or the text of an expression; an unknown shape is None.

    Where the port stands for a float as `scale * (value - zero_point)`, those two are set.
    """

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None
    scale: float | None = None
    zero_point: int | None = None
    image: str | None = None
    """The colour layout of a port that is an image."""

    def to_dict(self) -> dict[str, Any]:
        known = {key: item for key, item in self._asdict().items() if item is not None}
        return known | {"shape": None if self.shape is None else list(self.shape)}


class ModelSummary(NamedTuple):
    name: str
    format: str
    version: str
    size: int
    """The bytes of its files; 0 for a model in memory."""
    inputs: tuple[PortSummary, ...]
    outputs: tuple[PortSummary, ...]
    states: tuple[PortSummary, ...]
    operators: Mapping[str, int]
    """By the format's own names."""

    def to_dict(self) -> dict[str, Any]:
        ports = {side: [port.to_dict() for port in getattr(self, side)] for side in ("inputs", "outputs", "states")}
        return self._asdict() | ports | {"operators": dict(self.operators)}


def size_on_disk(paths: Iterable[Path]) -> int:
    files = {file.absolute() for path in paths for file in (path.rglob("*") if path.is_dir() else [path])}
    return sum(file.stat().st_size for file in files if file.is_file())


def _port(port: Port, value: Value) -> PortSummary:
    shape = None if value.dtype is UNKNOWN else tuple(n if isinstance(n, int) else str(n) for n in value.shape)
    return PortSummary(port.name, value.dtype.name, shape, *(port.quantization or ()))._replace(image=port.image)


def summarize(model: Model) -> ModelSummary:
    graph = model.graph
    inputs, outputs = tuple(map(_port, model.inputs, graph.inputs)), tuple(map(_port, model.outputs, graph.outputs))
    states = tuple(_port(Port(state.name), x) for state, x in zip(model.states, graph.inputs[len(inputs) :]))
    size, operators = size_on_disk(model.files), dict(sorted(model.operators.items()))
    return ModelSummary(model.label, model.format, model.version, size, inputs, outputs, states, operators)
