"""Compare the outputs of two models on one sample."""

from __future__ import annotations

from irbridge.ir import Array, Model, dtypes
from irbridge.options import VerifyOptions
from irbridge.verify import ports
from irbridge.verify.comparison import Tolerance, compare
from irbridge.verify.results import OutputComparison


def compare_outputs(
    a: Model, b: Model, expected: list[Array], actual: list[Array], tolerance: Tolerance, options: VerifyOptions
) -> list[OutputComparison]:
    """One for each output of A in order, and then one for each that only B has."""
    first, second = ports.outputs_of(a), ports.outputs_of(b)
    places, outputs = ports.pair(first, second, options.port_map), []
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


def too_narrow_outputs(a: Model, b: Model, expected: list[Array], options: VerifyOptions) -> list[str]:
    """A warning for each narrowed output of B that cannot hold what A gives."""
    second, warnings = ports.outputs_of(b), []
    for array, place in zip(expected, ports.pair(ports.outputs_of(a), second, options.port_map)):
        if place is not None and array.dtype.kind in "iu" and (original := second[place].port.original_dtype):
            dtype = second[place].type.dtype
            if dtype.bits < original.bits and dtypes.held_exactly(array, dtype) is None:
                warnings.append(ports.too_narrow("output", second[place], b))
    return warnings
