"""Reads the user's samples for comparing two decoders. An input that a sample leaves out is seeded."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from irbridge.driver.running import read_arrays
from irbridge.driver.samples import read_samples
from irbridge.errors import UsageError, quoted
from irbridge.ir import Array, Graph, Model, Port, TensorType, Value, dims


def read_prompts(
    plain: Model, held: Model, places: Mapping[int, int], data: Any, warnings: list[str]
) -> Iterator[dict[int, Array]]:
    """Yields the arrays of each sample, keyed by the index of the input in the model that holds its cache.

    `places` gives the plain model's index for each of those inputs. A sample may use the names of either model.
    """
    if data is None:
        yield {}
        return
    indices = {port.name: index for index, port in enumerate(held.inputs) if index in places}
    indices |= {plain.inputs[place].name: index for index, place in places.items()}
    values = dict(zip(held.input_names, held.graph.inputs)) | dict(zip(plain.input_names, plain.graph.inputs))
    for part in _parts(data):
        names = _names_in(part) or [held.inputs[0].name]
        for name in (name for name in names if name not in values):
            listed = ", ".join(quoted(name) for name in indices)
            raise UsageError(f"there is data for {quoted(name)}, which is no input; a decoder's data may hold {listed}")
        if unused := [quoted(name) for name in names if name not in indices]:
            warning = f"the data for {', '.join(unused[:3])} is not used, since the calls decide the positions and past"
            warnings += [warning] * (warning not in warnings)
        for sample in read_samples(_taking(plain, {name: values[name] for name in names}), part):
            yield {indices[name]: array for name, array in sample.items() if name in indices}


def _parts(data: Any) -> list[Any]:
    if isinstance(data, str | os.PathLike):
        files = sorted(x for x in Path(data).glob("[!.]*") if x.suffix.lower() in (".npz", ".npy"))
        return files or [data]
    is_one = isinstance(data, Mapping | np.ndarray | bytes) or not hasattr(data, "__iter__")
    if not (parts := [data] if is_one else list(data)):
        raise UsageError("the data holds no sample")
    return parts


def _names_in(part: Any) -> list[str]:
    """A bare array has no names, and stands for the tokens."""
    if isinstance(part, str | os.PathLike) and Path(part).suffix.lower() != ".npy":
        return list(read_arrays(part))
    names = [str(name) for name in part] if isinstance(part, Mapping) else []
    return [name.removeprefix("in/") for name in names if name.startswith("in/")] or names


def _taking(model: Model, values: Mapping[str, Value]) -> Model:
    """Returns an interface with only these inputs, whose sizes are open since a text is cut into calls later."""
    types = (
        TensorType(x.dtype, tuple(dims.symbol(f"{name}[{axis}]") for axis in range(x.rank)))
        for name, x in values.items()
    )
    interface = model.with_graph(Graph([Value(type) for type in types], [], []))
    interface.inputs = [Port(name) for name in values]
    return interface
