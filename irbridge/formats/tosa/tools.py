"""Finds the programs that Arm's tosa-tools package installs."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from pathlib import Path


def find_tool(name: str) -> Path | None:
    package = find_spec("tosa_tools")
    folders = (package.submodule_search_locations or ()) if package else ()
    file_name = f"{name}.exe" if sys.platform == "win32" else name
    return next((path for folder in folders if (path := Path(folder, "bin", file_name)).is_file()), None)
