"""Lets a frontend state what its sources look like."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

# How strongly a pattern speaks for its format. Where the patterns of several formats match, the strongest decides.
UNSEEN, POSSIBLE, LIKELY, CERTAIN = range(4)

LEADING_COMMENTS = r"(?:\s|//[^\n]*\n|/\*(?:[^*]|\*(?!/))*+\*/)*+"


class Recogniser(NamedTuple):
    """Describes a format's sources. A pattern matches at the start of the content, and `.` matches a newline."""

    binary: Mapping[bytes, int]
    text: Mapping[str, int]
    native_class: str | None = None
    """This names the class in which the format's own library holds a model."""
    bundle_files: tuple[str, ...] = ()
    """A folder that holds one of these is a model."""

    def evidence(self, head: bytes | str) -> int:
        patterns: Mapping = self.text if isinstance(head, str) else self.binary
        return max((weight for each, weight in patterns.items() if re.match(each, head, re.DOTALL)), default=UNSEEN)
