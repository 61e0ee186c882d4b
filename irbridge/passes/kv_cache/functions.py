"""Makes the caches of several functions one set of states.

A decoder with a past is a step. A function without a past that gives the step's presents is a first call: it writes
them from position 0. It may also give what the step only reads, such as the keys and values of cross-attention.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from irbridge import ops
from irbridge.analysis.caches import TOKENS, Decoder, branch_switch, find_caches, find_decoder
from irbridge.build.replay import Replay, builder_after
from irbridge.errors import Problem, Remedy, UnsupportedError, quoted
from irbridge.ir import Dim, Graph, Model, Origin, State, TensorType, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.lowering.target import Target
from irbridge.passes.kv_cache.branches import branch_model, chosen_branch
from irbridge.passes.kv_cache.state import adopt_sizes, bounded_tokens, hold_cache_as_state, state_dtype
from irbridge.passes.sharing import tie_embeddings

_PROBED_ELEMENTS = 32


def is_step(model: Model) -> bool:
    return not model.states and bool(find_caches(chosen_branch(model.graph)))


def merged_halves(model: Model) -> tuple[Model, Model] | None:
    """Splits a merged export into its first call and its step, if the first call makes a cache that the step reads."""
    if branch_switch(model.graph) is None or not is_step(model):
        return None
    first, step = branch_model(model, with_past=False), branch_model(model, with_past=True)
    read = _read_caches(step, [first])
    return (first, without_outputs(step, list(read.values()))) if read else None


def without_outputs(model: Model, names: Sequence[str]) -> Model:
    kept = [index for index, port in enumerate(model.outputs) if port.name not in names]
    graph = model.graph.clone()
    graph.outputs = [graph.outputs[index] for index in kept] + graph.outputs[len(model.outputs) :]
    remove_dead_nodes(graph)
    other = model.with_graph(graph)
    other.outputs = [model.outputs[index] for index in kept]
    return other


def share_caches(
    models: Mapping[str, Model], capacity: int, precision: str, target: Target, needs_mask: bool
) -> dict[str, Model]:
    """Returns copies that hold their caches as state. A function that has no part in any cache is left out."""
    steps = {name: model for name, model in models.items() if is_step(model)}
    if not steps:
        raise UnsupportedError(f"{Remedy('kv_cache')} needs a decoder that takes its past, and no function does")
    weights = {name: _weights(model) for name, model in models.items()}
    shared: dict[str, Model] = {}
    for name, step in steps.items():
        related = [other for other in models if _overlap(weights[name], weights[other])]
        presents = [step.outputs[cache.present].name for cache in find_caches(chosen_branch(step.graph))]
        firsts = {n: models[n] for n in related if n not in steps and set(presents) & set(models[n].output_names)}
        try:
            held, made = _share(step, firsts, capacity, precision, target, needs_mask)
        except UnsupportedError as error:
            raise UnsupportedError(f"function {quoted(name)}: {error}") from None
        # Another decoder may use the same names, and must not find this one's keys in its cache.
        leader = next(other for other in steps if other in related)
        for each, model in {name: held, **made}.items():
            if leader != next(iter(steps)):
                model.states = [State(f"{leader}_{state.name}") for state in model.states]
            shared.setdefault(each, model)
    return shared


def _weights(model: Model) -> set[Hashable]:
    tensors = (x.const for x in model.graph.constants() if x.const is not None and x.rank > 1 and x.dtype.bits <= 32)
    large = (tensor for tensor in tensors if tensor.size >= _PROBED_ELEMENTS)
    return {(tensor.size, next(tensor.pieces())[:_PROBED_ELEMENTS].tobytes()) for tensor in large}


def _overlap(first: set[Hashable], second: set[Hashable]) -> bool:
    return 2 * len(first & second) >= min(len(first), len(second))


def shared_ends(first: str, second: str) -> tuple[int, int]:
    """Counts the characters that two names share at their start, and then at their end."""

    def shared(x: str, y: str) -> int:
        return next((at for at, pair in enumerate(zip(x, y)) if pair[0] != pair[1]), min(len(x), len(y)))

    start = shared(first, second)
    return start, shared(first[start:][::-1], second[start:][::-1])


def _read_caches(step: Model, firsts: Sequence[Model]) -> dict[str, str]:
    """Maps each input that the step only reads to the output of a first call that fills it.

    Their names must differ as those of the step's own pasts and presents do.
    """
    caches = find_caches(chosen_branch(step.graph))
    past, present = step.inputs[caches[0].past].name, step.outputs[caches[0].present].name
    start, end = shared_ends(past, present)
    old, new = past[start : len(past) - end], present[start : len(present) - end]
    own = {cache.past for cache in caches}
    others = (port.name for index, port in enumerate(step.inputs) if index not in own)
    names = {name: name.replace(old, new, 1) if old else name + new for name in others if old in name}
    return {name: made for name, made in names.items() if any(made in first.output_names for first in firsts)}


def _share(
    step: Model, firsts: Mapping[str, Model], capacity: int, precision: str, target: Target, needs_mask: bool
) -> tuple[Model, dict[str, Model]]:
    read = _read_caches(step, list(firsts.values()))
    step = without_outputs(step, list(read.values()))
    decoder = find_decoder(step, chosen_branch(step.graph))
    written = [step.outputs[cache.present].name for cache in decoder.caches] + list(read.values())
    started = {name: _started(first, step, decoder, written) for name, first in firsts.items()}
    held = step.clone()
    for first in started.values():
        pairs = [
            (_input(held, name), first.graph.outputs[first.output_names.index(made)]) for name, made in read.items()
        ]
        _pin(held, _sizes_from(pairs))
        _pin(first, _sizes_from([pair[::-1] for pair in pairs]))
    _raise_for(hold_cache_as_state(held, capacity, precision, target, needs_mask=needs_mask), step)
    _read_from_state(held, list(read), precision, target)
    for first in started.values():
        _write_to_state(first, held, written, capacity)
    return held, started


def _raise_for(problems: list[Problem], model: Model) -> None:
    if problems:
        raise UnsupportedError.listing(f"{model.label} cannot hold its cache as state", problems)


def _input(model: Model, name: str) -> Value:
    return model.graph.inputs[model.input_names.index(name)]


def _sizes_from(pairs: Sequence[tuple[Value, Value]]) -> dict[str, Dim]:
    """Gives each open size of the first values the fixed size that the second have there."""
    sizes = (pair for own, other in pairs for pair in zip(own.shape, other.shape))
    return {name: other for own, other in sizes if (name := dims.symbol_name(own)) and isinstance(other, int)}


def _pin(model: Model, sizes: Mapping[str, Dim]) -> None:
    if sizes:
        types = [x.type.with_shape(dims.substitute(size, sizes) for size in x.shape) for x in model.graph.inputs]
        model.graph = Replay().rebuild(model.graph, types)
        adopt_sizes(model)


def _started(first: Model, step: Model, decoder: Decoder, written: Sequence[str]) -> Model:
    """Returns the first call for one text. Its tokens, mask and positions are the inputs named as the step's are."""
    tokens = step.inputs[decoder.tokens].name
    for name in (name for name in written if name not in first.output_names):
        raise UnsupportedError(f"{first.label} gives some of the caches, but has no output {quoted(name)}")
    if tokens not in first.input_names or first.states:
        raise UnsupportedError(f"{first.label} gives the caches, so it must have no state and take {quoted(tokens)}")
    masks = [] if decoder.mask is None else [step.inputs[decoder.mask].name]
    model = from_position_zero(first, tokens, masks, [step.inputs[index].name for index in decoder.positions])
    index = model.input_names.index(tokens)
    if tokens != TOKENS and model.graph.inputs[index].dtype.is_integer:
        model.inputs[index] = replace(model.inputs[index], name=TOKENS, former_name=tokens, alias=None)
    model.inputs.insert(0, model.inputs.pop(index))
    model.graph.inputs.insert(0, model.graph.inputs.pop(index))
    return model


def from_position_zero(model: Model, tokens: str, masks: Sequence[str], positions: Sequence[str]) -> Model:
    """Returns a copy for a batch of one, in which these masks are all ones and these positions count from 0."""
    b, (batch, count, *_) = builder_after(model.graph), _input(model, tokens).shape
    pairs: list[tuple[Dim, Dim]] = [(batch, 1)]
    for name, x in zip(model.input_names, model.graph.inputs):
        pairs += zip(x.shape[::-1], (count, 1)) if name in (*masks, *positions) else []
    sizes = {str(own): size for own, size in pairs if dims.symbol_name(own) and own != size}
    arguments, started = [], model.with_graph(model.graph)
    for port, x in zip(model.inputs, model.graph.inputs):
        b.origin, shape = Origin(port.name), tuple(dims.substitute(size, sizes) for size in x.shape)
        if port.name in masks:
            arguments.append(b.full(shape, 1, x.dtype))
        elif port.name in positions:
            arguments.append(b.iota(count, x.dtype, axis=x.rank - 1, rank=x.rank))
        else:
            arguments.append(b.input(x.type.with_shape(shape), x.name))
            continue
        started.inputs.remove(port)
        started.note("dropped", f"input {quoted(port.name)}", "follows from the tokens, which start at position 0")
    started.graph = b.finish(Replay().run(b, model.graph, arguments, sizes))
    remove_dead_nodes(started.graph)
    adopt_sizes(started)
    return started


def _read_from_state(model: Model, names: Sequence[str], precision: str, target: Target) -> None:
    """Turns these inputs into states that a call leaves as they are."""
    b, old = builder_after(model.graph), model.graph
    arguments, states = [], {}
    for name, x in zip(model.input_names, old.inputs):
        if name not in names:
            arguments.append(b.input(x.type, x.name))
            continue
        if not x.type.is_static:
            raise UnsupportedError(
                f"{quoted(name)} is {x.type}, but a state has a fixed size; pass {dims.pin(dims.symbols_in(x.shape))}"
            )
        b.origin, dtype = Origin(name), state_dtype(x.dtype, precision, target)
        states[name] = b.input(TensorType(dtype, x.shape), x.name)
        arguments.append(b.cast(states[name], x.dtype))
        model.note("cache", f"input {quoted(name)}", f"became a state of {dtype}, which another function fills")
    graph = b.finish([*Replay().run(b, old, arguments), *states.values()])
    model.graph = Graph(
        [*(x for x in graph.inputs if x not in states.values()), *states.values()], graph.nodes, graph.outputs
    )
    model.inputs = [port for port in model.inputs if port.name not in names]
    model.states += map(State, states)
    adopt_sizes(model)


def _write_to_state(model: Model, step: Model, names: Sequence[str], capacity: int) -> None:
    """Gives a first call the step's states, and writes these outputs to them in order."""
    b, old, count = builder_after(model.graph), model.graph, model.graph.inputs[0].shape[1]
    tokens = bounded_tokens(model, count, capacity)
    sizes = dict.fromkeys(dims.symbols_in([count]), tokens)
    arguments = [b.input(x.type.with_shape(dims.substitute(n, sizes) for n in x.shape), x.name) for x in old.inputs]
    results, updated = dict(zip(model.output_names, Replay().run(b, old, arguments))), []
    for name, held in zip(names, step.state_values, strict=True):
        b.origin, state, made = Origin(name), b.input(held.type, held.name), results.pop(name)
        axes = tuple(axis for axis, pair in enumerate(zip(made.shape, state.shape)) if pair[0] != pair[1])
        if made.rank != state.rank or [made.shape[axis] for axis in axes] not in ([], [tokens]):
            raise UnsupportedError(f"{model.label} gives {quoted(name)} as {made.type}, but its state is {state.type}")
        starts = [b.scalar(0, INT32) for _ in axes]
        updated.append(b.apply(ops.SliceUpdate(axes), state, b.cast(made, state.dtype), *starts))
        model.note("cache", f"output {quoted(name)}", "is written to a state, from position 0")
    model.graph = b.finish([*results.values(), *updated])
    remove_dead_nodes(model.graph)
    tie_embeddings(model.graph)
    model.outputs, model.states = [port for port in model.outputs if port.name in results], list(step.states)
    adopt_sizes(model, tokens)
