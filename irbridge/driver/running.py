"""Evaluates a model on named arrays."""

from __future__ import annotations

import os
import warnings
import zipfile
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from irbridge import progress
from irbridge.driver.ranges import beyond_declared_sizes
from irbridge.driver.reading import errors_about
from irbridge.errors import UnsupportedError, UsageError, printable, quoted
from irbridge.formats.destination import Destination
from irbridge.ir import Array, DType, Model, Node, TensorType, dims
from irbridge.ir.dtypes import UNKNOWN, held_exactly
from irbridge.ir.evaluator import Observer, evaluate
from irbridge.ir.types import shapes_fit
from irbridge.ir.user_arrays import as_array
from irbridge.passes import obstacles


def read_arrays(data: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
    """An .npz file holds inputs under NAME or in/NAME. If it has any of the second kind, only those are inputs."""
    if isinstance(data, Mapping):
        return dict(data)
    try:
        with np.lib.npyio.NpzFile(os.fspath(data)) as archive:  # type: ignore[arg-type]
            prefixed = [key for key in archive if key.startswith("in/")]
            return {key.removeprefix("in/"): archive[key] for key in prefixed or archive}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(printable(f"{os.fspath(data)}: cannot read it as an .npz file of arrays: {cause}")) from None


def write_arrays(destination: Destination, arrays: Mapping[str, Array]) -> None:
    """Writes an .npz file. Types that NumPy lacks are widened to ones that hold them exactly."""
    with (
        errors_about(destination.path.name, "write it"),
        destination.single() as file,
        zipfile.ZipFile(file, "w") as npz,
    ):
        for name, array in arrays.items():
            with npz.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                is_native = array.dtype.type.__module__ == "numpy"
                np.lib.format.write_array(entry, array if is_native else array.astype(np.float32))


def _as_dtype(given: Any, dtype: DType, what: str) -> Array:
    if (converted := held_exactly(array := as_array(given), dtype)) is None:
        raise UsageError(f"{what} is {dtype}, which cannot hold the given {array.dtype} values")
    return converted


def fitted(given: Any, type: TensorType, what: str, sizes: dict[str, int]) -> Array:
    """Returns the data in the type of an input. `sizes` gains the dimensions that it fixes."""
    array = _as_dtype(given, type.dtype, what)
    array = array.reshape((1,) * type.rank) if array.size == 1 and {array.ndim, type.rank} == {0, 1} else array
    if not shapes_fit(type.shape, array.shape):
        raise UsageError(f"{what} has shape {list(type.shape)}, but the data has {list(array.shape)}")
    for size, actual in zip(type.shape, array.shape):
        if (name := dims.symbol_name(size)) and sizes.setdefault(name, actual) != actual:
            raise UsageError(f"{what} makes dimension {quoted(name)} {actual}, but it is already {sizes[name]}")
    return array


def input_arrays(model: Model, given: Mapping[str, Any]) -> list[Array]:
    """Returns the data for each input, found by its name or by what its file calls it."""
    unused, arrays, sizes = dict(given), [], dict[str, int]()
    listed = ", ".join(quoted(port.name) for port in model.inputs) or "none"
    for port, value in zip(model.inputs, model.graph.inputs):
        if (name := next((name for name in (port.name, port.alias) if name in unused), None)) is None:
            raise UsageError(f"there is no data for input {quoted(port.name)}; the inputs are {listed}")
        arrays.append(fitted(unused.pop(name), value.type, f"input {quoted(port.name)}", sizes))
    for name in unused:
        raise UsageError(f"there is data for {quoted(name)}, which is no input; the inputs are {listed}")
    return arrays


def state_arrays(model: Model, given: Mapping[str, Any]) -> list[Array]:
    arrays = []
    for state, value in zip(model.states, model.state_values):
        if state.name in given:
            arrays.append(fitted(given[state.name], value.type, f"state {quoted(state.name)}", {}))
        elif state.initial is not None:
            arrays.append(state.initial.array())
        else:
            arrays.append(np.zeros(dims.fixed_shape(value.shape), value.dtype.numpy))
    return arrays


def check_runnable(model: Model) -> None:
    problems = obstacles.unknown_inputs(model) + obstacles.opaque_nodes(model.graph, runnable=False)
    if problems or any(value.dtype is UNKNOWN for value in model.graph.outputs):
        raise UnsupportedError.listing(f"{printable(model.label)} cannot be evaluated", problems)


def evaluate_model(model: Model, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
    """Takes the inputs and the old states, and returns the outputs and the new states."""

    def advance(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> Sequence[Array] | None:
        progress.advance(1)
        return observe(node, operands, results) if observe else None

    check_runnable(model)
    progress.begin(f"Running {printable(model.label)}", len(model.graph.nodes))
    with errors_about(model.label, "run it"):
        return evaluate(model.graph, inputs, observe=advance)


def run_model(model: Model, inputs: Mapping[str, Any], state: MutableMapping[str, Any] | None) -> dict[str, Array]:
    check_runnable(model)
    with errors_about(model.label, "run it"):
        arrays = input_arrays(model, inputs) + state_arrays(model, state or {})
    if cause := beyond_declared_sizes(model, arrays):
        warnings.warn(printable(f"{model.label}: {cause}"), stacklevel=3)
    # Results may be views of weights or of inputs.
    results = [np.array(result, order="C") for result in evaluate_model(model, arrays)]
    if state is not None:
        state.update(zip((each.name for each in model.states), results[len(model.outputs) :]))
    return {port.name: result for port, result in zip(model.outputs, results)}
