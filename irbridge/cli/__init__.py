"""Runs the `irbridge` command. Start at `commands.py`; this module turns failures into messages and exit statuses."""

from __future__ import annotations

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from irbridge.cli.commands import commands
from irbridge.cli.progress_bar import progress_shown
from irbridge.cli.wording import as_flags
from irbridge.errors import IRBridgeError, remedies_worded

__all__ = ["main"]

_INTERRUPTED, _INTERNAL_ERROR = 130, 70


def run_command(arguments: Sequence[str] | None) -> int:
    try:
        with remedies_worded(as_flags), progress_shown(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
            return int(commands.main(arguments, "irbridge", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return 2
    except click.Abort:
        click.echo("interrupted", err=True)
        return _INTERRUPTED
    except IRBridgeError as error:
        click.echo(f"error: {error}", err=True)
        return error.exit_status
    except Exception:  # Python's own status for this would be 1, which here means that the models differ.
        import traceback

        click.echo(f"{traceback.format_exc()}error: this is a fault in irbridge; please report it", err=True)
        return _INTERNAL_ERROR


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Temporary files are removed, as for Ctrl-C.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # A graph is many small objects that all live to the end, so looking for garbage among them often is wasted.
    gc.set_threshold(200_000, 20, 100)
    if sys.argv[1:2] in (["convert"], ["inspect"]) and "--verify" not in sys.argv:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and nothing here multiplies.
        gc.disable()  # Weights are freed by their reference counts; only nodes form cycles.
    status = run_command(None)
    gc.freeze()
    sys.exit(status)
