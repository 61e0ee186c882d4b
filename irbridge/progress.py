"""Reports the progress of long work to whoever listens in the current thread. The library itself never prints."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Listener(Protocol):
    def begin(self, label: str, total: int) -> None: ...

    def advance(self, amount: int) -> None: ...


_listener: ContextVar[Listener | None] = ContextVar("irbridge_progress", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def begin(label: str, total: int) -> None:
    if listener := _listener.get():
        listener.begin(label, total)


def advance(amount: int) -> None:
    if listener := _listener.get():
        listener.advance(amount)
