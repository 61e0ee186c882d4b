import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irbridge.ir import dims

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
ARITHMETIC = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "//": (dims.floordiv, operator.floordiv),
}
trees = st.recursive(
    st.integers(-4, 9) | st.sampled_from("nm"),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.just("//"), inner, st.sampled_from([-3, 2, 3, 4, 6]))
    ),
    max_leaves=8,
)
sizes = st.fixed_dictionaries({"n": st.integers(0, 20), "m": st.integers(0, 20)})


def compute(tree, numbers=None):
    if isinstance(tree, tuple):
        return ARITHMETIC[tree[0]][numbers is not None](compute(tree[1], numbers), compute(tree[2], numbers))
    return tree if isinstance(tree, int) else dims.symbol(tree) if numbers is None else numbers[tree]


@seeded
@given(trees, trees, sizes)
def test_expressions_agree_with_integers(first, second, numbers):
    a, b, x, y = compute(first), compute(second), compute(first, numbers), compute(second, numbers)
    assert dims.substitute(a, numbers) == x
    assert dims.bounds(a)[0] <= x <= dims.bounds(a)[1]
    assert dims.is_less(a, b) in (None, x < y)
    assert dims.is_equal(a, b) in (None, x == y)


@seeded
@given(st.none() | trees, st.none() | trees, st.sampled_from([-3, -1, 1, 2]), sizes)
def test_slice_bounds_agree_with_python(start, stop, step, numbers):
    symbolic = [None if tree is None else compute(tree) for tree in (start, stop)]
    concrete = [None if tree is None else compute(tree, numbers) for tree in (start, stop)]
    first, count = (dims.substitute(x, numbers) for x in dims.slice_bounds(dims.symbol("n"), *symbolic, step))
    assert [first + i * step for i in range(count)] == list(range(numbers["n"])[slice(*concrete, step)])


def test_products_cancel():
    n, m = dims.symbol("n"), dims.symbol("m")
    assert (n * m * 384) // (n * 12 * m) == 32


def test_a_needed_size_names_its_flag():
    with pytest.raises(dims.UnsupportedError, match=r"dims={'n': N}"):
        dims.fixed(dims.symbol("n") + 1)


def test_endless_nesting_is_refused():
    size = dims.symbol("n")
    with pytest.raises(dims.UnsupportedError, match="too large"):
        for _ in range(2000):
            size = ((size - 1) // 2 + 1) * 3
