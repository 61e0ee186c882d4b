"""Restores the dynamic-range layers of a TFLite source, which were read as float layers with quantised weights.

Such a kernel rounds its input to 8 bits on each call and multiplies by the integers as they are stored. That is faster
than a float layer and needs less memory, but it is coarser too, so only a layer that was one becomes one.
"""

from __future__ import annotations

from dataclasses import replace

from irbridge.backends.stored_data import converted
from irbridge.backends.tflite.draft import Blocks, DraftGraph, DraftOperator, Wire
from irbridge.formats.tflite.passthrough import SourceFacts
from irbridge.ir import Model, dims
from irbridge.ir.dtypes import FLOAT16, INT4

_LAYERS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_ASYMMETRIC = "asymmetric_quantize_inputs"


def restore_dynamic_range(model: Model, draft: DraftGraph) -> None:
    source: SourceFacts = model.native["tflite"]
    restored = set()
    for graph in draft.graphs():
        for layer in graph.operators:
            original = source.dynamic_range_layers.get(layer.origin.name)
            is_linear = layer.code == "FULLY_CONNECTED"
            if not (original and layer.code in _LAYERS and (is_linear or layer.code == original.code)):
                continue
            if weight := _by_channels(layer) or (_by_blocks(layer.operand(1)) if is_linear else None):
                layer.inputs[1] = weight
                layer.options |= {_ASYMMETRIC: original.options.get(_ASYMMETRIC, True)} if is_linear else {}
                restored.add(layer.origin.name)
        graph.remove_dead_operators()
    model.withdraw_notes("dynamic_range", restored)


def _stored(wire: Wire) -> Wire | None:
    """Returns the constant that the wire is, or that it is widened from."""
    stored = widening.operand() if (widening := wire.made_by("DEQUANTIZE")) else wire
    return stored if stored.data and not (stored.scaling and any(stored.scaling.zero_points)) else None


def _by_channels(layer: DraftOperator) -> Wire | None:
    if (weight := _stored(layer.operand(1))) is None or weight.scaling is None:
        return None
    output_axis = 3 if layer.code == "DEPTHWISE_CONV_2D" else 0
    return weight if not weight.scaling.is_per_channel or weight.scaling.axis == output_axis else None


def _by_blocks(weight: Wire) -> Wire | None:
    """Recognises int4 of [outputs, blocks, block size] times their scales. The kernel takes those in float16."""
    reshape = weight.made_by("RESHAPE")
    product = reshape and reshape.operand().made_by("MUL")
    integers, scales = map(_stored, product.operands) if product else (None, None)
    if not (integers and integers.data and integers.dtype is INT4 and scales and scales.data):
        return None
    if scales.shape != (weight.shape[0], integers.shape[1], 1):
        return None
    counts = dims.fixed_shape(scales.shape[:2])
    halves = Wire(dtype=FLOAT16, shape=counts, data=converted(scales.data.reshape(counts), FLOAT16))
    data, blocks = integers.data.reshape(dims.fixed_shape(weight.shape)), Blocks(halves, dims.fixed(integers.shape[-1]))
    return replace(integers, shape=weight.shape, data=data, scaling=None, blocks=blocks)
