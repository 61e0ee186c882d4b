"""Holds the passes that leave only types, ports and nodes which the target can write."""

from __future__ import annotations

from irbridge.errors import Problem
from irbridge.ir import Graph, Model
from irbridge.ir.dtypes import UNKNOWN
from irbridge.lowering.legalize import Legalizer
from irbridge.lowering.target import Target
from irbridge.passes.boundary import adapt_boundary
from irbridge.passes.obstacles import opaque_nodes
from irbridge.passes.retyping import narrow_types


def legalize_types_and_ports(model: Model, target: Target) -> list[Problem]:
    source_dtypes = [[value.dtype for value in side] for side in (model.graph.inputs, model.graph.outputs)]
    if problems := narrow_types(model, target):
        return problems + opaque_nodes(model.graph)
    adapt_boundary(model, target, source_dtypes)
    return []


def legalize_all_but_weights(graph: Graph, target: Target) -> None:
    """Compressed weights wait, so that the transposes of layout assignment can still pass through them."""
    Legalizer(target).run(graph, spare_weights=True)


def legalize_the_rest(model: Model, target: Target, literal: bool) -> list[Problem]:
    """Returns all that the target still objects to. With `literal`, legal nodes stay exactly as they are."""
    legalizer, graph = Legalizer(target), model.graph
    if problems := legalizer.problems(graph):
        legalizer.run(graph, literal=literal)
        problems = legalizer.problems(graph)
    if problems and any(value.dtype is UNKNOWN for value in graph.outputs):
        return problems  # The unknown type is only a consequence of these.
    problems = target.boundary_problems(model) + problems
    return problems and target.explained(model, problems)
