"""Parses and checks the options that shape a result's interface: images, names and metadata."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from irbridge.errors import Remedy, UsageError, quoted
from irbridge.options.declaration import check_choice
from irbridge.options.label_files import checked_labels as checked_labels
from irbridge.options.values import parse_assignments

COLORS = {"rgb": "RGB", "bgr": "BGR", "gray": "GRAYSCALE"}
"""Maps what users write to what `Port.image` holds."""


class ImageInput(NamedTuple):
    """Where a field is None, the number of channels decides the colour, and `mean` and `std` give the numbers."""

    color: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


def parse_images(texts: Sequence[str]) -> dict[str, Any]:
    images: dict[str, Any] = {}
    for text in texts:
        name, _, color = text.rpartition("=")
        name, fields = (name, {"color": color}) if name else (text, {})
        if images.setdefault(name, fields) != fields:
            raise ValueError(f"{quoted(name)} is given twice, differently")
    return images


def parse_numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.strip("[]() ").split(",")]
    except ValueError:
        raise ValueError(f"{quoted(text)} is not of the form 0.5 or 0.485,0.456,0.406") from None


def parse_renames(texts: Sequence[str]) -> dict[str, str]:
    return parse_assignments(texts, "old=new", str)


def parse_metadata(texts: Sequence[str]) -> dict[str, str]:
    return parse_assignments(texts, "key=value", str, str.partition)


def checked_images(given: Any) -> dict[str, ImageInput]:
    if not isinstance(given, Mapping):
        raise UsageError(f'images must be a dictionary such as {{"NAME": {{"color": "rgb"}}}}, not {quoted(given)}')
    return {name: _image(name, fields or {}) for name, fields in given.items()}


def _image(name: str, fields: Any) -> ImageInput:
    if not isinstance(fields, Mapping) or not fields.keys() <= set(ImageInput._fields):
        raise UsageError(f"the image {quoted(name)} takes a dictionary of color, mean and std, not {quoted(fields)}")
    color, mean, std = map(fields.get, ImageInput._fields)
    if color is not None:
        check_choice(f"the colour of {quoted(name)}", color := str(color).lower(), list(COLORS))
    return ImageInput(
        color and COLORS[color], None if mean is None else checked_mean(mean), None if std is None else checked_std(std)
    )


def _finite_numbers(given: Any, option: Remedy) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))
    except (TypeError, ValueError):
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise UsageError(f"{option} takes one finite number, or one for each channel, not {quoted(given)}")
    return numbers


def checked_mean(given: Any) -> tuple[float, ...]:
    return _finite_numbers(given, Remedy("mean"))


def checked_std(given: Any) -> tuple[float, ...]:
    if min(numbers := _finite_numbers(given, Remedy("std"))) <= 0:
        raise UsageError(f"{Remedy('std')} must be positive, since the pixels are divided by it")
    return numbers


def checked_renames(given: Any) -> dict[str, str]:
    renames = _texts(given, Remedy("rename"))
    for old in (old for old, new in renames.items() if not new):
        raise UsageError(f"{Remedy('rename')} gives {quoted(old)} an empty name")
    return renames


def checked_metadata(given: Any) -> dict[str, str]:
    entries = _texts(given, Remedy("metadata"))
    for key in (key for key in entries if not key or key.startswith("irbridge.")):
        raise UsageError(f"the metadata key {quoted(key)} is empty, or one of irbridge's own 'irbridge.*'")
    return entries


def _texts(given: Any, option: Remedy) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise UsageError(f"{option} takes a dictionary of strings, not {quoted(given)}")
    return {_text(key, f"a key of {option}"): _text(item, f"a value of {option}") for key, item in given.items()}


def _text(given: Any, what: str) -> str:
    if not isinstance(given, str) or given.encode(errors="replace").decode() != given:
        raise UsageError(f"{what} must be a string of valid Unicode, not {quoted(given)}")
    return str(given)


def checked_capacity(given: Any) -> int:
    if isinstance(given, bool) or not (hasattr(given, "__index__") and 0 < given <= 2**24):
        raise UsageError(f"{Remedy('kv_cache')} must be a number of tokens from 1 to {2**24}, not {quoted(given)}")
    return operator.index(given)
