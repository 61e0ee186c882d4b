"""Parses the values of options from the text of flags, and checks them as a caller gives them."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from math import prod
from numbers import Real
from typing import Any

from irbridge.errors import Remedy, UsageError, quoted

_SIZE = r"\d{1,18}"
MOST_CHOICES = 128
"""Core ML takes at most this many enumerated shapes."""


def parse_assignments(
    texts: Sequence[str], example: str, parse: Callable[[str], Any], split: Callable[[str, str], Any] = str.rpartition
) -> dict[str, Any]:
    """Parses texts of the form NAME=VALUE. By default the last "=" counts, since a name may hold one itself."""
    found: dict[str, Any] = {}
    for text in texts:
        name, equals, rest = split(text, "=")
        try:
            if not (name and equals):
                raise ValueError
            value = parse(rest)
        except ValueError:
            raise ValueError(f"{quoted(text)} is not of the form {example}") from None
        if found.setdefault(name, value) != value:
            raise ValueError(f"{quoted(name)} is given twice, differently")
    return found


def _numbers(text: str, pattern: str) -> tuple[int, ...]:
    if not re.fullmatch(pattern, text.replace(" ", "")):
        raise ValueError
    return tuple(map(int, re.findall(r"\d+", text)))


def parse_shapes(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    return parse_assignments(texts, "image=1,3,224,224", lambda text: _numbers(text, rf"({_SIZE}([,x]{_SIZE})*)?"))


def parse_dims(texts: Sequence[str]) -> dict[str, Any]:
    def sizes(text: str) -> tuple[int, int] | frozenset[int]:
        numbers = _numbers(text, rf"{_SIZE}(\.\.{_SIZE}|(,{_SIZE})*)")
        return frozenset(numbers) if "," in text else (numbers[0], numbers[-1])

    return parse_assignments(texts, "batch=1, seq=1..512 or seq=16,32,64", sizes)


def parse_constants(texts: Sequence[str]) -> dict[str, Any]:
    def value(text: str) -> Any:
        if text.lower().endswith(".npy"):
            return text
        return [_literal(item.strip().lower()) for item in text.strip().strip("[]").split(",") if text.strip("[] ")]

    return parse_assignments(texts, "k=5, size=224,224 or mask=mask.npy", value)


def _literal(text: str) -> float:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if re.fullmatch(r"[+-]?\d+", text) else float(text)


def parse_port_map(texts: Sequence[str]) -> dict[str, str]:
    return parse_assignments(texts, "first=second", str)


def parse_names(texts: Sequence[str]) -> list[str]:
    """A comma separates names, unless a backslash precedes it."""
    return [name.replace("\\,", ",") for text in texts for name in re.split(r"(?<!\\),", text) if name]


def checked_shapes(shapes: Mapping[str, Iterable[int]]) -> dict[str, tuple[int, ...]]:
    return {name: checked_sizes(shape, f"the shape of {quoted(name)}") for name, shape in shapes.items()}


def checked_dims(dims: Mapping[str, Any]) -> dict[str, tuple[int, int] | frozenset[int]]:
    """Returns each dimension's set of sizes, or its lower and upper bound, which are equal where it is pinned."""
    bounds: dict[str, tuple[int, int] | frozenset[int]] = {}
    for name, given in dims.items():
        sizes = checked_sizes(given if isinstance(given, Iterable) else (given, given), f"dimension {quoted(name)}")
        if isinstance(given, Set) and sizes:
            bounds[name] = frozenset(sizes)
        elif len(sizes) == 2 and sizes[0] <= sizes[1]:
            bounds[name] = sizes[0], sizes[1]
        else:
            needed = "a size, or a lower and an upper bound in order, or a set of sizes"
            raise UsageError(f"dimension {quoted(name)} needs {needed}")
    if (count := prod(len(sizes) for sizes in bounds.values() if isinstance(sizes, Set))) > MOST_CHOICES:
        raise UsageError(f"{Remedy('dims')} lists {count} combinations, and the limit is {MOST_CHOICES}; use a range")
    return bounds


def checked_sizes(given: Any, what: str) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, given))
    except TypeError:
        raise UsageError(f"{what} must be made of integers, not {quoted(given)}") from None
    if min(sizes, default=0) < 0:
        raise UsageError(f"{what} has a negative size")
    return sizes


def checked_names(given: Iterable[str]) -> tuple[str, ...] | None:
    return tuple(dict.fromkeys([given] if isinstance(given, str) else given)) or None


def checked_block_size(given: Any) -> int:
    if not (hasattr(given, "__index__") and given > 1):
        raise UsageError(f"{Remedy('block_size')} must be a whole number of 2 or more, not {quoted(given)}")
    return operator.index(given)


def checked_decibels(given: Any) -> float:
    if not (isinstance(given, Real) and abs(float(given)) <= 1000):
        raise UsageError(f"{Remedy('min_snr')} must be a number of decibels, not {quoted(given)}")
    return float(given)


def checked_samples(given: Any) -> Any:
    """ONNX Runtime's CalibrationDataReader gives a sample for each call of `get_next`, and then None."""
    return iter(given.get_next, None) if hasattr(given, "get_next") else given


def not_negative(number: Any) -> Any:
    if not number >= 0:
        raise UsageError("a tolerance or seed cannot be negative")
    return number
