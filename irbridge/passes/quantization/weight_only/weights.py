"""This pass compresses the weights alone, one tensor at a time."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from irbridge import ops, progress
from irbridge.analysis.movement import look_through
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.errors import Remedy, quoted
from irbridge.ir import Array, Graph, Model, Node, Value
from irbridge.lowering.target import Target
from irbridge.options import WriteOptions
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.quantization.calibration.observation import Calibration
from irbridge.passes.quantization.core.channels import WeightAxes, weight_axes
from irbridge.passes.quantization.weight_only.calibrated import CalibratedRounding
from irbridge.passes.quantization.weight_only.compensation import has_matrix_form
from irbridge.passes.quantization.weight_only.packing import (
    Blocking,
    Packed,
    as_integers,
    as_palette,
    channels_per_table,
)
from irbridge.passes.sharing import identity

_FEWEST_ELEMENTS = 2048
_MOST_BYTES = 0.75
"""A compressed weight must take at most this share of the float one's bytes."""
_NARROW_INPUT = 4
_LEAST_SNR = {4: 14.0, 6: 25.0, 8: 30.0}
"""These decibels, by bits, are some 6 to 10 below what normally distributed weights get."""


@dataclass(frozen=True, kw_only=True)
class Scheme:
    name: str
    block_size: int | None
    short_blocks: bool
    scales_in_tables: bool

    @property
    def bits(self) -> int:
        return int(self.name[-1])

    def blocking(self, shape: tuple[int, ...], axes: WeightAxes) -> Blocking:
        """Where the target wants whole blocks, they are up to a half shorter if that makes them fit."""
        size, length = self.block_size, shape[axes.summed]
        if size and size < length and not self.short_blocks:
            size = next((each for each in range(size, max(size // 2, 2) - 1, -1) if length % each == 0), size)
        return Blocking.of(shape, axes, size)


class Use(NamedTuple):
    node: Node
    value: Value
    axes: WeightAxes | None
    """It is None where the node does not use the constant as a weight."""


def compress_weights(
    model: Model, options: WriteOptions, target: Target, calibrator: Callable[[Model], Calibration] | None = None
) -> None:
    kind = str(options.weights)
    block_size = options.block_size or (32 if kind == "int4" else None)
    scales_in_tables = target.quantization.scales_in_tables and kind.startswith("palette")
    if scales_in_tables and block_size:
        detail = f"is not applied, since {target.title} would need a table for each block of a palette"
        model.note("warning", str(Remedy("block_size")), detail)
    scheme = Scheme(
        name=kind,
        block_size=None if scales_in_tables else block_size,
        short_blocks=target.quantization.short_blocks,
        scales_in_tables=scales_in_tables,
    )
    exempt, weights = exempt_nodes(model.graph, options.keep_float), _weights(model.graph)
    packed: dict[Hashable, Packed] = {}
    layers = _calibrated_layers(model.graph, weights) if calibrator else {}
    rounding = CalibratedRounding(model, [*layers.values()], calibrator(model), packed) if calibrator else None
    progress.begin("Compressing", sum(_elements(uses) for uses in weights.values()))
    for key, uses in weights.items():
        found, remark = _decided(uses, scheme, exempt, rounding if key in layers else None)
        if remark:
            name = uses[0].value.name
            subject = (
                f"weight {quoted(name)} of {uses[0].node.origin}" if name else f"the weight of {uses[0].node.origin}"
            )
            model.note("kept_wide" if found else "kept_float", subject, remark)
        if found:
            packed[key] = found
        progress.advance(_elements(uses))
    _substitute(model.graph, packed)
    if not packed:
        model.note(
            "warning",
            str(Remedy("weights")),
            "changed nothing, since the model has no float weight that it would compress",
        )
        return
    before = sum(weights[key][0].value.dtype.byte_count(_elements(weights[key])) for key in packed)
    after, worst = sum(each.nbytes for each in packed.values()), min(each.snr_db for each in packed.values())
    blocks = f" in blocks of {scheme.block_size}" if scheme.block_size else ""
    detail = f"{len(packed)} shrink from {before / 1e6:.3g} to {after / 1e6:.3g} MB for {kind}{blocks}"
    model.note("compressed", "weights", f"{detail}; the lowest signal-to-noise ratio of one is {worst:.1f} dB")
    if rounding:
        detail = f"{rounding.count} are rounded for the least error in their layers on {rounding.inputs.count} samples"
        model.note("compressed", "weights", detail)


def _calibrated_layers(graph: Graph, weights: dict[Hashable, list[Use]]) -> dict[Hashable, Node]:
    """Finds the layers of the outermost graph that have a weight to themselves, and multiply computed inputs by it."""
    outermost = set(graph.nodes)
    alone = {key: uses[0].node for key, uses in weights.items() if len(uses) == 1 and uses[0].node in outermost}
    return {key: node for key, node in alone.items() if has_matrix_form(node) and node.inputs[0].const is None}


def _elements(uses: list[Use]) -> int:
    tensor = uses[0].value.const
    return tensor.size if tensor else 0


def _weights(graph: Graph) -> dict[Hashable, list[Use]]:
    """Collects all uses of each float constant that some node has as a weight. Tied weights count as one."""
    uses: dict[Hashable, list[Use]] = {}
    for node in graph.walk():
        axes = weight_axes(node)
        for place, x in enumerate(node.inputs):
            if x.const is not None and x.dtype.is_float and x.dtype.bits >= 16 and x.rank > 1:
                uses.setdefault(identity(x), []).append(Use(node, x, axes.get(place)))
    with_weights_first = {key: sorted(found, key=lambda use: use.axes is None) for key, found in uses.items()}
    return {key: found for key, found in with_weights_first.items() if found[0].axes}


def _decided(
    uses: list[Use], scheme: Scheme, exempt: set[Node], rounding: CalibratedRounding | None
) -> tuple[Packed | None, str | None]:
    """Returns the compressed weight, and the reason if it is not as asked."""
    weight, axes = uses[0].value.const, uses[0].axes
    assert weight is not None and axes is not None
    if any(use.node in exempt for use in uses):
        return None, f"stays float, as {Remedy('keep_float')} asks"
    if weight.size < _FEWEST_ELEMENTS:
        return None, f"stays float, since it has fewer than {_FEWEST_ELEMENTS} elements"
    array = weight.array()
    if not np.isfinite([float(array.min()), float(array.max())]).all():
        return None, "stays float, since it is not finite"
    reason = _sensitivity(uses) if scheme.bits < 8 else None
    blocking = scheme.blocking(weight.shape, axes)
    statistics = rounding.statistics(uses[0].node) if rounding else None
    if reason is None:
        if scheme.name.startswith("palette"):
            run = channels_per_table(blocking, scheme.bits) if scheme.scales_in_tables else None
            packed = as_palette(weight, array, blocking, scheme.bits, run)
        else:
            gains = (
                statistics.gains if statistics and weight.shape[1:] == statistics.gains.shape else _input_gains(uses)
            )
            packed = as_integers(weight, array, blocking, scheme.bits, gains)
        if packed.snr_db < _LEAST_SNR[scheme.bits]:
            reason = f"its values are too uneven for {scheme.name}"
    if reason and scheme.bits < 8:
        packed = as_integers(weight, array, blocking, 8)
    if packed.snr_db < _LEAST_SNR[packed.quantized.dtype.bits]:
        return (
            None,
            f"stays float, since its values are too uneven for 8 bits; a smaller {Remedy('block_size')} may help",
        )
    if packed.nbytes > _MOST_BYTES * weight.nbytes:
        return None, "stays float, since with its scales it would be hardly smaller"
    if rounding and statistics:
        packed = rounding.rounded(packed, array, blocking, statistics)
    return packed, reason and f"gets int8, since {reason}"


def _input_gains(uses: list[Use]) -> Array | None:
    """A norm gives all channels one size before it applies its gains, so those show which of them are large."""
    x = uses[0].node.inputs[0]
    if not all(isinstance(use.node.op, ops.Linear) and use.axes for use in uses):
        return None
    x = look_through(x, ops.Cast, ops.Add, where=lambda node: all(y.const is not None for y in node.inputs[1:]))
    is_scaled = x.made_by(ops.LayerNorm) or x.made_by(ops.RmsNorm) or x.made_by(ops.Mul)
    for factor in x.operands[:2] if is_scaled else ():
        if factor.const is not None and factor.rank and factor.size == factor.shape[-1] == x.shape[-1]:
            gains = factor.array().reshape(-1).astype(np.float32)
            return gains if np.isfinite(gains).all() and gains.any() else None
    return None


def _sensitivity(uses: list[Use]) -> str | None:
    """Says why a weight needs 8 bits: no long sum averages its errors out, or they reach the result directly."""
    kinds = [use.node.op for use in uses if use.axes]
    if any(isinstance(op, ops.Gather) for op in kinds) and not all(isinstance(op, ops.Gather) for op in kinds):
        return "it is both the table of embeddings and a layer's weight"
    for op in kinds:
        if isinstance(op, ops.Convolution) and op.split_weight(uses[0].value.shape)[1] in range(_NARROW_INPUT + 1):
            return "each of its filters reads few channels"
    return None


def _substitute(graph: Graph, packed: dict[Hashable, Packed]) -> None:
    made: dict[tuple[Graph, Hashable], Value] = {}

    def rule(b: Rewriter, node: Node) -> Replacement:
        keys = [identity(x) if x.const is not None else None for x in node.inputs]
        if not any(key in packed for key in keys):
            return None
        for x, key in zip(node.inputs, keys):
            if key in packed and (b.graph, key) not in made:
                made[b.graph, key] = packed[key].unpacked(b, x.name)
        operands = [made.get((b.graph, key), x) for x, key in zip(node.inputs, keys)]
        return b.append(node.op, operands, [x.type for x in node.outputs])

    rewrite(graph, rule, literal=True)
