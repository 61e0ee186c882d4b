"""Lists the schema layouts that a file may have, by its version stamp. A draft's stamp may stand for several."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from irbridge.errors import UnsupportedError
from irbridge.formats.tosa.schema import Schema
from irbridge.formats.tosa.schema_v1 import V1
from irbridge.formats.tosa.tables import (
    VersionTable,
)

Release = tuple[int, int]


class Generation(NamedTuple):
    """`release` says whose rules hold. `layout` names a pre-release layout with a 1.x stamp."""

    schema: Schema
    release: Release
    layout: str = ""

    @property
    def is_early(self) -> bool:
        """Says whether it predates 1.0, when tools accepted graphs that 1.0 forbids but whose meaning is plain."""
        return self.release < (1, 0)


CANDIDATE: Release = (0, 101)
"""This stands for the drafts with a 1.x stamp. They had the types of 1.0, but not yet all of its other rules."""


def stamp(version: VersionTable | None) -> str:
    if version is None or version["_minor"] < 0:
        return "0.60 or earlier"
    major, minor, patch = (max(number, 0) for number in (version["_major"], version["_minor"], version["_patch"]))
    return f"{major}.{minor}.{patch}{' draft' * version['_draft']}"


def candidates(version: VersionTable | None) -> Iterator[Generation]:
    """Yields the possible layouts, likeliest first. Up to 0.60 a binary omits its version, which is the default."""
    release = (max(version["_major"], 0), version["_minor"]) if version else (0, -1)
    if release > (1, 1):
        raise UnsupportedError(f"it is TOSA {stamp(version)}, and irbridge reads up to the draft of 1.1")
    if version and release[0] == 1:
        yield Generation(V1, (1, max(release[1], 0)))
        if version["_draft"] and version["_patch"] <= 0:
            yield from _before_release()
    else:
        yield from _before_1_0(release)


def _before_release() -> Iterator[Generation]:
    from irbridge.formats.tosa import schema_history as history

    yield Generation(history.MARCH_2025, CANDIDATE, "March 2025")
    yield Generation(history.JANUARY_2025, CANDIDATE, "January 2025")
    yield Generation(history.DECEMBER_2024, CANDIDATE, "December 2024")
    yield Generation(history.APRIL_2024, CANDIDATE, "April 2024")


def _before_1_0(release: Release) -> Iterator[Generation]:
    from irbridge.formats.tosa import schema_history as history

    if release >= (0, 100):
        schemas = [history.MARCH_2024, history.APRIL_2024, history.FEBRUARY_2024, history.V0_80]
    elif release >= (0, 70):
        schemas = [history.V0_80]
    else:
        schemas = [history.V0_60, history.V0_50]
    yield from (Generation(schema, release) for schema in schemas)
