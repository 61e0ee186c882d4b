"""The groups of flags that commands share. Each arrives under the name of its keyword in the Python interface."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from irbridge.errors import quoted
from irbridge.options import FORMATS, IO_LAYOUTS, PRECISIONS

Decorator = Callable[[Any], Any]
FORMAT = click.Choice(FORMATS, case_sensitive=False)


def _assignments(pattern: str, example: str, parse: Callable[[list[int]], Any]) -> Callable[..., Any]:
    def callback(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, Any] | None:
        found: dict[str, Any] = {}
        for text in texts:
            name, _, sizes = text.rpartition("=")  # A name may hold "=" itself.
            if not name or not re.fullmatch(pattern, sizes.replace(" ", "")):
                raise click.BadParameter(f"{quoted(text)} is not of the form {example}")
            parsed = parse([int(size) for size in re.findall(r"\d+", sizes)])
            if found.setdefault(name, parsed) != parsed:
                raise click.BadParameter(f"{quoted(name)} is given twice, differently")
        return found or None

    return callback


def _names(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> list[str] | None:
    """A comma separates names, unless a backslash precedes it."""
    return [name.replace("\\,", ",") for text in texts for name in re.split(r"(?<!\\),", text) if name] or None


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


pinning = _together(
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="INPUT=1,3,224,224",
        callback=_assignments(r"(\d{1,18}([,x]\d{1,18})*)?", "image=1,3,224,224", tuple),
        help="Pin an input's shape. May be repeated.",
    ),
    click.option(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=N|MIN..MAX",
        callback=_assignments(r"\d{1,18}(\.\.\d{1,18})?", "batch=1 or seq=1..512", lambda n: (n[0], n[-1])),
        help="Pin or bound a named dimension. May be repeated.",
    ),
    click.option("--function", metavar="NAME", help="Which function of a multi-function Core ML model."),
)
reading = _together(
    click.option("--from", "source_format", type=FORMAT, help="The source's format, if its content does not show it."),
    pinning,
    click.option("--inputs", multiple=True, metavar="A,B", callback=_names, help="Start the graph at these tensors."),
    click.option("--outputs", multiple=True, metavar="A,B", callback=_names, help="End the graph at these tensors."),
)
writing = _together(
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="keep",
        help="Of weights and arithmetic. Inputs and outputs keep their types.",
    ),
    click.option("--dequantize", is_flag=True, help="Expand compressed weights to dense floats."),
    click.option(
        "--io-layout", type=click.Choice(IO_LAYOUTS), default="keep", help="Of image-like inputs and outputs."
    ),
    click.option("--integer-io", is_flag=True, help="Drop quantisation at the boundary, and report its scales."),
    click.option("--opset", type=int, metavar="N", help="The ONNX opset to write."),
    click.option("--deployment-target", metavar="ios18", help="The oldest Apple system that must load the result."),
)
data = click.option("--data", metavar="FILE.npz", help="Inputs, under NAME or in/NAME. Default: seeded ones.")
seed = click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For the seeded inputs.")
checking = _together(
    data,
    seed,
    click.option("--rtol", type=float, help="Relative tolerance. Default: what suits the types."),
    click.option("--atol", type=float, help="Absolute tolerance."),
    click.option("--save-divergence", metavar="FOLDER", help="Save the first diverging node, with its inputs."),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
