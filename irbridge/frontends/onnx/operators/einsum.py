"""Reads Einsum as transposes and matrix products, from left to right."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from irbridge.build.builder import Builder
from irbridge.errors import quoted
from irbridge.frontends.onnx.registry import reads
from irbridge.ir import Shape, Value, dims
from irbridge.ir.types import broadcast_shapes, require

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


class _Term(NamedTuple):
    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> Shape:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def grouped(self, b: Builder, *groups: Sequence[str]) -> Value:
        """Rearranges the term to have one axis for each group of labels."""
        ordered = b.transpose(self.value, [self.labels.index(label) for group in groups for label in group])
        return b.reshape(ordered, [dims.product(self.sizes(group)) for group in groups])

    def summed_to(self, b: Builder, wanted: Sequence[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        return _Term(b.sum(self.value, axes, keep=False), [label for label in self.labels if label in wanted])


def _labels(text: str, unnamed: int) -> list[str]:
    """The axes under an ellipsis are numbered from the right, as broadcasting aligns them."""
    require(_TERM.fullmatch(text), f"{quoted(text)} is no term of an equation")
    before, dots, after = text.partition("...")
    return [*before, *(str(index) for index in range(unnamed if dots else 0, 0, -1)), *after]


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(texts) == len(operands), "the equation does not have a term for each operand")
    terms = [_Term(x, _labels(text, x.rank - len(text) + 3)) for text, x in zip(texts, operands)]
    require(all(len(term.labels) == term.value.rank for term in terms), "a term does not suit its operand's rank")
    used = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    result = _labels(right, len({label for label in used if label.isdigit()}))
    require(len(set(result)) == len(result) and set(result) <= set(used), "the result has a repeated or unknown label")
    return terms, result


def _without_repeats(b: Builder, term: _Term) -> _Term:
    """A label that occurs twice takes the diagonal."""
    while repeats := [label for label in term.labels if term.labels.count(label) > 1]:
        first = term.labels.index(repeats[0])
        pair = first, term.labels.index(repeats[0], first + 1)
        others, size = [axis for axis in range(term.value.rank) if axis not in pair], term.value.shape[first]
        moved = b.transpose(term.value, (*others, *pair))
        flat = b.reshape(moved, (*moved.shape[:-2], size * size))
        term = _Term(
            b.gather(flat, b.mul(b.iota(size), size + 1), -1), [term.labels[axis] for axis in (*others, first)]
        )
    return term


def _stretched(b: Builder, term: _Term, other: _Term) -> _Term:
    shape = [other.sizes([label])[0] if label in other.labels else 1 for label in term.labels]
    return _Term(b.broadcast(term.value, broadcast_shapes(term.value.shape, tuple(shape))), term.labels)


def _product(b: Builder, left: _Term, right: _Term, wanted: Sequence[str]) -> _Term:
    left, right = left.summed_to(b, [*wanted, *right.labels]), right.summed_to(b, [*wanted, *left.labels])
    left, right = _stretched(b, left, right), _stretched(b, right, left)
    batch = [label for label in left.labels if label in right.labels and label in wanted]
    inner = [label for label in left.labels if label not in wanted]
    rows, columns = ([label for label in term.labels if label not in batch + inner] for term in (left, right))
    stack = [batch] if batch else []
    x, y = left.grouped(b, *stack, rows, inner), right.grouped(b, *stack, inner, columns)
    product = b.matmul(x, y) if inner else b.mul(x, y)
    return _Term(b.reshape(product, left.sizes(batch + rows) + right.sizes(columns)), batch + rows + columns)


@reads("Einsum", since=12)
def einsum(b: Builder, *operands: Value, equation: str) -> Value:
    terms, result = _parse(equation, operands)
    total, *rest = (_without_repeats(b, term) for term in terms)
    for index, term in enumerate(rest):
        total = _product(b, total, term, result + [label for later in rest[index + 1 :] for label in later.labels])
    return total.summed_to(b, result).grouped(b, *([label] for label in result))
