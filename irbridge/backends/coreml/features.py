"""Writes the description of a model's inputs, outputs and states."""

from __future__ import annotations

import re

from irbridge.formats.coreml import types
from irbridge.formats.coreml.description import COLOR_SPACES, Flexibility, image_channels
from irbridge.formats.coreml.schema import Message
from irbridge.ir import DType, Port, Shape, Value
from irbridge.ir.dtypes import FLOAT16, FLOAT32, UINT8

_PIXEL_FORMAT = re.compile(r"FMT_\w+", re.ASCII)


def color_space(port: Port, value: Value) -> int | None:
    """Returns the colour space of a port that was an image in the source, and still has the form of one."""
    space = COLOR_SPACES.get(port.image or "")
    if space == COLOR_SPACES["GRAYSCALE_FLOAT16"] and value.dtype is not FLOAT16:  # As before iOS 16, which refuses it.
        return None
    if space is None or port.image_axis != 1 or value.dtype not in (FLOAT16, FLOAT32) or value.rank != 4:
        return None
    return space if value.shape[:2] == (1, image_channels(space)) else None


def is_pixel_buffer(port: Port, value: Value) -> bool:
    is_marked = _PIXEL_FORMAT.fullmatch(port.image or "") is not None and not port.perm
    return is_marked and UINT8 in (value.dtype, port.original_dtype) and value.rank == 3


def describe_array(array: Message, dtype: DType, shapes: Flexibility) -> None:
    array.dataType = types.ARRAY_CODES[dtype]
    array.shape.extend(shapes.default)
    for low, high in shapes.ranges:
        array.shapeRange.sizeRanges.add(lowerBound=low, upperBound=high)
    for choice in shapes.choices:
        array.enumeratedShapes.shapes.add(shape=choice)


def describe_image(image: Message, space: int, shapes: Flexibility) -> None:
    image.colorSpace = space
    image.height, image.width = shapes.default[-2:] or (0, 0)
    bounds = image.imageSizeRange
    for side, (low, high) in zip((bounds.heightRange, bounds.widthRange), shapes.ranges[-2:]):
        side.lowerBound, side.upperBound = low, high
    for *_, height, width in shapes.choices:
        image.enumeratedSizes.sizes.add(height=height, width=width)


def open_image_sizes(shape: Shape) -> Flexibility:
    """An output image needs a size or a range. So one that has neither gets a default of 1, and no upper bound."""
    ranges = tuple((size, size) if isinstance(size, int) else (1, -1) for size in shape)
    return Flexibility(tuple(low for low, _ in ranges), ranges)


def keep_default_value(array: Message, original: Message, dtype: DType) -> None:
    """Keeps the default value of an optional input. Core ML wants it in the field for the input's type."""
    if field := original.WhichOneof("defaultOptionalValue"):
        if dtype.is_float:
            array.floatDefaultValue = getattr(original, field)
        else:
            array.intDefaultValue = int(getattr(original, field))
