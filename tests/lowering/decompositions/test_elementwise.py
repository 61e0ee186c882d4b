import itertools

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir import dtypes
from irbridge.ir.evaluator import evaluate
from irbridge.lowering.decompositions.arithmetic import correctly_rounded
from irbridge.lowering.decompositions.powers import power_of_positive_base
from tests.lowering.decompositions.bare_target import check, whole

SIZES = [0, 1e-20, 1e-5, 0.01, 0.49999997, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 20, 89, 8388609, 1e30, np.inf]
EDGES = np.array([*SIZES, *np.negative(SIZES), np.nan], np.float32)
SPREAD = np.concatenate([EDGES, np.random.default_rng(0).uniform(-6, 6, 400).astype(np.float32)])
PAIRS = [np.array(side, np.float32) for side in zip(*itertools.product(EDGES, EDGES))]
INTEGER_TYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64]
FUNCTIONS = "Sqrt Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf Softplus"


@pytest.mark.parametrize("name", ["Neg", "Abs", "Sign", "Trunc", "Round", "IsNan"])
def test_exact_functions(name):
    check(getattr(ops, name)(), SPREAD, rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float16, 2e-3), (np.float32, 2e-6), (np.float64, 1e-11)])
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions_are_relatively_accurate_everywhere(name, dtype, rtol):
    with np.errstate(over="ignore"):
        x = SPREAD.astype(dtype)
    check(getattr(ops, name)(), x, rtol=rtol, atol=float(np.finfo(dtype).tiny))


@pytest.mark.parametrize(
    "op",
    [
        *(ops.Sigmoid(), ops.Softsign(), ops.Silu(), ops.Gelu(), ops.Gelu(True), ops.Elu(0.7), ops.HardSwish()),
        *(ops.LeakyRelu(0.1), ops.LeakyRelu(0), ops.LeakyRelu(-2), ops.HardSigmoid(0.2, 0.4)),
        *(ops.Clamp(0), ops.Clamp(None, 2), ops.Clamp(-1, 2, True), ops.Clamp(None, 2, True)),
    ],
    ids=repr,
)
def test_activations(op):
    check(op, SPREAD)


@pytest.mark.parametrize(
    "op", [ops.Div(), ops.Pow(), ops.PRelu(), ops.Maximum(), ops.Maximum(True), ops.Minimum(True)], ids=repr
)
def test_pairs_of_edge_values(op):
    check(op, *PAIRS, rtol=2e-5, atol=1e-37)


def test_power_around_an_op_for_positive_bases():
    class PositivePow(ops.Pow):
        def evaluate(self, x, y):
            assert ((x > 0) & np.isfinite(x) & np.isfinite(y)).all()
            return np.power(x, y)

    graph = check(lambda b, x, y: power_of_positive_base(b, x, y, PositivePow()), *PAIRS, has=PositivePow)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate(graph, PAIRS)[0], np.power(*PAIRS), rtol=1e-6)


@pytest.mark.parametrize("exponent", [0, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, 101, -100])
def test_constant_exponents(exponent):
    x = SPREAD[-np.inf != SPREAD]
    check(lambda b, x: b.pow(x, exponent), x[(x != 0) | ~np.signbit(x)], rtol=3e-5, atol=1e-37)


def test_a_square_is_one_product():
    assert [node.op for node in check(lambda b, x: b.pow(x, 2), SPREAD).nodes] == [ops.Mul()]


def test_integer_powers():
    cases = [(x, y) for x in range(-4, 5) for y in range(-3, 16) if x or y >= 0] + [(-1, 1001), (2, 30), (0, 99)]
    check(ops.Pow(), *np.array(cases, np.int32).T)


@pytest.mark.parametrize("op", [ops.Mod(), ops.Remainder()], ids=repr)
def test_float_remainders_are_exact(op):
    rng = np.random.default_rng(1)
    x, y = (rng.standard_normal(3000) * 10.0 ** rng.integers(-2, 7, 3000) for _ in range(2))
    x, y = np.append(x, [6, -6, 1, 1, np.inf, 0]), np.append(y, [3, 3, np.inf, 0, 2, -2])
    check(op, x.astype(np.float32), y.astype(np.float32), rtol=0, atol=0)


def test_correctly_rounded_quotients_and_roots():
    x, y = np.meshgrid(
        np.append(np.arange(2000, dtype=np.float32), np.float32("inf")), np.arange(200, dtype=np.float32)
    )
    graph = check(lambda b, x, y: [correctly_rounded(b, ops.Div(), x, y), correctly_rounded(b, ops.Sqrt(), x)], x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(evaluate(graph, [x, y]), [x / y, np.sqrt(x)])


def test_floored_quotients_of_whole_floats():
    x, y = np.meshgrid(np.arange(-300, 300, dtype=np.float32), np.arange(1, 100, dtype=np.float32))
    check(ops.FloorDiv(), x, y, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("name", ["Div", "FloorDiv", "Mod", "Remainder"])
def test_integer_division_from_either_kind(name, dtype):
    rng = np.random.default_rng(2)
    x, y = whole(rng, dtype), rng.choice([-7, -2, 2, 3, 100], 200).astype(dtype)
    check(getattr(ops, name)(), x, y)
    if np.iinfo(dtype).min:
        check(getattr(ops, name)(), x, y, has=ops.FloorDiv, lacks=ops.Div)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_bit_operations(dtype):
    rng = np.random.default_rng(3)
    x, y = whole(rng, dtype), rng.permutation(whole(rng, dtype))
    for op in (ops.BitAnd(), ops.BitOr(), ops.BitXor()):
        check(op, x, y)
    check(lambda b, x: [b.apply(ops.BitNot(), x), b.apply(ops.BitAnd(), x, 15), b.sign(x)], x)
    for op in (ops.ShiftLeft(), ops.ShiftRight()):
        check(op, x[:, None], np.arange(x.itemsize * 8, dtype=dtype)[None])


def test_logic():
    rows = np.array(list(itertools.product([False, True], repeat=3))).T
    check(lambda b, c, x, y: [b.select(c, x, y), b.equal(x, y), b.cast(x, dtypes.FLOAT32)], *rows)


@pytest.mark.parametrize("to", ["int8", "uint8", "int32", "uint32", "int64"])
def test_rounding_casts_saturate(to):
    check(ops.Cast(dtypes.named(to), "nearest"), np.append(SPREAD, np.float32([2**31, 2**32, 2**63])))


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn", "bfloat16"]
)
def test_passing_through_a_missing_float_type(name, saturate):
    dtype = dtypes.named(name)
    with np.errstate(over="ignore"):
        grid = (np.arange(-512, 513) * 2.0 ** np.arange(-26, 125, 3)[:, None]).astype(np.float32).reshape(-1)
    x = np.concatenate([grid, np.nextafter(grid, np.float32(0)), EDGES])
    x = x[~(abs(x) < 1e-30)]
    check(lambda b, x: b.cast(b.cast(x, dtype, saturate=saturate), dtypes.FLOAT32), x, rtol=0, atol=0)
