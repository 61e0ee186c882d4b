import itertools

import numpy as np
import onnx
import pytest

import irbridge
from irbridge.ir import TensorType, dtypes
from tests.support.graphs import as_model, assert_results, build
from tests.support.onnx_runtime import run_onnx


class Written:
    """A graph over the inputs x0, x1, ..., written as ONNX, checked, and run on ONNX Runtime."""

    def __init__(self, path, function, arrays, shapes=None, **options):
        shapes = shapes or [array.shape for array in arrays]
        types = [TensorType(dtypes.of_array(x), tuple(shape)) for x, shape in zip(arrays, shapes)]
        self.path, self.model = path, as_model(build(function, *types))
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
            if want.dtype == np.float16:  # A sum that cancels keeps the rounding of its large terms.
                top = float(np.abs(want[np.isfinite(want)]).max(initial=0))
                assert_results([got], [want], 1e-2, max(1e-2, top / 4096))
            else:
                assert_results([got], [want], 1e-4, 1e-4)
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
