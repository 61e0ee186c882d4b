"""A dimension is an integer, or a polynomial over named sizes and their floor quotients, minima and maxima.

Arithmetic is written with the usual operators, and a result that is constant is a plain `int`.
`==` is structural. Order is asked with `is_less` and `bounds`, since it may be undecided.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from irbridge import limits
from irbridge.errors import InvalidModelError, Placeholder, Remedy, UnsupportedError

LARGEST_SIZE = 2**31 - 1

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"


class Atom:
    """An indivisible factor of a polynomial. Its `kind` is "symbol", "floordiv", "min" or "max"."""

    __slots__ = ("depth", "high", "kind", "low", "operands", "text")

    def __init__(self, kind: str, text: str, low: int, high: int, operands: Shape = ()) -> None:
        self.kind, self.text, self.low, self.high, self.operands = kind, text, low, high, operands
        inner = (atom for operand in operands for monomial, _ in _terms(operand) for atom in monomial)
        self.depth: int = 1 + max((atom.depth for atom in inner), default=0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text and self.kind == other.kind

    def __hash__(self) -> int:
        return hash(self.text)

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text


class Expr:
    """A sum of `terms`, each a product of atoms with an integer coefficient."""

    __slots__ = ("terms",)

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression consists of, if it is nothing more."""
        (monomial, coefficient), *rest = self.terms
        return monomial[0] if not rest and coefficient == 1 and len(monomial) == 1 else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in sorted(self.terms, key=lambda term: not term[0]):
            factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial) + [a.text for a in monomial]
            parts.append(("- " if coefficient < 0 else "+ ") + "*".join(factors))
        return " ".join(parts).removeprefix("+ ")

    def __add__(self, other: Dim) -> Dim:
        return _collect((*self.terms, *_terms(other)))

    def __mul__(self, other: Dim) -> Dim:
        return _collect((tuple(sorted(m + n)), c * d) for m, c in self.terms for n, d in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - floordiv(self, other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - floordiv(other, self) * self


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), int(dim)),)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = sorted(term for term in sums.items() if term[1])
    if not kept or not kept[-1][0]:
        return kept[0][1] if kept else 0
    if sum(len(monomial) for monomial, _ in kept) > limits.MAX_DIM_TERMS:
        raise UnsupportedError(f"the expression of a dimension is too large; pin the inputs with {Remedy('shapes')}")
    return Expr(tuple(kept))


def _alone(atom: Atom) -> Expr:
    if atom.depth > limits.MAX_DIM_DEPTH or len(atom.text) > 64 * limits.MAX_DIM_TERMS:
        raise UnsupportedError(f"the expression of a dimension is too large; pin the inputs with {Remedy('shapes')}")
    return Expr((((atom,), 1),))


class _FromData(Atom):
    """A symbol whose value depends on the data, and not on the shape of any input."""

    __slots__ = ()


def symbol(name: str, low: int = 0, high: int = LARGEST_SIZE, *, from_data: bool = False) -> Expr:
    """Makes a size that is known only at run time. Symbols with the same name are the same size."""
    return _alone((_FromData if from_data else Atom)("symbol", name, low, high))


def symbol_name(dim: Dim) -> str | None:
    """Returns the symbol's name if the dimension is a single symbol, and otherwise None."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.text if atom and atom.kind == "symbol" else None


def symbols_in(dims: Iterable[Dim]) -> list[str]:
    """Lists the symbols that these dimensions depend on, in order of appearance."""
    names: list[str] = []
    for dim in dims:
        for monomial, _ in dim.terms if isinstance(dim, Expr) else ():
            for atom in monomial:
                names += [atom.text] if atom.kind == "symbol" else symbols_in(atom.operands)
    return list(dict.fromkeys(names))


def bounds(dim: Dim) -> tuple[int, int]:
    """Returns a lower and an upper bound that hold the dimension for all sizes."""
    low = high = 0
    for monomial, coefficient in _terms(dim):
        least = most = coefficient
        for atom in monomial:
            corners = least * atom.low, least * atom.high, most * atom.low, most * atom.high
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def _at_most(a: Dim, b: Dim, steps: int = 8) -> bool:
    """Says whether a <= b can be proved for all run-time sizes."""
    gap = b - a
    low, high = bounds(gap)
    if low >= 0 or high < 0 or not steps:
        return low >= 0
    # A subtracted minimum is at most either operand, and an added maximum is at least either.
    for monomial, coefficient in _terms(gap)[:4]:
        if len(monomial) == 1 and monomial[0].kind == ("min" if coefficient < 0 else "max"):
            rest = gap - coefficient * _alone(monomial[0])
            return any(_at_most(0, rest + coefficient * operand, steps - 1) for operand in monomial[0].operands)
    # d * (x // d) lies between x - d + 1 and x, and a whole gap is not negative if d * gap > -d.
    for monomial, coefficient in _terms(gap)[:4]:
        if len(monomial) == 1 and monomial[0].kind == "floordiv" and isinstance(d := monomial[0].operands[1], int):
            rest, x = gap - coefficient * _alone(monomial[0]), monomial[0].operands[0]
            return _at_most(1 - d, d * rest + coefficient * (x - d + 1 if coefficient > 0 else x), steps - 1)
    return False


def is_less(a: Dim, b: Dim) -> bool | None:
    """Says whether a < b, or returns None if that depends on the run-time sizes."""
    if isinstance(a, int) and isinstance(b, int):
        return a < b
    return True if _at_most(a + 1, b) else False if _at_most(b, a) else None


def is_equal(a: Dim, b: Dim) -> bool | None:
    """Says whether a == b, or returns None if that depends on the run-time sizes."""
    return True if a == b else False if is_less(a, b) or is_less(b, a) else None


def minimum(a: Dim, b: Dim) -> Dim:
    return a if _at_most(a, b) else b if _at_most(b, a) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return b if _at_most(a, b) else a if _at_most(b, a) else _extreme("max", a, b)


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    a, b = sorted((a, b), key=str)
    low, high = map(min if kind == "min" else max, zip(bounds(a), bounds(b)))
    return _alone(Atom(kind, f"{kind}({a}, {b})", low, high, (a, b)))


def floordiv(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise InvalidModelError("a size is divided by zero")
    if not isinstance(b, Expr):
        return _divide_by_constant(a, int(b)) if isinstance(a, Expr) else a // b
    if (exact := _exact_quotient(a, b)) is not None:
        return exact
    reach = max(map(abs, bounds(a)))
    return _alone(Atom("floordiv", f"(({a})//({b}))", 0 if min(bounds(a) + bounds(b)) >= 0 else -reach, reach, (a, b)))


def _divide_by_constant(a: Expr, b: int) -> Dim:
    if b < 0:
        return floordiv(-a, -b)
    whole = _collect((m, c // b) for m, c in a.terms if not m or c % b == 0)
    rest = a - whole * b
    if not isinstance(rest, Expr):
        return whole
    common = math.gcd(b, *(c for m, c in rest.terms if m))
    if common > 1:
        return whole + floordiv(_collect((m, c // common) for m, c in rest.terms), b // common)
    for monomial, coefficient in rest.terms:
        if coefficient == 1 and len(monomial) == 1 and monomial[0].kind == "floordiv":
            inner, divisor = monomial[0].operands
            if isinstance(divisor, int):  # (x//m + y)//b == (x + y*m)//(m*b)
                return whole + floordiv(inner + (rest - _alone(monomial[0])) * divisor, divisor * b)
    low, high = (bound // b for bound in bounds(rest))
    return whole + (low if low == high else _alone(Atom("floordiv", f"(({rest})//{b})", low, high, (rest, b))))


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """Divides one polynomial by another, or returns None if that leaves a remainder."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(_terms(dim), key=lambda term: (len(term[0]), term[0]))

    divisor, scale = leading(b)
    quotient: Dim = 0
    for _ in range(limits.MAX_DIM_TERMS):
        if a == 0:
            return quotient
        monomial, coefficient = leading(a)
        factors = list(monomial)
        for atom in divisor:
            if atom not in factors:
                return None
            factors.remove(atom)
        if coefficient % scale:
            return None
        step = _collect([(tuple(factors), coefficient // scale)])
        quotient, a = quotient + step, a - step * b
    return None


def ceildiv(a: Dim, b: Dim) -> Dim:
    return floordiv(a + b - 1, b)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Replaces each symbol that `sizes` names by its value there."""
    if not isinstance(dim, Expr):
        return dim
    total: Dim = 0
    for monomial, coefficient in dim.terms:
        total = total + coefficient * product(_substitute_atom(atom, sizes) for atom in monomial)
    return total


def _substitute_atom(atom: Atom, sizes: Mapping[str, Dim]) -> Dim:
    if atom.kind == "symbol":
        return sizes.get(atom.text, _alone(atom))
    a, b = (substitute(operand, sizes) for operand in atom.operands)
    return {"floordiv": floordiv, "min": minimum, "max": maximum}[atom.kind](a, b)


def depends_on_data(dims: Iterable[Dim]) -> bool:
    atoms = (atom for dim in dims for monomial, _ in _terms(dim) for atom in monomial)
    return any(isinstance(atom, _FromData) or depends_on_data(atom.operands) for atom in atoms)


def way_to_fix(dims: Sequence[Dim]) -> str:
    """Says what the user can do about sizes that must be fixed."""
    if depends_on_data(dims):
        return f"cut before it with {Remedy('outputs')}, since that size depends on the data"
    return f"pass {pin(symbols_in(dims))}"


def pin(names: Iterable[str], size: int | None = None) -> Remedy:
    """Advises pinning these dimensions. An exporter that calls a dimension "10" means that size."""
    advised = Placeholder("N") if size is None else size
    return Remedy("dims", {name: int(name) if name.isdecimal() else advised for name in names})


def fixed(dim: Dim) -> int:
    """Returns the dimension as an integer, and refuses one that is known only at run time."""
    if isinstance(dim, Expr):
        raise UnsupportedError(f"needs a fixed size where the model has {dim}; {way_to_fix([dim])}")
    return dim


def fixed_shape(shape: Iterable[Dim]) -> tuple[int, ...]:
    return tuple(map(fixed, shape))


def slice_bounds(size: Dim, start: Dim | None, stop: Dim | None, step: int = 1) -> tuple[Dim, Dim]:
    """Returns the first index and the element count of Python's `range(size)[start:stop:step]`."""
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def resolve(index: Dim) -> Dim:
        negative = is_less(index, 0)
        if negative is None:
            return minimum(maximum(index + size * minimum(maximum(-index, 0), 1), first), last)
        return maximum(index + size, first) if negative else minimum(index, last)

    begin = (first if step > 0 else last) if start is None else resolve(start)
    end = (last if step > 0 else first) if stop is None else resolve(stop)
    return begin, maximum(ceildiv(end - begin if step > 0 else begin - end, abs(step)), 0)
