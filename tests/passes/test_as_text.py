"""What each pass makes of a graph, as text."""
# ruff: noqa: E501

from functools import partial

from irbridge import ops
from irbridge.backends.tosa.backend import TosaBackend
from irbridge.ir import dtypes
from irbridge.passes.interface.io_layout import set_io_layout
from irbridge.passes.layout import assign_layouts
from irbridge.passes.legalization import legalize_the_rest, legalize_types_and_ports
from irbridge.passes.quantization.integer_ports import drop_boundary_quantization
from irbridge.passes.quantization.to_integers.fuse import fuse_quantization
from irbridge.passes.quantization.weight_only.expansion import expand_compressed
from irbridge.passes.raising.composites import recover_composites
from irbridge.passes.simplification import simplify, simplify_legalized
from tests.support.graph_text import assert_becomes
from tests.support.graphs import Permissive


class Small(Permissive):
    def replacement_dtype(self, dtype):
        return dtypes.INT32 if dtype is dtypes.INT64 else dtype

    def objection(self, node):
        return "no Silu" if isinstance(node.op, ops.Silu) else None


def test_simplify_shares_equal_nodes_and_drops_dead_ones():
    assert_becomes(
        lambda model: simplify(model.graph),
        """
        graph(%x: float32[n]) {
          %a: float32[n] = Exp %x
          %b: float32[n] = Exp %x
          %unused: float32[n] = Sin %x
          %y: float32[n] = Add %a, %b
          return %y
        }
        """,
        """
        graph(%x: float32[n]) {
          %a: float32[n] = Exp %x
          %y: float32[n] = Add %a, %a
          return %y
        }
        """,
    )


def test_simplify_folds_an_offset_into_a_bias():
    assert_becomes(
        lambda model: simplify(model.graph),
        """
        graph(%x: float32[3, 2]) {
          %p: float32[3, 2] = Linear %x, float32[2, 2](1.0, 2.0, 3.0, 4.0)
          %y: float32[3, 2] = Add %p, float32[1, 2](10.0, 100.0)
          return %y
        }
        """,
        """
        graph(%x: float32[3, 2]) {
          %y: float32[3, 2] = Linear %x, float32[2, 2](1.0, 2.0, 3.0, 4.0), float32[2](10.0, 100.0)
          return %y
        }
        """,
    )


def test_a_transpose_of_unit_axes_becomes_a_reshape():
    assert_becomes(
        lambda model: simplify_legalized(model.graph),
        """
        graph(%x: float32[2, 1, 3]) {
          %y: float32[1, 2, 3] = Transpose(perm=(1, 0, 2)) %x
          return %y
        }
        """,
        """
        graph(%x: float32[2, 1, 3]) {
          %y: float32[1, 2, 3] = Reshape(shape=(1, 2, 3)) %x
          return %y
        }
        """,
    )


def test_only_the_wanted_composites_are_recovered():
    assert_becomes(
        lambda model: recover_composites(model.graph, {ops.Silu}),
        """
        graph(%x: float32[4]) {
          %gate: float32[4] = Sigmoid %x
          %s: float32[4] = Mul %gate, %x
          %square: float32[4] = Mul %s, %s
          %mean: float32[1] = ReduceMean(axes=(0,)) %square
          %safe: float32[1] = Add %mean, float32[1](0.125)
          %root: float32[1] = Sqrt %safe
          %y: float32[4] = Div %s, %root
          return %y
        }
        """,
        """
        graph(%x: float32[4]) {
          %s: float32[4] = Silu %x
          %square: float32[4] = Mul %s, %s
          %mean: float32[1] = ReduceMean(axes=(0,)) %square
          %safe: float32[1] = Add %mean, float32[1](0.125)
          %root: float32[1] = Sqrt %safe
          %y: float32[4] = Div %s, %root
          return %y
        }
        """,
    )


def test_compressed_weights_expand():
    assert_becomes(
        expand_compressed,
        """
        graph(%x: float32[2]) {
          %w: float32[2] = Dequantize((0,)) int8[2](3, -4), float32[1](0.5)
          %y: float32[2] = Mul %x, %w
          return %y
        }
        """,
        """
        graph(%x: float32[2]) {
          %y: float32[2] = Mul %x, float32[2](1.5, -2.0)
          return %y
        }
        """,
    )


def test_a_quantised_region_becomes_integer_arithmetic():
    assert_becomes(
        partial(fuse_quantization, constraints=TosaBackend.quantization),
        """
        graph(%x: float32[4]) {
          %q: int8[4] = Quantize((0,), int8) %x, float32[1](0.5)
          %r: float32[4] = Dequantize((0,)) %q, float32[1](0.5)
          %s: float32[4] = Clamp(low=1.0) %r
          %t: int8[4] = Quantize((0,), int8) %s, float32[1](0.5)
          %y: float32[4] = Dequantize((0,)) %t, float32[1](0.5)
          return %y
        }
        """,
        """
        graph(%x: float32[4]) {
          %q: int8[4] = Quantize(blocks=(0,), to=int8) %x, float32[1](0.5)
          %t: int8[4] = Clamp(low=2) %q
          %y: float32[4] = Dequantize(blocks=(0,)) %t, float32[1](0.5)
          return %y
        }
        """,
    )


def test_quantisation_leaves_the_boundary():
    assert_becomes(
        drop_boundary_quantization,
        """
        graph(%x: float32[4]) {
          %q: int8[4] = Quantize((0,), int8) %x, float32[1](0.5)
          %r: float32[4] = Dequantize((0,)) %q, float32[1](0.5)
          %s: float32[4] = Clamp(low=1.0) %r
          %t: int8[4] = Quantize((0,), int8) %s, float32[1](0.5)
          %y: float32[4] = Dequantize((0,)) %t, float32[1](0.5)
          return %y
        }
        """,
        """
        graph(%x: int8[4]) {
          %r: float32[4] = Dequantize(blocks=(0,)) %x, float32[1](0.5)
          %s: float32[4] = Clamp(low=1.0) %r
          %t: int8[4] = Quantize(blocks=(0,), to=int8) %s, float32[1](0.5)
          return %t
        }
        """,
        tolerance=None,
    )


def test_types_narrow_and_ports_follow():
    assert_becomes(
        lambda model: legalize_types_and_ports(model, Small()),
        """
        graph(%x: int64[2]) {
          %y: int64[2] = Add %x, int64[1](7)
          return %y
        }
        """,
        """
        graph(%x: int32[2]) {
          %y: int32[2] = Add %x, int32[1](7)
          return %y
        }
        """,
        tolerance=None,
    )


def test_only_what_the_target_rejects_is_decomposed():
    assert_becomes(
        lambda model: legalize_the_rest(model, Small(), False),
        """
        graph(%x: float32[2]) {
          %s: float32[2] = Silu %x
          %y: float32[2] = Softmax(axis=0) %s
          return %y
        }
        """,
        """
        graph(%x: float32[2]) {
          %1: float32[2] = Sigmoid %x
          %s: float32[2] = Mul %x, %1
          %y: float32[2] = Softmax(axis=0) %s
          return %y
        }
        """,
    )


def test_transposes_cancel_across_an_op_with_axis_roles():
    assert_becomes(
        lambda model: assign_layouts(model.graph, Permissive()),
        """
        graph(%x: float32[1, 4, 5, 3]) {
          %a: float32[1, 3, 4, 3] = MaxPool((1, 1), (1, 1), ((0, 0), (0, 0)), channels_last, (2, 2)) %x
          %first: float32[1, 3, 3, 4] = Transpose(perm=(0, 3, 1, 2)) %a
          %s: float32[1, 3, 3, 4] = Softmax(axis=1) %first
          %last: float32[1, 3, 4, 3] = Transpose(perm=(0, 2, 3, 1)) %s
          %y: float32[1, 2, 3, 3] = MaxPool((1, 1), (1, 1), ((0, 0), (0, 0)), channels_last, (2, 2)) %last
          return %y
        }
        """,
        """
        graph(%x: float32[1, 4, 5, 3]) {
          %a: float32[1, 3, 4, 3] = MaxPool(strides=(1, 1), dilations=(1, 1), pads=((0, 0), (0, 0)), layout=channels_last, kernel=(2, 2)) %x
          %last: float32[1, 3, 4, 3] = Softmax(axis=3) %a
          %y: float32[1, 2, 3, 3] = MaxPool(strides=(1, 1), dilations=(1, 1), pads=((0, 0), (0, 0)), layout=channels_last, kernel=(2, 2)) %last
          return %y
        }
        """,
    )


def test_ports_take_the_asked_layout():
    assert_becomes(
        lambda model: set_io_layout(model, "nchw"),
        """
        graph(%x: float32[1, 4, 5, 2]) {
          %y: float32[1, 3, 4, 2] = MaxPool((1, 1), (1, 1), ((0, 0), (0, 0)), channels_last, (2, 2)) %x
          return %y
        }
        """,
        """
        graph(%x: float32[1, 2, 4, 5]) {
          %1: float32[1, 4, 5, 2] = Transpose(perm=(0, 2, 3, 1)) %x  # x
          %y: float32[1, 3, 4, 2] = MaxPool(strides=(1, 1), dilations=(1, 1), pads=((0, 0), (0, 0)), layout=channels_last, kernel=(2, 2)) %1
          %3: float32[1, 2, 3, 4] = Transpose(perm=(0, 3, 1, 2)) %y
          return %3
        }
        """,
        tolerance=None,
    )
