"""Chooses the tensors of an 8-bit model that get 16: those that gain much and cost little, then any needed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from irbridge import ops
from irbridge.ir import Node
from irbridge.passes.quantization.calibration.costs import Costs
from irbridge.passes.quantization.calibration.equalization import Smoothing
from irbridge.passes.quantization.calibration.placement import Placement
from irbridge.passes.quantization.calibration.widths import Read, Use, sources_of
from irbridge.passes.quantization.to_integers import norms, softmax

GOOD_NOISE = 10 ** (-25 / 10)
"""With less noise than this share of the signal, nothing is widened unasked."""
_LEAST_GAIN = 0.05
"""Unasked, adding 1% to the time must take 0.05% of the signal's power off the noise."""
_BUDGET, _BUDGET_FOR_LAYERS = 0.18, 0.02
"""Unasked, the time may grow by the first share, of which the second may go to 16-bit products by a weight."""
_DEEP, _WIDE_LAYERS = 20, 0.04
"""In a model with this many layers or more, at most this share of them reads 16 bits unasked."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """Widens the reads of one use. With `smoothing`, they stay narrow, and the tensor's channels are evened out."""

    use: Use
    reads: tuple[Read, ...]
    noise: float
    """The use causes this much noise with 8 bits, as a share of the signal."""
    gain: float
    cost: float
    smoothing: Smoothing | None = None

    @property
    def widens_layer(self) -> bool:
        return not self.smoothing and _is_layer(self.use.reader)

    @property
    def merit(self) -> float:
        return self.gain / max(self.cost, 1e-9)


def _is_layer(node: Node | None) -> bool:
    return node is not None and isinstance(node.op, ops.Convolution | ops.Linear)


def possible_steps(
    placement: Placement,
    uses: Mapping[Read, Use],
    noises: Mapping[Use, float],
    costs: Costs,
    smoothing_for: Callable[[list[Node]], Smoothing | None],
) -> list[Step]:
    """Lists the steps, with those that gain most for their cost first."""
    grouped: dict[Use, list[Read]] = defaultdict(list)
    for read, use in uses.items():
        grouped[use].append(read)
    steps = []
    for use, reads in grouped.items():
        if not all(can_widen(placement, read) for read in reads):
            continue
        noise = noises[use]
        steps.append(Step(use=use, reads=tuple(reads), noise=noise, gain=noise, cost=costs.of_widening(reads)))
        cost = costs.of_smoothing(use.value)
        is_promising = _is_layer(use.reader) and noise >= _LEAST_GAIN * cost
        if is_promising and (found := smoothing_for([node for node, _ in reads if node])):
            gain = noise * (1 - found.remaining_noise)
            steps.append(Step(use=use, reads=tuple(reads), noise=noise, gain=gain, cost=cost, smoothing=found))
    return sorted(steps, key=lambda step: -step.merit)


def can_widen(placement: Placement, read: Read) -> bool:
    """Tells whether the ops that make and read the tensor still have an integer form with 16 bits."""
    reader, x = read
    if reader and isinstance(reader.op, ops.Div) and reader.output not in placement.chains and x is reader.inputs[1]:
        return False
    nodes = [reader, *(source.producer for source in sources_of(placement, x))]
    return all(norms.fits_16_bits(node) and softmax.fits_16_bits(node) for node in nodes if node)


def cheap_steps(steps: list[Step], noise: float) -> list[Step]:
    """Takes the steps that pay, until the model is good or the budget is spent. `noise` is that of all uses."""
    taken: dict[Use, Step] = {}
    spent = on_layers = 0.0
    layers = sum(len(step.reads) for step in steps if step.widens_layer)
    spare_layers = _WIDE_LAYERS * layers if layers >= _DEEP else layers
    noise = max(noise, sum(step.noise for step in steps if not step.smoothing))  # Large errors mask each other.
    for step in steps:
        if noise <= GOOD_NOISE or step.merit < _LEAST_GAIN:
            break
        exceeds = spent + step.cost > _BUDGET or (step.widens_layer and on_layers + step.cost > _BUDGET_FOR_LAYERS)
        wide_layers = len(step.reads) * step.widens_layer
        if not (exceeds or wide_layers > spare_layers or step.use in taken):
            spare_layers -= wide_layers
            taken[step.use] = step
            noise, spent, on_layers = noise - step.gain, spent + step.cost, on_layers + step.cost * step.widens_layer
    return list(taken.values())


def further_steps(steps: list[Step], taken: list[Step], needed: float) -> list[Step]:
    """Widens more uses, whatever that costs, until they are expected to take this much off the noise."""
    found, least = [], needed / 1000 if math.isfinite(needed) else 0
    for step in (step for step in steps if not step.smoothing and step not in taken and step.gain > least):
        if needed <= 0:
            break
        found.append(step)
        needed -= step.gain - sum(other.gain for other in taken if other.use == step.use)
    return found
