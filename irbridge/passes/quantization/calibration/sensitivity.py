"""Measures how much noise each use of an 8-bit tensor causes at the outputs, by rounding it alone.

A large model has more uses than there is time to try. Uses that look alike are then tried together, the noisiest
groups are halved for as long as the budget lasts, and each group's noise is shared out by its members' own errors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from irbridge import progress
from irbridge.build.builder import Builder
from irbridge.ir import Graph, TensorType, Value
from irbridge.ir.dtypes import BOOL
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.passes.quantization.calibration.loss import Judge, Switchboard
from irbridge.passes.quantization.calibration.placement import Placement
from irbridge.passes.quantization.calibration.sharing import SharedQuantParams
from irbridge.passes.quantization.calibration.widths import NARROW, Read, Use, sources_of

_WORK = 2e11
"""The measurement may take as long as this many multiplications, but it makes at least `_FEWEST_RUNS` runs."""
_FEWEST_RUNS, _MOST_SAMPLES = 56, 16


class Sensitivity:
    def __init__(
        self, judge: Judge, placement: Placement, uses: Mapping[Read, Use], narrow: SharedQuantParams, work: float
    ) -> None:
        self._placement, self._narrow = placement, narrow
        self._uses = list(dict.fromkeys(uses.values()))
        runs = max(int(_WORK / work), _FEWEST_RUNS)
        references = list(
            judge.references("Running the float model", min(max(runs // len(self._uses), 1), _MOST_SAMPLES))
        )
        self._trials = runs // len(references)
        self._board = Switchboard(judge, self._switched(uses), self._uses, references)
        progress.begin("Measuring the sensitivity", min(self._trials, len(self._uses)) + 1)
        self.total = self._noise(self._uses)
        """This is the noise of all 8-bit activations together, as a share of the signal."""

    def _noise(self, uses: list[Use]) -> float:
        return sum(self._board.shares(set(uses)))

    def by_use(self) -> dict[Use, float]:
        groups = [[use] for use in self._uses] if len(self._uses) <= self._trials else self._alike()
        measured = [(self._noise(group), group) for group in groups]
        for _ in range((self._trials - len(groups)) // 2):
            if not (divisible := [each for each in measured if len(each[1]) > 1]):
                break
            measured.remove(noisiest := max(divisible, key=lambda each: each[0]))
            ranked = sorted(noisiest[1], key=self._own_error)
            measured += [(self._noise(half), half) for half in (ranked[: len(ranked) // 2], ranked[len(ranked) // 2 :])]
        return {
            use: noise * self._own_error(use) / sum(map(self._own_error, group))
            for noise, group in measured
            for use in group
        }

    def _own_error(self, use: Use) -> float:
        return self._narrow.noise(use.value, NARROW) + 1e-12

    def _alike(self) -> list[list[Use]]:
        """Groups uses by the ops that make and read the tensor, and also by its shape where that leaves enough runs."""
        for by_shape in (True, False):
            groups: dict[object, list[Use]] = defaultdict(list)
            for use in self._uses:
                maker = [*sources_of(self._placement, use.value)][-1].producer
                kinds = (type(node.op) if node else None for node in (maker, use.reader))
                groups[(*kinds, by_shape and use.value.shape)].append(use)
            if len(groups) <= 2 * self._trials // 3:
                break
        return list(groups.values())

    def _switched(self, uses: Mapping[Read, Use]) -> Graph:
        """Copies the float graph, with a branch before each use that rounds its operand or does not."""
        b, old = Builder(literal=True), self._placement.graph
        copies = {x: b.input(x.type, x.name) for x in old.inputs}
        switches = {use: b.input(TensorType(BOOL, ())) for use in self._uses}
        made: dict[tuple[Use, Value], Value] = {}

        def operand(use: Use | None, x: Value) -> Value:
            if use and (use, x) not in made:
                qparams, plain = self._narrow.of(x, NARROW), copies[x]
                (made[use, x],) = b.branch(
                    switches[use], lambda b: [qparams.dequantize(b, qparams.quantize(b, plain))], lambda _: [plain]
                )
            return made[use, x] if use else copies.get(x, x)

        for node in old.nodes:
            b.origin, reader = node.origin, node if node in self._placement.nodes else None
            operands = [operand(uses.get((reader, x)), x) for x in node.inputs]
            copies.update(zip(node.outputs, b.append(node.op, operands, [y.type for y in node.outputs])))
        graph = b.finish([operand(uses.get((None, y)), y) for y in old.outputs])
        remove_dead_nodes(graph)
        return graph
