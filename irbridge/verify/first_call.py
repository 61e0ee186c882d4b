"""Compares a decoder that has no past, and gives its caches as outputs, with a function that writes them to state."""

from __future__ import annotations

import numpy as np

from irbridge.analysis.caches import POSITION_NAME
from irbridge.build.replay import Replay, builder_after
from irbridge.ir import Dim, Model, Port, dims
from irbridge.passes.kv_cache.functions import from_position_zero, shared_ends
from irbridge.verify.sessions import Side


def fills_states(plain: Model, held: Model) -> bool:
    return not plain.states and 0 < len(held.states) <= len(_missing(plain.outputs, held.outputs))


def comparable_calls(plain: Side, held: Model) -> tuple[Side, Side]:
    """Returns two models without state. The second starts from states full of noise, and gives what it wrote."""
    model, dropped = plain.model, _missing(plain.model.inputs, held.inputs)
    masks = [name for name in dropped if "mask" in name.lower()]
    positions = [name for name in dropped if POSITION_NAME.search(name.lower())]
    if (masks or positions) and (tokens := _former_name(held.inputs[0])) in model.input_names:
        plain = Side(from_position_zero(model, tokens, masks, positions))
    return plain, Side(_with_states_as_outputs(plain.model, held))


def _former_name(port: Port) -> str:
    return port.former_name or port.name


def _missing(ports: list[Port], others: list[Port]) -> list[str]:
    return [port.name for port in ports if _former_name(port) not in map(_former_name, others)]


def _with_states_as_outputs(plain: Model, held: Model) -> Model:
    """Each state is paired with the output of the most similar name. A wrong pair can only fail the verification."""
    b, rng = builder_after(held.graph), np.random.default_rng(0)
    arguments = [b.input(x.type, x.name) for x in held.input_values]
    states = held.graph.inputs[len(arguments) :]
    noise = [b.constant(rng.standard_normal(dims.fixed_shape(x.shape)), x.dtype) for x in states]
    results = Replay().run(b, held.graph, arguments + noise)
    own = {_former_name(port): x.shape for port, x in zip(held.inputs, arguments)}
    pairs = (pair for port, x in zip(plain.inputs, plain.input_values) for pair in zip(x.shape, own.get(port.name, ())))
    sizes: dict[str, Dim] = {name: other for size, other in pairs if (name := dims.symbol_name(size))}
    names, view = _missing(plain.outputs, held.outputs), held.with_graph(held.graph)
    for index, state in enumerate(held.states, len(held.outputs)):
        names.remove(name := max(names, key=lambda name: sum(shared_ends(name, state.name))))
        shape = plain.graph.outputs[plain.output_names.index(name)].shape
        for axis, size in enumerate(dims.substitute(size, sizes) for size in shape[: results[index].rank]):
            if not dims.is_less(results[index].shape[axis], size):
                results[index] = b.slice(results[index], axis, 0, size)
        view.outputs.append(Port(name))
    view.graph, view.states = b.finish(results), []
    return view
