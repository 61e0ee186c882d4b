"""Describes a model's interface, size and operators as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from irbridge.ir import Model, Port, Value
from irbridge.ir.dtypes import UNKNOWN


@dataclass(frozen=True, kw_only=True)
class PortSummary:
    """Describes an input, output or state. A size is an integer or an expression's text; an unknown shape is None.

    Where the port stands for a float as `scale * (value - zero_point)`, those two are set.
    """

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None
    scale: float | None = None
    zero_point: int | None = None
    image: str | None = None
    """A port that is an image has this colour layout."""
    part_of: str | None = None
    axis: int | None = None
    """An output that was split has its former name in `part_of`. Its parts join along this axis, in their order."""

    def to_dict(self) -> dict[str, Any]:
        known = {key: item for key, item in vars(self).items() if item is not None}
        return known | {"shape": None if self.shape is None else list(self.shape)}


@dataclass(frozen=True, kw_only=True)
class ModelSummary:
    name: str
    format: str
    version: str
    size: int
    """Counts the bytes of the model's files, so it is 0 for a model in memory."""
    inputs: tuple[PortSummary, ...]
    outputs: tuple[PortSummary, ...]
    states: tuple[PortSummary, ...]
    operators: Mapping[str, int]
    """Counts the operators by the format's own names."""

    def to_dict(self) -> dict[str, Any]:
        ports = {side: [port.to_dict() for port in getattr(self, side)] for side in ("inputs", "outputs", "states")}
        return vars(self) | ports | {"operators": dict(self.operators)}


def size_on_disk(paths: Iterable[Path]) -> int:
    files = {file.absolute() for path in paths for file in (path.rglob("*") if path.is_dir() else [path])}
    return sum(file.stat().st_size for file in files if file.is_file())


def summarize_port(port: Port, value: Value) -> PortSummary:
    shape = None if value.dtype is UNKNOWN else tuple(n if isinstance(n, int) else str(n) for n in value.shape)
    declared = port.declared_quantization if value.dtype.is_integer and not port.pixels else None
    scale, zero = port.quantization or declared or (None, None)
    whole, axis = port.part_of or (None, None)
    axis = port.perm.index(axis) if port.perm and axis in port.perm else axis
    return PortSummary(
        name=port.name,
        dtype=value.dtype.name,
        shape=shape,
        scale=scale,
        zero_point=zero,
        image=port.image,
        part_of=whole,
        axis=axis,
    )


def _operators(model: Model) -> Mapping[str, int]:
    """The reader counts the whole file. Of a cut graph, only the nodes that are left count."""
    if not any(note.kind == "cut" for note in model.notes):
        return model.operators
    return Counter(operator for _, operator in {node.origin for node in model.graph.walk()} if operator)


def summarize(model: Model) -> ModelSummary:
    states = zip(model.states, model.state_values)
    return ModelSummary(
        name=model.label,
        format=model.format,
        version=model.version,
        size=size_on_disk(model.files),
        inputs=tuple(map(summarize_port, model.inputs, model.graph.inputs)),
        outputs=tuple(map(summarize_port, model.outputs, model.graph.outputs)),
        states=tuple(summarize_port(Port(state.name), x) for state, x in states),
        operators=dict(sorted(_operators(model).items())),
    )
