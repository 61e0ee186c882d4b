"""What the passes may ask of a target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from irbridge.build.builder import Builder
from irbridge.build.rewrite import Replacement
from irbridge.errors import Problem
from irbridge.ir import DType, Model, Node, Op

Function = TypeVar("Function", bound=Callable[..., Any])


class Target:
    title: str
    """What messages call the target."""
    static_shapes = False
    """Every size must be fixed."""
    scalar_ports = True
    """An input or output may have rank 0."""
    integer_arithmetic = False
    """Quantised regions should become integer ops, instead of staying float ops between Dequantize and Quantize."""
    keeps_own_graphs = False
    """A model read from this same format is not optimised, unless an option asks for a change."""
    composites: frozenset[type[Op]] = frozenset()
    """The composite ops that are worth recovering from their spelled-out forms."""

    def stand_in(self, dtype: DType) -> DType:
        """The type that replaces one which the target lacks altogether, throughout the graph and at a loss of range."""
        return dtype

    def port_dtype(self, dtype: DType) -> DType:
        """The type of an input or output. Between integers of one width the bits are kept, else the values."""
        return dtype

    def state_dtype(self, dtype: DType) -> DType:
        return self.port_dtype(dtype)

    def prepare(self, model: Model) -> None:
        """A last change to the whole model, once its boundary is adapted and before it is legalised."""

    def boundary_problems(self, model: Model) -> list[Problem]:
        """The inputs, outputs and states that the target cannot hold, even once they are adapted."""
        return []

    def objection(self, node: Node) -> str | None:
        """None if the target can write the node as it is. Else why not, in words for the user, with any way out."""
        raise NotImplementedError

    def lower(self, b: Builder, node: Node) -> Replacement:
        """The target's own replacement for a node that it objects to. None leaves it to the generic decomposition.

        The new nodes need not be legal yet. It may raise UnsupportedError to say better than `objection` why not.
        """
        return None


class ByOp:
    """Functions registered for classes of ops. Those for a class come before those for its bases."""

    def __init__(self) -> None:
        self.registered: dict[type[Op], list[Callable[..., Any]]] = {}
        self._inherited: dict[type[Op], list[Callable[..., Any]]] = {}

    def __call__(self, *kinds: type[Op]) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            for kind in kinds:
                self.registered.setdefault(kind, []).append(function)
            self._inherited.clear()
            return function

        return register

    def of(self, kind: type[Op]) -> list[Callable[..., Any]]:
        if kind not in self._inherited:
            self._inherited[kind] = list(self._along_bases(kind))
        return self._inherited[kind]

    def _along_bases(self, kind: type[Op]) -> Iterator[Callable[..., Any]]:
        for base in kind.__mro__:
            yield from self.registered.get(base, ())

    def first(self, context: Any, node: Node) -> Any:
        """The first answer other than None from `function(context, op, *operands)`."""
        for function in self.of(type(node.op)):
            if (answer := function(context, node.op, *node.inputs)) is not None:
                return answer
        return None
