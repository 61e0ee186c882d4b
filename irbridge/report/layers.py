"""Follows each node of the source through a conversion, to say what it became and what it costs."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Mapping

from irbridge import ops
from irbridge.build.compressed import is_weight
from irbridge.ir import Model
from irbridge.passes.pipeline import Stage
from irbridge.report.outline import outline
from irbridge.report.records import Layer
from irbridge.report.source_nodes import SourceNode, quantization_parameters

_FARTHEST_FUSION = 24


class LayerRecorder:
    """Takes the source before the passes change it. The pipeline then calls `remember` after each stage."""

    def __init__(self, source: Model) -> None:
        self.root = outline(source)
        self.nodes = list(self.root.nodes())
        self.quantization = _quantization(source)
        """This gives, by the name of a node, the quantisation parameters of its operands and its result."""
        self.noted_nodes = source.noted_nodes
        self._named = {node.name: node for node in self.nodes if not node.is_port}
        self._hosts: dict[str, str | None] = {}
        """For each node whose ops are gone, this names the node whose ops took its place at that stage."""

    def remember(self, stage: Stage, model: Model) -> None:
        if stage is Stage.QUANTIZE:
            self.quantization = _quantization(model)
        self.noted_nodes, nodes = model.noted_nodes, list(model.graph.walk())
        present = {node.origin.name for node in nodes}
        makers = {y.name: node.origin.name for node in nodes for y in node.outputs if y.name}
        for name, node in self._named.items():
            if name not in present and name not in self._hosts:
                self._hosts[name] = self._host(node, present, makers)

    def _host(self, node: SourceNode, present: set[str], makers: Mapping[str, str]) -> str | None:
        """A rewrite passes the name of a result on, so the first name that survives downstream leads to the fused op.

        A node that only moves or casts data may vanish without a trace, and then has no host. One that only
        quantises has joined its producer.
        """
        if node.moves_data:
            return None
        if node.quantizes and node.sources:
            return node.sources[0].name
        for later in self._downstream(node):
            if makers.get(later.result_name) in self._named:
                return makers[later.result_name]
            if later.name in present and not later.is_port:
                break
        else:
            later = node
        # With no name to go by, a function of one tensor has joined its producer, and anything else its user.
        if len(node.operands) == 1 and node.sources and not node.sources[0].is_port:
            return node.sources[0].name
        return None if later is node else later.name

    def _downstream(self, node: SourceNode) -> Iterator[SourceNode]:
        pending = deque([node])
        for _ in range(_FARTHEST_FUSION):
            if pending:
                yield pending[0]
                pending += pending.popleft().users

    def layers(
        self, written: Mapping[tuple[str, str], int], errors: Mapping[str, float], cycles: Mapping[str, int]
    ) -> tuple[Layer, ...]:
        """`written` counts the file's operators by their source node and their name."""
        became: dict[str, Counter[str]] = {}
        for (name, operator), count in written.items():
            became.setdefault(name, Counter())[operator] = count

        def final_host(name: str | None) -> str | None:
            seen = set()
            while name is not None and name not in became and name not in seen:
                seen.add(name)
                name = self._hosts.get(name)
            return name if name in became else None

        return tuple(
            Layer(
                node=name,
                operator=node.operator,
                error=errors.get(name),
                became=became.get(name, {}),
                part_of=None if name in became else final_host(name),
                weight_bytes=node.weight_bytes,
                multiply_accumulates=node.multiply_accumulates,
                cycles=cycles.get(name),
            )
            for name, node in self._named.items()
        )


def _quantization(model: Model) -> dict[str, list[tuple[str, str]]]:
    found: dict[str, dict[tuple[str, str], None]] = {}
    for node in model.graph.walk():
        if isinstance(node.op, ops.Quantize) and (producer := node.inputs[0].producer):
            found.setdefault(producer.origin.name, {})["result", quantization_parameters(node)] = None
        for x in () if isinstance(node.op, ops.BlockScaled) else node.inputs:
            if x.producer and isinstance(x.producer.op, ops.Dequantize):
                role = "operand" if not is_weight(x) else "weight" if x.rank > 1 else "constant"
                found.setdefault(node.origin.name, {})[role, quantization_parameters(x.producer)] = None
    return {name: list(pairs) for name, pairs in found.items()}
