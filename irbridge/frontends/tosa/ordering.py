"""TOSA runs an operator once its inputs exist, so a file may list operators in any order."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from irbridge.errors import InvalidModelError
from irbridge.formats.tosa.schema import Table
from irbridge.frontends.tosa.program import describe


def in_dependency_order(operators: Sequence[Table], variables: Container[str]) -> Iterator[Table]:
    """The file's own order wherever that is possible. A variable is always there, so it orders nothing."""
    makers = {name: i for i, op in enumerate(operators) for name in op["outputs"] if name not in variables}
    is_done: dict[int, bool] = {}
    for first in range(len(operators)):
        if first in is_done:
            continue
        is_done[first] = False
        stack = [(first, iter(operators[first]["inputs"]))]
        while stack:
            index, inputs = stack[-1]
            for name in inputs:
                if (maker := makers.get(name)) is None or is_done.get(maker):
                    continue
                if maker in is_done:
                    raise InvalidModelError(f"{describe(operators[maker])} depends on its own result")
                is_done[maker] = False
                stack.append((maker, iter(operators[maker]["inputs"])))
                break
            else:
                is_done[index] = True
                yield operators[stack.pop()[0]]
