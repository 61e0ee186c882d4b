"""Reads picture files as the data of image inputs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from irbridge.errors import Remedy, UsageError, quoted
from irbridge.ir import Array, Model, Port, TensorType, dims
from irbridge.ir.dtypes import INT8

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_CHANNELS = {"RGB": [0, 1, 2], "BGR": [2, 1, 0]}


def is_picture(given: Any) -> bool:
    """Tells whether this is the name of a picture file, or an image of Pillow's."""
    if isinstance(given, str | os.PathLike):
        return os.fspath(given).lower().endswith(SUFFIXES)
    return type(given).__module__.startswith("PIL.")


def picture_for(model: Model, name: str, picture: Any) -> Array:
    """Returns the picture upright, in the input's colours and layout, and scaled and centre-cropped to fit it."""
    from PIL import Image, ImageOps

    found = [(port, x.type) for port, x in zip(model.inputs, model.graph.inputs) if name in (port.name, port.alias)]
    if not found or not found[0][0].image or found[0][1].rank not in (3, 4):
        raise UsageError(
            f"it is a picture, but {quoted(name)} is no image input; convert the model with {Remedy('images')}"
        )
    port, type = found[0]
    try:
        if isinstance(picture, Image.Image):
            image = ImageOps.exif_transpose(picture)
        else:
            with Image.open(picture) as opened:
                image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"cannot read it as a picture: {getattr(error, 'strerror', None) or error}") from None
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to 255.
        image = Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    elif image.mode == "F":
        raise UsageError("the picture holds floats, whose range is not known; save it with 8 bits")
    shape = list((1,) * (4 - type.rank) + type.shape)
    channels = shape.pop(port.image_axis)
    if port.image not in _CHANNELS and channels != 1:
        raise UsageError(f"input {quoted(name)} has the pixel format {quoted(port.image)}; give an array")
    height, width = _size(model, shape[1:], (image.height, image.width))
    image = image.convert("RGBA").convert("RGB" if port.image in _CHANNELS else "L")
    pixels = np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR))
    return _as_input(pixels.reshape(1, height, width, -1), port, type)


def _size(model: Model, wanted: list[dims.Dim], own: tuple[int, int]) -> tuple[int, ...]:
    """Returns the height and width that the input takes and that are nearest to the picture's own."""
    names = dims.symbols_in(wanted)
    choices = [choice for choice in model.dim_choices if choice.keys() >= set(names)]
    if not choices:
        choices = [{}]
        for size, length in zip(wanted, own):
            if name := dims.symbol_name(size):
                low, high = model.dim_ranges.get(name, (1, None))
                choices[0].setdefault(name, min(max(length, low), high or length + low))
    sizes = [dims.fixed_shape(dims.substitute(size, choice) for size in wanted) for choice in choices]
    return min(sizes, key=lambda size: abs(size[0] - own[0]) + abs(size[1] - own[1]))


def _as_input(pixels: Array, port: Port, type: TensorType) -> Array:
    pixels = np.moveaxis(pixels[..., _CHANNELS.get(port.image or "", [0])], 3, port.image_axis)
    pixels = np.ascontiguousarray(pixels.reshape(pixels.shape[4 - type.rank :]))
    return pixels.view(np.int8) if type.dtype is INT8 else pixels  # A format without uint8 keeps the bits.


def files_under(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Lists the files at any depth in the order of their paths, without hidden ones. Links are followed once."""
    if (real := folder.resolve()) in ancestors:
        return
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if not path.name.startswith("."):
            yield from files_under(path, (*ancestors, real)) if path.is_dir() else [path]


def holds_pictures(data: object) -> bool:
    """Tells whether the data is a picture, or a folder or list with some."""
    if isinstance(data, str | os.PathLike) and os.path.isdir(data):
        return any(map(is_picture, files_under(Path(data))))
    return any(map(is_picture, data)) if isinstance(data, list | tuple) else is_picture(data)
