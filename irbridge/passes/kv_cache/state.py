"""This pass turns a decoder's pasts and presents into states, and removes its mask."""

from __future__ import annotations

import math
from dataclasses import replace

from irbridge import ops
from irbridge.analysis.caches import POSITIONS, TOKENS, Decoder, find_decoder
from irbridge.build.builder import Builder
from irbridge.build.replay import builder_after
from irbridge.errors import InvalidModelError, Problem, Remedy, UnsupportedError, UsageError, quoted
from irbridge.ir import Dim, DType, Graph, Model, Origin, Port, State, TensorType, Value, dims
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT32, INT64
from irbridge.ir.liveness import remove_dead_nodes, symbols_of, symbols_used
from irbridge.ir.names import UniqueNames
from irbridge.ir.types import replaced
from irbridge.lowering.target import Target
from irbridge.passes.kv_cache.branches import chosen_branch
from irbridge.passes.kv_cache.growing_axes import CacheSizes, Padding
from irbridge.passes.kv_cache.lengths import Lengths
from irbridge.passes.kv_cache.unmasking import Unmasking
from irbridge.passes.obstacles import opaque_nodes, unknown_inputs
from irbridge.passes.sharing import tie_embeddings

_PRECISIONS = {"fp16": FLOAT16, "fp32": FLOAT32}


def hold_cache_as_state(
    model: Model, capacity: int, precision: str, target: Target, *, needs_mask: bool = False
) -> list[Problem]:
    """With `needs_mask`, the decoder may have been traced on one token, as the step of a merged export is."""
    if problems := unknown_inputs(model) + opaque_nodes(model.graph):
        return problems
    try:
        decoder = find_decoder(model, chosen_branch(model.graph))
        tokens = bounded_tokens(model, decoder.token_count, capacity)
        lengths = Lengths.of(builder_after(decoder.graph).new_symbol("past", 0, capacity), tokens, capacity)
        own = [decoder.graph.inputs[cache.past].dtype for cache in decoder.caches]
        dtypes = [state_dtype(dtype, precision, target) for dtype in own]
        graph = _padded(_unmasked(decoder, lengths), decoder, lengths, dtypes, needs_mask or decoder.switch is not None)
    except (UnsupportedError, InvalidModelError) as error:  # Its sizes may contradict each other only once related.
        return [Problem(str(Remedy("kv_cache")), str(error))]
    _note_changes(model, decoder, capacity, dtypes)
    _adopt(model, graph, decoder, lengths)
    tie_embeddings(model.graph)
    return []


def state_dtype(dtype: DType, precision: str, target: Target) -> DType:
    return target.state_dtype(_PRECISIONS.get(precision, dtype))


def bounded_tokens(model: Model, count: Dim, capacity: int) -> Dim:
    """Returns the number of tokens in a call, with the bounds that the user and the capacity set."""
    if name := dims.symbol_name(count):
        low, high = model.dim_ranges.get(name, (1, None))
        count = dims.symbol(name, max(low, 1), high or max(capacity, low))
    if not 1 <= (most := dims.bounds(count)[1]) <= capacity:
        raise UsageError(
            f"a call may have {most} tokens, but {Remedy('kv_cache')} holds {capacity}; "
            f"change {Remedy('dims')} or {Remedy('shapes')}"
        )
    return count


def _unmasked(decoder: Decoder, lengths: Lengths) -> Graph:
    """Returns a graph from (tokens, positions, other inputs, pasts) to (other outputs, presents)."""
    graph, b, (past, count, *_) = decoder.graph, builder_after(decoder.graph), lengths
    sizes: dict[str, Dim] = decoder.sizes | dict.fromkeys(dims.symbols_in([count]), count)
    sizes |= {str(graph.inputs[cache.past].shape[cache.axis]): past for cache in decoder.caches}
    if decoder.mask is not None:
        sizes[str(graph.inputs[decoder.mask].shape[1])] = past + count

    def restated(x: Value) -> Value:
        return b.input(x.type.with_shape(dims.substitute(size, sizes) for size in x.shape), x.name)

    arguments = {decoder.tokens: restated(graph.inputs[decoder.tokens])}
    integers = [graph.inputs[i].dtype for i in (*decoder.positions, decoder.tokens) if graph.inputs[i].dtype.is_integer]
    positions = b.input(TensorType((*integers, INT64)[0], (1, count)), POSITIONS)
    arguments |= {i: restated(graph.inputs[i]) for i in (*decoder.other_inputs, *(c.past for c in decoder.caches))}
    for index, x in enumerate(graph.inputs):
        if index in decoder.positions:
            arguments[index] = b.cast(b.reshape(positions, (1, count)[-x.rank :]), x.dtype)
        elif index in (decoder.mask, decoder.switch):
            arguments[index] = b.full((dims.substitute(size, sizes) for size in x.shape), 1, x.dtype)
    results = Unmasking(lengths, positions).run(b, graph, [arguments[i] for i in sorted(arguments)], sizes)
    unmasked = b.finish([results[i] for i in (*decoder.other_outputs, *(c.present for c in decoder.caches))])
    remove_dead_nodes(unmasked)
    return unmasked


def _padded(graph: Graph, decoder: Decoder, lengths: Lengths, dtypes: list[DType], needs_mask: bool) -> Graph:
    b, count = builder_after(graph), len(decoder.caches)
    _check(graph, decoder, lengths)
    arguments = [b.input(x.type, x.name) for x in graph.inputs[:-count]]
    for cache, x, dtype in zip(decoder.caches, graph.inputs[-count:], dtypes):
        b.origin = Origin(x.name)
        shape = dims.fixed_shape(replaced(x.shape, cache.axis, lengths.capacity))
        arguments.append(b.cast(b.input(TensorType(dtype, shape), x.name), x.dtype))
    padding = Padding(CacheSizes(lengths, start := _start(b, arguments[1])), needs_mask)
    results = padding.run(b, graph, arguments, {str(lengths.past): lengths.past})
    states = list(map(b.cast, results[-count:], dtypes))
    padded = b.finish([*_guarded(b, results[:-count], arguments[1], start, lengths), *states])
    remove_dead_nodes(padded)
    return padded


def _start(b: Builder, positions: Value) -> Value:
    b.origin = Origin(POSITIONS)
    return b.reshape(b.cast(b.slice(positions, 1, 0, 1), INT32), ())


def _guarded(b: Builder, outputs: list[Value], positions: Value, start: Value, lengths: Lengths) -> list[Value]:
    """Makes the outputs NaN, or -1, unless the positions are consecutive and within the cache.

    No format can raise an error, and runtimes wrap or clamp such indices, which would give plausible logits.
    """
    b.origin = Origin(POSITIONS)
    first = b.minimum(b.maximum(start, 0), b.scalar(lengths.capacity - lengths.tokens, INT32))
    is_right = b.equal(b.cast(positions, INT32), b.add(b.iota(lengths.tokens, axis=1, rank=2), first))
    is_valid = b.reshape(b.apply(ops.ReduceAll((0, 1)), is_right), ())
    fills = {"f": math.nan, "i": -1}
    return [b.select(is_valid, y, fills[y.dtype.kind]) if y.dtype.kind in fills else y for y in outputs]


def _check(graph: Graph, decoder: Decoder, lengths: Lengths) -> None:
    count, total = len(decoder.caches), lengths.past + lengths.tokens
    for x in (*graph.inputs[:-count], *graph.outputs[:-count]):
        if any(map(lengths.grows, x.shape)):
            raise UnsupportedError(f"{quoted(x.name)} grows with the cache, but is no past or present; cut it off")
    for cache, x, y in zip(decoder.caches, graph.inputs[-count:], graph.outputs[-count:]):
        if y.shape != replaced(x.shape, cache.axis, total):
            raise UnsupportedError(
                f"{quoted(x.name)} goes from {x.type} to {y.type}, and not by the new tokens alone; if the model has "
                "a window, pass a capacity within it"
            )
    for node in graph.nodes:
        if node.op.graphs and str(lengths.past) in symbols_used(node):
            raise UnsupportedError(f"{node.origin}: a branch or loop depends on the cache's length")


def _note_changes(model: Model, decoder: Decoder, capacity: int, dtypes: list[DType]) -> None:
    def subject(index: int) -> str:
        return f"input {quoted(model.inputs[index].name)}"

    for cache, dtype in zip(decoder.caches, dtypes):
        model.note("cache", subject(cache.past), f"became a state of {dtype} for {capacity} tokens, with its present")
    for place in (decoder.mask, decoder.switch, *decoder.positions[1:]):
        if place is not None:
            model.note("dropped", subject(place), f"follows from {quoted(POSITIONS)}")
    for index, name in zip((decoder.tokens, *decoder.positions), (TOKENS, POSITIONS)):
        if model.inputs[index].name != name and decoder.graph.inputs[index].dtype.is_integer:
            model.note("renamed", subject(index), f"is called {quoted(name)}")
    if not decoder.positions:
        model.note("added", f"input {quoted(POSITIONS)}", "says where the tokens go in the cache")


def _adopt(model: Model, graph: Graph, decoder: Decoder, lengths: Lengths) -> None:
    kept, outputs = [model.inputs[i] for i in decoder.other_inputs], [model.outputs[i] for i in decoder.other_outputs]
    states = [State(model.inputs[cache.past].name) for cache in decoder.caches]
    names = UniqueNames([*(port.name for port in (*kept, *outputs)), *(state.name for state in states)])

    def called(port: Port, name: str) -> Port:
        return port if port.name == name else replace(port, name=names.claim(name), former_name=port.name, alias=None)

    tokens = model.inputs[decoder.tokens]
    positions = model.inputs[decoder.positions[0]] if decoder.positions else Port(POSITIONS)
    model.inputs = [
        called(tokens, TOKENS) if graph.inputs[0].dtype.is_integer else tokens,
        replace(called(positions, POSITIONS), capacity=lengths.capacity),
        *kept,
    ]
    model.graph, model.outputs, model.states = graph, outputs, states
    adopt_sizes(model, lengths.tokens)


def adopt_sizes(model: Model, tokens: Dim = 0) -> None:
    """Forgets the ranges of the dimensions that no input has any more, and declares that of the tokens."""
    left = symbols_of(model.input_values)
    model.dim_ranges = {name: bounds for name, bounds in model.dim_ranges.items() if name in left}
    model.dim_ranges |= dict.fromkeys(dims.symbols_in([tokens]), dims.bounds(tokens))
    model.dim_defaults = {name: size for name, size in model.dim_defaults.items() if name in left}
    choices = {tuple(item for item in choice.items() if item[0] in left): None for choice in model.dim_choices}
    model.dim_choices = [dict(choice) for choice in choices if choice]
