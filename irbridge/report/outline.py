"""Groups a model's source nodes by the modules that they lie in, as people think of a network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from irbridge.ir import Model
from irbridge.report.source_nodes import SourceNode, source_nodes

_MOST_CHILDREN, _MOST_DEPTH, _MOST_LOOSE_PORTS = 40, 16, 8

ModulePath = tuple[str, ...]


@dataclass(eq=False)
class Group:
    label: str
    children: list[Group | SourceNode]

    def nodes(self) -> Iterator[SourceNode]:
        """Yields the nodes in this group and in those inside it, in the order in which they run."""
        for child in self.children:
            yield from child.nodes() if isinstance(child, Group) else (child,)


def outline(model: Model) -> Group:
    """Groups the nodes in the order in which they run. A module that is entered twice makes two groups."""
    inputs, nodes, outputs = source_nodes(model)
    recorded = model.module_paths() if model.module_paths else {}

    def ports(label: str, side: Sequence[SourceNode]) -> Sequence[Group | SourceNode]:
        return [Group(label, _in_parts(side))] if len(side) > _MOST_LOOSE_PORTS else side

    return Group("", [*ports("inputs", inputs), *_by_module(nodes, recorded), *ports("outputs", outputs)])


def _by_module(nodes: Sequence[SourceNode], recorded: Mapping[str, ModulePath]) -> list[Group | SourceNode]:
    items = [_with_bodies(node, recorded) for node in nodes]
    return _grouped(list(zip(_paths(nodes, recorded), items)), 0)


def _with_bodies(node: SourceNode, recorded: Mapping[str, ModulePath]) -> Group | SourceNode:
    """A branch or a loop becomes a group of its graphs, followed by the node itself, which takes their results."""
    bodies = []
    for label, nodes in node.bodies:
        inner = _by_module(nodes, recorded)
        bodies.append(Group(label, inner[0].children if len(inner) == 1 and isinstance(inner[0], Group) else inner))
    return Group(f"{node.operator} {node.name.rpartition('/')[2]}", [*bodies, node]) if bodies else node


def _paths(nodes: Sequence[SourceNode], recorded: Mapping[str, ModulePath]) -> Iterator[ModulePath]:
    """Finds each node's module from the source's record, a name such as /layer1/conv/Conv, or its weights' names.

    A node with none of them lies in the module that its neighbours share.
    """
    paths = [recorded[node.name] if node.name in recorded else _path_in_names(node) for node in nodes]
    following: list[ModulePath] = []
    for path in reversed(paths):
        following.append(path if path is not None else following[-1] if following else ())
    previous: ModulePath = ()
    for path, after in zip(paths, reversed(following)):
        previous = previous if path is None else path
        shared = tuple(own for own, _ in takewhile(lambda pair: pair[0] == pair[1], zip(previous, after)))
        yield (shared if path is None else path)[:_MOST_DEPTH]


def _path_in_names(node: SourceNode) -> ModulePath | None:
    if "/" in node.name:
        return tuple(filter(None, node.name.split("/")[:-1]))
    return next((tuple(x.name.split(".")[:-1]) for x in node.operands if x.weight_bytes and "." in x.name), None)


def _grouped(items: Sequence[tuple[ModulePath, Group | SourceNode]], depth: int) -> list[Group | SourceNode]:
    children: list[Group | SourceNode] = []
    for label, members in groupby(items, lambda item: item[0][depth : depth + 1]):
        run = list(members)
        if not label or len(run) == 1:
            children += [item for _, item in run]
        elif len(inner := _grouped(run, depth + 1)) == 1 and isinstance(inner[0], Group):
            children.append(Group(f"{label[0]}/{inner[0].label}", inner[0].children))
        else:
            children.append(Group(label[0], inner))
    return _in_parts(children)


def _in_parts(children: Sequence[Group | SourceNode]) -> list[Group | SourceNode]:
    """A long run is cut into parts that fit a screen or two."""
    items = list(children)
    while len(items) > _MOST_CHILDREN:
        size = -(-len(items) // -(-len(items) // _MOST_CHILDREN))
        parts = [items[start : start + size] for start in range(0, len(items), size)]
        items = [Group(f"part {index} of {len(parts)}", part) for index, part in enumerate(parts, 1)]
    return items
