"""Defines the commands. Each returns its exit status, or None for success."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from irbridge import api
from irbridge._version import VERSION
from irbridge.api.keywords import FormatName
from irbridge.cli import flags, plugins
from irbridge.cli.help import GroupedCommand
from irbridge.driver.formats import FORMATS
from irbridge.errors import UnsupportedError, UsageError, VerificationError, printable, quoted
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, message="irbridge %(version)s")
def commands() -> None:
    """Convert models among ONNX, Core ML and TOSA: the result is right, or the error says why.

    Exit status: 0 done; 1 the models differ; 2 bad usage or invalid input; 3 valid, but not supported.
    """


def _show(result: Any, as_json: bool) -> None:
    import json

    click.echo(json.dumps(result.to_dict(), indent=2) if as_json else str(result))


def _writing_flags(command: Any) -> Any:
    """Adds the flags that `convert` and `combine` share."""
    decorators = (
        click.option(
            "-o", "--output", "destination", required=True, metavar="DST", help="The file or package to write."
        ),
        click.option(
            "--to", "target_format", type=flags.FORMAT, help="The target format, if the suffix does not show it."
        ),
        flags.of(ReadOptions),
        plugins.option,
        flags.of(WriteOptions),
        click.option(
            "--verify", is_flag=True, help="Compare the result with the source, and write it only if they agree."
        ),
        flags.of(VerifyOptions),
        click.option("--report", multiple=True, metavar="FILE.json|FILE.html", help="Write a report. May be repeated."),
        click.option("-q", "--quiet", is_flag=True, help="Print no summary."),
    )
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


@commands.command(cls=GroupedCommand, short_help="Convert a model to another format.")
@click.argument("source")
@_writing_flags
def convert(source: str, destination: str, quiet: bool, **options: Any) -> None:
    """Convert SOURCE to the format that DST ends in: .onnx, .textproto, .tosa, .json, .mlir, .mlpackage or .mil."""
    report = api.convert(source, destination, **options)
    if not quiet:
        click.echo(str(report))


@commands.command(cls=GroupedCommand, short_help="Write several models as the functions of one.")
@click.argument("sources", nargs=-1, required=True, metavar="NAME=SOURCE...")
@_writing_flags
def combine(sources: tuple[str, ...], destination: str, quiet: bool, **options: Any) -> None:
    """Write each SOURCE as the function NAME of one .mlpackage or .tflite, with one copy of each weight.

    The first function is the default. Each option applies to the sources that it suits; to address one function, put
    its name in front, as in --dim step:tokens=1. With --kv-cache, the functions of a decoder share their caches.
    """
    named = {name: source for name, _, source in (each.partition("=") for each in sources)}
    if not all(named.values()) or len(named) < len(sources):
        raise UsageError("give each source as NAME=SOURCE, with a name of its own")
    report = api.combine(named, destination, **options)
    if not quiet:
        click.echo(str(report))


@commands.command(short_help="Check that two models compute the same.")
@click.argument("a")
@click.argument("b")
@flags.of(VerifyOptions)
@flags.of(ReadOptions)
@plugins.option
@click.option("--evaluator", is_flag=True, help="Run both on irbridge's evaluator, not on their own runtimes.")
@flags.as_json
def verify(a: str, b: str, evaluator: bool, as_json: bool, **options: Any) -> int:
    """Run A and B, in any formats, on the same inputs. If they differ, name the first node of A that does."""
    result = api.verify(a, b, own_runtimes=not evaluator, **options)
    _show(result, as_json)
    return 0 if result.ok else VerificationError.exit_status


@commands.command(short_help="Describe a model, and what stops its conversion.")
@click.argument("source")
@click.option("--target", type=flags.FORMAT, help="List everything that would stop a conversion to this format.")
@flags.of(ReadOptions)
@plugins.option
@flags.of(WriteOptions)
@click.option("--report", multiple=True, metavar="FILE.html|FILE.json", help="Write a page with the graph, or JSON.")
@click.option("--ir", is_flag=True, help="Also print the graph as irbridge holds it.")
@flags.as_json
def inspect(source: str, target: FormatName | None, ir: bool, as_json: bool, **options: Any) -> int:
    """Show the interface, operators, weights and metadata of SOURCE."""
    from irbridge.driver.reading import read_model
    from irbridge.ir.printer import format_graph

    if ir and as_json:
        raise UsageError("--ir prints text, so it cannot go with --json")
    found = api.inspect(source, target, **options)
    _show(found, as_json)
    if ir:
        click.echo(format_graph(read_model(source, ReadOptions.taken_from(options)).graph))
    return UnsupportedError.exit_status if found.problems else 0


@commands.command(short_help="Evaluate any model, on any platform.")
@click.argument("source")
@click.option("-o", "--output", "destination", required=True, metavar="OUT.npz", help="Where to put the outputs.")
@flags.of(VerifyOptions, "data", "seed")
@flags.of(ReadOptions)
@plugins.option
def run(source: str, destination: str, data: str | None, seed: int, **options: Any) -> None:
    """Evaluate SOURCE with NumPy, and save its outputs by name."""
    from irbridge.driver.drawn_samples import seeded_data
    from irbridge.driver.running import check_runnable, write_arrays
    from irbridge.formats.destination import Destination, lies_in

    seed = VerifyOptions(seed=seed).seed
    model, path = api.load(source, **options), Path(destination)
    if any(lies_in(path, file) for file in model.files + ([Path(data)] if data else [])):
        raise UsageError(f"{quoted(destination)} is needed for this run, so irbridge will not replace it")
    check_runnable(model)
    results = api.run(model, seeded_data(model, seed) if data is None else data)
    write_arrays(Destination(path), results)
    click.echo(printable(f"wrote {path.name}{f' (from inputs seeded with {seed})' * (data is None)}"))
    for name, array in results.items():
        click.echo(printable(f"  {name}: {array.dtype}{list(array.shape)}"))


@commands.command(short_help="Print the table of supported operators.")
@click.option("--from", "source", type=flags.FORMAT, help="Only what is read from this format.")
@click.option("--to", "target", type=flags.FORMAT, help="Only how this format is written.")
def ops(source: str | None, target: str | None) -> None:
    """Print the operators that are read, and how each of irbridge's own ops is written."""
    from irbridge.report.support_table import support_text

    chosen = [[format] if format else [] for format in (source, target)] if source or target else [list(FORMATS)] * 2
    click.echo(support_text(*chosen), nl=False)
