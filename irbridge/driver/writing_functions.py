"""Writes several lowered models as the functions of one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from irbridge.backends.backend import Function
from irbridge.driver.formats import referring_suffixes
from irbridge.driver.reading import errors_about
from irbridge.driver.writing import Conversion, Lowered, Output, conversion_of
from irbridge.errors import UnsupportedError, quoted
from irbridge.formats.destination import Destination
from irbridge.ir import TensorType


def write_functions(
    ready: Mapping[str, Lowered], output: Output, close_source: Callable[[], None] = lambda: None
) -> dict[str, Conversion]:
    """Writes the functions as one model, with the first as its default."""
    functions = [Function(name, x.model.with_graph(x.model.graph), x.backend) for name, x in ready.items()]
    _check_shared_states(functions)
    files = list(dict.fromkeys(file for function in functions for file in function.model.files))
    destination = Destination(output.path, files, output.text_form, referring_suffixes(), close_source)
    with errors_about(functions[0].model.label, f"write {quoted(output.path)}"):
        written = functions[0].backend.write_functions(functions, destination)
    return {
        name: conversion_of(ready[name].source, model, each, output, destination)
        for (name, model, _), each in zip(functions, written, strict=True)
    }


def _check_shared_states(functions: Sequence[Function]) -> None:
    """States of one name are one state."""
    seen: dict[str, tuple[str, TensorType]] = {}
    for name, model, _ in functions:
        for state, x in zip(model.states, model.state_values):
            owner, type = seen.setdefault(state.name, (name, x.type))
            if type != x.type:
                raise UnsupportedError(
                    f"the state {quoted(state.name)} is {type} in function {quoted(owner)} and {x.type} in "
                    f"{quoted(name)}, so they cannot share it; convert them apart"
                )
