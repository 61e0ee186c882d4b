"""Finds the source nodes that the option `keep_float` names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from irbridge.errors import Remedy, UsageError, printable, quoted
from irbridge.ir import Graph, Model, Node


def exempt_nodes(graph: Graph, patterns: Sequence[str] | None) -> set[Node]:
    if not (tests := [_test(pattern) for pattern in patterns or ()]):
        return set()
    return {node for node in graph.walk() if any(test(node.origin.name) for test in tests)}


def _test(pattern: str) -> Callable[[str], bool]:
    """Only `*` is special, since exporters put brackets into names."""
    escaped = pattern.replace("[", "[[]").replace("?", "[?]")
    return lambda name: fnmatchcase(name, escaped)


def _unmatched(graph: Graph, patterns: Sequence[str]) -> list[str]:
    names = {node.origin.name for node in graph.walk()}
    return [pattern for pattern in patterns if not any(map(_test(pattern), names))]


def check_names(model: Model, patterns: Sequence[str]) -> None:
    """Refuses a pattern that names no node. This runs before any node is merged into another."""
    for pattern in _unmatched(model.graph, patterns):
        near = get_close_matches(pattern, sorted({node.origin.name for node in model.graph.walk()}), cutoff=0.5)
        advice = f"; similar names are {', '.join(map(quoted, near))}" if near else ""
        raise UsageError(
            f"{printable(model.label)}: {Remedy('keep_float')} names {quoted(pattern)}, "
            f"which is no node that computes{advice}"
        )


def warn_of_merged(model: Model, patterns: Sequence[str]) -> None:
    for pattern in _unmatched(model.graph, patterns):
        detail = (
            f"is not kept float, since it was merged into a neighbouring layer; name that in {Remedy('keep_float')}"
        )
        model.note("warning", f"node {quoted(pattern)}", detail)
