"""A graph consists of typed values in SSA form, and of the nodes that compute them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from irbridge.errors import Placeholder, Remedy, UnsupportedError, quoted
from irbridge.ir import dims
from irbridge.ir.dims import Dim, Shape
from irbridge.ir.dtypes import Array, DType
from irbridge.ir.tensors import Tensor
from irbridge.ir.types import TensorType

if TYPE_CHECKING:
    from irbridge.ir.op import Op

OpType = TypeVar("OpType", bound="Op")


class Origin(NamedTuple):
    """The source node that a node came from: its name, and its operator as the source format spells it."""

    name: str
    operator: str = ""

    def __str__(self) -> str:
        return f"node {quoted(self.name)}"


NO_ORIGIN = Origin("")


class Value:
    """A graph input, a node's result, or a constant.

    A constant has `const` and no producer. It belongs to no graph, so any graph may use it.
    `name` is a hint from the source: it may be empty or repeated, and writers make names unique.
    """

    __slots__ = ("const", "dtype", "name", "producer", "shape", "type")

    def __init__(
        self, type: TensorType, name: str = "", producer: Node | None = None, const: Tensor | None = None
    ) -> None:
        self.type, self.name, self.producer, self.const = type, name, producer, const
        self.dtype: DType = type[0]
        self.shape: Shape = type[1]

    @classmethod
    def of(cls, tensor: Tensor, name: str = "") -> Value:
        return cls(TensorType(tensor.dtype, tensor.shape), name, None, tensor)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def op(self) -> Op | None:
        """The op that computes this value. An input or a constant has none."""
        return self.producer.op if self.producer else None

    def made_by(self, kind: type[OpType]) -> OpType | None:
        """Returns the op that computes this value if it is of the given class, and otherwise None."""
        op = self.producer.op if self.producer else None
        return op if isinstance(op, kind) else None

    @property
    def operands(self) -> tuple[Value, ...]:
        """The inputs of the node that computes this value. An input or a constant has none."""
        return self.producer.inputs if self.producer else ()

    def array(self, role: str = "an operand") -> Array:
        """Returns a constant's elements. Any other value is refused, with its `role` named in the error."""
        if self.const is None:
            raise self.not_constant(role)
        return self.const.array()

    def not_constant(self, role: str) -> UnsupportedError:
        """Makes the error for using this value as a constant, with the options that would make it one."""
        cause = f"{role} is computed at run time, and only a constant is supported"
        sources, pending, seen = [], [self], {self}
        while pending:
            value = pending.pop()
            sources += [value] * (value.const is None and not value.operands)
            pending += (unseen := [x for x in value.operands if x not in seen])
            seen.update(unseen)
        sizes = [size for x in sources for size in getattr(x.producer and x.producer.op, "values", ())]
        inputs = [x for x in sources if x.producer is None]
        if dims.depends_on_data(sizes) or not all(isinstance(x, ModelInput) for x in inputs) or not (sizes or inputs):
            return UnsupportedError(f"{cause}; cut before it with {Remedy('outputs')}")
        frozen = Remedy("constants", {x.name: x.example for x in inputs if isinstance(x, ModelInput)})
        remedies = [str(remedy) for remedy in (frozen, dims.pin(dims.symbols_in(sizes))) if remedy.value]
        return UnsupportedError(f"{cause}; pass {' and '.join(remedies)}")

    def scalar(self) -> float | int | bool | None:
        """Returns the number that fills a small, uniform constant, or None for any other value."""
        if self.const is None or not 0 < self.const.size <= 4096:
            return None
        flat = self.const.array().reshape(-1)
        if flat.size > 1 and not (flat == flat[0]).all():
            return None
        if flat.size > 1 and self.dtype.is_float and flat[0] == 0 and flat.tobytes() != flat[:1].tobytes() * flat.size:
            return None  # Zeros of both signs.
        return float(flat[0]) if self.dtype.is_float else flat[0].item()

    def __repr__(self) -> str:
        return f"Value({self.name!r}: {self.type})"


class ModelInput(Value):
    """An input of a model that is being read, which the user could freeze to a constant."""

    __slots__ = ()

    @property
    def example(self) -> str:
        return Placeholder("VALUE") if dims.is_less(self.size, 9) else "FILE.npy"


class Node:
    __slots__ = ("inputs", "op", "origin", "outputs")

    def __init__(self, op: Op, inputs: tuple[Value, ...], types: Sequence[TensorType], origin: Origin) -> None:
        self.op, self.inputs, self.origin = op, inputs, origin
        self.outputs = tuple([Value(type, "", self) for type in types])

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def __repr__(self) -> str:
        return f"Node({self.op!r}, {[v.type for v in self.inputs]} -> {[v.type for v in self.outputs]})"


class Graph:
    """A graph holds its nodes in the order in which they run.

    A nested graph is isolated: it sees only its inputs, constants, and the symbols of the graphs around it.
    An output may be an input or a constant, and may be listed twice.
    """

    __slots__ = ("inputs", "nodes", "outputs")

    def __init__(self, inputs: Sequence[Value], nodes: list[Node], outputs: Sequence[Value]) -> None:
        self.inputs, self.nodes, self.outputs = list(inputs), nodes, list(outputs)

    def graphs(self) -> Iterator[Graph]:
        """Yields this graph and every graph that is nested in it."""
        yield self
        for node in self.nodes:
            for graph in node.op.graphs:
                yield from graph.graphs()

    def walk(self) -> Iterator[Node]:
        """Yields every node, including those of nested graphs."""
        for graph in self.graphs():
            yield from graph.nodes

    def has(self, *kinds: type[Op]) -> bool:
        """Says whether any node, here or in a nested graph, has an op of one of these classes."""
        return any(isinstance(node.op, kinds) for node in self.walk())

    def constants(self) -> list[Value]:
        """Lists the distinct constants in use, including those of nested graphs."""
        found = {value: None for node in self.walk() for value in node.inputs if value.const is not None}
        found.update((value, None) for graph in self.graphs() for value in graph.outputs if value.const is not None)
        return list(found)

    def users(self) -> dict[Value, list[Node]]:
        """Maps each value to the nodes of this graph that read it, with one entry for each use."""
        users: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in node.inputs:
                users.setdefault(value, []).append(node)
        return users

    def clone(self) -> Graph:
        """Returns a copy that shares only the constants, whose data is immutable."""
        copies = {value: Value(value.type, value.name) for value in self.inputs}
        nodes = []
        for node in self.nodes:
            op = node.op.map_graphs(Graph.clone) if node.op.graphs else node.op
            copy = Node(op, tuple([copies.get(v, v) for v in node.inputs]), [v.type for v in node.outputs], node.origin)
            for old, new in zip(node.outputs, copy.outputs):
                copies[old], new.name = new, old.name
            nodes.append(copy)
        return Graph([copies[v] for v in self.inputs], nodes, [copies.get(v, v) for v in self.outputs])
