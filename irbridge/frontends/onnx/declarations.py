"""Reads the types that a model declares for its values."""

from __future__ import annotations

from collections.abc import Callable

from irbridge.errors import InvalidModelError, Remedy, quoted
from irbridge.formats.onnx.element_types import DTYPES, FOREIGN_NAMES
from irbridge.formats.onnx.protos import Message
from irbridge.ir import Dim, DType, Shape, dtypes

_NAMES_OF_NO_SIZE = ("", "?")
"""Exporters write "?" for sizes that have nothing to do with each other."""


def checked_text(text: str | bytes) -> str:
    """Protobuf hands out a string field that is not UTF-8 as bytes."""
    if isinstance(text, bytes):
        raise InvalidModelError(f"the text {quoted(text)} is not valid UTF-8")
    return text


def checked_name(name: str | bytes) -> str:
    """Checks the name of a value. The empty name is reserved for operands that are left out."""
    if not name:
        raise InvalidModelError("an input or an initializer has no name")
    return checked_text(name)


def declared_dtype(type: Message) -> DType:
    return DTYPES.get(type.tensor_type.elem_type, dtypes.UNKNOWN)


def size_name(dim: Message) -> str | None:
    return None if dim.dim_param in _NAMES_OF_NO_SIZE else checked_text(dim.dim_param)


def declared_shape(type: Message, open_size: Callable[[int, str | None], Dim]) -> Shape | None:
    """Returns the shape, or None if it is unranked. `open_size(axis, name)` gives each size that is not fixed."""
    if not type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else open_size(axis, size_name(dim))
        for axis, dim in enumerate(type.tensor_type.shape.dim)
    )


def why_unknown(name: str, type: Message) -> str:
    """Explains why nothing can be computed from an input for which the IR has no type."""
    kind, code = type.WhichOneof("value"), type.tensor_type.elem_type
    if kind is None or (kind == "tensor_type" and code <= 0):
        raise InvalidModelError(f"input {quoted(name)} has no type")
    if code in DTYPES:
        return f"input {quoted(name)} has no declared rank; give its shape with {Remedy('shapes')}"
    what = FOREIGN_NAMES.get(code, code) if kind == "tensor_type" else kind.removesuffix("_type").replace("_", " ")
    return f"input {quoted(name)} has the type {what}, and only numeric tensors are supported"
