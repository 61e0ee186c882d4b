"""Shows a progress bar on a terminal for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from irbridge import progress

PATIENCE = 0.3
"""Work may take this many seconds before a bar appears."""


class _Bar:
    def __init__(self) -> None:
        self._shown = ExitStack()
        self._bar: Any = None
        self._label, self._total, self._done, self._start = "", 0, 0, 0.0

    def begin(self, label: str, total: int) -> None:
        self.close()
        self._label, self._total, self._done, self._start = label, total, 0, time.monotonic()

    def advance(self, amount: int) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif self._done < self._total and time.monotonic() - self._start >= PATIENCE:
            bar = click.progressbar(length=self._total, label=self._label, file=sys.stderr)
            self._bar = self._shown.enter_context(bar)
            self._bar.update(self._done)
        if self._done >= self._total:
            self.close()

    def close(self) -> None:
        self._shown.close()
        self._bar = None


@contextmanager
def progress_shown() -> Iterator[None]:
    with ExitStack() as stack:
        if sys.stderr.isatty():
            bar = _Bar()
            stack.callback(bar.close)
            stack.enter_context(progress.listening(bar))
        yield
