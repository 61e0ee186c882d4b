"""Reads any source as a model that the caller may change."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from irbridge import ops
from irbridge.driver.detection import detect, label_of
from irbridge.driver.formats import FORMATS, format_named
from irbridge.errors import InvalidModelError, IRBridgeError, Remedy, UsageError, printable, quoted
from irbridge.ir import Model
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.options import ReadOptions


@contextmanager
def errors_about(label: str, action: str) -> Iterator[None]:
    """Starts each expected failure with the file's name, and turns the system's failures into expected ones."""
    label = printable(label)
    try:
        yield
    except IRBridgeError as error:
        if not str(error).startswith(label):
            error.args = (f"{label}: {error}",)
        raise
    except OSError as error:
        raise UsageError(f"{label}: cannot {action}: {error.strerror or error}") from error
    except MemoryError:
        raise UsageError(f"{label}: there is not enough memory to {action}") from None


def read_model(source: Any, options: ReadOptions) -> Model:
    """The model may have defects. Changing it affects no one else."""
    stated = None if options.source_format is None else format_named(options.source_format, "source_format")
    if isinstance(source, Model):
        from irbridge.frontends.loaded import specialize

        with errors_about(source.label, "read it"):
            model = specialize(source, options)
    else:
        with errors_about(label_of(source), "read it"):
            found = detect(source, stated)
            FORMATS[found.format].check_options("source", options)
            model = FORMATS[found.format].reader.read(found, options)
        model.label = found.label
        if model.functions and options.function is None:
            listed = ", ".join(map(quoted, model.functions[:20]))
            detail = f"read as the default among {listed}; choose another with {Remedy('function')}"
            model.note("warning", f"function {quoted(model.function)}", detail)
        for noun, choice in (("function", options.function), ("stage", options.stage)):
            if choice is not None:
                model.note("selected", f"{noun} {quoted(choice)}", "is the only one that was read")
        _attach_executors(model)
        if found.path is not None:
            model.files = list(dict.fromkeys([found.path, *model.files]))
    for graph in list(model.graph.graphs())[::-1]:
        remove_dead_nodes(graph)
    return model


def _attach_executors(model: Model) -> None:
    """Makes the command streams of a compiled model runnable."""
    for node in (node for graph in filter(None, (model.graph, model.initializer)) for node in graph.walk()):
        if isinstance(node.op, ops.Compiled) and node.op.program:
            from irbridge.runtimes.ethos_u.executor import Executor

            program = node.op.program.content
            node.op = node.op.replace(run=Executor(program).run)
            model.version = f"compiled for an {program.stream.accelerator}"


def with_presents(source: Any, options: ReadOptions) -> ReadOptions:
    """Adds a decoder's presents to the outputs at which it is cut, since they are what updates its cache."""
    if options.outputs is None:
        return options
    from irbridge.analysis.caches import find_caches
    from irbridge.passes.kv_cache.branches import chosen_branch

    whole = read_model(source, options.replace(outputs=None, inputs=None))
    presents = [whole.outputs[cache.present].name for cache in find_caches(chosen_branch(whole.graph))]
    return options.replace(outputs=tuple(dict.fromkeys([*options.outputs, *presents])))


def read_whole_model(source: Any, options: ReadOptions) -> Model:
    model = read_model(source, options)
    if model.defects:
        lines = [f"{printable(model.label)} is damaged or incomplete", *map(printable, model.defects)]
        raise InvalidModelError("\n  ".join(lines))
    return model
