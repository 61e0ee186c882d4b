"""Lists which operators irbridge reads and how it writes its own ops, from the registries."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from irbridge import ops
from irbridge.driver.formats import FORMATS
from irbridge.ir import Op
from irbridge.lowering.decompositions import decomposes

LOWERED, ABSENT = "lowered", "no"


def operators_read(format: str) -> list[str]:
    return sorted(set(FORMATS[format].reader.operator_names()), key=lambda name: ("." in name, name.lower()))


def _kinds(base: type[Op]) -> Iterator[type[Op]]:
    for kind in base.__subclasses__():
        if kind.__module__.startswith(f"{ops.__name__}."):
            yield from (kind, *_kinds(kind))


def _is_listed(kind: type[Op]) -> bool:
    return kind is not ops.Opaque and not any(_kinds(kind))


def ops_written(format: str) -> dict[str, str]:
    """Maps each IR op to the format's operator, to LOWERED if it becomes other ops, or to ABSENT."""
    own = FORMATS[format].writer.RULES.support()
    concrete = sorted((kind for kind in _kinds(Op) if _is_listed(kind)), key=lambda kind: kind.__name__)
    return {
        kind.__name__: own.get(kind) or (LOWERED if kind in own or decomposes.of(kind) else ABSENT) for kind in concrete
    }


def _table(targets: Sequence[str]) -> Iterator[str]:
    columns = [ops_written(target) for target in targets]
    rows = [["IR op", *(FORMATS[target].title for target in targets)]]
    rows += [[name, *(column[name] for column in columns)] for name in columns[0]]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        yield f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths))} |"


def support_text(sources: Sequence[str], targets: Sequence[str]) -> str:
    """Formats the table as Markdown, which also reads well in a terminal."""
    lines: list[str] = []
    for source in sources:
        names = operators_read(source)
        lines += [f"## Read from {FORMATS[source].title}: {len(names)} operators", ""]
        lines += [*textwrap.wrap(", ".join(names), 116, break_on_hyphens=False), ""]
    if targets:
        legend = (
            f'Every operator that is read becomes some of these IR ops. "{LOWERED}" means that the op is written as '
            "other ops; so is a named one whose types or attributes the format's operator does not take."
        )
        lines += ["## Written", "", *textwrap.wrap(legend, 116), "", *_table(targets), ""]
    return "\n".join(lines)
