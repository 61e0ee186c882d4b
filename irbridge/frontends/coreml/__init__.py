"""Reads Core ML programs: packages, compiled bundles and MIL text."""

from __future__ import annotations

from irbridge.frontends.coreml.reader import read
from irbridge.frontends.coreml.registry import RULES

__all__ = ["operator_names", "read"]


def operator_names() -> list[str]:
    """The MIL operations that are read."""
    return sorted(RULES)
