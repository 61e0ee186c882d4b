"""Words how the operator counts of the two files relate to the nodes of the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from irbridge.driver.summary import ModelSummary
from irbridge.errors import counted
from irbridge.report.records import Layer
from irbridge.report.source_nodes import SourceNode

_NAMED_OPERATORS = 6


def source_counts(source: ModelSummary, drawn: Sequence[SourceNode]) -> str:
    """Explains the difference between the operators that the file has and the nodes that the graph shows."""
    nodes = [node for node in drawn if not node.is_port]
    shown = Counter(operator for _, operator in {(node.name, node.operator) for node in nodes})
    hidden = Counter(source.operators) - shown
    text = f"The source has {counted(sum(source.operators.values()), 'operator')}, and the graph shows {len(nodes):,}."
    if hidden:
        text += (
            f" It leaves out {hidden.total():,} that only compute constants or shapes, change nothing, or reach no"
            f" output ({listed(hidden)})."
        )
    if extra := len(nodes) + hidden.total() - sum(source.operators.values()):
        text += f" It has {extra:,} more for inlined or repeated nodes, and for the handling of inputs and outputs."
    return text


def result_counts(result: ModelSummary, layers: Sequence[Layer]) -> str:
    """Explains the difference between the written operators and those that the graph's nodes became."""
    own = sum((Counter(layer.became) for layer in layers), Counter[str]())
    text = f"The result has {counted(sum(result.operators.values()), 'operator')}."
    if others := Counter(result.operators) - own:
        text += (
            f" The graph's nodes became {own.total():,} of them. The other {others.total():,} prepare inputs,"
            f" outputs, weights or sizes ({listed(others)})."
        )
    return text


def listed(counts: Mapping[str, int], most: int = _NAMED_OPERATORS) -> str:
    ranked = [f"{count:,} {name}" if count > 1 else name for name, count in Counter(counts).most_common()]
    return ", ".join(ranked[:most]) + " and others" * (len(ranked) > most)
