"""Arranges a model as people think of it: its source nodes hold their weights, and are grouped by module."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile

from irbridge.ir import Model, Node, Origin, Value

_MOST_CHILDREN, _MOST_DEPTH = 40, 16
_SMALLEST_WEIGHT = 9
"""Smaller constants are settings, such as a scale or a bound."""


@dataclass(eq=False)
class Leaf:
    """Represents a source node or a port."""

    name: str
    operator: str
    result: str = ""
    sources: list[Leaf] = field(default_factory=list)
    weights: list[Value] = field(default_factory=list)
    is_port: bool = False
    path: tuple[str, ...] = ()


@dataclass(eq=False)
class Group:
    label: str
    children: list[Group | Leaf]

    def leaves(self) -> Iterator[Leaf]:
        for child in self.children:
            yield from child.leaves() if isinstance(child, Group) else (child,)


def outline(model: Model) -> Group:
    """Groups the nodes in the order in which they run. A module that is entered twice makes two groups."""
    graph = model.graph
    inputs = [Leaf(name, "input", str(x.type), is_port=True) for name, x in zip(model.input_names, graph.inputs)]
    makers = dict(zip(graph.inputs, inputs))
    leaves = _source_nodes(graph.nodes, makers)
    outputs = [
        Leaf(name, "output", str(y.type), [makers[y]] if y in makers else [], is_port=True)
        for name, y in zip(model.output_names, graph.outputs)
    ]
    _assign_paths(leaves, model)
    ends = [
        [Group(label, _in_parts(side))] if len(side) > 8 else side
        for label, side in (("inputs", inputs), ("outputs", outputs))
    ]
    return Group("", [*ends[0], *_grouped(leaves, 0), *ends[1]])


def _source_nodes(nodes: Sequence[Node], makers: dict[Value, Leaf]) -> list[Leaf]:
    """What depends on constants alone is no node of its own, but a weight of its users."""
    leaves: dict[Origin, Leaf] = {}
    weights: dict[Value, list[Value]] = {}
    for node in nodes:
        held = [x for operand in node.inputs for x in weights.get(operand, [operand] * (operand.const is not None))]
        held = [x for x in dict.fromkeys(held) if x.const is not None and x.const.size >= _SMALLEST_WEIGHT]
        if not any(x in makers for x in node.inputs):
            weights.update(dict.fromkeys(node.outputs, held))
            continue
        leaf = leaves.setdefault(node.origin, Leaf(node.origin.name, node.origin.operator or node.op.name))
        leaf.sources += [makers[x] for x in node.inputs if makers.get(x, leaf) is not leaf]
        leaf.weights += [x for x in held if x not in leaf.weights]
        leaf.result = ", ".join(str(y.type) for y in node.outputs[:3])
        makers.update(dict.fromkeys(node.outputs, leaf))
    return list(leaves.values())


def _assign_paths(leaves: Sequence[Leaf], model: Model) -> None:
    """Finds each node's module from the source's record, a name such as /layer1/conv/Conv, or its weights' names.

    A node with none of them lies in the module that its neighbours share.
    """
    recorded = model.module_paths() if model.module_paths else {}
    paths = [recorded[leaf.name] if leaf.name in recorded else _path_in_names(leaf) for leaf in leaves]
    following: list[tuple[str, ...]] = []
    for path in reversed(paths):
        following.append(path if path is not None else following[-1] if following else ())
    previous: tuple[str, ...] = ()
    for leaf, path, after in zip(leaves, paths, reversed(following)):
        previous = previous if path is None else path
        shared = tuple(own for own, _ in takewhile(lambda pair: pair[0] == pair[1], zip(previous, after)))
        leaf.path = (shared if path is None else path)[:_MOST_DEPTH]


def _path_in_names(leaf: Leaf) -> tuple[str, ...] | None:
    if "/" in leaf.name:
        return tuple(filter(None, leaf.name.split("/")[:-1]))
    return next((tuple(x.name.split(".")[:-1]) for x in leaf.weights if "." in x.name), None)


def _grouped(leaves: Sequence[Leaf], depth: int) -> list[Group | Leaf]:
    children: list[Group | Leaf] = []
    for label, members in groupby(leaves, lambda leaf: leaf.path[depth : depth + 1]):
        run = list(members)
        if not label or len(run) == 1:
            children += run
        elif len(inner := _grouped(run, depth + 1)) == 1 and isinstance(inner[0], Group):
            children.append(Group(f"{label[0]}/{inner[0].label}", inner[0].children))
        else:
            children.append(Group(label[0], inner))
    return _in_parts(children)


def _in_parts(children: Sequence[Group | Leaf]) -> list[Group | Leaf]:
    """A long run is cut into parts that fit a screen or two."""
    items = list(children)
    while len(items) > _MOST_CHILDREN:
        size = -(-len(items) // -(-len(items) // _MOST_CHILDREN))
        parts = [items[start : start + size] for start in range(0, len(items), size)]
        items = [Group(f"part {index} of {len(parts)}", part) for index, part in enumerate(parts, 1)]
    return items
