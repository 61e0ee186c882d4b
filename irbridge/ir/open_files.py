"""Gives everything that holds a file open an owner, which closes it at a known time.

Windows can neither delete nor replace an open file, so closing one cannot be left to the garbage collector. The owner
is the innermost `with OpenFiles():` block of the thread, which spares every reader from passing one along.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Protocol, Self
from weakref import WeakSet


class Closable(Protocol):
    def close(self) -> None: ...


class OpenFiles:
    """Owns what is opened inside its `with` block, and closes all of it when the block ends."""

    def __init__(self) -> None:
        self._members: WeakSet[Closable] = WeakSet()

    def __enter__(self) -> Self:
        self._token = _owner.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _owner.reset(self._token)
        self.close()

    def close(self) -> None:
        for member in list(self._members):
            member.close()

    def hand_over(self) -> OpenFiles:
        """Moves what has been opened so far to a new owner, which outlives the block."""
        heir = OpenFiles()
        heir._members, self._members = self._members, heir._members
        return heir


_owner: ContextVar[OpenFiles | None] = ContextVar("irbridge_open_files", default=None)


def close_with_owner(member: Closable) -> None:
    """Has the current owner call `member.close()`, possibly more than once. It does not keep the member alive."""
    if owner := _owner.get():
        owner._members.add(member)
