"""Reads the entry block as a model: its ports, its variables as states, and what the boundary record restores."""

from __future__ import annotations

from typing import Any

from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats import boundary_record
from irbridge.formats.boundary_record import BoundaryRecord
from irbridge.formats.tosa import locations
from irbridge.frontends.scope import DeclaredInput, ModelScope
from irbridge.frontends.tosa.blocks import BlockReader
from irbridge.frontends.tosa.declarations import Declared, constant_data, declared_tensor, has_data
from irbridge.frontends.tosa.program import Program
from irbridge.ir import Model, State, TensorType, Value, dims, dtypes
from irbridge.options import ReadOptions


def read_model(program: Program, options: ReadOptions) -> Model:
    entry, scope = program.entry, ModelScope(options, literal=True)
    texts = (place["text"] for operator in entry["operators"] if (place := operator.get("location")))
    recorded = (locations.decode(text)[1] for text in texts if boundary_record.KEY in text)  # MLIR may reorder them.
    record = boundary_record.decode(next(filter(None, recorded), None))
    reader = BlockReader(program, entry, scope, None, {})
    scope.declare_inputs([_input(reader.declared(name), record) for name in entry["inputs"]])
    for name, declared in _variables(program).items():
        reader.variables[name] = _state(scope, declared, program, record.entries("states", dict).get(name, {}))
    outputs = reader.run()
    if not outputs and not reader.variables:
        raise InvalidModelError(f"the block {quoted(entry['name'])} has no outputs")
    model = scope.finish(list(zip(map(record.output, entry["outputs"]), outputs)), list(reader.variables.values()))
    model.metadata = record.entries("metadata", str)
    return model


def _input(declared: Declared, record: BoundaryRecord) -> DeclaredInput:
    name, shape = declared.name, declared.shape
    if declared.variable is not None:
        raise InvalidModelError(f"{quoted(name)} is both an input and a variable")
    sizes = tuple(size if size >= 0 else dims.symbol(f"{name}_{i}", 1) for i, size in enumerate(shape or ()))
    return DeclaredInput(name, record.input(name), declared.dtype, None if shape is None else sizes)


def _variables(program: Program) -> dict[str, Declared]:
    """Finds each variable's first declaration that has an initial value, or else its first declaration."""
    found: dict[str, Declared] = {}
    for block in (program.entry, *program.blocks):
        for declared in (declared_tensor(table) for table in block["tensors"] if table["variable"]):
            name = declared.variable or ""
            earlier = found.setdefault(name, declared)
            if (earlier.dtype, earlier.shape) != (declared.dtype, declared.shape):
                raise InvalidModelError(f"the variable {quoted(name)} is both {earlier} and {declared}")
            found[name] = declared if has_data(declared) and not has_data(earlier) else earlier
    return found


def _state(scope: ModelScope, declared: Declared, program: Program, recorded: dict[str, Any]) -> Value:
    if declared.shape is None or min(declared.shape, default=0) < 0 or declared.dtype is dtypes.UNKNOWN:
        raise UnsupportedError(f"the variable {quoted(declared.name)} has no fixed shape, or a block-scaled type")
    name = recorded.get("name")
    initial = constant_data(declared, program) if has_data(declared) else None
    state = State(boundary_record.storable(name) if isinstance(name, str) else declared.variable or "", initial)
    return scope.declare_state(state, TensorType(declared.dtype, declared.shape))
