"""Each op on ONNX Runtime, across element types and opsets."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from irbridge import ops
from irbridge.backends.onnx import RULES
from irbridge.backends.onnx.dialect import NEWEST, OLDEST
from irbridge.backends.onnx.kernels import OPERATORS, kernel_opsets
from irbridge.formats.onnx.element_types import CODES
from irbridge.ir import dtypes
from irbridge.ops.windows import Layout

FLOATS = ["float16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
OPSETS = [11, 12, 13, 14, 17, None, 21, NEWEST]


def test_the_kernel_table_claims_only_what_the_standard_and_the_runtime_have():
    kernels = [k for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider" and not k.domain]
    for operator in OPERATORS:
        for dtype, since in kernel_opsets(operator).items():
            name = f"tensor({onnx.TensorProto.DataType.Name(CODES[dtype]).lower()})"
            runs_as = "tensor(float)" if dtype is dtypes.FLOAT16 else name
            for opset in range(max(since, 12 * (operator == "GreaterOrEqual")), NEWEST + 1):
                schema = onnx.defs.get_schema(operator, opset)
                assert any(name in c.allowed_type_strs for c in schema.type_constraints), (operator, dtype, opset)
                fitting = (k for k in kernels if k.op_name == operator and k.version_range[0] <= opset)
                types = {
                    t for k in fitting if opset <= k.version_range[1] for c in k.type_constraints.values() for t in c
                }
                has_no_kernel_anywhere = operator == "HardSwish" or dtype is dtypes.FLOAT4E2M1
                assert runs_as in types or has_no_kernel_anywhere, (operator, dtype, opset)


def test_the_support_table_names_real_operators():
    support = RULES.support()
    assert (support[ops.Conv], support[ops.ScatterRows], support[ops.GreaterEqual]) == ("Conv", "", "GreaterOrEqual")
    assert all(
        onnx.defs.has(operator) for kind, operator in support.items() if operator and hasattr(ops, kind.__name__)
    )


def moves(b, x):
    indices = b.constant([[2, 0], [1, 2]], dtypes.INT32)
    return [
        b.transpose(b.reshape(x, (6, 4)), (1, 0)),
        b.python_slice(x, {1: (None, None, -2), 2: (1, None, 2)}),
        b.concat([x, x], 1),
        b.apply(ops.Tile((1, 2, 1)), x),
        b.broadcast(b.slice(x, 1, 0, 1), (2, 5, 4)),
        *(b.pad(x, {1: (1, 2)}, mode, 1) for mode in ("constant", "edge", "reflect", "wrap")),
        b.pad(x, {0: (3, 5)}, "reflect"),
        b.gather(x, b.constant([-1, 0], dtypes.INT8), 2, wraps=True),
        b.apply(ops.Gather(2, 1), x, indices),
        b.apply(ops.ScatterRows(), x, indices, b.slice(x, 1, 0, 2)),
        b.select(b.constant([True, False, False, True]), x, b.reverse(x, 0)),
        b.apply(ops.DepthToSpace(2, True), b.reshape(x, (1, 4, 2, 3))),
        b.apply(ops.Resize((2, 6, 4), "nearest"), x),
        b.apply(ops.NonZero(b.new_symbol()), x),
        b.equal(x, b.reverse(x, 1)),
    ]


@pytest.mark.parametrize("opset", [OLDEST, None, NEWEST])
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_movement(written, sample, dtype, opset):
    written(moves, sample(dtype, 2, 3, 4), opset=opset)


def comparisons(b, x, y):
    results = [b.maximum(x, y), b.minimum(x, y), b.greater(x, y), b.greater_equal(x, y), b.clamp(x, 1, 100), b.sign(x)]
    if x.dtype is not dtypes.UINT64:
        results += [b.reduce(kind, x, [1]) for kind in (ops.ReduceMax, ops.ReduceMin)]
        results += [b.apply(ops.ArgMax(1), x), b.apply(ops.ArgMin(0), x), *b.emit(ops.TopK(1, 3, False), x)]
    return results


@pytest.mark.parametrize("opset", [OLDEST, None])
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_comparisons_over_the_whole_range(written, sample, dtype, opset):
    written(comparisons, sample(dtype, 5, 40), sample(dtype, 5, 40), opset=opset)


def test_int64_is_ordered_by_all_its_bits(written, sample):
    x, y = (sample("int64", 5, 40, limit=2**33) for _ in "xy")
    written(lambda b, x, y: [*comparisons(b, x, y), b.clamp(x, -128, 127), b.maximum(x, 0)], x, y)


@pytest.mark.parametrize("opset", [OLDEST, None])
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_arithmetic(written, sample, dtype, opset):
    def arithmetic(b, x, y):
        kinds = ops.Add, ops.Mul, ops.Div, ops.FloorDiv, ops.Mod, ops.Remainder
        sums = [b.sum(x, [0]), b.apply(ops.CumSum(1), x)]
        sums += [b.reduce(ops.ReduceProd, x, [0])] * (x.dtype is not dtypes.UINT64)
        return [*(b.apply(kind(), x, y) for kind in kinds), *sums, b.abs(x), b.pow(x, 2), b.matmul(x, y)]

    y = sample(dtype, 3, 3, limit=4)
    written(arithmetic, sample(dtype, 3, 3, limit=5), np.where(y == 0, 1, y).astype(dtype), opset=opset)


def test_large_int64_arithmetic_keeps_every_bit(written, sample):
    def arithmetic(b, x, y):
        divisions = (b.apply(kind(), x, y) for kind in (ops.Div, ops.FloorDiv, ops.Mod, ops.Remainder))
        return [*divisions, b.apply(ops.CumSum(0), x), b.sum(x, [0]), b.sum(b.floordiv(x, 9), [0, 1])]

    written(arithmetic, sample("int64", 4, 9, limit=2**60), sample("int64", 4, 9, limit=1000) | 1)


@pytest.mark.parametrize("opset", [13, None])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_bits(written, sample, dtype, opset):
    def bits(b, x, y, amount):
        shifts = ops.ShiftLeft(), ops.ShiftRight(), ops.ShiftRight(round=True), ops.LogicalShiftRight()
        logic = [b.apply(kind(), x, y) for kind in (ops.BitAnd, ops.BitOr, ops.BitXor)]
        other_sign = dtypes.integer(x.dtype.bits, signed=x.dtype.kind == "u")
        moved = [b.apply(op, x, by) for op in shifts for by in (amount, 3, x.dtype.bits - 1)]
        return [*moved, *logic, b.apply(ops.BitNot(), x), b.bitcast(x, other_sign)]

    amounts = np.arange(np.iinfo(dtype).bits, dtype=dtype)[:, None]
    written(bits, sample(dtype, 1, 9), sample(dtype, 1, 9)[:, ::-1].copy(), amounts, opset=opset)


def functions(b, x):
    kinds = ops.Erf, ops.Tan, ops.Sinh, ops.Asinh, ops.Softplus, ops.Softsign, ops.Silu, ops.HardSwish, ops.Trunc
    unary = [*(kind() for kind in kinds), ops.Gelu(), ops.Gelu(True), ops.Elu(0.5), ops.LeakyRelu(0.1)]
    unary += [
        ops.HardSigmoid(0.2, 0.5),
        ops.Softmax(1),
        ops.LogSoftmax(0),
        ops.LayerNorm(2, 1e-5),
        ops.RmsNorm(3, 1e-5),
    ]
    unary += [ops.LocalResponseNorm(size, 0.1, 0.75, 1.0) for size in (2, 3)]
    channels = [b.constant([1, 2, 3], x.dtype)] * 4
    norms = b.apply(ops.InstanceNorm(1e-3), x, *channels[:2]), b.apply(ops.BatchNorm(1e-3), x, *channels)
    slopes = b.apply(ops.PRelu(), x, b.reshape(channels[0], (3, 1, 1))), b.apply(ops.PRelu(), b.slice(x, 0, 0, 1), x)
    return [*(b.apply(op, x) for op in unary), *norms, *slopes, b.mean(x, [2, 3]), b.mean(x, [1])]


@pytest.mark.parametrize(("dtype", "opset"), [*(("float32", n) for n in OPSETS), ("float16", 11), ("float64", None)])
def test_functions_and_norms(written, sample, dtype, opset):
    default = 20 if dtype == "float32" else 18  # Gelu has a kernel for float32 alone.
    assert written(functions, sample(dtype, 2, 3, 4, 5), opset=opset).opset == (opset or default)


def test_composites_are_native_where_the_opset_has_them(written, sample):
    def composites(b, x):
        return [b.apply(op, x) for op in (ops.LayerNorm(1, 1e-5), ops.Gelu(), ops.RmsNorm(1, 1e-5))]

    native = ["LayerNormalization", "Gelu", "RMSNormalization"]
    for opset, count in ((13, 0), (18, 1), (None, 2), (20, 2), (23, 3)):
        operators = written(composites, sample("float32", 2, 8), opset=opset).operators
        assert [name for name in native if name in operators] == native[:count]


def test_float64_without_a_kernel_is_reported(written, sample):
    report = written(lambda b, x: b.erf(x), sample("float64", 4)).report
    assert any(note.kind == "retyped" and "float64 Erf" in note.detail for note in report.notes)


def test_infinities_and_nan(written):
    def extremes(b, x, y):
        ignoring = ops.Clamp(-1, 1, True), ops.ReduceMax((0,), True), ops.ArgMax(0, ignore_nan=True)
        pairs = (b.apply(kind(flag), x, y) for kind in (ops.Maximum, ops.Minimum) for flag in (False, True))
        clamps = b.clamp(x, -1), b.clamp(x, None, 1), b.clamp(x, 0)
        return [*pairs, *clamps, *(b.apply(op, x) for op in ignoring), b.cast(x, dtypes.INT32, rounding="nearest")]

    x = np.array([np.nan, np.inf, -np.inf, 2.5, 3e9, -0.5], np.float32)
    written(extremes, x, x[::-1].copy())


@pytest.mark.parametrize("opset", [OLDEST, None])
@pytest.mark.parametrize("layout", [Layout.CHANNELS_FIRST, Layout.CHANNELS_LAST])
def test_windows(written, sample, layout, opset):
    def windows(b, x, weight, bias):
        results = []
        for pads in (((1, 0), (0, 1)), ((3, 2), (0, 0))):
            window = (2, 1), (1, 1), pads, layout
            results += [b.apply(ops.Conv(*window), x, weight, bias), b.apply(ops.AvgPool(*window, (2, 2), True), x)]
        results += [
            b.apply(kind((1, 2), (2, 1), ((3, 0), (1, 1)), layout, (3, 2)), x) for kind in (ops.MaxPool, ops.AvgPool)
        ]
        for pads in (((1, -1), (0, 2)), ((-2, -3), (1, 0))):
            results.append(b.apply(ops.ConvTranspose((2, 3), (1, 1), pads, layout), x, weight, bias))
        return results

    written(windows, sample("float32", 2, 4, 5, 4), sample("float32", 4, 4, 3, 4), sample("float32", 1), opset=opset)


@pytest.mark.parametrize("dtype", INTEGERS[:6])
def test_integer_max_pool(written, sample, dtype):
    written(lambda b, x: b.apply(ops.MaxPool((1,), (1,), ((1, 1),), kernel=(2,)), x), sample(dtype, 1, 2, 9))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_or_origin", "align_corners", "asymmetric"])
def test_resize(written, sample, mode, coordinates):
    def resized(b, x):
        shapes = (2, 3, 12, 5), (2, 3, 14, 1), (2, 9, 10, 7), (3, 3, 4, 9), (2, 3, 10, 21)
        kinds = [
            ops.Resize(shape, mode, coordinates, rounding) for shape in shapes for rounding in ("floor", "half_up")
        ]
        scaled = [(9, 10, (1, 1, 1.6, 1.5)), (9, 11, (1, 1, 1.6, 1.5)), (6, 7, (1, 1, 1.1, 1.1))]
        kinds += [ops.Resize((2, 3, h, w), mode, coordinates, scales=scales) for h, w, scales in scaled]
        return [b.apply(op, x) for op in kinds]

    assert "Resize" in written(resized, sample("float32", 2, 3, 6, 7), opset=OLDEST).operators


@pytest.mark.parametrize("are_constant", [True, False])
@pytest.mark.parametrize(
    "op",
    [
        ops.Lstm("ifoc"),
        ops.Lstm("iofc", ops.HardSigmoid(0.3, 0.4), ops.LeakyRelu(0.2), ops.Softsign()),
        ops.Gru("rzn", reset_after=True),
        ops.Gru("zrn"),
        ops.Rnn(activation=ops.Clamp(0)),
    ],
    ids=str,
)
def test_recurrent_layers(written, sample, op, are_constant):
    rows = 3 * len(op.gates)
    weights = [sample("float32", *shape) for shape in ((rows, 4), (rows, 3), (rows,), (3,))]

    def layer(b, x, state, *given):
        *main, last = map(b.constant, weights) if are_constant else given
        return b.emit(op, x, *main, *[state] * op.state_count, *[last] * isinstance(op, ops.Gru))

    assert op.name.upper() in written(layer, sample("float32", 5, 2, 4), sample("float32", 2, 3), *weights).operators


def test_linear_is_gemm_for_a_matrix_and_else_matmul(written, sample):
    def linear(b, x):
        return b.apply(ops.Linear(), x, b.constant(sample("float32", 5, 4)), b.constant(sample("float32", 5)))

    assert written(linear, sample("float32", 3, 4)).operators == ["Gemm"]
    batched = written(linear, sample("float32", 2, 3, 4))
    assert batched.operators == ["MatMul", "Add"]
    assert [list(tensor.dims) for tensor in batched.proto.graph.initializer] == [[4, 5], [5]]


@pytest.mark.parametrize("mask_shape", [(1, 1, 3, 5), (2, 1, 1, 5), (1, 4, 3, 1)])
def test_attention_is_native_from_opset_23(written, sample, mask_shape):
    arrays = [sample("float32", *shape) for shape in ((2, 4, 3, 6), (2, 4, 5, 6), (2, 4, 5, 7), mask_shape)]
    for opset in (None, 23, NEWEST):
        operators = written(lambda b, *operands: b.apply(ops.Attention(0.3), *operands), *arrays, opset=opset).operators
        assert ("Attention" in operators) == (opset is not None)


@pytest.mark.parametrize("bilinear", [False, True])
@pytest.mark.parametrize(("offset", "border", "is_native"), [(-1, 1, True), (0, 2, True), (3, 5, False)])
def test_a_rational_resize_is_native_where_it_samples_the_same_places(
    written, sample, bilinear, offset, border, is_native
):
    op = ops.RationalResize((4, 4), (2, 2), (offset, offset), (border, border), bilinear)
    assert ("Resize" in written(lambda b, x: b.apply(op, x), sample("float32", 1, 3, 5, 2)).operators) == is_native
