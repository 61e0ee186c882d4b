"""Changes the float type of weights and arithmetic. Inputs, outputs and states keep theirs."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import TYPE_CHECKING

from irbridge.errors import Problem
from irbridge.ir import DType, Model
from irbridge.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from irbridge.lowering.target import Target
from irbridge.options import WriteOptions
from irbridge.passes.boundary import set_boundary_types
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.half_precision.halving import halve_precision
from irbridge.passes.retyping import Retyping, types_in

if TYPE_CHECKING:
    from irbridge.passes.quantization.calibration.observation import Calibration


def change_precision(
    model: Model, target: Target, options: WriteOptions, calibrator: Callable[[Model], Calibration] | None
) -> list[Problem]:
    is_half = options.precision == "fp16"
    changed = ({FLOAT64, BFLOAT16} if is_half else {FLOAT64, BFLOAT16, FLOAT16}) & types_in(model.graph)
    if problems := as_float32(model, changed):
        return problems
    if changed or is_half:
        model.note("precision", "weights and arithmetic", f"are {FLOAT16 if is_half else FLOAT32}")
    if is_half and FLOAT32 in types_in(model.graph):
        assert calibrator, "half precision needs samples"
        exempt = exempt_nodes(model.graph, options.keep_float)
        halve_precision(model, target, exempt, calibrator(model), are_drawn=options.calibration is None)
    return []


def as_float32(model: Model, others: Set[DType]) -> list[Problem]:
    """Computes in float32 what was in these types, and keeps the types of the inputs and outputs."""
    if not others:
        return []
    inputs, outputs = ([value.type for value in side] for side in (model.graph.inputs, model.graph.outputs))
    retyping = Retyping(dict.fromkeys(others, FLOAT32))
    model.graph = retyping.apply(model.graph)
    set_boundary_types(model.graph, inputs, outputs)
    return retyping.problems
