"""Adjusts a subgraph so that Vela places its operators on the NPU, and compiles them rightly."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from irbridge.backends.tflite.draft import UNIT_SCALING, DraftGraph, DraftOperator
from irbridge.backends.tflite.npu.barriers import insert_barriers
from irbridge.backends.tflite.npu.booleans import convert_crossing_booleans
from irbridge.ir.dtypes import INT32
from irbridge.options.npus import Unit

_ARITHMETIC = ("ADD", "SUB", "MUL")
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_NUDGE = 2.0**-22
"""A scale that grows by this share is another float32, and changes no result by more than a tie does."""


def prepare_for_vela(graph: DraftGraph, unit: Unit) -> None:
    _scale_plain_integers(graph)
    _relabel_by_casts(graph)
    _squeeze_to_scalars(graph)
    _tell_layers_apart(graph)
    if not unit.is_u55_or_u65:
        convert_crossing_booleans(graph, unit)
    insert_barriers(graph, unit)


def _scale_plain_integers(graph: DraftGraph) -> None:
    """Gives plain integers a scale of 1, without which Vela leaves a CAST and 8-bit operators to the CPU.

    With scales, though, it compiles arithmetic in int32 as if that were quantised, and the results are wrong. So
    those tensors get none, and neither do the int32 tensors that an operator must have alike with them.
    """
    tensors = {x: [wire for wire in (*x.operands, *x.outputs) if wire.dtype] for x in graph.operators}
    wide = {x: {wire for wire in wires if wire.dtype is INT32 and not wire.scaling} for x, wires in tensors.items()}
    plain = {wire for operator in graph.operators if operator.code in _ARITHMETIC for wire in wide[operator]}
    while reached := {wire for wires in wide.values() if wires & plain for wire in wires} - plain:
        plain |= reached
    for wire in (wire for wires in tensors.values() for wire in wires if wire not in plain):
        if wire.scaling is None and wire.dtype and wire.dtype.is_integer:
            wire.scaling = UNIT_SCALING


def _relabel_by_casts(graph: DraftGraph) -> None:
    """Vela refuses a whole model if a RESHAPE gives its integers another scale. A CAST ignores scales."""
    for operator in graph.operators:
        if operator.code == "RESHAPE":
            x, y = operator.operand(), operator.outputs[0]
            if x.scaling != y.scaling and x.shape == y.shape:
                operator.code, operator.inputs, operator.options = "CAST", [x], {}


def _squeeze_to_scalars(graph: DraftGraph) -> None:
    """Vela refuses a whole model that has an empty constant, such as the shape of a scalar."""
    for operator in graph.operators:
        if operator.code == "RESHAPE" and not operator.outputs[0].shape:
            x = operator.operand()
            operator.code, operator.inputs = "SQUEEZE" if x.shape else "CAST", [x]
            operator.options = {"squeeze_dims": tuple(range(len(x.shape)))} if x.shape else {}


def _tell_layers_apart(graph: DraftGraph) -> None:
    """Vela 5.2 gives layers with equal weights and equal multipliers the bias of the first, whatever theirs."""
    alike: dict[Hashable, list[DraftOperator]] = defaultdict(list)
    for layer in graph.operators:
        if layer.code in _LAYERS and layer.operand(1).data and len(layer.operands) == 3:
            given, stored, made = (wire.scaling for wire in (*layer.operands[:2], *layer.outputs))
            if given and stored and made:
                multiplier = given.scales[0] * stored.scales[0] / made.scales[0]
                alike[layer.operand(1).shape, f"{multiplier:.6g}"].append(layer)
    for layers in (layers for layers in alike.values() if len(layers) > 1):
        biases: dict[bytes | None, int] = {}
        for layer in layers:
            weight, bias = layer.operands[1:]
            number = biases.setdefault(bias.data.tobytes() if bias.data else None, len(biases))
            if number and weight.scaling:
                scales = tuple(scale * (1 + number * _NUDGE) for scale in weight.scaling.scales)
                layer.inputs[1] = replace(weight, scaling=weight.scaling._replace(scales=scales))
