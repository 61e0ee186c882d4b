"""Measures the extremes of every float tensor of a graph on samples."""

from __future__ import annotations

from collections.abc import Sequence, Set
from contextlib import suppress

import numpy as np

from irbridge import ops
from irbridge.analysis.masks import MASKED
from irbridge.analysis.ranges import Interval, extremes, hull
from irbridge.errors import IRBridgeError
from irbridge.ir import Array, Model, Node, Value
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.evaluator import evaluate
from irbridge.passes.quantization.calibration.observation import Calibration

_MOST_SAMPLES = 256


class Measurements:
    """In the `masked` tensors, the elements that a mask has switched off do not count. No infinity counts."""

    def __init__(self, model: Model, calibration: Calibration, masked: Set[Value], are_drawn: bool) -> None:
        self._masked, self._found = masked, dict[Value, Interval]()
        self.scores: dict[Node, float] = {}
        """This bounds the scores inside each Attention."""
        self.count = 0
        states = calibration.initial_states()
        # Drawn samples may not suit the model. The nodes that they do not reach are then left unmeasured.
        with suppress(*[IRBridgeError] * are_drawn):
            for _, sample in calibration.samples("Measuring ranges", _MOST_SAMPLES):
                for x, array in zip(model.graph.inputs, (*sample, *states)):
                    self._add(x, array)
                outputs = evaluate(model.graph, [*sample, *states], observe=self._observe, observes_nested=True)
                states, self.count = outputs[len(model.outputs) :], self.count + 1

    def _observe(self, node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        for x, array in zip(node.inputs, operands):
            if x.producer is None and x.const is None:  # It is an input of a nested graph, or was seen already.
                self._add(x, array)
        for y, array in zip(node.outputs, results):
            self._add(y, array)
        if isinstance(node.op, ops.Attention):
            query, key = (np.linalg.norm(x.astype(np.float64), axis=-1).max(-1, initial=0) for x in operands[:2])
            self.scores[node] = max(self.scores.get(node, 0), float((query * key).max(initial=0)) * abs(node.op.scale))

    def _add(self, x: Value, array: Array) -> None:
        if x.dtype is not FLOAT32:
            return
        low, high = (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
        floor = MASKED if x in self._masked else -np.inf
        if not (low > floor and high < np.inf):
            counted = array[(array > floor) & (array < np.inf)]
            low, high = (float(counted.min()), float(counted.max())) if counted.size else (0.0, 0.0)
        self._found[x] = hull([(low, high), self._found.get(x, (low, high))])

    def interval(self, x: Value) -> Interval | None:
        """Returns None for a tensor that no sample reached."""
        if x.const is not None and x not in self._found:
            if x in self._masked:
                self._add(x, x.array())
            else:
                self._found[x] = Interval(*extremes(x.const))
        return self._found.get(x)
