"""Defines `TargetRules`, which says what a target rejects, what it lowers, and how it writes the rest.

All three kinds of rule are `function(context, op, *operands)`, as decompositions are. The context has the `node`, and
the target's `dialect`, which says what this one conversion may use, such as an opset or a system version.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from irbridge.build.builder import Builder
from irbridge.ir import Node, Op
from irbridge.lowering.by_op import ByOp, Function

Dialect = TypeVar("Dialect")


class NodeContext(NamedTuple, Generic[Dialect]):
    """A rule that rejects gets this context: the node, and what the conversion may use."""

    node: Node
    dialect: Dialect


class Lowerer(Builder, Generic[Dialect]):
    """A rule that lowers gets this context. It is a builder that adds to the nodes of another."""

    keeps_types = True

    def __init__(self, outer: Builder, node: Node, dialect: Dialect) -> None:
        super().__init__(symbols=outer.symbols)
        self.node, self.dialect = node, dialect
        self.origin, self.nodes, self._scalars = outer.origin, outer.nodes, outer._scalars

    @property
    def context(self) -> NodeContext[Dialect]:
        return NodeContext(self.node, self.dialect)


class Form(NamedTuple):
    operator: str
    """This names the format's operator that does most of the op's work, or is "" if it takes none."""
    write: Callable[..., Any]
    """This rule's context is the backend's own writer."""


class TargetRules(Generic[Dialect]):
    def __init__(self) -> None:
        self.rejects = ByOp()
        """A rule says why the node cannot be written as it is, in words for the user, with any way out."""
        self.lowers = ByOp()
        """A rule replaces a node that is rejected. One step is enough, since the new nodes are offered again.

        It may raise UnsupportedError, to say better than the objection why nothing can be done.
        """
        self.forms: dict[type[Op], Form] = {}

    def writes(self, operators: Mapping[Any, str]) -> Callable[[Function], Function]:
        """`operators` has the format's operator for each class of op that the function writes."""

        def register(function: Function) -> Function:
            self.forms.update((kind, Form(operator, function)) for kind, operator in operators.items())
            return function

        return register

    def operator(self, op: Op) -> str:
        return self.forms[type(op)].operator

    def objection(self, node: Node, dialect: Dialect) -> str | None:
        return self.rejects.first(NodeContext(node, dialect), node.op, node.inputs)

    def write(self, writer: Any, node: Node) -> Any:
        return self.forms[type(node.op)].write(writer, node.op, *node.inputs)

    def support(self) -> dict[type[Op], str]:
        """Returns the operator that each op is written as, or "" for one that only these rules lower."""
        return dict.fromkeys(self.lowers.registered, "") | {kind: form.operator for kind, form in self.forms.items()}
