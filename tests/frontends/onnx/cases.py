"""Building one-node models, and holding what irbridge reads of a model against ONNX Runtime."""

import numpy as np
from onnx import TensorProto, helper

import irbridge
from irbridge.ir.validator import validate
from tests.support.onnx_runtime import make_model, run_onnx

node = helper.make_node


def floats(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def integers(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(max(info.min, -300), min(info.max, 300), shape, dtype, endpoint=True)


def i64(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


def open_sizes(feeds, first_axis=0):
    """Declarations in which each size from `first_axis` on has a name of its own."""
    return {
        name: (x.dtype, [size if axis < first_axis else f"{name}{axis}" for axis, size in enumerate(x.shape)])
        for name, x in feeds.items()
    }


def one_node(operator, x, *constants, opset=20, outputs=1, domain="", declared=None, **attributes):
    """A model of one node over the input "x" and constants, of which None is an absent one."""
    names = [f"c{index}" if constant is not None else "" for index, constant in enumerate(constants)]
    results = [f"y{index}" for index in range(outputs)]
    nodes = [node(operator, ["x", *names], results, domain=domain, **attributes)]
    stored = {name: constant for name, constant in zip(names, constants) if name}
    return make_model(nodes, declared or {"x": x}, results, stored, opset, [domain] if domain else [])


def assert_like_onnx_runtime(model, feeds, steps=0, **options):
    """Integers may differ by `steps`. Returns the loaded model."""
    loaded = irbridge.load(model, **options)
    validate(loaded.graph)
    results, expected = irbridge.run(loaded, feeds), run_onnx(model, feeds)
    assert list(results) == list(expected)
    for value, got, want in zip(loaded.graph.outputs, results.values(), expected.values()):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert value.shape == want.shape or not value.type.is_static
        if want.dtype.kind == "f":
            tolerance = 1e-4 if want.itemsize > 2 else 1e-2
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_allclose(got.astype(np.int64), want.astype(np.int64), rtol=0, atol=steps)
    return loaded


def check_node(operator, x, *constants, steps=0, **settings):
    return assert_like_onnx_runtime(one_node(operator, x, *constants, **settings), {"x": x}, steps)


def check_fixed_and_open(operator, x, *constants, first_open_axis=2, **settings):
    check_node(operator, x, *constants, **settings)
    check_node(operator, x, *constants, declared=open_sizes({"x": x}, first_open_axis), **settings)


def body(nodes, inputs, outputs):
    """A subgraph. Inputs and outputs map names to (element type, shape)."""
    ends = ([helper.make_tensor_value_info(name, *type) for name, type in side.items()] for side in (inputs, outputs))
    return helper.make_graph(nodes, "body", *ends)


FLOAT, INDEX, FLAG = (TensorProto.FLOAT, None), (TensorProto.INT64, []), (TensorProto.BOOL, [])


def op_names(model):
    return [node.op.name for node in model.graph.walk()]
