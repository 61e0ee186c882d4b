"""Compares the outputs of two models on one sample."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from irbridge.ir import Array, Model, dtypes
from irbridge.options import VerifyOptions
from irbridge.verify import classifiers, ports
from irbridge.verify.comparison import Tolerance, compare
from irbridge.verify.results import OutputComparison


def compare_outputs(
    a: Model, b: Model, expected: list[Array], actual: list[Array], tolerance: Tolerance, options: VerifyOptions
) -> list[OutputComparison]:
    """Returns a comparison for each output of A in order, and then one for each that only B has."""
    first, second = ports.outputs_of(a), ports.outputs_of(b)
    places = ports.pair(first, second, options.port_map)
    order, outputs = classifiers.class_order(a, b), []
    for each, place, pair in zip(first, places, aligned_outputs(a, b, places, expected, actual)):
        if place is None or pair is None:
            outputs.append(_unpaired(each, a, expected, b))
        elif each.port.role == second[place].port.role == "probabilities":
            outputs.append(_compare_probabilities(each.port.name, a, b, *pair, tolerance))
        elif order and each.port.role == "label" and isinstance(a.labels[0], str):
            outputs.append(compare(each.port.name, pair[1], classifiers.renumbered(pair[0], order), tolerance))
        else:
            outputs.append(compare(each.port.name, pair[1], pair[0], tolerance))
    extra = (_unpaired(each, b, actual, a) for place, each in enumerate(second) if place not in places)
    return outputs + [output for output in extra if not output.ok]


def aligned_outputs(
    a: Model, b: Model, places: Sequence[int | None], expected: Sequence[Array], actual: Sequence[Array]
) -> Iterator[tuple[Array, Array] | None]:
    """Yields the data of each output of A and of its counterpart in B, in one layout and one unit."""
    first, second = ports.outputs_of(a), ports.outputs_of(b)
    for own, array, place in zip(first, expected, places):
        if place is None:
            yield None
            continue
        other = second[place]
        want = ports.unpadded(own, ports.comparable(own, other, array), first, expected)
        got = ports.unpadded(other, ports.comparable(other, own, actual[place]), second, actual)
        if own.port.was_scalar or other.port.was_scalar or {want.ndim, got.ndim} == {0, 1}:
            got = ports.with_unit_axes(got, want.ndim)
        yield want, ports.in_colours_of(own, other, got)


def _compare_probabilities(
    name: str, a: Model, b: Model, want: Array, got: Array, tolerance: Tolerance
) -> OutputComparison:
    """The probabilities of equal labels are compared, in whatever order the two models list them."""
    order, relabelled = classifiers.class_order(a, b), classifiers.other_labels(a, b)
    output = compare(name, classifiers.reordered(got, order) if order else got, want, tolerance)
    if relabelled and not (order and output.ok):
        return replace(output, ok=False, tolerance="", problem=f"the labels differ: {relabelled}")
    return output


def _unpaired(each: ports.TypedPort, owner: Model, results: Sequence[Array], other: Model) -> OutputComparison:
    if not ports.is_implied(each):
        return OutputComparison(name=each.port.name, ok=False, problem=f"{other.label} has no such output")
    if each.port.role == "label" and (problem := classifiers.wrong_choice(owner, results)):
        return OutputComparison(name=each.port.name, ok=False, problem=problem)
    return OutputComparison(name=each.port.name, ok=True, tolerance="not compared")


def too_narrow_outputs(a: Model, b: Model, expected: list[Array], options: VerifyOptions) -> list[str]:
    """Returns a warning for each narrowed output of B that cannot hold what A gives."""
    second, warnings = ports.outputs_of(b), []
    for array, place in zip(expected, ports.pair(ports.outputs_of(a), second, options.port_map)):
        if place is not None and array.dtype.kind in "iu" and (original := second[place].port.original_dtype):
            dtype = second[place].type.dtype
            if dtype.bits < original.bits and dtypes.held_exactly(array, dtype) is None:
                warnings.append(ports.too_narrow("output", second[place], b))
    return warnings
