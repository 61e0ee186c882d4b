"""Words a `Remedy` as the flags that a user would type."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Mapping

from irbridge.errors import Remedy
from irbridge.options import Options

_COMMANDS_OWN_FLAGS = {"target_format": "--to", "register_operator": "--plugin"}


def as_flags(remedy: Remedy) -> str:
    declared = {keyword: each.flag for group in Options.__subclasses__() for keyword, each in group.declared.items()}
    flag, value = (declared | _COMMANDS_OWN_FLAGS).get(remedy.option, f"--{remedy.option}"), remedy.value
    if value is None or value is True:
        return flag
    texts = [f"{key}={_text(item)}" for key, item in value.items()] if isinstance(value, Mapping) else [_text(value)]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join  # cmd.exe knows no single quotes.
    return join([word for text in texts for word in (flag, text)])


def _text(value: object) -> str:
    """A tuple is a range, and a list holds names or sizes."""
    if isinstance(value, tuple):
        return "..".join(map(str, value))
    return ",".join(str(item).replace(",", "\\,") for item in value) if isinstance(value, list) else str(value)
