"""The names that MIL allows."""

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
    """The name itself if it is allowed, else a similar one that is. Different names may give the same."""
    name = _FORBIDDEN.sub("_", name)
    if not name or name[0].isdigit():
        return f"var_{name}"
    return f"{name}_" if name in RESERVED else name
