"""One ONNX node, read by irbridge and compared with ONNX Runtime."""

import numpy as np
from onnx import helper

import irbridge
from tests.support.onnx_runtime import make_model, run_onnx

MICROSOFT = "com.microsoft"


class Fixed:
    """An operand that is an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def node_model(operator, operands, outputs=1, *, named=None, domain="", opset=23, **attributes):
    """(model, feeds). An operand of None is absent. `named` maps sizes to names that stand for them in the inputs."""
    names = ["" if x is None else f"in{index}" for index, x in enumerate(operands)]
    feeds = {name: x for name, x in zip(names, operands) if isinstance(x, np.ndarray)}
    constants = {name: x.array for name, x in zip(names, operands) if isinstance(x, Fixed)}
    inputs = {name: (x.dtype, [(named or {}).get(n, n) for n in x.shape]) for name, x in feeds.items()}
    results = [f"out{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(operator, names, results, domain=domain, **attributes)
    return make_model([node], inputs, list(filter(None, results)), constants, opset, [MICROSOFT]), feeds


def assert_same(got, expected, atol=2e-5):
    assert list(got) == list(expected)
    for name, wanted in expected.items():
        assert (got[name].dtype, got[name].shape) == (wanted.dtype, wanted.shape), name
        np.testing.assert_allclose(got[name], wanted, rtol=1e-4, atol=atol, err_msg=name)


def check(operator, operands, outputs=1, *, named=None, atol=2e-5, reference=run_onnx, **options):
    """With fixed sizes, and again with named ones."""
    for names in [None, named] if named else [None]:
        model, feeds = node_model(operator, operands, outputs, named=names, **options)
        assert_same(irbridge.run(irbridge.load(model), feeds), reference(model, feeds), atol)


def narrowed(arrays):
    """For the formats that have no int64."""
    return {name: x.astype(np.int32) if x.dtype == np.int64 else x for name, x in arrays.items()}


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)
