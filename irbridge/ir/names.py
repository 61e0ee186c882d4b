"""Makes unique names from hints that may be repeated."""

from __future__ import annotations

from collections.abc import Iterable


class UniqueNames:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._next_suffix: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def claim(self, hint: str) -> str:
        """Reserves and returns the hint, with the next free number appended if the hint is taken."""
        name = hint
        while name in self._taken:
            self._next_suffix[hint] = suffix = self._next_suffix.get(hint, 0) + 1
            name = f"{hint}_{suffix}"
        self._taken.add(name)
        return name
