"""Stores the ranges, defaults and enumerated sizes of named dimensions, for which a format has no place.

The boundary record has them under the names of the Model's fields: "dim_ranges", "dim_defaults" and "dim_choices".
"""

from __future__ import annotations

from typing import Any, NamedTuple

from irbridge.errors import InvalidModelError
from irbridge.formats.boundary_record import KEY, BoundaryRecord


class Flexibility(NamedTuple):
    ranges: dict[str, tuple[int, int | None]]
    defaults: dict[str, int]
    choices: list[dict[str, int]]


def decode_flexibility(record: BoundaryRecord) -> Flexibility:
    extra = record.extra
    try:
        return Flexibility(
            {name: _range(*bounds) for name, bounds in extra.get("dim_ranges", {}).items()},
            _sizes(extra.get("dim_defaults", {})),
            [_sizes(choice) for choice in extra.get("dim_choices", ())],
        )
    except (AttributeError, TypeError, ValueError):
        raise InvalidModelError(f"the metadata entry '{KEY}' has damaged sizes; remove it, or convert again") from None


def _size(given: Any) -> int:
    if type(given) is not int or not 0 <= given < 2**63:
        raise ValueError(given)
    return given


def _range(low: Any, high: Any) -> tuple[int, int | None]:
    if high is not None and _size(high) < _size(low):
        raise ValueError(low, high)
    return _size(low), high


def _sizes(given: Any) -> dict[str, int]:
    return {name: _size(size) for name, size in given.items()}
