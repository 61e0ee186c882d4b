"""The ONNX reader."""

from __future__ import annotations

from irbridge.frontends.onnx.reader import read
from irbridge.frontends.onnx.registry import RULES, load_extended_rules

__all__ = ["operator_names", "read"]


def operator_names() -> list[str]:
    """Those with a rule. One outside the standard domain has its domain as a prefix."""
    load_extended_rules()
    return sorted(f"{domain}.{operator}" if domain else operator for domain, operator in RULES)
