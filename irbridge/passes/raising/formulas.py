"""Puts a function of one tensor in a normal form, so that two ways to spell it compare as equal.

A formula is a sum of terms, and a term is a number times powers of atoms. So the order of factors does not matter, nor
whether a quotient is a product with a reciprocal, or a mean is a sum times a constant.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import reduce
from typing import NamedTuple, TypeAlias

Axes: TypeAlias = frozenset[int]
Powers: TypeAlias = "frozenset[tuple[Atom, float]]"
Formula: TypeAlias = "frozenset[tuple[Powers, float]]"

_MOST_TERMS = 32
_NO_POWERS: Powers = frozenset()


class NoFormula(Exception):
    """The computation is too intricate, or depends on how its floats round."""


class Atom(NamedTuple):
    """An atom is a part that arithmetic cannot look into. Its value varies only along `axes`."""

    kind: Hashable
    arguments: tuple[Formula, ...]
    axes: Axes


def number(value: float) -> Formula:
    if not math.isfinite(value):
        raise NoFormula
    return frozenset([(_NO_POWERS, float(value))] if value else [])


def _single(atom: Atom, exponent: float = 1) -> Formula:
    return frozenset([(frozenset([(atom, exponent)]), 1.0)])


def variable(axes: Axes) -> Formula:
    return _single(Atom("x", (), axes))


def _axes_of(*formulas: Formula) -> Axes:
    return frozenset(axis for each in formulas for powers, _ in each for atom, _ in powers for axis in atom.axes)


def applied(kind: Hashable, *arguments: Formula) -> Formula:
    """Applies an elementwise function that has no rules here."""
    return _single(Atom(kind, arguments, _axes_of(*arguments)))


def _collected(terms: Iterable[tuple[Powers, float]]) -> Formula:
    sums: dict[Powers, float] = {}
    for powers, factor in terms:
        sums[powers] = sums.get(powers, 0) + factor
        if abs(factor) > 256 * max(abs(sums[powers]), 1):  # Adding and removing a huge number is a way to round.
            raise NoFormula
    if len(sums) > _MOST_TERMS:
        raise NoFormula
    return frozenset(term for term in sums.items() if term[1])


def add(*formulas: Formula) -> Formula:
    return _collected(term for each in formulas for term in each)


def _merged(left: Powers, right: Powers) -> Powers:
    exponents = dict(left)
    for atom, exponent in right:
        exponents[atom] = exponents.get(atom, 0) + exponent
    return frozenset(item for item in exponents.items() if item[1])


def multiply(x: Formula, y: Formula) -> Formula:
    return _collected((_merged(left, right), c * d) for left, c in x for right, d in y)


def scale(x: Formula, factor: float) -> Formula:
    return multiply(x, number(factor))


def power(x: Formula, exponent: float) -> Formula:
    if not x or not 0 < abs(exponent) <= 4:
        raise NoFormula
    if len(x) == 1 and exponent % 1 == 0:
        ((powers, factor),) = x
        return frozenset([(frozenset((atom, own * exponent) for atom, own in powers), factor**exponent)])
    if exponent in (1, 2, 3):
        return reduce(multiply, [x] * int(exponent))
    return _single(Atom("group", (x,), _axes_of(x)), exponent)


def exponential(x: Formula) -> Formula:
    """exp(a * p + b * q) is exp(p) ** a * exp(q) ** b, so a maximum that a softmax subtracts cancels."""
    units = ((frozenset([(powers, 1.0)]), factor) for powers, factor in x)
    return frozenset([(frozenset((Atom("exp", (unit,), _axes_of(unit)), factor) for unit, factor in units), 1.0)])


def clamp(x: Formula, low: float, high: float) -> Formula:
    unit = applied("saturate", scale(add(x, number(-low)), 1 / (high - low)))
    return add(scale(unit, high - low), number(low))


def reduced(kind: Hashable, x: Formula, axes: Axes) -> Formula:
    """Applies a reduction that leaves equal elements as they are. Two such reductions in a row are one."""
    if not (axes := axes & _axes_of(x)):
        return x
    if len(x) == 1 and (term := next(iter(x)))[1] == 1 and len(term[0]) == 1:
        ((inner, exponent),) = term[0]
        if exponent == 1 and inner.kind == ("reduced", kind):
            x = inner.arguments[0]
            return _single(Atom(inner.kind, (x,), inner.axes - axes))
    return _single(Atom(("reduced", kind), (x,), _axes_of(x) - axes))


def mean(x: Formula, axes: Axes) -> Formula:
    """Takes the mean term by term. A factor that is the same along these axes stays outside."""
    terms = []
    for powers, factor in x:
        inside = frozenset(item for item in powers if item[0].axes & axes)
        average = reduced("mean", frozenset([(inside, 1.0)]), axes)
        terms.append(multiply(frozenset([(powers - inside, factor)]), average))
    return add(*terms)


def are_equal(x: Formula, y: Formula, tolerance: float) -> bool:
    """Numbers may differ by this share, since a source holds them rounded."""

    def pair_off(left: Mapping[Hashable, float], right: Mapping[Hashable, float]) -> bool:
        unpaired = dict(right)
        for item, amount in left.items():
            near = (other for other, theirs in unpaired.items() if math.isclose(amount, theirs, rel_tol=tolerance))
            if (partner := next((other for other in near if same(item, other)), None)) is None:
                return False
            del unpaired[partner]
        return not unpaired

    def same(a: Hashable, b: Hashable) -> bool:
        if isinstance(a, Atom) and isinstance(b, Atom):
            alike = a.kind == b.kind and a.axes == b.axes and len(a.arguments) == len(b.arguments)
            return alike and all(map(same, a.arguments, b.arguments))
        assert isinstance(a, frozenset) and isinstance(b, frozenset)
        return a == b or (len(a) == len(b) and pair_off(dict(a), dict(b)))

    return same(x, y)
