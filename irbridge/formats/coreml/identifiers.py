"""Defines the names that MIL allows."""

from __future__ import annotations

import re

from irbridge.formats.coreml import types

RESERVED = frozenset(
    {"any", "program", "func", "tensor", "list", "dict", "tuple", "state", "true", "false", *types.BY_TEXT}
    | {"pixel_buffer", "tensor_buffer", "BLOBFILE"}
)
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_@]*")
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_]")


def sanitized(name: str) -> str:
    """Returns the name if it is allowed, and otherwise a similar one. Different names may give the same result."""
    name = _FORBIDDEN.sub("_", name)
    if not name or name[0].isdigit():
        return f"var_{name}"
    return f"{name}_" if name in RESERVED else name
