"""Pairs the ports of two models, and carries data from one port's convention to the other's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from irbridge.errors import Remedy, UsageError, quoted
from irbridge.ir import Array, Model, Port, Shape, TensorType
from irbridge.ir.dtypes import UINT8, are_integers_of_one_width
from irbridge.ir.model import STARTED_STATE, Pixels
from irbridge.ir.types import inverse_permutation
from irbridge.ops.casts import saturate_to
from irbridge.ops.normalization import softmax


class TypedPort(NamedTuple):
    port: Port
    type: TensorType

    @property
    def original_shape(self) -> Shape:
        shape, perm = self.type.shape, self.port.perm
        return tuple(shape[axis] for axis in inverse_permutation(perm)) if perm and len(perm) == len(shape) else shape

    def _holds_other_bits(self) -> bool:
        original, own = self.port.original_dtype, self.type.dtype
        return original is not None and are_integers_of_one_width(original, own)

    def to_original(self, array: Array) -> Array:
        """Converts this port's data to the type, layout and unit that it had before any conversion."""
        port = self.port
        if port.original_dtype and self._holds_other_bits():
            array = array.astype(self.type.dtype.numpy).view(port.original_dtype.numpy)
        if port.quantization:
            scale, zero_point = port.quantization
            array = ((array.astype(np.float64) - zero_point) * np.float32(scale)).astype(np.float32)
        if port.perm and len(port.perm) == array.ndim:
            array = array.transpose(inverse_permutation(port.perm))
        if port.pixels:
            mean, std = _statistics(port.pixels, array.ndim)
            array = ((array / 255 - mean) / std).astype(np.float32)
            array = np.rint(array) if port.pixels.is_identity else array
        return array

    def from_original(self, array: Array) -> Array:
        port, dtype = self.port, self.type.dtype
        if port.pixels:
            array = with_unit_axes(array, 4)
            mean, std = _statistics(port.pixels, array.ndim)
            array = saturate_to(np.rint((array.astype(np.float64) * std + mean) * 255), UINT8)
        if port.perm and len(port.perm) == array.ndim:
            array = array.transpose(port.perm)
        if port.quantization:
            scale, zero_point = port.quantization
            steps = np.rint(array.astype(np.float32) / np.float32(scale))
            array = saturate_to(steps + zero_point, port.original_dtype or dtype)
        if port.original_dtype and self._holds_other_bits():
            array = array.astype(port.original_dtype.numpy).view(dtype.numpy)
        return with_unit_axes(array, self.type.rank)


def _statistics(pixels: Pixels, rank: int) -> tuple[Array, Array]:
    shape = (-1, *(1,) * min(3 - pixels.axis, rank - 1))
    return np.reshape(pixels.mean, shape), np.reshape(pixels.std, shape)


def comparable(own: TypedPort, other: TypedPort, array: Array) -> Array:
    """Converts an output's data as `to_original` does, and applies any softmax that only the other port has."""
    array = own.to_original(array)
    if other.port.softmax and not own.port.softmax and array.ndim:
        rows = array.reshape(len(array) if array.ndim > 1 and array.size > len(array) else 1, -1)
        return softmax(rows.astype(np.float64), 1).reshape(array.shape).astype(array.dtype)
    return array


def carried(source: TypedPort, target: TypedPort, array: Array) -> Array:
    """Converts the data of one model's input for the other's. Two image inputs get the same picture."""
    if not (source.port.image and target.port.image):
        return target.from_original(source.to_original(array))
    source, target = (each._replace(port=replace(each.port, pixels=_as_is(each.port))) for each in (source, target))
    return target.from_original(in_colours_of(target, source, source.to_original(array)))


def _as_is(port: Port) -> Pixels | None:
    return port.pixels and Pixels(axis=port.pixels.axis, mean=(0.0,), std=(1 / 255,))


def in_colours_of(own: TypedPort, other: TypedPort, array: Array) -> Array:
    """Reverses the channels of an image in its original layout, if one port is RGB and the other BGR."""
    if {own.port.image, other.port.image} != {"RGB", "BGR"} or array.ndim < 3:
        return array
    return np.flip(array, (other.port.pixels.axis if other.port.pixels else 1) - 4)


def is_implied(each: TypedPort) -> bool:
    """Tells whether an output that the other model lacks shows in the probabilities, `unpadded` or other states."""
    return each.port.role == "label" or bool(each.port.counts) or each.port.name == f"state {STARTED_STATE}"


def unpadded(own: TypedPort, array: Array, outputs: Sequence[TypedPort], results: Sequence[Array]) -> Array:
    """Cuts the padding off an output, as the model's own count outputs say."""
    for each, count in zip(outputs, results):
        for name, axis in each.port.counts:
            if name == (own.port.former_name or own.port.name) and 0 <= axis < array.ndim and count.size == 1:
                array = array[(slice(None),) * axis + (slice(int(count.item())),)]
    return array


def as_pixels_allow(own: TypedPort, other: TypedPort, array: Array, seed: int | None) -> Array:
    """Rounds the data to whole pixels, if only the other port takes pixels. With `seed`, it draws new ones."""
    if own.port.pixels or not other.port.pixels:
        return array
    pixels = other.from_original(own.to_original(array))
    if seed is not None:
        pixels = np.random.default_rng(seed).integers(0, 256, list(pixels.shape)).astype(pixels.dtype)
    return own.from_original(other.to_original(pixels)).astype(array.dtype)


def with_unit_axes(array: Array, rank: int) -> Array:
    """Formats differ in leading axes of size 1: a scalar is [1], and an image may lack its batch."""
    while array.ndim > rank and array.shape[0] == 1:
        array = array.reshape(array.shape[1:])
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def inputs_of(model: Model) -> list[TypedPort]:
    return [TypedPort(port, value.type) for port, value in zip(model.inputs, model.graph.inputs)]


def outputs_of(model: Model) -> list[TypedPort]:
    """Each state's new value counts as an output."""
    ports = [*model.outputs, *(Port(f"state {state.name}") for state in model.states)]
    return [TypedPort(port, value.type) for port, value in zip(ports, model.graph.outputs)]


def pair(first: Sequence[TypedPort], second: Sequence[TypedPort], given: Mapping[str, str]) -> list[int | None]:
    """Pairs the first ports with the second: as `given`, then by name, then by position. It returns their indices."""
    found: dict[int, int] = {}
    for index, each in enumerate(first):
        for place, other in enumerate(second):
            if any(given.get(name) in _names(other) for name in _names(each)):
                found[index] = place
    left = [index for index in range(len(first)) if index not in found]
    free = [place for place in range(len(second)) if place not in found.values()]
    names, others = [_original_name(first[i]) for i in left], [_original_name(second[i]) for i in free]
    if names != others and (set(names) <= set(others) or set(others) <= set(names)):
        found |= {index: free[others.index(name)] for index, name in zip(left, names) if name in others}
    else:
        found |= dict(zip(left, free))
    return [found.get(index) for index in range(len(first))]


def _names(each: TypedPort) -> set[str]:
    return {each.port.name, each.port.alias or each.port.name}


def _original_name(each: TypedPort) -> str:
    return each.port.former_name or each.port.name


def pair_inputs(a: Model, b: Model, given: Mapping[str, str]) -> list[int]:
    """Returns the index in A of each input of B."""
    for own, other in given.items():
        sides = ((inputs_of(a), inputs_of(b)), (outputs_of(a), outputs_of(b)))
        if not any(any(own in _names(x) for x in xs) and any(other in _names(y) for y in ys) for xs, ys in sides):
            raise UsageError(
                f"{Remedy('port_map')} pairs {quoted(own)} with {quoted(other)}, "
                "but they are no two inputs or two outputs"
            )
    places = pair(inputs_of(b), inputs_of(a), {other: own for own, other in given.items()})
    if None in places:
        first, second = ([port.name for port in model.inputs] for model in (a, b))
        raise UsageError(f"the models cannot be compared: {a.label} takes {first}, and {b.label} takes {second}")
    return [place for place in places if place is not None]


def too_narrow(side: str, each: TypedPort, model: Model) -> str:
    port = f"{side} {quoted(each.port.name)} of {model.label}"
    return f"{port} is {each.type.dtype} in place of {each.port.original_dtype}, which does not hold these values"


def with_declared_scales(model: Model, other: Model) -> Model:
    """Makes an integer port that declares a scale stand for real numbers, if the other model has those in its place."""
    if not any(port.declared_quantization for port in (*model.inputs, *model.outputs)):
        return model
    model = model.with_graph(model.graph)
    for ports, typed in ((model.inputs, inputs_of), (model.outputs, outputs_of)):
        own, others = typed(model), typed(other)
        for index, (port, place) in enumerate(zip(ports, pair(own, others, {}))):
            if (
                place is not None
                and port.declared_quantization
                and not _is_real(own[index])
                and _is_real(others[place])
            ):
                ports[index] = replace(port, quantization=port.declared_quantization)
    return model


def _is_real(each: TypedPort) -> bool:
    """Says whether the port of the first source held floats."""
    if each.port.pixels:
        return not each.port.pixels.is_identity
    return bool(each.port.quantization) or (each.port.original_dtype or each.type.dtype).is_float
