"""Follows a tensor's elements through the nodes that only pass them on, such as reshapes and casts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from irbridge.ir import Node, Op, Value


def look_through(x: Value, *kinds: type[Op], where: Callable[[Node], object] = bool) -> Value:
    """Goes back along first operands past every op of these kinds (of any, if none is given) that `where` accepts."""
    while x.producer and isinstance(x.producer.op, kinds or Op) and where(x.producer):
        x = x.operands[0]
    return x


def trace_back(x: Value, follow: Callable[[Node], Iterable[Value]]) -> Iterator[Value]:
    """Yields `x`, and once each the values that `follow` leads to from the node that makes a yielded one."""
    pending, seen = [x], {x}
    while pending:
        yield (value := pending.pop())
        fresh = [each for each in dict.fromkeys(follow(value.producer) if value.producer else ()) if each not in seen]
        seen.update(fresh)
        pending += fresh


def trace_uses(
    x: Value, users: Mapping[Value, list[Node]], through: Callable[[Node], object]
) -> Iterator[tuple[Node, Value]]:
    """Yields each node that reads `x` with the value that it reads, and goes on past those that `through` accepts."""
    pending, seen = [x], {x}
    while pending:
        value = pending.pop()
        for node in users.get(value, ()):
            yield node, value
            if through(node) and seen.isdisjoint(node.outputs):
                seen.update(node.outputs)
                pending += node.outputs
