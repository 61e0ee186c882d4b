"""Each op gives the evaluator's values on LiteRT, with XNNPACK and without, in few operators."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.backends.tflite.element_types import port_dtype
from irbridge.ir import dtypes
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT32, UINT4
from irbridge.ops.windows import Layout
from tests.support.graphs import as_model, assert_results, build
from tests.support.litert import KERNELS, on_litert, operators_in
from tests.support.networks import normal, residual_network
from tests.support.onnx_runtime import run_onnx


def written(function, *arrays, named=None, tolerance=1e-4, **options):
    """Checks the values, and returns the file's content."""
    model = as_model(build(function, *arrays, named=named))
    content = irbridge.export(model, "tflite", **options)
    wanted = irbridge.run(model, {f"x{i}": x for i, x in enumerate(arrays)}).values()
    for kernels in KERNELS:
        assert_results(on_litert(content, arrays, kernels), wanted, tolerance, tolerance)
    return content


def typed(name, shape=(2, 3, 4), seed=0, low=0):
    numbers = np.random.default_rng(seed).integers(low if name[0] in "if" else max(low, 0), 9, shape)
    return (numbers % 2 if name == "bool" else numbers).astype(name)


TYPES = ["float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
UNARY = [
    ops.Abs(), ops.Neg(), ops.Sign(), ops.Clamp(1, 5), ops.ReduceSum((1,)), ops.ReduceProd((0,)), ops.ReduceMax((1,)),
    ops.ReduceMin((0, 2)), ops.ArgMax(1), ops.ArgMin(2), ops.CumSum(1), ops.TopK(1, 2, largest=False),
    ops.MaxPool((1,), (1,), ((1, 1),), kernel=(2,)),
]  # fmt: skip
BINARY = [ops.Add(), ops.Sub(), ops.Mul(), ops.Div(), ops.FloorDiv(), ops.Mod(), ops.Maximum(), ops.Greater()]
MOVES = [
    ops.Transpose((2, 0, 1)), ops.Slice((0, 1, 0), (2, 2, 2), (1, 1, 2)), ops.Slice((1, 0, 0), (1, 3, 4), (1, 1, 1)),
    ops.Reverse(1), ops.Tile((1, 2, 1)), ops.Pad(((0, 0), (1, 0), (0, 2)), value=1),
    ops.Pad(((0, 0), (1, 1), (2, 0)), "reflect"), ops.Resize((2, 3, 8), "nearest"),
]  # fmt: skip


@pytest.mark.parametrize("name", TYPES)
def test_arithmetic_in_every_type(name):
    def function(b, x, y):
        return [*(z for op in UNARY for z in b.emit(op, x)), *(b.apply(op, x, y) for op in BINARY)]

    written(function, typed(name, low=-8), typed(name, (2, 1, 4), 1, low=1), tolerance=2e-3)


@pytest.mark.parametrize("name", [*TYPES, "bool"])
def test_movement_in_every_type(name):
    def function(b, x, flags, at):
        picked = (
            b.gather(x, at, 2),
            b.apply(ops.GatherND(), x, b.reshape(at, (1, 2))),
            b.select(flags, x, x_back := b.reverse(x, 2)),
        )
        updated = b.apply(ops.SliceUpdate((2,)), x, b.slice(x_back, 2, 0, 2), b.reshape(b.slice(at, 0, 0, 1), ()))
        blocks = b.apply(ops.DepthToSpace(2), b.reshape(x, (1, 4, 2, 3)))
        others = b.concat([x, x_back], 1), b.broadcast(x, (2, 2, 3, 4)), b.equal(x, x_back)
        return [*(b.apply(op, x) for op in MOVES), *picked, updated, blocks, *others]

    written(function, typed(name), typed("bool", seed=2), np.int32([1, 0]))


def test_casts_between_all_types():
    targets = [port_dtype(dtypes.named(name)) for name in (*TYPES, "bool")]
    arrays = [typed(name) for name in (*TYPES, "bool")]
    written(lambda b, *inputs: [b.cast(x, to) for x in inputs for to in targets], *arrays)


def test_the_reciprocal_root_of_zero_is_no_nan():
    written(lambda b, x: b.minimum(b.rsqrt(x), 5), np.float32([0, 4]))


def test_int64_quotients_are_exact():
    random = np.random.default_rng(0)
    x, y = (random.integers(-(2**62), 2**62, 500) >> random.integers(0, 62, 500) for _ in range(2))
    written(lambda b, x, y: [b.floordiv(x, y), b.div(x, y)], x, y | 1)


@pytest.mark.parametrize("seed", range(12))
def test_windows_of_any_geometry(seed):
    random = np.random.default_rng(seed)
    spatial = int(random.choice([1, 2, 2, 2, 3]))

    def draw(low, high):
        return tuple(random.integers(low, high + 1, spatial).tolist())

    def function(b, x):
        results = []
        for groups, outputs in ((1, 3), (2, 4), (4, 4), (4, 8)):
            kernel, pads = draw(1, 3), tuple(zip(draw(0, 2), draw(0, 2)))
            window = draw(1, 3), draw(1, 1 + groups % 2), pads
            weight, bias = b.constant(normal(outputs, 4 // groups, *kernel)), b.constant(normal(outputs))
            results.append(b.clamp(b.apply(ops.Conv(*window, groups=groups), x, weight, bias), 0, 6))
            crops = tuple(zip(draw(0, 1), draw(-1, 1)))
            transposed = ops.ConvTranspose(draw(1, 3), (1,) * spatial, crops, groups=groups)
            results.append(b.apply(transposed, x, b.constant(normal(4, outputs // groups, *kernel)), bias))
            pool = draw(1, 3), (1,) * spatial, tuple(zip(draw(0, 1), draw(0, 1))), Layout.CHANNELS_FIRST, draw(2, 3)
            results += [b.apply(op, x) for op in (ops.MaxPool(*pool), ops.AvgPool(*pool, count_pads=groups == 2))]
        return results

    written(function, normal(2, 4, *draw(6, 9)))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("named", [None, {5: "height"}])
def test_resizing(mode, coordinates, named):
    def function(b, x):
        rounding = "floor" if coordinates == "asymmetric" else "half_up"
        sizes = (x.shape[2] * 2, 12), (x.shape[2], 1), (x.shape[2] * 3 // 2, 4)
        return [b.apply(ops.Resize((1, 3, *size), mode, coordinates, rounding), x) for size in sizes]

    assert any("RESIZE" in name for name in operators_in(written(function, normal(1, 3, 5, 6), named=named)))


def test_a_network_has_no_transposes_and_its_activations_are_fused():
    model, feeds = residual_network()
    content = irbridge.export(model, "tflite", io_layout="nhwc")
    assert operators_in(content) == {"CONV_2D": 3, "ADD": 2, "MEAN": 1, "FULLY_CONNECTED": 1}
    assert_results(on_litert(content, [feeds["image"].transpose(0, 2, 3, 1).copy()]), run_onnx(model, feeds).values())


def test_flattening_an_image_takes_no_transpose():
    def function(b, x):
        conv = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)))
        y, z = (b.apply(conv, b.transpose(x, (0, 3, 1, 2)), b.constant(normal(5, 3, 1, n))) for n in (1, 2))
        pixels = b.transpose(b.reshape(y, (2, 5, 24)), (0, 2, 1))
        return [pixels, b.apply(ops.Linear(), b.flatten(z, 1), b.constant(normal(7, 100)))]

    assert "TRANSPOSE" not in operators_in(written(function, normal(2, 4, 6, 3)))


def test_scatters_keep_the_last_update():
    def function(b, x, places, updates):
        return [b.apply(ops.ScatterND(combine, wraps=True), x, places, updates) for combine in ("replace", "add")]

    written(function, normal(5, 3), np.int64([[1], [-1], [1], [0]]), normal(4, 3))


def test_one_file_serves_every_size():
    def function(b, x):
        batch, length, _ = x.shape
        heads = b.transpose(b.reshape(x, (batch, length, 2, 3)), (0, 2, 1, 3))
        scores = b.add(b.matmul(heads, b.move_axis(heads, -1, -2)), b.cast(b.iota(length), FLOAT32))
        return [b.softmax(scores, -1), b.python_slice(x, {1: (-3, None, 2)}), b.pad(x, {1: (0, length)})]

    model = as_model(build(function, normal(4, 5, 6), named={4: "batch", 5: "length"}))
    content = irbridge.export(model, "tflite")
    for x in (normal(1, 1, 6), normal(3, 7, 6)):
        assert_results(on_litert(content, [x]), irbridge.run(model, {"x0": x}).values())
    assert irbridge.load(content).inputs[0].shape == ("batch", "length", 6)


@pytest.mark.parametrize("flag", [True, False])
def test_branches_and_loops_see_outer_sizes(flag):
    def function(b, x, flag):
        half = b.constant(normal(40), FLOAT16)
        chosen = b.branch(flag, lambda b: [b.iota(x.shape[0]), half], lambda b: [b.iota(2), b.neg(half)])
        start = [b.scalar(0, INT32), b.slice(x, 0, 0, 1)]
        grown = b.loop(start, lambda b, i, _: b.less(i, x.shape[0]), lambda b, i, y: [b.add(i, 1), b.concat([y, x], 0)])
        return [*chosen, *grown]

    written(function, normal(3, 2), np.array(flag), named={3: "rows"})


@pytest.mark.parametrize(
    ("dtype", "blocks", "share"),
    [(INT8, (1, 0), 0.32), (INT4, (1, 0), 0.2), (UINT4, (1, 32), 0.2), (FLOAT16, (), 0.53)],
)
def test_compressed_weights_stay_compressed(dtype, blocks, share):
    def function(b, x, rows):
        if dtype is FLOAT16:
            weight = b.cast(b.constant(normal(64, 256), FLOAT16), FLOAT32, keeps_storage=True)
        else:
            integers = np.random.default_rng(0).integers(dtype.range[0], dtype.range[1] + 1, (64, 256))
            scales = b.constant(np.abs(normal(64, 8 if blocks[1] else 1)) / 100)
            weight = b.apply(ops.Dequantize(blocks), b.constant(integers, dtype), scales)
        return [b.apply(ops.Linear(), x, weight), b.gather(weight, rows, 0)]

    assert len(written(function, normal(2, 256), np.int32([5, 63]))) < share * 64 * 256 * 4 + 3000


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16])
def test_pruned_weights_stay_sparse(dtype):
    def function(b, x):
        dense = normal(32, 64, 3, 3, scale=0.1)
        mask = np.abs(dense) > 0.15
        weight = b.apply(ops.Densify(), b.constant(mask, dtypes.UINT1), b.constant(dense[mask], dtype))
        return b.apply(ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1))), x, weight)

    content = written(function, normal(1, 64, 4, 4).astype(dtype.numpy), tolerance=2e-3)
    assert len(content) < 0.5 * dtype.byte_count(32 * 64 * 9)


def test_an_output_that_is_always_empty_is_refused():
    model = as_model(build(lambda b, x: b.slice(x, 0, 0, 0), normal(3)))
    with pytest.raises(irbridge.UnsupportedError, match="'y0': it is always empty"):
        irbridge.export(model, "tflite")
