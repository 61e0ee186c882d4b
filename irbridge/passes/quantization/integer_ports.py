"""Makes the quantised tensors next to a model's float inputs and outputs the inputs and outputs themselves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.analysis.movement import trace_uses
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.errors import Remedy, UsageError, quoted
from irbridge.ir import Model, Node, Port, TensorType, Value
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.ir.names import UniqueNames
from irbridge.passes.boundary import Adapter, adapt_inputs
from irbridge.passes.quantization.core.parameters import QuantParams, dequantized_from, qparams_of
from irbridge.passes.quantization.core.selection import candidates, choose, keeps_to

_MOST_PARTS = 8


class Crossing(NamedTuple):
    """A port has these parameters. `nodes` lie between it and its quantised tensor, and work on integers too."""

    qparams: QuantParams
    nodes: list[Node]


def drop_boundary_quantization(model: Model, insists: bool = True) -> None:
    """A port gets the source's integer type, scale and zero point. A float port that has none is noted."""
    _split_outputs(model)
    graph, users, results = model.graph, model.graph.users(), set(model.graph.outputs)
    inputs = {i: found for i, x in enumerate(model.input_values) if (found := _after_input(x, users, results))}
    outputs = {i: found for i, y in enumerate(model.output_values) if (found := _before_output(y))}
    if insists and not (inputs or outputs or _is_integer_already(model)):
        raise UsageError(
            f"{model.label}: {Remedy('integer_io', True)} needs an input that is quantised, "
            "or an output that is dequantised, to 8 or "
            "16 bits with one constant scale, and there is none; quantise the model's activations first, or cut it "
            f"at quantised tensors with {Remedy('inputs')} and {Remedy('outputs')}"
        )
    _record(model, "input", model.inputs, graph.inputs, inputs)
    _record(model, "output", model.outputs, graph.outputs, outputs)
    changes: dict[int, tuple[TensorType, Adapter]] = {}
    for index, (qparams, _) in inputs.items():
        old = graph.inputs[index]
        changes[index] = old.type.with_dtype(qparams.dtype), partial(qparams.dequantize, dtype=old.dtype)
    adapt_inputs(graph, changes)
    by_node = {node: qparams for qparams, nodes in (*inputs.values(), *outputs.values()) for node in nodes}
    rewrite(graph, partial(_on_quantized, by_node), literal=True)
    for index in outputs:
        graph.outputs[index] = graph.outputs[index].operands[0]
    remove_dead_nodes(graph)


def _split_outputs(model: Model) -> None:
    """An integer port has one scale, so an output that joins parts with different scales becomes one for each part."""
    names = UniqueNames([*model.input_names, *model.output_names])
    for index, (port, y) in reversed(list(enumerate(zip(model.outputs, model.output_values)))):
        concat = y.made_by(ops.Concat)
        if concat is None or len(y.operands) > _MOST_PARTS or port.role or port.perm:
            continue
        found = {crossing and crossing.qparams for crossing in map(_before_output, y.operands)}
        if None in found or len(found) == 1:
            continue
        part = replace(port, alias=None, former_name=None, part_of=(port.former_name or port.name, concat.axis))
        parts = [replace(part, name=names.claim(f"{port.name}_{number}")) for number in range(len(y.operands))]
        model.outputs[index : index + 1], model.graph.outputs[index : index + 1] = parts, y.operands
        listed = ", ".join(quoted(each.name) for each in parts)
        detail = f"is split along axis {concat.axis} into {listed}, which need different scales"
        model.note("split", f"output {quoted(port.name)}", detail)
    remove_dead_nodes(model.graph)


def _is_integer_already(model: Model) -> bool:
    has_floats = any(x.dtype.is_float for x in (*model.input_values, *model.output_values))
    return not has_floats and any(x.dtype.bits <= 16 and x.dtype.is_integer for x in model.input_values)


def _after_input(x: Value, users: Mapping[Value, list[Node]], results: set[Value]) -> Crossing | None:
    """Finds the input's parameters, if every use of it ends in a Quantize and all of those agree."""
    uses = list(trace_uses(x, users, lambda node: len(candidates(node)) == 1))
    passing = [node for node, value in uses if candidates(node) == (value,)]
    ends = [node for node, value in uses if isinstance(node.op, ops.Quantize) and node.inputs[0] is value]
    if len(passing) + len(ends) < len(uses) or not results.isdisjoint([x, *(node.output for node in passing)]):
        return None
    found = set(map(qparams_of, ends))
    return Crossing(qparams, passing + ends) if len(found) == 1 and (qparams := found.pop()) else None


def _before_output(y: Value) -> Crossing | None:
    nodes = []
    while y.producer and len(chosen := candidates(y.producer)) == 1:
        nodes.append(y.producer)
        y = chosen[0]
    qparams = dequantized_from(y)
    return Crossing(qparams, nodes) if qparams and all(keeps_to(qparams, node.op) for node in nodes) else None


def _on_quantized(by_node: Mapping[Node, QuantParams], b: Rewriter, node: Node) -> Value | None:
    """Each of these nodes follows a Dequantize by now, and hands it on to the next, until a Quantize cancels it."""
    if (qparams := by_node.get(node)) is None:
        return None
    if isinstance(node.op, ops.Quantize):
        return node.inputs[0].operands[0]
    quantized = choose(b, node, [candidates(node)[0].operands[0]], qparams.quantized_number)
    return qparams.dequantize(b, quantized, node.output.dtype)


def _record(model: Model, side: str, ports: list[Port], values: list[Value], found: Mapping[int, Crossing]) -> None:
    for index, (port, value) in enumerate(zip(ports, values)):
        subject = f"{side} {quoted(port.name)}"
        if index in found:
            dtype, scale, zero_point = found[index].qparams
            # `original_dtype` is left for the quantised type, in case the target has to widen or reinterpret them.
            ports[index] = replace(port, original_dtype=None, quantization=(scale, zero_point))
            detail = f"{value.dtype} became {dtype} with scale {np.float32(scale)!s} and zero point {zero_point}"
            model.note("retyped", subject, detail)
        elif value.dtype.is_float:
            model.note("warning", subject, f"stays {value.dtype}, since it is not quantised with one constant scale")
