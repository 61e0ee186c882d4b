"""Checks that a result gives the same values in the session that users get as it does with the optimiser off."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.analysis.reachability import downstream
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.driver.running import evaluate_model
from irbridge.errors import quoted
from irbridge.ir import Array, Model, Node, Value
from irbridge.options import VerifyOptions
from irbridge.passes.quantization.core.parameters import dequantized_from, qparams_of
from irbridge.verify.comparison import Tolerance, compare
from irbridge.verify.sensitivity import beyond_rounding
from irbridge.verify.sessions import RefusedError, Session, with_warmed_states

_NOISE_BESIDE_4_BITS = 0.15
"""Kernels for 4-bit weights round the activations to 8 bits, which costs far less than those weights do."""
_MOST_GROWTH = 2.0
"""Fused kernels round differently, but not more. Their error may be this many times that of the plain ones."""
_FEW_ELEMENTS = 32
"""The errors of so few elements vary by chance, so those get more room."""


def check_default_session(
    sessions: tuple[Session, Session],
    inputs: tuple[list[Array], list[Array]],
    results: tuple[list[Array], list[Array]],
    options: VerifyOptions,
) -> list[str]:
    """Raises RefusedError if the runtime's optimiser changes the second model's results, or refuses it.

    Where the first model has that fault too, the conversion did not cause it, and a warning is returned instead.
    """
    if (problem := _problem(sessions[1], inputs[1], results[1], options)) is None:
        return []
    if _problem(sessions[0], inputs[0], results[0], options) is None:
        raise RefusedError(problem)
    return [f"{problem}; {sessions[0].model.label} has that fault too"]


def _problem(session: Session, inputs: list[Array], plain: list[Array], options: VerifyOptions) -> str | None:
    model = session.model
    try:
        optimized = session.run_optimized(inputs)
    except RefusedError as refusal:
        return str(refusal)
    if optimized is None or model.graph.has(ops.Random):
        return None
    tolerance = _tolerance(model).overridden(options)
    names = [port.name for port in model.outputs]
    differing = {
        i: found for i, each in enumerate(zip(names, optimized, plain)) if not (found := compare(*each, tolerance)).ok
    }
    if differing and (unrounded := _without_rounding(model)):
        exact = evaluate_model(unrounded, with_warmed_states(unrounded, inputs))
        differing = {
            i: found
            for i, found in differing.items()
            if not _is_as_near(model.graph.outputs[i], optimized[i], plain[i], exact[i])
        }
        if chosen := differing.keys() & _chosen_outputs(model):
            far = beyond_rounding(model, with_warmed_states(model, inputs), optimized, tolerance)
            differing = {i: found for i, found in differing.items() if i in far or i not in chosen}
    return next(
        (
            f"with its default settings, {session.title} computes output {quoted(names[i])} of {model.label} "
            f"otherwise than with its optimiser off: {found.problem}"
            for i, found in differing.items()
        ),
        None,
    )


def _chosen_outputs(model: Model) -> set[int]:
    """Returns the outputs that depend on a choice among quantised values, where one tie outweighs all the noise."""
    graph = model.graph
    rounded = downstream(graph, (node.output for node in graph.nodes if isinstance(node.op, ops.Quantize)))
    deciding = (node for node in graph.nodes if node.op.is_discontinuous and not rounded.isdisjoint(node.inputs))
    chosen = downstream(graph, (y for node in deciding for y in node.outputs))
    return {index for index, y in enumerate(graph.outputs) if y in chosen}


def _tolerance(model: Model) -> Tolerance:
    """Rounded activations get no tolerance here, since `_is_as_near` measures what they need."""
    for node in model.graph.walk():
        if isinstance(node.op, ops.DynamicQuantize):
            return Tolerance.of_arithmetic(model)
        if isinstance(node.op, ops.Dequantize) and node.inputs[0].dtype.bits < 8:
            return Tolerance(noise=_NOISE_BESIDE_4_BITS)
    return Tolerance.of_floats(model)


def _without_rounding(model: Model) -> Model | None:
    """Returns a copy in which quantised activations are only clipped, or None if the model has none."""

    def rule(b: Rewriter, node: Node) -> Replacement:
        qparams, stored = dequantized_from(node.outputs[0]) if node.outputs else None, node.inputs[:1]
        if qparams is None or not stored[0].made_by(ops.Quantize) or qparams_of(stored[0].producer) != qparams:
            return None
        low, high = (qparams.scale * (end - qparams.zero_point) for end in qparams.dtype.range)
        real = stored[0].operands[0]
        return b.clamp(real, low, high) if real.dtype is node.output.dtype else None

    if not any(isinstance(node.op, ops.Quantize) and node.inputs[0].const is None for node in model.graph.walk()):
        return None
    copy = model.clone()
    rewrite(copy.graph, rule, literal=True)
    return copy


def _is_as_near(output: Value, optimized: Array, plain: Array, exact: Array) -> bool:
    """Says whether the optimised result lies about as near to the unrounded one as the plain result does."""
    if not optimized.shape == plain.shape == exact.shape:
        return not output.type.is_static  # The size depends on the data, so rounding may change it.
    finite = np.isfinite(exact)
    errors = [np.square(x[finite].astype(np.float64) - exact[finite]).sum() for x in (optimized, plain)]
    qparams = dequantized_from(output)
    step = qparams.scale if qparams else float(not output.dtype.is_float)
    growth = _MOST_GROWTH**2 * (1 + _FEW_ELEMENTS / max(exact.size, 1))
    return bool(errors[0] <= growth * errors[1] + step**2 * exact.size / 4)
