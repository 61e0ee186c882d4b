"""The smallest graph for each fault of Vela 5.2. Vela gets it wrong as it stands, and right as irbridge writes it.

If a later Vela mends a fault, its test fails, and the workaround can go.
"""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.backends.tosa.npu.stream_size import unrolled_bytes
from irbridge.ir import Model, Port
from irbridge.ir.dtypes import INT8, INT16, INT32, INT48
from irbridge.runtimes import vela
from tests.support.integer_networks import LAST, IntegerNetwork, integer_network
from tests.support.vela import compiled, gives_same_bits

U55, U85 = "ethos-u55-128", "ethos-u85-256"
NO_PADS = ((0, 0), (0, 0))


class Graph(IntegerNetwork):
    def image(self, dtype=INT8, shape=(1, 6, 8, 4)):
        return self.feed(shape, dtype)

    def times(self, x, factor, to, input_zp=0, output_zp=0, rounding="single"):
        fraction, exponent = np.frexp(np.atleast_1d(factor))
        op = ops.Rescale(to, input_zp, output_zp, rounding, x.rank - 1 if len(fraction) > 1 else None)
        return self.apply(op, x, self.constant(np.ldexp(fraction, 31), INT32), self.constant(31 - exponent, INT8))

    def convolved(self, x, conv, shape, zero_point=0):
        zeros = self.constant([zero_point], INT8), self.constant([0], INT8)
        return self.apply(ops.IntegerConv(conv), x, self.constant(self.numbers(shape, INT8), INT8), *zeros)

    def product_of(self, x, y):
        return self.apply(ops.IntegerMatMul(), x, y, *[self.constant([0], INT8)] * 2)

    def matrices(self):
        return self.product_of(self.feed((1, 5, 6), INT8), self.feed((1, 6, 4), INT8))


def unequal_whole_factors(b):
    return b.times(b.add(b.times(b.image(), 3, INT32), b.times(b.image(), 5, INT32)), 0.1, INT8)


def widening_after_a_pool(b):
    return b.times(b.apply(ops.MaxPool((1, 1), (1, 1), NO_PADS, LAST, (2, 2)), b.image()), 3, INT32)


def channels_from_a_reshape(b):
    sums = b.convolved(b.image(shape=(1, 1, 9, 1)), ops.Conv((1, 1), (1, 1), NO_PADS, LAST), (1, 1, 3, 1))
    return b.times(b.reshape(sums, (1, 1, 7)), np.linspace(0.001, 0.004, 7), INT8)


def doubly_rounded_resize(b):
    sums = b.apply(ops.RationalResize((4, 4), (2, 2), (-1, -1), (1, 1), True), b.image())
    return b.times(sums, 1 / 16, INT8, rounding="double")


def unstacked_product(b):
    queries = b.reshape(b.slice(b.feed((3, 1, 3, 5, 4), INT8), 0, 1, 1), (3, 5, 4))
    return b.product_of(queries, b.feed((3, 4, 6), INT8))


def long_multiplier_after_48_bits(b):
    conv, zeros = ops.Conv((1, 1), (1, 1), NO_PADS, LAST), (b.constant([0], INT16), b.constant([0], INT8))
    sums = b.apply(
        ops.IntegerConv(conv, INT48), b.image(INT16), b.constant(b.numbers((4, 1, 1, 4), INT8), INT8), *zeros
    )
    narrow = b.apply(ops.Rescale(INT32), sums, b.constant([1 << 14], INT16), b.constant([14], INT8))
    return b.times(narrow, [0.0021, 0.0022, 0.0023, 0.0024], INT16)


def copied_rescale(b):
    rows = b.reshape(b.times(b.image(), 0.7, INT8), (48, 4))
    return b.cast(b.slice(rows, 0, 0, 3), INT32), b.cast(b.slice(rows, 0, 3, 9), INT32)


def with_other_biases(conv, shape, count=2):
    def build(b):
        operands = b.image(), b.constant(b.numbers(shape, INT8), INT8), *[b.constant([3], INT8)] * 2
        sums = [b.apply(ops.IntegerConv(conv), *operands, b.constant(b.numbers(4, INT16), INT32)) for _ in range(count)]
        return tuple(b.times(x, 0.002, INT8) for x in sums)

    return build


def copied_scales(b):
    x = b.times(b.image(), [0.1, 0.2, 0.3, 0.4], INT8)
    return b.cast(b.slice(x, 3, 0, 2), INT32), b.cast(b.slice(x, 3, 2, 2), INT32)


def folded_pad(b):
    padded = b.pad(b.image(), {1: (1, 1), 2: (1, 1)})
    return b.convolved(padded, ops.Conv((1, 1), (1, 1), NO_PADS, LAST), (4, 3, 3, 4), zero_point=-30)


def sliced_batch_in_a_pool(b):
    pool = ops.MaxPool((1, 1), (1, 1), ((0, 0), (1, 0)), LAST, (1, 2))
    return b.apply(pool, b.slice(b.image(shape=(2, 4, 6, 4)), 2, 0, 5))


def joined_depth_multiplier(b):
    conv = ops.Conv((1, 1), (1, 1), NO_PADS, ops.Layout.DEPTHWISE_LAST, 4)
    return b.concat([b.image(INT32, (1, 6, 8, 8)), b.convolved(b.image(), conv, (1, 1, 4, 2))], 1)


def batch_of_strided_averages(b):
    x = b.image(shape=(2, 8, 8, 16))
    return b.apply(ops.AvgPool((4, 4), (1, 1), ((1, 0), (1, 0)), LAST, (5, 5)), x), b.clamp(x, 0)


def transposed_output(b):
    y = b.transpose(b.image(INT32, (2, 8, 4, 16)), (0, 3, 1, 2))
    return y, b.sum(b.transpose(b.reshape(y, (2, 16, 32)), (0, 2, 1)), [1])


def reshaped_operand_of_a_selection(b):
    x, y = b.image(), b.image()
    return b.select(b.greater(b.cast(x, INT32), 0), x, y), b.reshape(y, (6, 8, 1, 4))


def reshaped_minimum(b):
    x = b.image()
    return b.reduce(ops.ReduceMin, x, [2]), b.reshape(x, (4, 48))


def reshaped_broadcast(b):
    x = b.feed((6, 1), INT32)
    return b.add(x, b.feed((1, 6), INT32)), b.reshape(x, (1, 6))


def reversed_product(b):
    return b.reverse(b.times(b.product_of(b.feed((1, 9, 20), INT8), b.feed((1, 20, 9), INT8)), 0.002, INT8), 2)


def joined_product(b):
    product = b.product_of(b.feed((2, 5, 6), INT8), b.feed((2, 6, 4), INT8))
    return b.concat([b.feed((1, 2, 5, 4), INT32), b.with_rank(product, 4)], 2)


def joined_magnitude(b):
    return b.concat([b.image(INT32, (1, 1, 6, 20)), b.abs(b.cast(b.image(INT8, (1, 1, 6, 20)), INT32))], 2)


def widened_resize(b):
    image = b.apply(ops.RationalResize((4, 4), (2, 2), (-1, -1), (1, 1), False), b.image(INT16))
    return b.add(b.times(image, 1, INT32), 5)


def chained_tables(b):
    def looked_up(x):
        return b.apply(ops.Table(), x, b.constant(np.sort(b.numbers(513, INT16)), INT16))

    return looked_up(b.times(b.add(looked_up(b.times(b.image(INT16), 0.7, INT16)), 900), 1 / 128, INT16))


def two_activations(between):
    def looked_up(b, x):
        return b.apply(ops.Table(), x, b.constant(b.numbers(256, INT8), INT8))

    return lambda b: looked_up(b, between(b, looked_up(b, b.image(shape=(1, 9, 9, 17)))))


def joined_transpose(b):
    turned = b.clamp(b.transpose(b.image(shape=(1, 17, 18, 24)), (0, 2, 1, 3)), 0)
    return b.apply(ops.MaxPool((1, 1), (1, 1), NO_PADS, LAST, (2, 2)), b.pad(turned, {2: (1, 1)}))


def reduced_column(b):
    sums = b.times(b.sum(b.times(b.image(shape=(1, 1, 9, 33)), 1, INT32), [3]), 0.1, INT8)
    return b.reduce(ops.ReduceMax, b.reshape(sums, (1, 1, 1, 9)), [3])


def reversed_wide_product(b):
    zeros = [b.constant([0], INT16)] * 2
    sums = b.apply(ops.IntegerMatMul(result=INT48), b.feed((1, 9, 20), INT16), b.feed((1, 20, 9), INT16), *zeros)
    return b.reverse(b.apply(ops.Rescale(INT16), sums, b.constant([1 << 14], INT16), b.constant([32], INT8)), 2)


FAULTS = {
    "truncating shift": ([U55], lambda b: b.apply(ops.ShiftRight(), b.image(INT32), 3)),
    "wrapping cast": ([U55], lambda b: b.cast(b.image(INT16), INT8)),
    "unequal whole factors": ([U55], unequal_whole_factors),
    "channels from a reshape": ([U55, U85], channels_from_a_reshape),
    "widening after a pool": ([U85], widening_after_a_pool),
    "widening after a selection": (
        [U85],
        lambda b: b.times(b.select(b.greater(b.image(INT32), 0), b.image(), b.image()), 64, INT32),
    ),
    "widening after a long stride": (
        [U55],
        lambda b: b.times(b.apply(ops.MaxPool((1, 4), (1, 1), NO_PADS, LAST, (1, 4)), b.image()), 1.7, INT32),
    ),
    "widening after a resize": ([U55], widened_resize),
    "activations around a transpose": ([U85], two_activations(lambda b, x: b.transpose(x, (0, 2, 1, 3)))),
    "activations around a reversal": ([U85], two_activations(lambda b, x: b.reverse(x, 2))),
    "joined transpose": ([U55], joined_transpose),
    "chained tables": ([U85], chained_tables),
    "reduced column": ([U85], reduced_column),
    "copied scales": ([U85], copied_scales),
    "skipped saturation": ([U55, U85], lambda b: b.times(b.times(b.image(), 2, INT8), 1, INT8, output_zp=40)),
    "rescaled minimum": ([U55], lambda b: b.times(b.reduce(ops.ReduceMin, b.image(), [2]), 3, INT16)),
    "scales of a product": ([U85], lambda b: b.times(b.matrices(), [0.001, 0.002, 0.003, 0.004], INT8)),
    "doubly rounded resize": ([U85], doubly_rounded_resize),
    "long multiplier after 48 bits": ([U85], long_multiplier_after_48_bits),
    "copied rescale": ([U55, U85], copied_rescale),
    "other bias": ([U55, U85], with_other_biases(ops.Conv((1, 1), (1, 1), NO_PADS, LAST), (4, 1, 1, 4), 10)),
    "other depthwise bias": (
        [U55, U85],
        with_other_biases(ops.Conv((2, 2), (2, 2), NO_PADS, ops.Layout.DEPTHWISE_LAST, 4), (2, 2, 4, 1)),
    ),
    "folded pad": ([U55, U85], folded_pad),
    "wide rescale of a slice": ([U55], lambda b: b.times(b.slice(b.image(), 1, 1, 3), 0.75, INT32)),
    "wide rescale in a join": ([U55], lambda b: b.concat([b.image(), b.times(b.image(INT32), 0.002, INT8)], 1)),
    "scales of a join": ([U55, U85], lambda b: b.times(b.concat([b.image(), b.image()], 3), np.arange(1, 9) / 9, INT8)),
    "rescale between joins": (
        [U55, U85],
        lambda b: b.concat([b.image(), b.times(b.concat([b.image(), b.image()], 3), 0.7, INT8, 7, -3)], 3),
    ),
    "sum of a widened slice": ([U85], lambda b: b.sum(b.times(b.slice(b.image(), 2, 1, 3), 1, INT32, -3), [3])),
    "maximum of a reversal": (
        [U85],
        lambda b: b.reduce(ops.ReduceMax, b.reverse(b.image(shape=(2, 3, 4, 4)), 3), [3]),
    ),
    "sliced batch in a pool": ([U55, U85], sliced_batch_in_a_pool),
    "joined depth multiplier": ([U55, U85], joined_depth_multiplier),
    "sliced reduction": ([U55, U85], lambda b: b.reduce(ops.ReduceMax, b.slice(b.image(), 1, 3, 3), [3])),
    "sliced product": (
        [U55],
        lambda b: b.product_of(b.slice(b.feed((2, 5, 6), INT8), 1, 2, 2), b.feed((2, 6, 4), INT8)),
    ),
    "unstacked product": ([U85], unstacked_product),
    "slice at rank 5": ([U85], lambda b: b.cast(b.with_rank(b.slice(b.image(shape=(3, 7, 6, 4)), 0, 0, 1), 5), INT32)),
    "joined product": ([U55], joined_product),
    "joined magnitude": ([U85], joined_magnitude),
    "joined reduction": (
        [U55, U85],
        lambda b: b.concat([b.image(shape=(1, 6, 8, 1)), b.reduce(ops.ReduceMax, b.image(), [3])], 1),
    ),
    "batch of strided averages": ([U85], batch_of_strided_averages),
    "transposed output": ([U55, U85], transposed_output),
    "reshaped operand of a selection": ([U85], reshaped_operand_of_a_selection),
    "reshaped minimum": ([U55], reshaped_minimum),
    "reshaped broadcast": ([U55], reshaped_broadcast),
    "number minus rank 5": ([U55], lambda b: b.sub(7, b.feed((1, 7, 1, 9, 1), INT32))),
}
CRASHES = {
    "reversed product": (["ethos-u85-2048"], reversed_product),
    "reversed wide product": (["ethos-u85-2048"], reversed_wide_product),
    "slice of a batch": (
        [U55],
        lambda b: b.clamp(b.reshape(b.slice(b.feed((3, 2, 4, 6, 16), INT8), 0, 1, 1), (2, 4, 6, 16)), 0),
    ),
}


def cases(faults):
    return [pytest.param(build, each, id=f"{name}-{each}") for name, (units, build) in faults.items() for each in units]


def modelled(build):
    b = Graph(0)
    outputs = results if isinstance(results := build(b), tuple) else (results,)
    return Model(b.finish(outputs), map(Port, b.feeds), [Port(f"y{at}") for at in range(len(outputs))]), b.feeds


def saved_as_it_stands(model, path):
    """A TOSA source is written as it was read."""
    model = model.clone()
    model.format = "tosa"
    irbridge.save(model, path)
    return path


@pytest.mark.parametrize(("build", "configuration"), cases(FAULTS))
def test_vela_is_wrong_only_without_the_workaround(build, configuration, tmp_path):
    (model, feeds), path = modelled(build), tmp_path / "m.tosa"
    assert not gives_same_bits(compiled(saved_as_it_stands(model, path), configuration), model, feeds)
    for options in ({"npu": configuration}, {}):
        irbridge.save(model, path, **options)
        assert gives_same_bits(compiled(path, configuration), model, feeds)


@pytest.mark.parametrize(("build", "configuration"), cases(CRASHES))
def test_vela_crashes_only_without_the_workaround(build, configuration, tmp_path):
    (model, feeds), path = modelled(build), tmp_path / "m.tosa"
    with pytest.raises(irbridge.UnsupportedError, match="Vela does not compile"):
        vela.compile_file(saved_as_it_stands(model, path), configuration, tmp_path)
    irbridge.save(model, path, npu=configuration)
    assert gives_same_bits(compiled(path, configuration), model, feeds)


def strided(layout, strides, dilation=1):
    shape, groups = ((3, 5, 5, 4), 1) if layout is LAST else ((5, 5, 4, 1), 4)
    conv = ops.Conv(strides, (dilation,) * 2, ((2, 1), (0, 2)), layout, groups)
    return lambda b: b.times(b.convolved(b.image(shape=(2, 23, 21, 4)), conv, shape, -9), 0.001, INT8)


def dense(b):
    return b.convolved(b.feed((1, 1, 2, 70_001), INT8), ops.Conv((1, 1), (1, 1), NO_PADS, LAST), (3, 1, 1, 70_001))


REFUSALS = {
    "long strides": ([U55], strided(LAST, (4, 5))),
    "long dilated strides": ([U55], strided(LAST, (6, 4), 2)),
    "long depthwise strides": ([U55], strided(ops.Layout.DEPTHWISE_LAST, (4, 7))),
    "long pool": ([U55], lambda b: b.apply(ops.MaxPool((4, 5), (1, 1), ((1, 0), (1, 0)), LAST, (3, 4)), b.image())),
    "many channels": ([U55, U85], dense),
}


@pytest.mark.parametrize(("build", "configuration"), cases(REFUSALS))
def test_what_vela_refuses_is_written_in_another_form(build, configuration, tmp_path):
    model, feeds = modelled(build)
    irbridge.save(model, tmp_path / "m.tosa", npu=configuration)
    assert gives_same_bits(compiled(tmp_path / "m.tosa", configuration), model, feeds)


UNROLLED = {
    "product": lambda b: b.product_of(b.feed((2, 20, 16), INT8), b.feed((2, 16, 100), INT8)),
    "batch": lambda b: b.apply(ops.MaxPool((1, 1), (1, 1), NO_PADS, LAST, (2, 2)), b.image(shape=(100, 6, 6, 4))),
    "inner axes": lambda b: b.transpose(b.image(shape=(10, 30, 5, 7)), (0, 1, 3, 2)),
    "all axes": lambda b: b.transpose(b.image(shape=(5, 15, 25, 8)), (3, 2, 1, 0)),
}


@pytest.mark.parametrize("name", UNROLLED)
def test_the_foreseen_size_of_a_command_stream_is_near_but_not_above_the_true_one(name, tmp_path):
    irbridge.save(modelled(UNROLLED[name])[0], path := tmp_path / "m.tosa", npu=U55)
    foreseen = sum(unrolled_bytes(node, is_u55=True) for node in irbridge.load(path).graph.nodes)
    (node,) = irbridge.load(compiled(path, U55)).graph.nodes
    assert foreseen <= node.op.program.content.stream.words.nbytes < 3 * foreseen


def test_a_command_stream_above_16_mib_is_refused(tmp_path):
    model, _ = modelled(lambda b: b.product_of(b.feed((1, 2, 2), INT8), b.feed((1, 2, 101_000), INT8)))
    with pytest.raises(irbridge.UnsupportedError, match="16 MiB of commands or more"):
        irbridge.save(model, tmp_path / "m.tosa", npu=U55)


@pytest.mark.parametrize("configuration", [U55, U85])
def test_transposed_convolutions_keep_their_biases(configuration, tmp_path):
    model, feeds = modelled(with_other_biases(ops.ConvTranspose((2, 2), (1, 1), NO_PADS, LAST), (4, 2, 2, 4)))
    irbridge.save(model, tmp_path / "m.tosa", npu=configuration)
    assert gives_same_bits(compiled(tmp_path / "m.tosa", configuration), model, feeds)


@pytest.mark.parametrize("configuration", ["ethos-u55-64", "ethos-u85-512"])
@pytest.mark.parametrize("seed", range(27, 47))
def test_random_networks(seed, configuration, tmp_path):
    model, feeds = integer_network(seed)
    irbridge.save(model, tmp_path / "m.tosa", npu=configuration)
    assert gives_same_bits(compiled(tmp_path / "m.tosa", configuration), model, feeds)
