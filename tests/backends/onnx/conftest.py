import itertools

import numpy as np
import onnx
import pytest

import irbridge
from irbridge.build.builder import Builder
from irbridge.ir import Model, Port, TensorType, Value, dtypes
from tests.support.onnx_runtime import run_onnx


class Written:
    """A graph over the inputs x0, x1, ..., written as ONNX, checked, and run on ONNX Runtime."""

    def __init__(self, path, function, arrays, shapes=None, **options):
        b = Builder()
        shapes = shapes or [array.shape for array in arrays]
        inputs = [b.input(TensorType(dtypes.of_array(x), tuple(shape))) for x, shape in zip(arrays, shapes)]
        results = function(b, *inputs)
        results = [results] if isinstance(results, Value) else results
        ports = [Port(f"x{i}") for i in range(len(inputs))], [Port(f"y{i}") for i in range(len(results))]
        self.path, self.model = path, Model(b.finish(results), *ports)
        self.report = irbridge.save(self.model, path, **options)
        onnx.checker.check_model(path, full_check=True)
        self.proto = onnx.load(path)
        self.operators = [node.op_type for node in self.proto.graph.node]
        self.opset = self.proto.opset_import[0].version
        self.results = self.run(*arrays)

    def run(self, *arrays):
        """ONNX Runtime's results, which must be those of the evaluator."""
        feeds = {f"x{i}": array for i, array in enumerate(arrays)}
        results = list(run_onnx(self.path, feeds).values())
        for got, want in zip(results, irbridge.run(self.model, feeds).values(), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind == "f":
                tolerance = 1e-2 if want.dtype == np.float16 else 1e-4
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(got, want)
        return results


@pytest.fixture
def written(tmp_path):
    numbers = itertools.count()
    return lambda function, *arrays, **options: Written(tmp_path / f"{next(numbers)}.onnx", function, arrays, **options)


@pytest.fixture
def sample():
    """Floats near zero, or integers over their type's whole range, with both ends among them."""
    rng = np.random.default_rng(0)

    def draw(dtype, *shape, limit=None):
        dtype = np.dtype(dtype)
        if dtype.kind in "fb":
            return np.asarray(rng.normal(size=shape) > 0 if dtype.kind == "b" else rng.normal(size=shape), dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        low, high = (max(low, -limit), min(high, limit)) if limit else (low, high)
        array = rng.integers(low, high, shape, dtype, endpoint=True)
        if array.size > 2:
            array.flat[:2] = low, high
        return array

    return draw
