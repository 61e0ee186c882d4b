"""Reads several models as the functions of one, and gives each the options that suit it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from irbridge.driver.formats import Format
from irbridge.driver.reading import read_model, read_whole_model, with_presents
from irbridge.errors import Remedy, UnsupportedError, UsageError, quoted
from irbridge.ir import Model
from irbridge.ir.liveness import symbols_of
from irbridge.options import Options, ReadOptions, VerifyOptions, WriteOptions
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.kv_cache.functions import merged_halves, share_caches

SomeOptions = TypeVar("SomeOptions", bound=Options)
Tests = Mapping[str, Callable[[str], object]]
"""By an option's keyword, this tells whether a name in that option's value suits a function."""


@dataclass(kw_only=True)
class Part:
    """Holds one function of the result, from reading until it is lowered."""

    name: str
    source: Any
    """The file or object from which a runtime may load `model`, if there is one."""
    model: Model
    """The function as it was read, which is what the result is compared with."""
    with_cache: Model | None = None
    """A copy that holds its caches as state."""
    writing: WriteOptions
    checking: VerifyOptions | None


class _Choice:
    """Deals the entries of options out to the functions. `NAME:key` is for one function, and `key` for all it suits."""

    def __init__(self, functions: Collection[str]) -> None:
        self._functions = functions
        self._is_used: dict[tuple[str, str], bool] = {}

    def suited(self, options: SomeOptions, function: str, tests: Tests) -> SomeOptions:
        changes: dict[str, Any] = {}
        for keyword in options.given.keys() & tests.keys():
            given, names = options.given[keyword], dict[str, str]()
            for key in given:
                owner, colon, name = key.partition(":")
                is_addressed = bool(colon) and owner in self._functions
                if is_taken := owner == function if is_addressed else bool(tests[keyword](key)):
                    names |= {name: key} if is_addressed else {key: names.get(key, key)}
                self.note(keyword, key, is_taken)
            if isinstance(given, Mapping):
                changes[keyword] = {name: given[key] for name, key in names.items()}
            else:
                changes[keyword] = tuple(names) or None
        return options.replace(**changes)

    def note(self, keyword: str, key: str, is_used: bool) -> None:
        self._is_used[keyword, key] = is_used or self._is_used.get((keyword, key), False)

    def check(self) -> None:
        for keyword, key in (entry for entry, is_used in self._is_used.items() if not is_used):
            raise UsageError(f"{Remedy(keyword)}{f' with {quoted(key)}' * bool(key)} suits none of the functions")


def read_parts(
    sources: Mapping[str, Any],
    reading: ReadOptions,
    format: Format,
    writing: WriteOptions,
    checking: VerifyOptions | None,
) -> list[Part]:
    is_free = format.name != "coreml"  # A signature may have any name, and a MIL function needs an identifier.
    for name in (name for name in sources if not re.fullmatch(".+" if is_free else r"[A-Za-z_]\w*", str(name), re.A)):
        raise UsageError(f"a function cannot be called {quoted(name)}; use letters, digits and underscores")
    choice, parts = _Choice(sources), []
    for name, source in sources.items():
        own = _reading_for(name, source, reading, choice)
        model = read_whole_model(source, with_presents(source, own) if writing.kv_cache else own)
        model.notes = [note for note in model.notes if note[:2] != ("selected", f"function {quoted(name)}")]
        whole = source if own.replace(function=None).is_whole else None
        parts.append(Part(name=name, source=whole, model=model, writing=writing, checking=checking))
    if writing.kv_cache:
        parts = _with_caches(parts, list(sources.values()), format, writing)
    names = [part.name for part in parts]
    calibration, data = (
        samples_by_function(writing.calibration, names),
        samples_by_function(checking and checking.data, names),
    )
    for part in parts:
        part.writing = _writing_for(part, writing.replace(kv_cache=None, calibration=calibration[part.name]), choice)
        part.checking = checking and checking.replace(data=data[part.name])
    choice.check()
    _mark_shared_states([part.model for part in parts])
    return parts


def _mark_shared_states(models: Sequence[Model]) -> None:
    holders = Counter(state.name for model in models for state in model.states)
    for model in models:
        model.states = [state._replace(is_shared=holders[state.name] > 1) for state in model.states]


def _reading_for(name: str, source: Any, options: ReadOptions, choice: _Choice) -> ReadOptions:
    """Of a source with several functions, it takes the one that is asked for, or else its namesake."""
    plain = ReadOptions(source_format=options.source_format)
    model = read_model(source, plain)
    functions = () if isinstance(source, Model) else model.functions
    function = next((each for each in (options.function, name) if each in functions), None)
    for keyword, is_used in (("function", options.function in functions), ("stage", model.format == "coreml")):
        if keyword in options.given:
            choice.note(keyword, "", is_used)
    options = options.replace(function=function, stage=options.stage if model.format == "coreml" else None)
    if options.given.keys() <= {"source_format", "function", "stage"}:
        return options
    if function or options.stage is not None:
        model = read_model(source, plain.replace(function=function, stage=options.stage))
    inputs = {name for port in model.inputs for name in (port.name, port.alias)}
    tensors = {*inputs, *model.output_names, *(y.name for node in model.graph.nodes for y in node.outputs)}
    cuts = {*inputs, *tensors.intersection(options.inputs or ())}
    known = {"shapes": cuts, "constants": inputs, "inputs": tensors, "outputs": tensors}
    known["dims"] = {*symbols_of(model.input_values)}
    return choice.suited(options, name, {keyword: names.__contains__ for keyword, names in known.items()})


def _with_caches(parts: list[Part], sources: Sequence[Any], format: Format, options: WriteOptions) -> list[Part]:
    """A merged decoder that is given twice is first the first call, and then the step. Given once, it is both."""
    split, is_merged = [], False
    for index, part in enumerate(parts):
        if halves := merged_halves(part.model):
            is_merged, twins = True, [at for at, other in enumerate(sources) if other == sources[index]]
            prefix = f"{part.name}_" * (len(parts) > 1)
            named = zip((f"{prefix}first", f"{prefix}step"), halves)
            for name, model in named if len(twins) == 1 else [(part.name, halves[index != twins[0]])]:
                split.append(Part(name=name, source=None, model=model, writing=options, checking=part.checking))
        else:
            split.append(part)
    if len({part.name for part in split}) < len(split):
        raise UsageError("a merged decoder's two functions would take the name of another; rename that one")
    assert options.kv_cache
    target = format.writer.create_backend(split[0].model, options)
    held = share_caches({x.name: x.model for x in split}, options.kv_cache, options.precision, target, is_merged)
    for part in split:
        part.with_cache = held.get(part.name)
        if part.with_cache:
            part.with_cache.format = ""  # It is no longer the source's own graph, so every pass must run.
    return split


def _writing_for(part: Part, options: WriteOptions, choice: _Choice) -> WriteOptions:
    model, subject = part.with_cache or part.model, f"function {quoted(part.name)}"
    inputs, outputs = (
        {name for port in side for name in (port.name, port.alias, port.former_name)}
        for side in (model.inputs, model.outputs)
    )
    tests: Tests = {
        "images": inputs.__contains__,
        "rename": (inputs | outputs).__contains__,
        "keep_float": lambda pattern: exempt_nodes(model.graph, [pattern]),
    }
    options = choice.suited(options, part.name, tests)
    if options.labels:
        choice.note("labels", "", fits := any(len(options.labels) in y.shape for y in model.output_values[:1]))
        options = options if fits else options.replace(labels=None)
    if options.quantize and options.calibration is None:
        model.note("warning", subject, f"stays float, since {Remedy('calibration')} has no samples for it")
        return options.replace(quantize=None)
    if options.calibration is not None and not set(model.state_values).isdisjoint(model.graph.outputs):
        raise UnsupportedError(
            f"{subject} reads a state that another function fills, which samples of its inputs leave empty; "
            f"give {Remedy('calibration')} no samples for it"
        )
    return options


def samples_by_function(samples: Any, names: Sequence[str]) -> dict[str, Any]:
    """Deals out a dictionary by function, or a folder with an entry named after each. Other samples go to all."""
    if isinstance(samples, Mapping) and samples and set(samples) <= set(names):
        return {name: samples.get(name) for name in names}
    if isinstance(samples, str | os.PathLike) and os.path.isdir(samples):
        found = {path.stem: path for path in Path(samples).iterdir() if path.stem in names}
        if found:
            return {name: found.get(name) for name in names}
    return dict.fromkeys(names, list(samples) if isinstance(samples, Iterator) else samples)
