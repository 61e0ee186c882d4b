"""Runs all calibration samples side by side, node by node, so that each layer's inputs are at hand in its turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from irbridge.errors import IRBridgeError, UsageError
from irbridge.ir import Array, Graph, Model, Node, Value
from irbridge.ir.evaluator import bind_sizes, evaluate_node
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.passes.quantization.calibration.observation import Calibration

_MOST_SAMPLES = 1024
_MOST_BYTES = 1 << 29
"""Samples are dropped where their activations would together take more."""


@dataclass(kw_only=True)
class _Run:
    arrays: dict[Value, Array]
    sizes: dict[str, int]


class LayerInputs:
    """Only one weight is in memory at a time. `constant` reads it, so earlier layers can run as they were rounded."""

    def __init__(
        self, model: Model, layers: Sequence[Node], calibration: Calibration, constant: Callable[[Value], Array]
    ) -> None:
        graph = model.graph
        needed = Graph(graph.inputs, list(graph.nodes), [node.inputs[0] for node in layers])
        remove_dead_nodes(needed)
        self._needed, self._constant = set(needed.nodes), constant
        self._pending = graph.nodes[::-1]
        visited = self._needed.union(layers)
        self._last_user = {x: node for node in graph.nodes if node in visited for x in node.inputs}
        self._runs: list[_Run] = []
        states, total = calibration.initial_states(), 0
        for _, sample in calibration.samples("Reading samples", _MOST_SAMPLES):
            arrays = [*sample, *states]
            run = _Run(arrays={x: a for x, a in zip(graph.inputs, arrays) if x in self._last_user}, sizes={})
            bind_sizes(graph.inputs, arrays, run.sizes)
            self._runs.append(run)
            if (total := total + sum(array.nbytes for array in sample)) > _MOST_BYTES:
                break
        self._states = set(graph.inputs[len(model.inputs) :])

    @property
    def count(self) -> int:
        return len(self._runs)

    def of(self, layer: Node) -> list[Array]:
        """Returns the layer's first operand for each sample. Layers must be asked for in the graph's order."""
        while (node := self._pending[-1]) is not layer:
            if self._pending.pop() in self._needed:
                self._evaluate(node)
            for x in node.inputs:
                for run in self._runs if self._last_user.get(x) is node else ():
                    run.arrays.pop(x, None)
        return [run.arrays[layer.inputs[0]] for run in self._runs]

    def _evaluate(self, node: Node) -> None:
        constants = {x: self._constant(x) for x in node.inputs if x.const is not None}
        total = 0
        for count, run in enumerate(self._runs, 1):
            operands = [constants[x] if x in constants else run.arrays[x] for x in node.inputs]
            try:
                results = evaluate_node(node, operands, run.sizes)
            except IRBridgeError as error:
                raise type(error)(f"{node.origin}: {error}") from None
            except (IndexError, ValueError) as error:
                raise UsageError(f"{node.origin} cannot run on the calibration samples: {error}") from error
            run.arrays.update((y, array) for y, array in zip(node.outputs, results) if y in self._last_user)
            total += sum(array.nbytes for x, array in run.arrays.items() if x not in self._states)
            if total > _MOST_BYTES:
                del self._runs[count:]
