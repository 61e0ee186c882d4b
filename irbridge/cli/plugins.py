"""Defines `--plugin FILE.py`, which runs a file of the user's that registers custom operators."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from irbridge.errors import UsageError, printable


def _load(context: click.Context, parameter: click.Parameter, files: Sequence[Path]) -> None:
    for file in files:
        from irbridge.frontends.custom_rules import describe_failure

        sys.path.append(str(file.absolute().parent))  # As a script may, it imports the files beside it.
        try:
            runpy.run_path(str(file))
        except Exception as error:
            raise UsageError(f"the plug-in {printable(file.name)} fails{describe_failure(error)}") from error


option = click.option(
    "--plugin",
    multiple=True,
    metavar="FILE.py",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_load,
    expose_value=False,
    help="Run this file first, for its register_operator calls. May be repeated.",
)
