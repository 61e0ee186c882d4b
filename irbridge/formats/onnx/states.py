"""In ONNX, a state is a trailing input whose initializer is the initial value, and a trailing output.

The boundary record pairs them under its key "states", as a list of `StatePair._asdict()`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from irbridge.errors import InvalidModelError
from irbridge.formats.boundary_record import KEY, BoundaryRecord


class StatePair(NamedTuple):
    """A state's own name, and the names of its input and its output in the file."""

    name: str
    input: str
    output: str
    zeros: bool = False
    """The state had no initial value of its own, and the initializer holds zeros."""


def encode_states(pairs: Sequence[StatePair]) -> dict[str, Any]:
    """Returns the pairs as keyword arguments for `boundary_record.encode`."""
    return {"states": [pair._asdict() for pair in pairs]}


def decode_states(record: BoundaryRecord) -> list[StatePair]:
    try:
        pairs = [StatePair(**fields) for fields in record.extra.get("states", ())]
        "".join(name for pair in pairs for name in pair[:3]).encode()
    except (TypeError, ValueError):
        raise InvalidModelError(f"the metadata entry '{KEY}' has damaged states; remove it, or convert again") from None
    return pairs
