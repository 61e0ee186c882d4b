"""Converts `Value` messages to and from arrays, strings and plain Python data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irbridge import limits
from irbridge.errors import InvalidModelError
from irbridge.formats.coreml import types
from irbridge.formats.coreml.schema import Message
from irbridge.ir import DType, dtypes
from irbridge.ir.dtypes import Array

_FIELD_TYPES = {"floats": "f4", "doubles": "f8", "ints": "i4", "longInts": "i8", "bools": "?"}


def set_array(value: Message, array: Array, dtype: DType | None = None) -> None:
    """Makes `value` an immediate tensor. Sub-byte types need `dtype`."""
    dtype = dtype or dtypes.of_array(array)
    types.set_tensor_type(value.type, dtype, array.shape)
    set_elements(value, array, dtype)


def set_elements(value: Message, array: Array, dtype: DType) -> None:
    """Stores an array's elements in a value that already has its type."""
    field = types.BY_DTYPE[dtype].field
    holder = getattr(value.immediateValue.tensor, field)
    holder.SetInParent()
    if field == "bytes":
        holder.values = dtypes.pack(array, dtype).tobytes()
    else:
        holder.values.extend(array.astype(_FIELD_TYPES[field], copy=False).reshape(-1).tolist())


def set_string(value: Message, text: str) -> None:
    value.type.tensorType.dataType = types.STRING.code
    value.immediateValue.tensor.strings.values.append(text)


def set_blob(value: Message, dtype: DType, shape: Sequence[int], offset: int, path: str) -> None:
    types.set_tensor_type(value.type, dtype, shape)
    value.blobFileValue.fileName, value.blobFileValue.offset = path, offset


def set_labels(value: Message, labels: Sequence[str] | Sequence[int]) -> None:
    """Makes `value` the list of labels that `classify` takes as `classes`."""
    kind = value.type.listType
    types.set_dimension(kind.length, len(labels))
    for label in labels:
        item = value.immediateValue.list.values.add()
        if isinstance(label, str):
            set_string(item, label)
        else:
            set_array(item, np.array(label, np.int64))
    kind.type.CopyFrom(value.immediateValue.list.values[0].type)


def constant_type(value: Message) -> tuple[types.ElementType, tuple[int, ...]]:
    """Returns the type of a tensor constant. An immediate vector may leave its length to its data."""
    element, sizes = types.read_tensor_type(value.type.tensorType)
    if sizes == (None,) and element.field != "bytes" and value.HasField("immediateValue"):
        return element, (len(getattr(value.immediateValue.tensor, element.field).values),)
    if sizes is None or None in sizes:
        raise InvalidModelError("a constant has no fixed shape")
    shape: Any = sizes
    if math.prod(size or 1 for size in shape) * element.dtype.bits > 8 * limits.MAX_TENSOR_BYTES:
        raise InvalidModelError(f"a constant has the shape {list(shape)}, which is beyond the limit on sizes")
    return element, shape


def read_array(value: Message) -> tuple[DType, Array]:
    """Reads an immediate tensor. Strings come as objects, with the type `dtypes.UNKNOWN`."""
    element, shape = constant_type(value)
    dtype, count, tensor = element.dtype, math.prod(shape), value.immediateValue.tensor
    field = tensor.WhichOneof("value") or element.field
    stored = getattr(tensor, field).values
    if field != element.field and (element is types.STRING or field == "strings"):
        raise InvalidModelError(f"a constant of type {element.text} holds {field}")
    if len(stored) != (needed := dtype.byte_count(count) if field == "bytes" else count):
        unit = "bytes" if field == "bytes" else "values"
        raise InvalidModelError(f"a constant {element.text}{list(shape)} needs {needed} {unit}, but has {len(stored)}")
    if field == "bytes":
        return dtype, dtypes.unpack(np.frombuffer(stored, np.uint8), dtype, count).reshape(shape)
    array = np.array(stored[:], _FIELD_TYPES.get(field, object))
    if array.dtype != dtype.numpy:
        array = _converted(array, element)
    return dtype, array.reshape(shape)


def _converted(array: Array, element: types.ElementType) -> Array:
    dtype = element.dtype
    if dtype.is_float != (array.dtype.kind == "f"):
        raise InvalidModelError(f"a constant of type {element.text} holds {array.dtype} values")
    checked = array.size and not dtype.is_float and dtype is not dtypes.UINT64
    if checked and not dtype.range[0] <= int(array.min()) <= int(array.max()) <= dtype.range[1]:
        raise InvalidModelError(f"a constant holds values outside the range of {element.text}")
    with np.errstate(all="ignore"):
        return array.astype(dtype.numpy)


def read_plain(value: Message) -> Any:
    """Reads an immediate value as Python numbers, strings, lists and tuples. A dictionary is a list of pairs."""
    immediate = value.immediateValue
    match immediate.WhichOneof("value"):
        case "tensor":
            return read_array(value)[1].tolist()
        case "list":
            return [read_plain(item) for item in immediate.list.values]
        case "tuple":
            return tuple(read_plain(item) for item in immediate.tuple.values)
        case "dictionary":
            return [(read_plain(pair.key), read_plain(pair.value)) for pair in immediate.dictionary.values]
    raise InvalidModelError("a value that must be given in place has no data there")
