"""Lists how protobuf, weight blobs and MIL text spell each element type, and handles `ValueType` messages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from irbridge import limits
from irbridge.errors import InvalidModelError
from irbridge.formats.coreml.schema import Message
from irbridge.ir import DType, dtypes


class ElementType(NamedTuple):
    dtype: DType
    text: str
    code: int
    """The type's code in the protobuf."""
    blob_code: int | None
    field: str
    """The field of a `TensorValue` that holds elements of this type."""


STRING = ElementType(dtypes.UNKNOWN, "string", 2, None, "strings")
_TABLE = (
    STRING,
    ElementType(dtypes.BOOL, "bool", 1, None, "bools"),
    ElementType(dtypes.FLOAT16, "fp16", 10, 1, "bytes"),
    ElementType(dtypes.FLOAT32, "fp32", 11, 2, "floats"),
    ElementType(dtypes.FLOAT64, "fp64", 12, None, "doubles"),
    ElementType(dtypes.BFLOAT16, "bf16", 13, 5, "bytes"),
    ElementType(dtypes.INT8, "int8", 21, 4, "bytes"),
    ElementType(dtypes.INT16, "int16", 22, 6, "ints"),
    ElementType(dtypes.INT32, "int32", 23, 14, "ints"),
    ElementType(dtypes.INT64, "int64", 24, None, "longInts"),
    ElementType(dtypes.INT4, "int4", 25, 8, "bytes"),
    ElementType(dtypes.UINT8, "uint8", 31, 3, "bytes"),
    ElementType(dtypes.UINT16, "uint16", 32, 7, "ints"),
    ElementType(dtypes.UINT32, "uint32", 33, 15, "bytes"),
    ElementType(dtypes.UINT64, "uint64", 34, None, "longInts"),
    ElementType(dtypes.UINT4, "uint4", 35, 11, "bytes"),
    ElementType(dtypes.UINT2, "uint2", 36, 10, "bytes"),
    ElementType(dtypes.UINT1, "uint1", 37, 9, "bytes"),
    ElementType(dtypes.UINT6, "uint6", 38, 13, "bytes"),
    ElementType(dtypes.UINT3, "uint3", 39, 12, "bytes"),
    ElementType(dtypes.FLOAT8E4M3, "fp8e4m3fn", 40, 16, "bytes"),
    ElementType(dtypes.FLOAT8E5M2, "fp8e5m2", 41, 17, "bytes"),
)
BY_DTYPE = {element.dtype: element for element in _TABLE}
BY_TEXT = {element.text: element for element in _TABLE}
BY_CODE = {element.code: element for element in _TABLE}

ARRAY_CODES = {
    dtypes.FLOAT16: 65552,
    dtypes.FLOAT32: 65568,
    dtypes.FLOAT64: 65600,
    dtypes.INT8: 131080,
    dtypes.INT32: 131104,
}
"""The codes of `ArrayFeatureType.dataType`, in a model's description."""

PIXEL_FORMAT = "pixel_buffer"
"""The schema has no pixel buffers, so the text's `pixel_buffer<FORMAT, ...>` is a tensor type with this attribute."""

Sizes = tuple[int | None, ...]


def set_tensor_type(value_type: Message, dtype: DType, shape: Iterable[object]) -> None:
    """Fills a `ValueType`. A size that is not an integer is unknown, and `dtypes.UNKNOWN` stands for strings."""
    tensor = value_type.tensorType
    tensor.dataType = BY_DTYPE[dtype].code
    dimensions = tensor.dimensions
    for size in shape:
        set_dimension(dimensions.add(), size)
    tensor.rank = len(dimensions)


def set_dimension(dimension: Message, size: object) -> None:
    if isinstance(size, int):
        dimension.constant.size = size
    else:
        dimension.unknown.SetInParent()


def size_of(dimension: Message) -> int | None:
    return dimension.constant.size if dimension.HasField("constant") else None


def read_tensor_type(tensor_type: Message) -> tuple[ElementType, Sizes | None]:
    """Returns the element type and the sizes of a `TensorType`. None is an unknown size, or an unknown rank."""
    if (element := BY_CODE.get(tensor_type.dataType)) is None:
        raise InvalidModelError(f"{tensor_type.dataType} is no element type of Core ML")
    rank, dimensions = tensor_type.rank, tensor_type.dimensions
    if rank < 0:
        return element, None
    if rank != len(dimensions):
        raise InvalidModelError(f"a type of rank {rank} has {len(dimensions)} dimensions")
    if rank > limits.MAX_RANK:
        raise InvalidModelError(f"a type has rank {rank}, and the limit is {limits.MAX_RANK}")
    return element, tuple(map(size_of, dimensions)) if rank else ()
