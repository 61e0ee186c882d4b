"""Applies the names and the metadata that the user gives a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from irbridge.errors import Remedy, UsageError, quoted
from irbridge.ir import Model, Port
from irbridge.ir.loss import LOSSY_KEY, lossy_options
from irbridge.options import WriteOptions


def rename_ports(model: Model, renames: Mapping[str, str]) -> None:
    """Renames all ports at once, so that two may swap. A port also answers to its name in the source's file."""
    ports, used = [*model.inputs, *model.outputs], set()
    current, renames = {port.name for port in ports}, _with_parts(model, renames)

    def renamed(side: str, port: Port) -> Port:
        others = [name for name in (port.alias, port.former_name) if name and name not in current]
        if (old := next((name for name in (port.name, *others) if name in renames), None)) is None:
            return port
        used.add(old)
        new, first = renames[old], port.former_name or port.name
        if new != port.name:
            model.note("renamed", f"{side} {quoted(port.name)}", f"is called {quoted(new)}")
        return replace(port, name=new, alias=None, former_name=None if new == first else first)

    inputs, outputs = [renamed("input", x) for x in model.inputs], [renamed("output", y) for y in model.outputs]
    for name in (name for name in renames if name not in used):
        listed = ", ".join(quoted(port.name) for port in ports[:20])
        raise UsageError(f"{Remedy('rename')} names {quoted(name)}, which is no input or output; those are {listed}")
    pairs = {(old.name, new.name) for old, new in zip(ports, inputs + outputs)}
    holders = Counter([*(new for _, new in pairs), *(state.name for state in model.states)])
    for name in (name for name in renames.values() if holders[name] > 1):
        raise UsageError(f"{Remedy('rename')} would give two inputs, outputs or states the name {quoted(name)}")
    model.inputs, model.outputs = inputs, outputs


def _with_parts(model: Model, renames: Mapping[str, str]) -> dict[str, str]:
    """Renaming an output that has been split renames its parts."""
    wholes = {port.name: port.part_of[0] for port in model.outputs if port.part_of and port.part_of[0] in renames}
    of_parts = {name: renames[whole] + name.removeprefix(whole) for name, whole in wholes.items()}
    return of_parts | {old: new for old, new in renames.items() if old not in wholes.values()}


def add_metadata(model: Model, entries: Mapping[str, str]) -> None:
    model.metadata.update(entries)
    for key, text in entries.items():
        model.note("metadata", f"metadata {quoted(key)}", f"is set to {quoted(text)}")


def record_lossy_options(model: Model, options: WriteOptions) -> None:
    """Notes in the metadata what was given up, so that `verify` can later tell that loss from a fault."""
    used = [f"{keyword}={options.given[keyword]}" for keyword in ("quantize", "weights") if keyword in options.given]
    model.metadata[LOSSY_KEY] = " ".join(dict.fromkeys([*lossy_options(model), *used]))
    if options.quantize:
        model.note("quantized", "the model", f"is quantised to {options.quantize} activations and int8 weights")
