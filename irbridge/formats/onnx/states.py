"""In ONNX, a state is a trailing input whose initializer is the initial value, and a trailing output.

The boundary record pairs them under its key "states", as a list that has the fields of each `StatePair`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from irbridge.errors import InvalidModelError
from irbridge.formats.boundary_record import KEY, BoundaryRecord


@dataclass(frozen=True, kw_only=True)
class StatePair:
    """A state's own name, and the names of its input and its output in the file."""

    name: str
    input: str
    output: str
    zeros: bool = False
    """The state had no initial value of its own, and the initializer holds zeros."""


def encode_states(pairs: Sequence[StatePair]) -> dict[str, Any]:
    """Returns the pairs as keyword arguments for `boundary_record.encode`."""
    return {"states": [asdict(pair) for pair in pairs]}


def decode_states(record: BoundaryRecord) -> list[StatePair]:
    try:
        pairs = [StatePair(**fields) for fields in record.extra.get("states", ())]
        "".join(name for pair in pairs for name in (pair.name, pair.input, pair.output)).encode()
    except (TypeError, ValueError):
        raise InvalidModelError(f"the metadata entry '{KEY}' has damaged states; remove it, or convert again") from None
    return pairs
