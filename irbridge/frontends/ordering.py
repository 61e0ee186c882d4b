"""Sorts the nodes of a file into an order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from irbridge.errors import InvalidModelError

_Node = TypeVar("_Node")


def in_dependency_order(
    nodes: Sequence[_Node],
    makers: Mapping[str, int],
    uses: Callable[[_Node], Iterable[str]],
    describe: Callable[[_Node], str],
) -> Iterator[_Node]:
    """Yields the nodes in the file's order, except that one listed too late moves up to before its first user.

    `makers` has the index of the node that makes each name. No node is ever put off, as `graphlib` would do,
    since that could let the read of a variable overtake a write.
    """
    is_done: dict[int, bool] = {}
    for first in range(len(nodes)):
        if first in is_done:
            continue
        is_done[first] = False
        stack = [(first, iter(uses(nodes[first])))]
        while stack:
            index, names = stack[-1]
            for name in names:
                if (maker := makers.get(name)) is None or is_done.get(maker):
                    continue
                if maker in is_done:
                    raise InvalidModelError(
                        f"{describe(nodes[maker])} is part of a cycle: it depends on its own result"
                    )
                is_done[maker] = False
                stack.append((maker, iter(uses(nodes[maker]))))
                break
            else:
                is_done[index] = True
                yield nodes[stack.pop()[0]]
