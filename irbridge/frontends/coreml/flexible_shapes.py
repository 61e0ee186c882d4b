"""Names the sizes that a program leaves open, and finds their ranges, defaults and enumerated values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.coreml.description import Flexibility
from irbridge.formats.coreml.types import Sizes
from irbridge.ir import Dim, Shape, dims
from irbridge.ir.names import UniqueNames


class Symbols:
    """MIL's unknown sizes are anonymous. Two are one symbol if our record says so, or if all choices agree."""

    def __init__(self, recorded: Mapping[str, Sequence[str | None]]) -> None:
        self._recorded = recorded
        self._names = UniqueNames(name for names in recorded.values() for name in names if name)
        self._symbols: dict[str, Dim] = {}
        self._by_choices: dict[tuple[int, ...], str] = {}
        self._choices: dict[str, tuple[int, ...]] = {}
        self.ranges: dict[str, tuple[int, int | None]] = {}
        self.defaults: dict[str, int] = {}

    def shape(self, stored_name: str, sizes: Sizes, flexibility: Flexibility) -> Shape:
        """Returns an input's shape. An image's record and flexibility may differ in rank, so the ends are aligned."""
        lengths = {len(part) for part in (flexibility.ranges, *flexibility.choices) if part}
        if None in sizes and lengths - {len(sizes)}:
            raise InvalidModelError(f"the flexible shapes of {quoted(stored_name)} do not have its rank, {len(sizes)}")
        recorded = self._recorded.get(stored_name, ())
        default = flexibility.default if len(flexibility.default) == len(sizes) else ()
        return tuple(
            size
            if size is not None
            else self._size(
                recorded[axis - len(sizes)] if len(sizes) - axis <= len(recorded) else None,
                f"{stored_name}_{axis}",
                default[axis] if default else None,
                flexibility.ranges[axis] if flexibility.ranges else None,
                tuple(choice[axis] for choice in flexibility.choices),
            )
            for axis, size in enumerate(sizes)
        )

    def _size(
        self,
        name: str | None,
        hint: str,
        default: int | None,
        bounds: tuple[int, int | None] | None,
        choices: tuple[int, ...],
    ) -> Dim:
        bounds = (min(choices), max(choices)) if choices else bounds
        if bounds and (bounds[0] < 0 or (bounds[1] is not None and bounds[1] < bounds[0])):
            raise InvalidModelError(f"the dimension {quoted(name or hint)} may be from {bounds[0]} to {bounds[1]}")
        if name is None and bounds and bounds[0] == bounds[1]:
            return bounds[0]
        name = name or self._by_choices.get(choices) or self._names.claim(hint)
        if choices:
            self._by_choices[choices], self._choices[name] = name, choices
        if bounds:
            self.ranges.setdefault(name, bounds)
        if default is not None and default > 0:
            self.defaults.setdefault(name, default)
        # The graph may rely on a size being positive, but not on its range: other formats would not enforce that.
        return self._symbols.setdefault(name, dims.symbol(name, 1 if bounds and bounds[0] else 0))

    @property
    def choices(self) -> list[dict[str, int]]:
        if len({len(sizes) for sizes in self._choices.values()}) != 1:
            return []
        return [dict(zip(self._choices, sizes)) for sizes in dict.fromkeys(zip(*self._choices.values()))]
