"""Compare a decoder that passes its cache in and out with one that holds it as state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from irbridge.driver.running import evaluate_model, fitted
from irbridge.driver.samples import read_sample
from irbridge.errors import UnsupportedError, UsageError, quoted
from irbridge.ir import Array, Model, dims
from irbridge.options import VerifyOptions
from irbridge.passes.cache.decoder import find_decoder
from irbridge.verify import ports
from irbridge.verify.comparison import Tolerance, compare
from irbridge.verify.results import Verification
from irbridge.verify.samples import choose_sizes, sample_inputs
from irbridge.verify.sessions import EVALUATOR, Session, Side

_PROMPT = 3
_OTHER_LENGTH = 5
"""One for all, since exporters give the length of an encoder's result several names."""
_MOST_SINGLE_STEPS = 8


def holds_cache(model: Model) -> bool:
    return bool(model.states) and any(port.capacity for port in model.inputs[1:2])


def verify_decoders(a: Side, b: Side, options: VerifyOptions) -> Verification:
    """One of the two holds its cache."""
    plain, held = (b, a) if holds_cache(a.model) else (a, b)
    session = Session(plain, options)
    tolerance = Tolerance.suiting(a.model, b.model)._replace(rtol=options.rtol, atol=options.atol)
    decoding = _Decoding(session, held.model, options.data, options.seed)
    outputs = tuple(compare(name, got, want, tolerance) for name, want, got in decoding.results())
    warnings = [session.warning] if session.warning else []
    if not all(output.ok for output in outputs):
        warnings.append("layers are not traced across a cache; convert without --kv-cache to find one that differs")
    runtimes = (session.title, EVALUATOR) if plain is a else (EVALUATOR, session.title)
    return Verification((a.model.label, b.model.label), runtimes, outputs, None, tuple(warnings), (), decoding.calls)


class _Decoding:
    """The calls are a prompt into a cache full of noise, the tokens after it, and the last that the cache has room for.

    The plain model, that of the `session`, gets one token at a time where it can, which is what defines a causal
    model. `data` may give the tokens, and any other input.
    """

    def __init__(self, session: Session, held: Model, data: Any, seed: int) -> None:
        plain = session.model
        try:
            self._decoder = decoder = find_decoder(plain)
        except UnsupportedError as error:
            raise UsageError(f"the models cannot be compared: {held.label} holds a cache, but {error}") from None
        counts = len(decoder.caches), len(decoder.other_inputs) + 2, len(decoder.other_outputs)
        if counts != (len(held.states), len(held.inputs), len(held.outputs)):
            raise UsageError(
                f"the models cannot be compared: {plain.label} has other caches or ports than {held.label}"
            )
        self._plain, self._session, self._held, self._seed = plain, session, held, seed
        self._given = {} if data is None else read_sample(plain, data)
        self.calls = 0
        self._capacity = held.inputs[1].capacity or 0
        self._sizes = choose_sizes(held, held, range(len(held.inputs)))
        for name in self._sizes.keys() - {name for choice in held.dim_choices for name in choice}:
            low, high = held.dim_ranges.get(name, (0, None))
            self._sizes[name] = min(max(_OTHER_LENGTH, low), high or low + _OTHER_LENGTH)

    def results(self) -> Iterator[tuple[str, Array, Array]]:
        """Each output's name, and its values from the plain model and from the other, in all calls."""
        held, rng = self._held, np.random.default_rng(self._seed)
        noise = [
            rng.standard_normal(dims.fixed_shape(x.shape)).astype(np.float16)
            for x in held.graph.inputs[len(held.inputs) :]
        ]
        prompt, step = self._allowed(_PROMPT), self._allowed(1)
        calls = [*self._text(noise, 0, [prompt, step][: 1 + (prompt + step <= self._capacity)])]
        calls += self._text(noise, self._capacity - step, [step])
        for index, place in enumerate(self._decoder.other_outputs):
            pairs = [(want[index], got[index]) for want, got in calls]
            unequal = next((pair for pair in pairs if pair[0].shape != pair[1].shape), None)
            want, got = unequal or (np.concatenate([x.ravel() for x in side]) for side in zip(*pairs))
            yield self._plain.outputs[place].name, want, got

    def _allowed(self, count: int) -> int:
        """The least number of tokens from this on that a call may have, or else the most."""
        sizes = self._held.graph.inputs[0].shape[1], self._decoder.token_count
        if fixed := [size for size in sizes if isinstance(size, int)]:
            return fixed[0]
        name = str(sizes[0])
        listed = sorted(choice[name] for choice in self._held.dim_choices if name in choice)
        low, high = self._held.dim_ranges.get(name, (1, None))
        count = min(max(count, low), high or self._capacity)
        return next((size for size in listed if size >= count), count)

    def _text(self, noise: list[Array], start: int, counts: Sequence[int]) -> Iterator[tuple[list[Array], list[Array]]]:
        """Both models begin with the noise before `start` as their past."""
        held, caches = self._held, self._decoder.caches
        states = [x.astype(value.dtype.numpy) for x, value in zip(noise, held.graph.inputs[len(held.inputs) :])]
        pasts = [x.take(range(start), cache.axis) for x, cache in zip(noise, caches)]
        for count in counts:
            inputs = self._inputs(start, count)
            results = evaluate_model(held, inputs + states)
            originals = [each.to_original(x) for each, x in zip(ports.inputs_of(held), inputs)]
            want, pasts = self._expected(originals, pasts)
            got = [each.to_original(y) for each, y in zip(ports.outputs_of(held), results[: len(want)])]
            self.calls += 1
            yield want, got
            start, states = start + count, results[len(want) :]

    def _inputs(self, start: int, count: int) -> list[Array]:
        held, decoder = self._held, self._decoder
        sizes = self._sizes | dict.fromkeys(dims.symbols_in(held.graph.inputs[0].shape[1:2]), count)
        inputs, own = sample_inputs(held, sizes, self._seed), ports.inputs_of(held)
        inputs[0] = sample_inputs(held, sizes, self._seed + start)[0]
        inputs[1] = (start + np.arange(count)[None]).astype(inputs[1].dtype)
        for index, place in ((0, decoder.tokens), *enumerate(decoder.other_inputs, 2)):
            if (name := self._plain.inputs[place].name) in self._given:
                data = np.asarray(self._given[name])
                if index == 0 and data.ndim > 1 and data.size:
                    data = data[:1].take(range(start, start + count), 1, mode="wrap")
                inputs[index] = fitted(own[index].from_original(data), own[index].type, f"input {quoted(name)}", {})
        return inputs

    def _expected(self, inputs: list[Array], pasts: list[Array]) -> tuple[list[Array], list[Array]]:
        decoder, (tokens, positions, *others) = self._decoder, inputs
        count = tokens.shape[1]
        shares_tokens = any(decoder.token_count in decoder.graph.inputs[i].shape for i in decoder.other_inputs)
        is_stepped = not (isinstance(decoder.token_count, int) or shares_tokens or count > _MOST_SINGLE_STEPS)
        steps = []
        for part in [slice(at, at + 1) for at in range(count)] if is_stepped else [slice(None)]:
            results = self._call(tokens[:, part], positions[:, part], others, pasts)
            steps.append([results[place] for place in decoder.other_outputs])
            pasts = [results[cache.present] for cache in decoder.caches]
        shapes = (self._held.graph.outputs[index].shape for index in range(len(steps[0])))
        length = self._held.graph.inputs[0].shape[1]
        axes = [shape.index(length) if length in shape else None for shape in shapes]
        return [
            parts[-1] if axis is None else np.concatenate(parts, axis) for axis, parts in zip(axes, zip(*steps))
        ], pasts

    def _call(self, tokens: Array, positions: Array, others: list[Array], pasts: list[Array]) -> list[Array]:
        decoder, values = self._decoder, self._plain.graph.inputs
        given = {decoder.tokens: tokens, **dict(zip(decoder.other_inputs, others))}
        given |= {cache.past: past for cache, past in zip(decoder.caches, pasts)}
        given |= {index: positions.reshape(positions.shape[-values[index].rank :]) for index in decoder.positions}
        if decoder.mask is not None:
            given[decoder.mask] = np.ones((1, int(positions[0, -1]) + 1))
        if decoder.switch is not None:
            given[decoder.switch] = np.full((1,) * values[decoder.switch].rank, positions[0, 0] > 0)
        names = (f"input {quoted(port.name)}" for port in self._plain.inputs)
        inputs = [fitted(given[i], x.type, name, {}) for (i, x), name in zip(enumerate(values), names)]
        return self._session.run(inputs, forgives=True)
