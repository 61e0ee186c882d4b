"""Finds a decoder's caches, tokens, positions and mask from how the graph uses them. Names only settle doubts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from irbridge import ops
from irbridge.analysis import decoder_inputs
from irbridge.analysis.movement import look_through, trace_back
from irbridge.errors import Remedy, UnsupportedError, quoted
from irbridge.ir import Dim, Graph, Model, Node, Shape, Value, dims
from irbridge.ir.dtypes import BOOL

TOKENS, POSITIONS = "input_ids", "position_ids"
POSITION_NAME = re.compile(r"(^|[^a-z])(positions?|pos)(_?(ids?|index|indices))?($|[^a-z_])")


@dataclass(frozen=True, kw_only=True, order=True)
class Cache:
    """The indices of an input, and of the output that is that input with the new tokens appended along `axis`."""

    past: int
    present: int
    axis: int


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """The role of each input and output of a decoder, which are given by their indices."""

    graph: Graph
    """The model's graph. Where the input `switch` chooses between two branches, it has only the one with a past."""
    caches: list[Cache]
    tokens: int
    """The input with integers of shape [batch, tokens], or with embeddings of shape [batch, tokens, width]."""
    positions: list[int]
    mask: int | None
    switch: int | None
    sizes: dict[str, Dim]
    """The values of the inputs' symbols for a batch of one, apart from the lengths of the pasts and the mask."""

    @property
    def token_count(self) -> Dim:
        """The number of tokens in one call."""
        return self.graph.inputs[self.tokens].shape[1]

    @property
    def other_inputs(self) -> list[int]:
        """The inputs that stay as they are, such as an encoder's result."""
        known = {self.tokens, self.mask, self.switch, *self.positions, *(cache.past for cache in self.caches)}
        return [index for index in range(len(self.graph.inputs)) if index not in known]

    @property
    def other_outputs(self) -> list[int]:
        presents = {cache.present for cache in self.caches}
        return [index for index in range(len(self.graph.outputs)) if index not in presents]


def find_decoder(model: Model, graph: Graph, said_positions: str | None = None) -> Decoder:
    """Raises UnsupportedError with the reason if the model is no decoder.

    `graph` is the model's own, or of a merged export the branch with a past.
    The input called `said_positions` counts as if its name said that it holds positions.
    """
    if model.states:
        raise UnsupportedError("the model has state already")
    switch, joins = branch_switch(model.graph), _joins(graph)
    if not (caches := find_caches(graph)):
        raise UnsupportedError(
            "no output is an input with something appended along an axis of open length; export the decoder with its "
            "past keys and values, and do not pin their length"
        )
    taken = {switch, *(cache.past for cache in caches)}
    for index in (index for index, _ in joins.values() if index not in taken):
        raise UnsupportedError(f"{_described(model, index)} and is appended to, but no output is the result")
    others = {index: port.name.lower() for index, port in enumerate(model.inputs) if index not in taken}
    others |= {index: "positions" for index in others if model.inputs[index].name == said_positions}
    tokens = _tokens(model, graph, others)
    del others[tokens]
    mask = _mask(model, graph, others, graph.inputs[tokens].shape[1])
    others = {index: name for index, name in others.items() if index != mask}
    positions = _positions(model, graph, others, tokens, [node.inputs[1] for node in joins])
    decoder = Decoder(
        graph=graph, caches=caches, tokens=tokens, positions=positions, mask=mask, switch=switch, sizes={}
    )
    for index in (i for i in decoder.other_outputs if switch is not None and graph.outputs[i].const is not None):
        raise UnsupportedError(
            f"only its branch without a past computes {quoted(model.outputs[index].name)}; convert the export that "
            "has just the branch with a past, and give that the keys and values of the encoder's result"
        )
    return replace(decoder, sizes=_sizes(model, decoder, joins))


def branch_switch(graph: Graph) -> int | None:
    """A merged export has two copies of the decoder. This finds the input that is true for the one with a past."""
    conditions = {_source(node.inputs[0]) for node in graph.nodes if isinstance(node.op, ops.If)}
    flags = [index for index, x in enumerate(graph.inputs) if x in conditions and x.dtype is BOOL and x.size == 1]
    return flags[0] if len(flags) == 1 else None


def _rearranged_operands(node: Node) -> Sequence[Value]:
    if isinstance(node.op, ops.Concat):
        return node.inputs
    return node.inputs[:1] if decoder_inputs.only_moves(node) and not isinstance(node.op, ops.Select) else ()


def _source(value: Value) -> Value:
    return look_through(value, where=lambda node: _rearranged_operands(node) and not isinstance(node.op, ops.Concat))


def _joins(graph: Graph) -> dict[Node, tuple[int, int]]:
    """Maps each concatenation that appends to an input along an open axis to that input's index and axis."""
    places, joins = {x: index for index, x in enumerate(graph.inputs) if x.dtype.is_float and x.rank > 2}, {}
    for node in graph.nodes:
        if isinstance(op := node.op, ops.Concat) and (past := _source(node.inputs[0])) in places:
            length = node.inputs[0].shape[op.axis]
            if dims.symbol_name(length) and past.shape.count(length) == 1:
                joins[node] = places[past], past.shape.index(length)
    return joins


def cache_lengths(graph: Graph) -> dict[Dim, Dim]:
    """Maps the open length of each input that is appended to, in any branch, to the length after that."""
    given = {size for x in graph.inputs for size in x.shape[1:]}
    joins = (node for nested in graph.graphs() for node in _joins(nested))
    pairs = (pair for node in joins for pair in zip(node.inputs[0].shape, node.output.shape))
    return {before: after for before, after in pairs if before != after and before in given}


def find_caches(graph: Graph) -> list[Cache]:
    joins, caches = _joins(graph), dict[int, Cache]()
    for index, output in enumerate(graph.outputs):
        parts = trace_back(output, lambda node: () if node in joins else _rearranged_operands(node))
        if len(reached := {joins[x.producer] for x in parts if x.producer in joins}) == 1:
            ((past, axis),) = reached
            if output.rank == graph.inputs[past].rank and output.dtype is graph.inputs[past].dtype:
                caches.setdefault(past, Cache(past=past, present=index, axis=axis))
    return sorted(caches.values())


def _table_rows(graph: Graph, x: Value) -> list[Dim]:
    """Returns the number of rows of each table in which this input looks something up."""
    lookups = (node for node in graph.nodes if isinstance(node.op, ops.Gather) and node.inputs[0].type.is_static)
    return [node.inputs[0].shape[0] for node in lookups if _source(node.inputs[1]) is x]


def _tokens(model: Model, graph: Graph, names: dict[int, str]) -> int:
    """Positions may index a table too, but only the tokens' has a row for each logit."""
    widths = {y.shape[-1] for y in graph.outputs if y.rank in (2, 3)}

    def likelihood(index: int) -> tuple[bool, ...]:
        rows = [] if POSITION_NAME.search(names[index]) else _table_rows(graph, graph.inputs[index])
        return names[index] == "input_ids", not widths.isdisjoint(rows), bool(rows)

    integers = [i for i in names if graph.inputs[i].rank == 2 and graph.inputs[i].dtype.is_integer]
    embeddings = [i for i in names if graph.inputs[i].rank == 3 and graph.inputs[i].dtype.is_float]
    best = max(map(likelihood, integers), default=())
    found = [index for index in integers if any(best) and likelihood(index) == best]
    lengths = {graph.inputs[index].shape[1] for index in found}
    if not any(best[:2]) and (beside := [i for i in embeddings if graph.inputs[i].shape[1] in lengths or not found]):
        exact = [index for index in beside if names[index] == "inputs_embeds"]
        found = exact or [index for index in beside if "embed" in names[index]] or beside
    if not found:
        raise UnsupportedError("no input holds tokens as [batch, tokens], or their embeddings")
    if len(found) > 1:
        raise UnsupportedError(
            f"{_listed(model, found)} may hold the tokens; export that input as 'input_ids' or 'inputs_embeds'"
        )
    return found[0]


def _mask(model: Model, graph: Graph, others: dict[int, str], count: Dim) -> int | None:
    """The mask spans the past and the new tokens, so no other input, such as an encoder's result, has its length."""
    names = {index: name for index, name in others.items() if "encoder" not in name}
    sequences = (graph.inputs[index] for index in others if graph.inputs[index].rank > 2)
    foreign = set(dims.symbols_in(size for x in sequences for size in x.shape[1:] if size != count))
    sizes = {size for node in graph.nodes for y in node.outputs for size in y.shape}
    meeting = dims.symbols_in(size for size in sizes if not foreign.isdisjoint(dims.symbols_in([size])))

    def has_own_length(x: Value) -> bool:
        shared = any(x.shape[-1] in other.shape for other in graph.inputs if other is not x)
        return dims.symbol_name(x.shape[-1]) not in (None, *meeting) and not shared

    rows = [i for i in names if graph.inputs[i].rank == 2 and has_own_length(graph.inputs[i])]
    rows = [i for i in rows if not (POSITION_NAME.search(names[i]) or _table_rows(graph, graph.inputs[i]))]
    named = [i for i, name in names.items() if "mask" in name]
    for index in (index for index in named if index not in rows):
        needed = "[batch, past and new tokens], with an open length of its own"
        raise UnsupportedError(f"{_described(model, index)}, but a mask must be {needed}")
    if len(found := named or [i for i in rows if decoder_inputs.masks_attention(graph, graph.inputs[i])]) > 1:
        raise UnsupportedError(f"{_listed(model, found)} may be the attention mask; give only it a name with 'mask'")
    return found[0] if found else None


def _positions(model: Model, graph: Graph, names: dict[int, str], tokens: int, appended: list[Value]) -> list[int]:
    """An input holds positions if it bounds the causal mask or rotates the keys.

    A lookup in a table proves nothing, since speakers and segments are looked up too. There the name must decide.
    """
    integers = [index for index in names if graph.inputs[index].dtype.is_integer]
    shape = graph.inputs[tokens].shape[:2]
    per_token = [index for index in integers if graph.inputs[index].shape in (shape, shape[1:], (1, shape[1]))]
    named = [index for index in integers if POSITION_NAME.search(names[index])]
    rotating = [index for index in per_token if decoder_inputs.rotates_keys(graph, graph.inputs[index], appended)]
    bounding = [index for index in per_token if decoder_inputs.bounds_attention(graph, graph.inputs[index])]
    proven = {*rotating, *bounding, *(index for index in named if names[index] == POSITIONS)}
    is_counted = decoder_inputs.counts_positions(graph)
    looked_up = [index for index in named if index not in proven and _table_rows(graph, graph.inputs[index])]
    has_terms = is_counted or rotating or any(_table_rows(graph, graph.inputs[index]) for index in proven)
    doubtful = looked_up if has_terms or len(looked_up) > 1 else []
    if not (named or proven or is_counted):
        doubtful = [index for index in per_token if "type" not in names[index]]
    if doubtful:
        raise UnsupportedError(
            f"the graph does not show whether {_listed(model, doubtful)} holds the positions of the tokens; if so, "
            f"export it as {quoted(POSITIONS)}, and if not, freeze it with {Remedy('constants')}"
        )
    found = sorted({*named, *proven})
    for index in (index for index in found if graph.inputs[index].rank not in (1, 2)):
        raise UnsupportedError(f"{_described(model, index)}, but a token must have one position")
    return sorted(found, key=lambda index: -graph.inputs[index].rank)


def _described(model: Model, index: int) -> str:
    return f"{quoted(model.inputs[index].name)} is {model.graph.inputs[index].type}"


def _listed(model: Model, places: Sequence[int]) -> str:
    return " or ".join(quoted(model.inputs[index].name) for index in places)


def _sizes(model: Model, decoder: Decoder, joins: dict[Node, tuple[int, int]]) -> dict[str, Dim]:
    inputs, sizes = decoder.graph.inputs, dict[str, Dim]()

    def equate(index: int, shape: Shape, wanted: Shape) -> None:
        for size, needed in zip(shape, wanted):
            size, needed = dims.substitute(size, sizes), dims.substitute(needed, sizes)
            if size != needed and (name := dims.symbol_name(size)):
                sizes[name] = needed
            elif size != needed:
                raise UnsupportedError(f"{_described(model, index)}, where one text needs {needed} in place of {size}")

    for place in (decoder.tokens, decoder.mask):
        if place is not None:
            equate(place, inputs[place].shape, (1,))
    for index in decoder.positions:
        equate(index, inputs[index].shape[::-1], (decoder.token_count, 1))
    for node, (index, _) in joins.items():
        (past, new, *_), axis = node.inputs, vars(node.op)["axis"]
        pairs = [pair for at, pair in enumerate(zip(past.shape, new.shape)) if at != axis and dims.symbol_name(pair[0])]
        equate(index, tuple(own for own, _ in pairs), tuple(other for _, other in pairs))
    return sizes
