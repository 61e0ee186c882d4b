"""Walks the layers of a network. A `copy` may overwrite a blob, and that is how branches and loops give results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, Remedy, UnsupportedError, quoted
from irbridge.formats.coreml.description import NATIVE_KEY
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.networks import layers as _families  # noqa: F401  (importing registers them)
from irbridge.frontends.coreml.networks.blobs import flags, floats, integers
from irbridge.frontends.coreml.networks.registry import RULES, Parameters
from irbridge.frontends.custom_rules import CUSTOM_RULES, apply_custom_rule, way_to_define
from irbridge.frontends.scope import Scope
from irbridge.ir import Note, Origin, Value
from irbridge.ir.dtypes import FLOAT32, INT32, UNKNOWN
from irbridge.ir.types import UNKNOWN_TYPE, require

Blobs: TypeAlias = dict[str, Value]
Layers: TypeAlias = Sequence[Message]

_SKIPS, _ENDS = "\0skips", "\0ends"
"""These extra blobs say whether the rest of a loop's iteration is skipped, and whether it is the last."""
_JUMPS = {"loopBreak": (_SKIPS, _ENDS), "loopContinue": (_SKIPS,)}
_VISITS_PER_LAYER = 32
_TRUE_ABOVE = 1e-6


def kind_of(layer: Message) -> str:
    return layer.WhichOneof("layer") or "unknown"


def walk(layers: Iterable[Message], depth: int = 0) -> Iterator[Message]:
    """Yields these layers, and those of the networks in them."""
    if depth > limits.MAX_NESTING:
        raise InvalidModelError(f"control flow is nested beyond the limit of {limits.MAX_NESTING}")
    for layer in layers:
        yield layer
        if layer.HasField("branch"):
            yield from walk((*layer.branch.ifBranch.layers, *layer.branch.elseBranch.layers), depth + 1)
        elif layer.HasField("loop"):
            yield from walk((*layer.loop.conditionNetwork.layers, *layer.loop.bodyNetwork.layers), depth + 1)


def _written(layers: Iterable[Message]) -> dict[str, None]:
    return {name: None for layer in walk(layers) for name in (*layer.output, *_JUMPS.get(kind_of(layer), ()))}


def _reads(layers: Iterable[Message]) -> Counter[str]:
    return Counter(name for layer in walk(layers) for name in (*layer.input, layer.loop.conditionVar))


class Interpreter:
    """With `is_rank_5`, a blob [1, batch, C, H, W] is held without its first axis, which few layers care about."""

    def __init__(self, scope: Scope, layers: Layers, outputs: Iterable[str], is_rank_5: bool) -> None:
        self._scope, self._is_rank_5 = scope, is_rank_5
        self._reads = _reads(layers) + Counter(outputs)
        self._visits_left = _VISITS_PER_LAYER * sum(1 for _ in walk(layers))
        self.notes: list[Note] = []

    def run(self, layers: Layers, blobs: Blobs) -> None:
        """A layer that cannot be read becomes an opaque node, so that all of them are reported together."""
        b = self._scope.b
        for layer in layers:
            written = _written([layer])
            unknown = [blobs[name] for name in _reads([layer]) if name in blobs and blobs[name].dtype is UNKNOWN]
            try:
                if unknown:
                    raise UnsupportedError("")
                self._read(b, layer, blobs)
            except UnsupportedError as error:
                b.origin, types = _origin(layer), (UNKNOWN_TYPE,) * len(written)
                operands = [blobs[name] for name in _reads([layer]) if name in blobs]
                opaque = ops.Opaque(NATIVE_KEY, kind_of(layer), str(error), types)
                blobs.update(zip(written, b.append(opaque, operands, types)))
            for name in written:
                if name in blobs and name not in self._scope.values:
                    blobs[name] = self._scope.define(name, blobs[name])

    def _read(self, b: Builder, layer: Message, blobs: Blobs) -> None:
        self._visits_left -= 1
        require(self._visits_left >= 0, "loops that change their sizes are nested beyond the limit")
        kind, b.origin = kind_of(layer), _origin(layer)
        try:
            inputs = [_blob(blobs, name) for name in layer.input]
            if kind == "branch":
                require(len(inputs) == 1, "it takes one condition")
                arms = layer.branch.ifBranch.layers, layer.branch.elseBranch.layers
                self._branch(b, _condition(b, inputs[0]), *arms, blobs)
            elif kind == "loop":
                self._loop(b, layer.loop, inputs, blobs)
            elif kind in _JUMPS:
                require(_SKIPS in blobs, "it lies in no loop")
                blobs.update(dict.fromkeys(_JUMPS[kind], b.constant([1], FLOAT32)))
            else:
                blobs.update(zip(layer.output, self._results(b, layer, kind, inputs)))
        except InvalidModelError as error:
            if str(error).startswith("node '"):  # From a nested network.
                raise
            raise InvalidModelError(f"{_origin(layer)} ({kind}): {error}") from None

    def _results(self, b: Builder, layer: Message, kind: str, inputs: list[Value]) -> list[Value]:
        if kind == "custom":
            if (key := (NATIVE_KEY, layer.custom.className)) not in CUSTOM_RULES:
                raise UnsupportedError(f"the file does not define this custom layer; {way_to_define(*key)}")
            return apply_custom_rule(b, key, inputs, _custom_parameters(layer.custom), len(layer.output))
        if kind not in RULES:
            raise UnsupportedError(
                f"it is a newer kind of layer; cut the model with {Remedy('inputs')} or {Remedy('outputs')}"
            )
        try:
            results = RULES[kind].apply(
                b, inputs, Parameters(getattr(layer, kind), kind, len(layer.output), self.notes)
            )
        except UnsupportedError as error:
            raise UnsupportedError(f"{kind}: {error}") from None
        require(0 < len(layer.output) <= len(results), f"it gives {len(results)} results, not {len(layer.output)}")
        if self._is_rank_5:
            return [b.squeeze(y, 0) if y.rank == 5 and y.shape[0] == 1 else y for y in results]
        return [b.with_rank(y, max(y.rank, 1)) for y in results]

    def _nested(self, b: Builder, layers: Layers, blobs: Blobs) -> None:
        for place, layer in enumerate(layers):
            self._read(b, layer, blobs)
            if kind_of(layer) != "loop" and _SKIPS in _written([layer]):
                return self._branch(b, _condition(b, blobs[_SKIPS]), [], layers[place + 1 :], blobs)

    def _read_beyond(self, layers: Layers) -> Counter[str]:
        return self._reads - _reads(layers)

    def _branch(self, b: Builder, condition: Value, then: Layers, otherwise: Layers, blobs: Blobs) -> None:
        if (choice := condition.scalar()) is not None:
            return self._nested(b, then if choice else otherwise, blobs)
        first, second, wanted = _written(then), _written(otherwise), self._read_beyond([*then, *otherwise])
        names = [x for x in first | second if x in blobs or (x in first and x in second and x in wanted)]

        def arm(b: Builder, layers: Layers) -> list[Value]:
            self._nested(b, layers, own := dict(blobs))
            return [floats(b, _blob(own, name)) for name in names]

        blobs.update(zip(names, b.branch(condition, lambda b: arm(b, then), lambda b: arm(b, otherwise))))
        _check_unneeded([name for name in first | second if name not in blobs], wanted, "one branch")

    def _loop(self, b: Builder, loop: Message, inputs: list[Value], blobs: Blobs) -> None:
        test, body, origin = loop.conditionNetwork.layers, loop.bodyNetwork.layers, b.origin
        require(len(inputs) < 2 and (loop.conditionVar or inputs or loop.maxLoopIterations), "it has no end")
        most = min(loop.maxLoopIterations or INT32.range[1], INT32.range[1])
        limit = b.reshape(integers(b, inputs[0]), ()) if inputs else b.scalar(most, INT32)
        before, shared = set(blobs), self._read_beyond(test)
        self._nested(b, test, blobs)
        wanted, written = self._read_beyond([*test, *body]), _written([*test, *body])
        names = [x for x in written if x in blobs and (x in before or x in shared) and x not in (_SKIPS, _ENDS)]

        def goes_on(b: Builder, blobs: Blobs) -> Value:
            return _condition(b, _blob(blobs, loop.conditionVar) if loop.conditionVar else b.constant([1], FLOAT32))

        def turn(b: Builder, count: Value, _: Value, *carried: Value) -> list[Value]:
            own = blobs | dict(zip(names, carried)) | dict.fromkeys((_SKIPS, _ENDS), b.constant([0], FLOAT32))
            self._nested(b, body, own)
            ends = _condition(b, own[_ENDS])
            self._branch(b, ends, [], test, own)
            again = b.logical_and(goes_on(b, own), b.logical_not(ends))
            return [b.add(count, 1), again, *(floats(b, own[name]) for name in names)]

        b.origin = origin
        initial = [b.scalar(0, INT32), goes_on(b, blobs), *(floats(b, blobs[name]) for name in names)]
        results = b.loop(initial, lambda b, count, again, *_: b.logical_and(again, b.less(count, limit)), turn)
        blobs.update(zip(names, results[2:]))
        _check_unneeded([name for name in written if name not in blobs], wanted, "a loop")


def _check_unneeded(names: Iterable[str], wanted: Counter[str], place: str) -> None:
    for name in names:
        if name in wanted:
            raise UnsupportedError(f"{quoted(name)} is made only in {place}, so it may have no value where it is used")


def _condition(b: Builder, x: Value) -> Value:
    x = b.reshape(x, ())
    return b.greater(b.abs(x), _TRUE_ABOVE) if x.dtype.is_float else flags(b, x)


def _blob(blobs: Blobs, name: str) -> Value:
    if name not in blobs:
        raise InvalidModelError(f"{quoted(name)} is used, but not defined before that")
    return blobs[name]


def _origin(layer: Message) -> Origin:
    return Origin(layer.name or next(iter(layer.output), ""), kind_of(layer))


def _custom_parameters(custom: Message) -> dict[str, Any]:
    """Returns a custom layer's parameters. Its weights, if it has any, are flat arrays under `weights`."""
    fields = {name: (item, item.WhichOneof("value")) for name, item in custom.parameters.items()}
    named = {name: field and getattr(item, field) for name, (item, field) in fields.items()}
    if any(each.rawValue for each in custom.weights):
        raise UnsupportedError("a custom rule cannot be given weights that are raw bytes")
    weights = [
        np.frombuffer(w.float16Value, np.float16) if w.float16Value else np.float32(w.floatValue)
        for w in custom.weights
    ]
    return named | ({"weights": weights} if weights else {})
