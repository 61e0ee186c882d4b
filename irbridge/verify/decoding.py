"""Compares a decoder that passes its cache in and out with one that holds it as state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from irbridge import ops
from irbridge.analysis.caches import POSITIONS, find_decoder
from irbridge.analysis.movement import look_through
from irbridge.analysis.reachability import downstream
from irbridge.driver.drawn_samples import sample_inputs
from irbridge.driver.running import evaluate_model, fitted
from irbridge.errors import IRBridgeError, UnsupportedError, UsageError, quoted
from irbridge.ir import Array, Graph, Model, Port, Value, dims
from irbridge.options import VerifyOptions
from irbridge.passes.kv_cache.branches import chosen_branch
from irbridge.verify import divergence, ports
from irbridge.verify.comparison import Tolerance
from irbridge.verify.outputs import compare_outputs
from irbridge.verify.prompts import read_prompts
from irbridge.verify.results import OutputComparison, Verification, worst_of
from irbridge.verify.samples import choose_sizes
from irbridge.verify.sessions import EVALUATOR, Session, Side
from irbridge.verify.tracing import trace_models

_PROMPT, _STEPS = 3, 2
_OTHER_LENGTH = 5
"""The length of every other open axis, since exporters give that of an encoder's result several names."""
_MOST_SINGLE_STEPS = 8


def holds_cache(model: Model) -> bool:
    return bool(model.states) and any(port.capacity for port in model.inputs[1:2])


def verify_decoders(a: Side, b: Side, options: VerifyOptions, trace: bool) -> Verification:
    """Compares two decoders, of which exactly one holds its cache as state."""
    plain, held = (b, a) if holds_cache(a.model) else (a, b)
    session = Session(plain, options)
    tolerance = Tolerance.suiting(a.model, b.model).overridden(options)
    decoding = _Decoding(session, _with_read_states_as_inputs(held.model, plain.model), options, tolerance)
    outputs = decoding.compare()
    warnings = [*filter(None, [session.warning]), *decoding.warnings]
    result = Verification(
        models=(a.model.label, b.model.label),
        runtimes=(session.title, EVALUATOR) if plain is a else (EVALUATOR, session.title),
        outputs=tuple(outputs),
        warnings=tuple(warnings),
        tolerance=tolerance.relative(plain.model),
        samples=decoding.calls,
        lossy=tolerance.lossy,
    )
    try:
        return decoding.traced(result) if trace or not result.ok else result
    except IRBridgeError as error:
        cause = f"the layers could not be traced: {' '.join(str(error).split())}"
        return replace(result, warnings=(*result.warnings, cause))


def _with_read_states_as_inputs(held: Model, plain: Model) -> Model:
    """A state that another function fills, and that this one leaves as it is, is an input of the plain model."""
    old, new = held.state_values, held.graph.outputs[len(held.outputs) :]
    read = [index for index in range(len(old)) if look_through(new[index], ops.Cast, ops.Identity) is old[index]]
    kept = [index for index in range(len(old)) if index not in read]

    def place(entry: tuple[Port, Value]) -> int:
        name = entry[0].former_name or entry[0].name
        return next((at for at, port in enumerate(plain.inputs) if f"_{name}".endswith(f"_{port.name}")), 0)

    entries = [*zip(held.inputs, held.input_values), *((Port(held.states[i].name), old[i]) for i in read)]
    entries[2:] = sorted(entries[2:], key=place) if read else entries[2:]
    inputs = [*(x for _, x in entries), *(old[i] for i in kept)]
    view = held.with_graph(Graph(inputs, held.graph.nodes, [*held.output_values, *(new[i] for i in kept)]))
    view.inputs, view.states = [port for port, _ in entries], [held.states[i] for i in kept]
    return view


@dataclass(frozen=True, kw_only=True)
class _Call:
    inputs: list[Array]
    states: list[Array]
    """These two are what the model that holds its cache was given."""
    pasts: list[Array]
    outputs: list[OutputComparison]


class _Decoding:
    """The calls are a prompt into a cache full of noise, the tokens after it, and the last that the cache has room for.

    The plain model, that of the `session`, gets one token at a time where it can, which is what defines a causal
    model. After each call the outputs are compared, and so is the part of each cache that is in use.
    """

    def __init__(self, session: Session, held: Model, options: VerifyOptions, tolerance: Tolerance) -> None:
        plain = session.model
        try:
            self._decoder = decoder = find_decoder(plain, chosen_branch(plain.graph), held.inputs[1].former_name)
        except UnsupportedError as error:
            raise UsageError(f"the models cannot be compared: {held.label} holds a cache, but {error}") from None
        if len(decoder.caches) != len(held.states):
            raise UsageError(f"the models cannot be compared: {plain.label} has other caches than {held.label}")
        self._plain, self._session, self._held = plain, session, held
        self._options, self._tolerance = options, tolerance
        self.calls = 0
        self._shown: _Call | None = None
        """The first call that failed, or else the last."""
        self.warnings: list[str] = []
        self._capacity = held.inputs[1].capacity or 0
        self._sizes = choose_sizes(held, held, range(len(held.inputs)))
        for name in self._sizes.keys() - {name for choice in held.dim_choices for name in choice}:
            low, high = held.dim_ranges.get(name, (0, None))
            self._sizes[name] = min(max(_OTHER_LENGTH, low), high or low + _OTHER_LENGTH)
        ends = [plain.graph.outputs[i] for i in (*decoder.other_outputs, *(c.present for c in decoder.caches))]
        self._view = plain.with_graph(Graph(plain.graph.inputs, [], ends))
        """The plain model's outputs as the other model has them, with the presents as states."""
        self._view.outputs, self._view.states = [plain.outputs[i] for i in decoder.other_outputs], held.states

    def compare(self) -> list[OutputComparison]:
        """Returns the worst comparison of each output and each cache."""
        held, rng = self._held, np.random.default_rng(self._options.seed)
        if problem := self._other_inputs():
            return [OutputComparison(name=port.name, ok=False, problem=problem) for port in self._view.outputs]
        noise = [rng.standard_normal(dims.fixed_shape(x.shape)).astype(np.float16) for x in held.state_values]
        if problem := self._needless_positions(noise):
            return [OutputComparison(name=port.name, ok=False, problem=problem) for port in self._view.outputs]
        prompt, step = self._allowed(_PROMPT), self._allowed(1)
        counts = [prompt, *[step] * min(_STEPS, (self._capacity - prompt) // step)]
        places = {0: self._decoder.tokens, **dict(enumerate(self._decoder.other_inputs, 2))}
        worst: list[OutputComparison] = []
        for given in read_prompts(self._plain, held, places, self._options.data, self.warnings):
            for start, lengths in ((0, counts), (self._capacity - step, [step])):
                for call in self._text(noise, start, lengths, given):
                    self._shown = call if all(output.ok for output in worst) else self._shown
                    worst = worst_of(worst, call.outputs)
        return [output for index, output in enumerate(worst) if index < len(self._view.outputs) or not output.ok]

    def traced(self, result: Verification) -> Verification:
        """Matches the two models' tensors in one call. Of the padded ones, only the part in use counts."""
        if (call := self._shown) is None:
            return result
        decoder, graph = self._decoder, self._decoder.graph
        tokens, positions, *others = self._originals(call.inputs)
        plain, inputs = self._plain.with_graph(graph), self._arguments(tokens, positions, others, call.pasts)
        in_use = {self._capacity: int(positions[0, -1]) + 1}
        trace = trace_models(plain, self._held, (inputs, call.inputs + call.states), in_use=in_use)
        # What follows from the mask and the positions alone is folded away or restated, and so has no counterpart.
        data = (decoder.tokens, *decoder.other_inputs, *(cache.past for cache in decoder.caches))
        for value in trace.errors.keys() - downstream(graph, (graph.inputs[index] for index in data)):
            trace.errors[value] = 0.0
            trace.mutual.discard(value)
        places = (*decoder.other_outputs, *(cache.present for cache in decoder.caches))
        failing = [graph.outputs[place] for place, output in zip(places, call.outputs) if not output.ok]
        for value in (value for value in failing if trace.errors.get(value, 0.0) < self._tolerance.rounding):
            trace.errors[value] = 1.0  # It was computed rightly, and then stored or returned wrongly.
        return divergence.located(result, (plain, self._held), inputs, trace, failing, self._tolerance, self._options)

    def _other_inputs(self) -> str | None:
        """Describes how the inputs besides tokens, positions and mask differ between the models."""
        own = [self._plain.inputs[index].name for index in self._decoder.other_inputs]
        kept = [port.name for port in self._held.inputs[2:]]
        if len(own) == len(kept):
            return None
        return f"besides its tokens and their positions, {self._held.label} takes {kept}, expected {own}"

    def _needless_positions(self, noise: list[Array]) -> str | None:
        """Tests, by running the plain model, whether an input of another name was rightly taken for the positions.

        Without such an input, the first layer computes the same key or value for a token wherever it stands.
        """
        decoder, names = self._decoder, [self._plain.inputs[index].name for index in self._decoder.positions]
        count = self._allowed(1)
        if not names or POSITIONS in names or count + 2 > self._capacity:
            return None
        tokens, positions, *others = self._originals(self._inputs(0, count, {}))
        appended = []
        for length in (1, 2):
            pasts = [x.take(range(length), cache.axis) for x, cache in zip(noise, decoder.caches)]
            results = self._call(tokens, positions, others, pasts)
            appended.append([results[cache.present].take(-1, cache.axis) for cache in decoder.caches])
        if any(np.allclose(x, y, rtol=1e-3, atol=1e-5) for x, y in zip(*appended)):
            return None
        return f"{quoted(names[0])} was taken for the positions, but {self._plain.label} counts them without it"

    def _allowed(self, count: int) -> int:
        """Returns the least number of tokens from `count` on that a call may have, or else the most."""
        sizes = self._held.graph.inputs[0].shape[1], self._decoder.token_count
        if fixed := [size for size in sizes if isinstance(size, int)]:
            return fixed[0]
        name = str(sizes[0])
        listed = sorted(choice[name] for choice in self._held.dim_choices if name in choice)
        low, high = self._held.dim_ranges.get(name, (1, None))
        count = min(max(count, low), high or self._capacity)
        return next((size for size in listed if size >= count), count)

    def _text(
        self, noise: list[Array], start: int, counts: Sequence[int], given: Mapping[int, Array]
    ) -> Iterator[_Call]:
        """Compares the outputs and caches after each call. Both models begin with the noise before `start`."""
        held, caches = self._held, self._decoder.caches
        states = [x.astype(value.dtype.numpy) for x, value in zip(noise, held.state_values)]
        pasts = [x.take(range(start), cache.axis) for x, cache in zip(noise, caches)]
        for count in counts:
            inputs = self._inputs(start, count, given)
            results = evaluate_model(held, inputs + states)
            want, presents = self._expected(self._originals(inputs), pasts)
            start, updated = start + count, results[len(held.outputs) :]
            got = results[: len(held.outputs)] + [x.take(range(start), c.axis) for x, c in zip(updated, caches)]
            outputs = compare_outputs(self._view, held, want + presents, got, self._tolerance, self._options)
            self.calls += 1
            yield _Call(inputs=inputs, states=states, pasts=pasts, outputs=outputs)
            states, pasts = updated, presents

    def _originals(self, inputs: list[Array]) -> list[Array]:
        return [each.to_original(x) for each, x in zip(ports.inputs_of(self._held), inputs)]

    def _inputs(self, start: int, count: int, given: Mapping[int, Array]) -> list[Array]:
        held, seed = self._held, self._options.seed
        length = held.graph.inputs[0].shape[1]
        sizes = self._sizes | dict.fromkeys(dims.symbols_in([length]), count)
        inputs, own = sample_inputs(held, sizes, seed), ports.inputs_of(held)
        inputs[0] = sample_inputs(held, sizes, seed + start)[0]
        inputs[1] = (start + np.arange(count)[None]).astype(inputs[1].dtype)
        for index, data in given.items():
            has_tokens = index == 0 or (own[index].type.shape[1:2] == (length,) and data.shape[1:2] != (count,))
            if has_tokens and data.ndim > 1 and data.size:
                data = data[:1].take(range(start, start + count), 1, mode="wrap")
            what = f"input {quoted(own[index].port.name)}"
            inputs[index] = fitted(own[index].from_original(data), own[index].type, what, {})
        return inputs

    def _expected(self, inputs: list[Array], pasts: list[Array]) -> tuple[list[Array], list[Array]]:
        decoder, (tokens, positions, *others) = self._decoder, inputs
        steps = []
        is_stepped = self._can_step() and tokens.shape[1] <= _MOST_SINGLE_STEPS
        for part in [slice(at, at + 1) for at in range(tokens.shape[1])] if is_stepped else [slice(None)]:
            results = self._call(tokens[:, part], positions[:, part], others, pasts)
            steps.append([results[place] for place in decoder.other_outputs])
            pasts = [results[cache.present] for cache in decoder.caches]
        length = self._held.graph.inputs[0].shape[1]
        places = ports.pair(ports.outputs_of(self._view), ports.outputs_of(self._held), self._options.port_map)
        shapes = (() if place is None else self._held.graph.outputs[place].shape for place in places)
        axes = [shape.index(length) if length in shape else None for shape in shapes]
        return [
            parts[-1] if axis is None else np.concatenate(parts, axis) for axis, parts in zip(axes, zip(*steps))
        ], pasts

    def _can_step(self) -> bool:
        """Single tokens give the same as one call, unless another input has their axis or is a state of its own."""
        decoder = self._decoder
        others = [self._held.graph.inputs[index] for index in range(2, len(self._held.inputs))]
        is_carried = any(x.rank == y.rank and x.size == y.size for x in others for y in self._held.output_values)
        shares_tokens = any(decoder.token_count in decoder.graph.inputs[i].shape for i in decoder.other_inputs)
        return not (isinstance(decoder.token_count, int) or shares_tokens or is_carried)

    def _call(self, tokens: Array, positions: Array, others: list[Array], pasts: list[Array]) -> list[Array]:
        return self._session.run(self._arguments(tokens, positions, others, pasts), forgives=True)

    def _arguments(self, tokens: Array, positions: Array, others: list[Array], pasts: list[Array]) -> list[Array]:
        decoder, values = self._decoder, self._plain.graph.inputs
        before = pasts[0].shape[decoder.caches[0].axis]
        given = {decoder.tokens: tokens, **dict(zip(decoder.other_inputs, others))}
        given |= {cache.past: past for cache, past in zip(decoder.caches, pasts)}
        given |= {index: positions.reshape(positions.shape[-values[index].rank :]) for index in decoder.positions}
        if decoder.mask is not None:
            given[decoder.mask] = np.ones((1, before + tokens.shape[1]))
        if decoder.switch is not None:
            given[decoder.switch] = np.full((1,) * values[decoder.switch].rank, before > 0)
        names = (f"input {quoted(port.name)}" for port in self._plain.inputs)
        return [fitted(given[i], x.type, name, {}) for (i, x), name in zip(enumerate(values), names)]
