"""Compares two models of which one or both may have several functions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from irbridge.driver.reading import read_whole_model, with_presents
from irbridge.errors import quoted
from irbridge.ir import Model
from irbridge.options import ReadOptions, VerifyOptions
from irbridge.verify.decoding import holds_cache
from irbridge.verify.results import OutputComparison, Verification
from irbridge.verify.verifier import Side, verify_models


def verify_sources(a: Any, b: Any, reading: ReadOptions, options: VerifyOptions, own_runtimes: bool) -> Verification:
    """Functions are paired by name. The option `function` chooses one, in whichever model has several."""

    def side(source: Any, choices: ReadOptions) -> Side:
        is_whole = own_runtimes and choices.replace(function=None).is_whole
        return Side.of(read_whole_model(source, choices), source if is_whole else None)

    second = side(b, ReadOptions())
    others = _functions(b, second.model)
    if reading.function is not None and others:
        second, others = side(b, ReadOptions(function=reading.function)), ()
        if not _functions(a, read_whole_model(a, ReadOptions(source_format=reading.source_format))):
            reading = reading.replace(function=None)
    first = side(a, with_presents(a, reading) if holds_cache(second.model) else reading)
    names = _functions(a, first.model) if reading.function is None else ()
    if names and others:
        firsts = {name: side(a, reading.replace(function=name)) for name in names}
    elif len(others) == 2 and (halves := _merged_halves(first.model)):
        firsts = dict(zip(others, map(Side, halves)))
    else:
        result = verify_models(first, second, options)
        unread = [(x.model.label, x.model.function) for x, several in ((first, names), (second, others)) if several]
        notes = (f"only the function {quoted(name)} of {label} was compared" for label, name in unread)
        return replace(result, warnings=(*result.warnings, *notes))
    from irbridge.driver.functions import samples_by_function

    data, results = samples_by_function(options.data, list(firsts)), {}
    for name in dict.fromkeys([*firsts, *others]):
        if name in firsts and name in others:
            own = options.replace(data=data[name])
            results[name] = verify_models(firsts[name], side(b, ReadOptions(function=name)), own)
        else:
            problem = f"{(second if name in firsts else first).model.label} has no such function"
            lacking = OutputComparison(name="every output", ok=False, problem=problem)
            labels = first.model.label, second.model.label
            results[name] = Verification(models=labels, runtimes=("nothing", "nothing"), outputs=(lacking,), samples=0)
    return Verification.of_functions(results)


def _functions(source: Any, model: Model) -> tuple[str, ...]:
    """A loaded model is one function, whatever its file holds."""
    return () if isinstance(source, Model) else model.functions


def _merged_halves(model: Model) -> tuple[Model, Model] | None:
    from irbridge.passes.kv_cache.functions import merged_halves

    return merged_halves(model)
