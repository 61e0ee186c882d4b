"""Run two models on the same data, and compare."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from irbridge.driver.pictures import is_picture
from irbridge.driver.reading import errors_about
from irbridge.driver.running import fitted, input_arrays
from irbridge.driver.samples import read_sample
from irbridge.errors import IRBridgeError, UnsupportedError, UsageError, quoted
from irbridge.ir import Array, Model
from irbridge.options import VerifyOptions
from irbridge.passes.obstacles import unknown_inputs
from irbridge.verify import divergence, ports, samples
from irbridge.verify.comparison import Tolerance, compare
from irbridge.verify.results import OutputComparison, Verification
from irbridge.verify.runtimes import Outcome, run_anywhere, warmed_states
from irbridge.verify.tracing import nearest_errors


class Side(NamedTuple):
    model: Model
    source: Any = None
    """What the format's own runtime may load, if that is the same model."""

    @classmethod
    def of(cls, model: Model, source: Any) -> Side:
        return cls(model, Path(source) if isinstance(source, str | os.PathLike) else source)


def verify_models(a: Side, b: Side, options: VerifyOptions, *, trace: bool = False) -> Verification:
    """With `trace`, the error of each layer is found even if the outputs agree."""
    inputs = _inputs(a.model, b.model, options)
    outcomes = [_run(side, arrays, options) for side, arrays in zip((a, b), inputs)]
    tolerance = Tolerance.suiting(a.model, b.model)._replace(rtol=options.rtol, atol=options.atol)
    outputs = _compare_outputs(a.model, b.model, outcomes[0].results, outcomes[1].results, tolerance)
    warnings = [outcome.warning for outcome in outcomes if outcome.warning]
    for output, array in zip(outputs, outcomes[0].results):
        if array.size and not np.isfinite(array.astype(np.float64)).any():
            warnings.append(f"output {quoted(output.name)} has no finite value on this data; pass your own with --data")
    labels, runtimes = (a.model.label, b.model.label), (outcomes[0].runtime, outcomes[1].runtime)
    result = Verification(labels, runtimes, tuple(outputs), None, tuple(warnings))
    if result.ok and not trace:
        return result
    try:
        return _traced(result, a.model, b.model, inputs, tolerance, options)
    except IRBridgeError as error:
        return result._replace(warnings=(*warnings, f"the layers could not be traced: {' '.join(str(error).split())}"))


def _run(side: Side, inputs: list[Array], options: VerifyOptions) -> Outcome:
    try:
        return run_anywhere(side.source, side.model, inputs)
    except UsageError as error:
        if options.data is None:
            raise UsageError(f"{error}; the inputs were seeded, so pass your own with --data") from error
        raise


def _inputs(a: Model, b: Model, options: VerifyOptions) -> tuple[list[Array], list[Array]]:
    for model in (a, b):
        if problems := unknown_inputs(model):
            raise UnsupportedError.listing(f"{model.label} cannot be verified", problems)
    places, own = ports.pair_inputs(a, b), ports.inputs_of(a)
    with errors_about(a.label, "make its inputs"):
        if options.data is None:
            first = samples.sample_inputs(a, samples.choose_sizes(a, b, places), options.seed)
        elif is_picture(options.data) and len(own) == len(places) == 1 and not own[0].port.image:
            (pixels,) = input_arrays(b, read_sample(b, options.data))
            data = own[0].from_original(ports.inputs_of(b)[0].to_original(pixels))
            first = input_arrays(a, {own[0].port.name: data})
        else:
            first = input_arrays(a, read_sample(a, options.data))
    second, sizes = [], dict[str, int]()
    with errors_about(b.label, "make its inputs"):
        for place, each in zip(places, ports.inputs_of(b)):
            seed = options.seed + place if options.data is None else None
            first[place] = ports.as_pixels_allow(own[place], each, first[place], seed)
            data = each.from_original(own[place].to_original(first[place]))
            second.append(fitted(data, each.type, f"input {quoted(each.port.name)}", sizes))
    return first, second


def _compare_outputs(
    a: Model, b: Model, expected: list[Array], actual: list[Array], tolerance: Tolerance
) -> list[OutputComparison]:
    """One for each output of A in order, and then one for each that only B has."""
    first, second = ports.outputs_of(a), ports.outputs_of(b)
    places, outputs = ports.pair(first, second), []
    for each, array, place in zip(first, expected, places):
        if place is None and ports.is_implied(each):
            outputs.append(OutputComparison(each.port.name, True, None, None, "not compared"))
            continue
        if place is None:
            outputs.append(OutputComparison(each.port.name, False, None, None, "", f"{b.label} has no such output"))
            continue
        want, got = ports.comparable(each, second[place], array), ports.comparable(second[place], each, actual[place])
        want, got = ports.unpadded(each, want, first, expected), ports.unpadded(second[place], got, second, actual)
        if each.port.was_scalar or second[place].port.was_scalar or {want.ndim, got.ndim} == {0, 1}:
            got = ports.with_unit_axes(got, want.ndim)
        outputs.append(compare(each.port.name, got, want, tolerance))
    extra = (each.port.name for place, each in enumerate(second) if place not in places and not ports.is_implied(each))
    return outputs + [OutputComparison(name, False, None, None, "", f"{a.label} has no such output") for name in extra]


def _traced(
    result: Verification,
    a: Model,
    b: Model,
    inputs: tuple[list[Array], list[Array]],
    tolerance: Tolerance,
    options: VerifyOptions,
) -> Verification:
    first, second = (arrays + warmed_states(model, arrays) for model, arrays in zip((a, b), inputs))
    errors = nearest_errors(a, first, b, second)
    failing = [value for value, output in zip(a.graph.outputs, result.outputs) if not output.ok and output.tolerance]
    suspects = divergence.suspects(a, errors, failing, tolerance)
    result = result._replace(layers=divergence.layer_errors(a, errors, (node.origin for node in suspects)))
    if not suspects:
        unexplained = ["on irbridge's evaluator, every result of the first model has its match in the second"]
        return result._replace(warnings=(*result.warnings, *unexplained * bool(failing)))
    node, found = divergence.first_divergence(suspects, errors, b, tolerance)
    if options.save_divergence is not None:
        from irbridge.verify.excerpt import save_excerpt

        with errors_about(a.label, "save the node"):
            save_excerpt(a, first, node.origin, Path(options.save_divergence))
        found = found._replace(saved=os.fspath(options.save_divergence))
    return result._replace(first_divergence=found)
