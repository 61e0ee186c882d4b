"""Defines the base class of ops. An op is an immutable set of attributes, which a node applies to values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

from irbridge.ir.dims import Dim, Expr, symbols_in
from irbridge.ir.dtypes import DType
from irbridge.ir.types import TensorType

if TYPE_CHECKING:
    from irbridge.ir.graph import Graph

Operand = TypeVar("Operand")


class SignUse(Enum):
    """Describes whether an op on unsigned integers can run on the signed type of the same width."""

    NONE = auto()
    """The op gives the same bits on the signed type."""
    WRAPPING = auto()
    """The op gives the same bits, provided that signed arithmetic wraps around."""
    ORDER = auto()
    VALUE = auto()


@dataclass_transform(eq_default=False)
class _Attributes:
    """Annotated class attributes become fields, as in a dataclass, which would cost a millisecond for each op."""

    fields: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        own = [name for name, hint in cls.__annotations__.items() if "ClassVar" not in hint]
        cls.fields = tuple(dict.fromkeys((*cls.fields, *own)))
        cls._defaults = {name: getattr(cls, name, ...) for name in cls.fields}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if self.fields or args or kwargs:
            values = self.__dict__
            values.update(self._defaults)
            values.update(zip(self.fields, args), **kwargs)
            if len(values) != len(self.fields) or len(args) > len(values) or ... in values.values():
                raise TypeError(f"{type(self).__name__} takes the attributes {self.fields}")


class Op(_Attributes):
    """An operation and its attributes, which are hashable. Axes are non-negative, and optional operands come last."""

    moves_data: ClassVar[bool] = False
    """The op only copies elements, so it works on any element type."""
    sees_storage: ClassVar[bool] = False
    """The op's `evaluate` takes narrow floats as they are stored, rather than widened to float32."""
    is_elementwise: ClassVar[bool] = False
    decompresses: ClassVar[bool] = False
    """Applied to constants, the op represents a compressed weight."""
    depends_on_type: ClassVar[bool] = False
    """The op's meaning depends on the exact element types, so it cannot run in wider ones."""
    is_discontinuous: ClassVar[bool] = False
    """The smallest change of a float operand may change the op's result completely."""
    on_unsigned: ClassVar[SignUse] = SignUse.VALUE
    compares_only: ClassVar[bool] = False
    """The op only selects among its operands' elements, or the bounds of their type, by comparing them."""
    is_comparison: ClassVar[bool] = False
    is_division: ClassVar[bool] = False
    """The op gives a quotient or a remainder, so its second operand must not be zero."""
    is_rounding: ClassVar[bool] = False
    """The op rounds floats to whole numbers."""
    is_norm: ClassVar[bool] = False
    """The op divides its first operand by a measure of that operand's own size."""
    is_modular: ClassVar[bool] = False
    """On integers, the low bits of the result follow from the low bits of the operands."""
    ignores_zero_sign: ClassVar[bool] = False
    """The op gives the same results for 0.0 and -0.0. A sum of products may start at 0.0, as on most hardware."""
    keeps_axes: ClassVar[bool] = False
    """The op cannot be `permuted`, yet each axis of its result has the meaning of that axis of its first operand."""
    result_range: ClassVar[tuple[float, float] | None] = None
    """The result lies within these bounds, whatever the operands are."""

    def infer(self, *operands: Any, **_: Any) -> Any:
        """Returns the result's type, or a tuple of types, given a TensorType for each operand."""
        raise NotImplementedError

    def evaluate(self, *operands: Any, **_: Any) -> Any:
        """Computes the result, or a tuple of results, from an array for each operand. The caller casts it."""
        raise NotImplementedError

    def simplify(self, *operands: Any, **_: Any) -> Any:
        """Returns a simpler value that equals the result, or None. It gets the builder and the operand values.

        Every builder applies this, so it may only drop or merge work in ways that suit all targets.
        """
        return None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        """Returns the op to use once the result and all operands of its rank are transposed by `perm`, or None."""
        return None

    def data_operands(self, operands: Sequence[Operand]) -> Sequence[Operand]:
        """Leaves out the operands that only say which elements to take, such as indices and conditions."""
        return operands

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def picks(self) -> bool:
        """Says whether the op only selects existing values, so that it gives the same result in any wider type."""
        return self.moves_data or self.compares_only

    @property
    def copies(self) -> bool:
        """Says whether each result element is a copy of an operand's, from a place that no data value decides."""
        return self.moves_data

    @property
    def sign_use(self) -> SignUse:
        return SignUse.NONE if self.moves_data else SignUse.ORDER if self.compares_only else self.on_unsigned

    @property
    def foldable(self) -> bool:
        """Says whether constant operands may be replaced by the constant result."""
        return not self.decompresses

    if TYPE_CHECKING:

        @property
        def graphs(self) -> tuple[Graph, ...]: ...

        @property
        def defines(self) -> Sequence[str]:
            """The symbols that may get their value only when this op runs."""

    else:  # Every walk asks every node, and a plain attribute is much cheaper than a property.
        graphs = defines = ()

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        types = self.infer(*operands)
        return (types,) if type(types) is TensorType else types

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.__dict__, **changes})

    def map_graphs(self, function: Callable[[Graph], Graph]) -> Self:
        return self

    def map_dims(self, function: Callable[[Expr], Dim]) -> Self:
        """Returns the op with the function applied to each symbolic dimension in its attributes."""
        return self._map_leaves(Expr, function)

    def map_dtypes(self, function: Callable[[DType], DType]) -> Self:
        return self._map_leaves(DType, function)

    def symbols(self) -> list[str]:
        """Lists the symbols that the attributes mention."""
        found: list[Dim] = []
        pending = list(self.__dict__.values())[::-1]
        while pending:
            if isinstance(item := pending.pop(), tuple):
                pending += item[::-1]
            elif type(item) is Expr:
                found.append(item)
            elif isinstance(item, Op):
                pending += list(item.__dict__.values())[::-1]
        return symbols_in(found) if found else []

    def _map_leaves(self, kind: type, function: Callable[[Any], Any]) -> Self:
        def visit(item: Any) -> Any:
            if isinstance(item, kind):
                return function(item)
            if isinstance(item, TensorType):
                return TensorType(*map(visit, item))
            if isinstance(item, Op):
                return item._map_leaves(kind, function)
            return tuple(map(visit, item)) if type(item) is tuple else item

        mapped = {name: visit(item) for name, item in self.__dict__.items()}
        return self if mapped == self.__dict__ else type(self)(**mapped)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.__dict__ == self.__dict__

    def __hash__(self) -> int:
        return hash((type(self), *self.__dict__.values()))

    def __repr__(self) -> str:
        shown = (f"{name}={item!r}" for name, item in self.__dict__.items() if item != self._defaults[name])
        return f"{self.name}({', '.join(shown)})"
