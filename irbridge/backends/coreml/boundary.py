"""Meets what Core ML asks of a model's inputs, outputs and states, beyond their element types."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from irbridge.backends.coreml import versions
from irbridge.backends.coreml.storage import MAX_RANK
from irbridge.build.builder import Builder
from irbridge.errors import Problem, Remedy, UnsupportedError, quoted
from irbridge.formats.coreml import integer_states
from irbridge.formats.coreml.types import ARRAY_CODES
from irbridge.ir import DType, Model, Port, State, TensorType, Value, dims
from irbridge.ir.dtypes import FLOAT16, UNKNOWN
from irbridge.ir.graph import Origin
from irbridge.ir.model import STARTED_STATE
from irbridge.passes.boundary import Adapter, adapt_inputs, adapt_output


def problems(model: Model, ios: int) -> Iterator[Problem]:
    for subject, value in model.port_values():
        if value.rank > MAX_RANK:
            yield Problem(subject, f"has rank {value.rank}, and Core ML's limit is {MAX_RANK}")
        elif value.dtype not in ARRAY_CODES and value.dtype is not UNKNOWN:
            yield Problem(subject, f"is {value.dtype}, which no type of Core ML holds")
    if not model.outputs:
        yield Problem("the model", f"has no output, which Core ML requires; name one with {Remedy('outputs')}")
    if not model.inputs and (cause := versions.too_old("a model without inputs", 18, ios)):
        yield Problem("the model", cause)
    for state, value in zip(model.states, model.state_values):
        if cause := versions.too_old("state", 18, ios) or _state_objection(value):
            yield Problem(f"state {quoted(state.name)}", cause)


def _state_objection(value: Value) -> str | None:
    if value.dtype is not FLOAT16:
        way_out = f"; pass {Remedy('precision', 'fp16')} to round it" if value.dtype.is_float else ""
        return f"is {value.dtype}, and Core ML keeps state in float16 alone{way_out}"
    if value.rank > MAX_RANK:
        return f"has rank {value.rank}, and Core ML's limit is {MAX_RANK}"
    try:
        dims.fixed_shape(value.shape)
    except UnsupportedError as error:
        return str(error)
    return None


def warn_of_empty_ports(model: Model) -> None:
    for subject, value in model.port_values():
        if 0 in value.shape:
            model.note("warning", subject, "has no elements; MIL allows that, but Core ML may refuse to load it")


def keep_port_type(model: Model, port: Port) -> None:
    """Records that an input is written with its original type after all."""
    model.inputs[model.inputs.index(port)] = replace(port, original_dtype=None)
    model.notes = [note for note in model.notes if note[:2] != ("retyped", f"input {quoted(port.name)}")]


def split_integer_states(model: Model) -> dict[str, DType]:
    """Turns each integer state that float16 cannot hold into digits. Returns the types that those states had."""
    graph, split = model.graph, {}
    for index, (state, x) in enumerate(zip(model.states, graph.inputs[len(model.inputs) :])):
        if not integer_states.needs_digits(x.dtype):
            continue
        split[state.name], held = x.dtype, integer_states.type_of_digits(x.type)
        adapt_inputs(graph, {len(model.inputs) + index: (held, partial(integer_states.from_digits, dtype=x.dtype))})
        adapt_output(graph, len(model.outputs) + index, integer_states.to_digits)
        if state.initial is not None:
            b = Builder()
            initial = b.dense(integer_states.to_digits(b, b.constant(state.initial)))
            model.states[index] = state._replace(initial=initial.const if initial else None)
        model.note("retyped", f"state {quoted(state.name)}", f"{x.type} is held exactly, as digits in {held}")
    return split


def start_states_at_zero(model: Model) -> None:
    """Core ML's states begin as zeros. One more state says whether the others have been written yet."""
    graph, first = model.graph, len(model.inputs)
    initials = {
        first + index: state.initial
        for index, state in enumerate(model.states)
        if state.initial is not None and state.initial.array().any()
    }
    if not initials:
        return
    started = Value(TensorType(FLOAT16, (1,)), STARTED_STATE)

    def restore(index: int) -> tuple[TensorType, Adapter]:
        def adapter(b: Builder, stored: Value) -> Value:
            b.origin = Origin(stored.name)
            return b.select(b.greater(started, 0), stored, b.reshape(b.constant(initials[index]), stored.shape))

        return graph.inputs[index].type, adapter

    adapt_inputs(graph, {index: restore(index) for index in initials})
    graph.inputs.append(started)
    graph.outputs.append(Builder().constant([1], FLOAT16))
    model.states = [*(State(state.name) for state in model.states), State(STARTED_STATE)]
    model.note("warning", f"state {quoted(STARTED_STATE)}", "was added, since Core ML's states have no initial values")
