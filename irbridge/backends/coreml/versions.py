"""Lists the deployment targets. A version is the number of the iOS release; each macOS release has the opset of one."""

from __future__ import annotations

import re

from irbridge.errors import Remedy, UsageError, quoted

DEFAULT = 17
"""This is the first version with 8-bit activations and with recurrent layers in float16."""
NEWEST_NEEDED = 18
"""Later releases add no operators."""

_RELEASES = {
    "ios": {15: 15, 16: 16, 17: 17, 18: 18, 26: 26},
    "macos": {12: 15, 13: 16, 14: 17, 15: 18, 26: 26},
}


def parse(target: object) -> int:
    match = re.fullmatch(r"(ios|macos)[ _-]?(\d\d)(\.0)?", str(getattr(target, "name", target)).lower())
    if match and (ios := _RELEASES[match[1]].get(int(match[2]))):
        return ios
    known = ", ".join(f"{system}{number}" for system, numbers in _RELEASES.items() for number in numbers)
    raise UsageError(f"the deployment target must be one of {known}, not {quoted(target)}")


def too_old(what: str, needed: int, ios: int) -> str | None:
    """Words the objection to a feature that is newer than the deployment target."""
    return f"{what} needs iOS {needed}; pass {as_remedy(needed)} or later" if ios < needed else None


def as_remedy(ios: int) -> Remedy:
    return Remedy("deployment_target", f"ios{ios}")
