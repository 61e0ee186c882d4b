"""Reads the samples of a model's inputs that a user gives, from files or from Python, one at a time."""

from __future__ import annotations

import operator
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from irbridge.driver.pictures import SUFFIXES, files_under, is_picture, picture_for
from irbridge.driver.running import input_arrays, read_arrays
from irbridge.errors import UsageError, printable, quoted
from irbridge.ir import Array, Graph, Model, Shape
from irbridge.ir.types import shapes_fit
from irbridge.ir.user_arrays import as_array, is_torch_tensor

Sample: TypeAlias = "dict[str, Array]"
_Arrays: TypeAlias = "Mapping[str, Array | _StoredArray]"


def read_samples(model: Model, data: Any) -> Samples:
    """Each sample maps the name of every input, in their order, to an array of that input's type and shape.

    `data` is a file, a folder of files, a dictionary, or any iterable of dictionaries. An array is a stack of samples
    if it has one more axis than its input, or several batches along its first. The arrays beside it that are not
    stacked serve in each sample. Arrays that belong to no input, such as the samples' labels, are not read.
    """
    if isinstance(data, Samples):
        return data
    if isinstance(data, str | os.PathLike):
        is_folder = os.path.isdir(data)
        return Samples(model, _files_in(model, Path(data)) if is_folder else [Path(data)], is_folder)
    if isinstance(data, Mapping | np.ndarray) or is_picture(data) or is_torch_tensor(data):
        return Samples(model, [data], False)
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise UsageError(f"the data is {type(data).__name__}; give a file, a folder, a dictionary, or dictionaries")
    return Samples(model, data, True)


def read_sample(model: Model, data: Any) -> dict[str, Any]:
    """Returns the arrays of one sample by name, not yet checked against the inputs."""
    if isinstance(data, Mapping):
        return {name: picture_for(model, name, x) if is_picture(x) else x for name, x in data.items()}
    if is_picture(data) or Path(data).suffix.lower() == ".npy":
        with _opened(model, data, _label(data, None)) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    return read_arrays(data)


class Samples:
    """Only the current sample is in memory. Errors name the file and the sample."""

    def __init__(self, model: Model, parts: Iterable[Any], is_series: bool) -> None:
        # The interface is copied, since the model may be lowered in place before the samples are read.
        self._model = model.with_graph(Graph(model.graph.inputs, [], []))
        self._parts, self._is_series, self._is_spent = parts, is_series, False
        self.is_repeatable = not isinstance(parts, Iterator)
        """A generator gives its samples only once."""
        self.count = operator.length_hint(parts) or None if self.is_repeatable else None
        """The number of samples is None unless it is known without reading them. A part of a series counts as one."""
        self.is_single = False
        """The data is one sample: no stack, folder or series."""
        if not is_series:
            (part,) = parts
            with _opened(self._model, part, _label(part, None)) as arrays:
                length = _stack_length(self._model, arrays)[0]
            self.count, self.is_single = length or 1, length is None

    def __iter__(self) -> Iterator[Sample]:
        return (sample for _, sample in self.labelled())

    def __length_hint__(self) -> int:
        return self.count or 0

    def labelled(self) -> Iterator[tuple[str, Sample]]:
        """Yields each sample with what messages call it, such as `sample 5 of data.npz`. Samples are counted from 0."""
        if self._is_spent:
            raise UsageError("the data is an iterator that has been used up; give a list, a file or a folder")
        self._is_spent, index = not self.is_repeatable, None
        for index, part in enumerate(self._parts):
            yield from _samples_of(self._model, part, _label(part, index if self._is_series else None))
        if index is None:
            raise UsageError("the data holds no sample")


def _files_in(model: Model, folder: Path) -> list[Path]:
    with _errors_naming(printable(str(folder))):
        files = [file for file in files_under(folder) if file.suffix.lower() in _READERS]
        if any(file.parent == folder and not is_picture(file) for file in files):  # Then subfolders are no classes.
            files = [file for file in files if file.parent == folder]
        if not any(port.image for port in model.inputs):  # The pictures that the arrays were made from are left alone.
            files = [file for file in files if not is_picture(file)] or files
        if not files:
            raise UsageError("the folder holds no sample; a sample's name ends in .npz or .npy, or is a picture's")
    return files


def _label(part: Any, index: int | None) -> str:
    if isinstance(part, str | os.PathLike):
        return printable(os.fspath(part))
    return "the data" if index is None else f"sample {index}"


def _samples_of(model: Model, part: Any, label: str) -> Iterator[tuple[str, Sample]]:
    with _opened(model, part, label) as arrays:
        length, stacked = _stack_length(model, arrays)
        shared = {name: np.asarray(array) for name, array in arrays.items() if name not in stacked}
        rows = {name: iter(arrays[name]) for name in stacked}
        shapes = _input_shapes(model)
        for index in range(length or 1):
            sample = {name: _with_batch_axis(array, shapes.get(name)) for name, array in shared.items()}
            for name, each in rows.items():
                is_batch = len(arrays[name].shape) == len(shapes[name])
                sample[name] = np.stack([next(each) for _ in range(stacked[name])]) if is_batch else next(each)
            try:
                fitting = input_arrays(model, sample)
            except UsageError as error:
                raise UsageError(f"sample {index}: {error}" if length else str(error)) from None
            yield f"sample {index} of {label}" if length else label, dict(zip(model.input_names, fitting))


def _input_shapes(model: Model) -> dict[str, Shape]:
    """Maps each name that an input goes by to its shape."""
    ports = zip(model.inputs, model.graph.inputs)
    return {name: value.shape for port, value in ports for name in (port.name, port.alias) if name is not None}


def _with_batch_axis(array: Array, wanted: Shape | None) -> Array:
    """Adds the batch axis that a single sample was saved without."""
    return array[None] if wanted and array.ndim and shapes_fit(wanted, (1, *array.shape)) else array


def _rows_per_sample(given: tuple[int, ...], wanted: Shape) -> int | None:
    """Returns how much of an array's first axis one sample takes, or None if the array is no stack."""
    if len(given) == len(wanted) + 1:
        return None if given == (1,) else 1  # [1] is how some formats say "scalar".
    if len(given) != len(wanted) or not wanted or not isinstance(batch := wanted[0], int):
        return None
    is_batch_axis = batch == 1 or (batch > 1 and len(wanted) > 1)
    is_stack = is_batch_axis and given[0] > batch and given[0] % batch == 0 and shapes_fit(wanted[1:], given[1:])
    return batch if is_stack else None


def _stack_length(model: Model, arrays: _Arrays) -> tuple[int | None, dict[str, int]]:
    """Returns the number of samples in the arrays that are stacks, and for each of those its rows per sample."""
    shapes = _input_shapes(model)
    stacked = {
        name: rows
        for name, array in arrays.items()
        if name in shapes and (rows := _rows_per_sample(array.shape, shapes[name]))
    }
    lengths = {name: arrays[name].shape[0] // rows for name, rows in stacked.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{length} of {quoted(name)}" for name, length in lengths.items())
        raise UsageError(f"the stacks hold unequal numbers of samples: {listed}")
    if 0 in lengths.values():
        raise UsageError("the stack holds no sample")
    return next(iter(lengths.values()), None), stacked


@contextmanager
def _errors_naming(label: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{label}: {error}") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = printable(str(getattr(error, "strerror", None) or error))
        raise UsageError(f"{label}: cannot read it as arrays: {cause}") from None


@contextmanager
def _opened(model: Model, part: Any, label: str) -> Iterator[_Arrays]:
    with _errors_naming(label):
        if isinstance(part, str | os.PathLike):
            with _READERS.get(Path(part).suffix.lower(), _read_npz)(model, Path(part)) as arrays:
                yield arrays
        elif isinstance(part, Mapping):
            given = read_sample(model, {name: part[key] for name, key in _input_keys(model, part).items()})
            yield {name: as_array(array) for name, array in given.items()}
        elif is_picture(part):
            with _read_picture(model, part) as arrays:
                yield arrays
        elif hasattr(part, "__array__"):
            yield {_only_input(model): as_array(part)}
        else:
            raise UsageError(f"it is {type(part).__name__}, not a dictionary from the inputs' names to arrays")


def _input_keys(model: Model, keys: Iterable[Any]) -> dict[str, Any]:
    """Inputs are under NAME or in/NAME. If there are any of the second kind, only those are inputs.

    Other keys are dropped once every input is found. A state's name is kept, since data for it would have no effect.
    """
    prefixed = {key.removeprefix("in/"): key for key in keys if str(key).startswith("in/")}
    found = prefixed or {key: key for key in keys}
    if all(port.name in found or port.alias in found for port in model.inputs):
        known = {*_input_shapes(model), *model.input_names}
        return {name: key for name, key in found.items() if name in known}
    return found


def _only_input(model: Model) -> str:
    if len(model.inputs) != 1:
        listed = ", ".join(quoted(port.name) for port in model.inputs) or "none"
        raise UsageError(f"it is one array, but the inputs are {listed}; give each by its name, as in an .npz file")
    return model.inputs[0].name


class _StoredArray:
    """Reads an open .npy stream once, either whole or a row at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._is_fortran, self._dtype = read_header(file)
        self._file = file
        if self._dtype.hasobject:
            raise ValueError("it holds Python objects; samples of unequal shapes need a file each, in a folder")

    def _read(self, shape: tuple[int, ...]) -> Array:
        size = prod(shape) * self._dtype.itemsize
        if len(content := self._file.read(size)) < size:
            raise ValueError("it ends too early")
        return np.frombuffer(content, self._dtype).reshape(shape, order="F" if self._is_fortran else "C").copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._read(self.shape)

    def __iter__(self) -> Iterator[Array]:
        if self._is_fortran:
            return iter(self._read(self.shape))
        return (self._read(self.shape[1:]) for _ in range(self.shape[0]))


@contextmanager
def _read_npz(model: Model, path: Path) -> Iterator[_Arrays]:
    with zipfile.ZipFile(path) as archive, ExitStack() as members:
        stored = {member.removesuffix(".npy"): member for member in archive.namelist()}
        keys = _input_keys(model, stored)
        # np.savez(file, samples, labels) calls its arrays arr_0 and arr_1.
        if "arr_0" in keys and keys.keys() <= {"arr_0", "arr_1"} - set(model.input_names):
            keys = {_only_input(model): "arr_0"}
        yield {name: _StoredArray(members.enter_context(archive.open(stored[key]))) for name, key in keys.items()}


@contextmanager
def _read_npy(model: Model, path: Path) -> Iterator[_Arrays]:
    with open(path, "rb") as file:
        yield {_only_input(model): _StoredArray(file)}


@contextmanager
def _read_picture(model: Model, picture: Any) -> Iterator[_Arrays]:
    name = _only_input(model)
    yield {name: picture_for(model, name, picture)}


_READERS: dict[str, Callable[[Model, Path], AbstractContextManager[_Arrays]]] = {".npz": _read_npz, ".npy": _read_npy}
"""Maps a suffix to the function that opens such a file's arrays for the model's inputs."""
_READERS.update(dict.fromkeys(SUFFIXES, _read_picture))
