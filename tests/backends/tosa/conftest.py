import numpy as np
import pytest

import irbridge
from irbridge.build.builder import Builder
from irbridge.ir import TensorType, dtypes
from tests.support import tosa_reference
from tests.support.graphs import as_model, assert_results


class Bench:
    """One graph with many results, since starting Arm's tools costs more than running them."""

    def __init__(self, path):
        self.b, self.path, self.rng = Builder(), path, np.random.default_rng(0)
        self.feeds, self.results = {}, {}

    def feed(self, array, dtype=None):
        """An input that holds this array."""
        array = np.asarray(array, dtype and dtype.numpy)
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return self.b.input(TensorType(dtype or dtypes.of_array(array), array.shape), name)

    def random(self, shape, dtype=dtypes.FLOAT32):
        if dtype is dtypes.BOOL:
            return self.rng.random(shape) < 0.5
        if dtype.is_integer:
            return self.rng.integers(*dtype.range, shape, dtype.numpy, endpoint=True)
        return self.rng.standard_normal(shape).astype(dtype.numpy)

    def input(self, shape, dtype=dtypes.FLOAT32):
        return self.feed(self.random(shape, dtype), dtype)

    def constant(self, shape, dtype=dtypes.FLOAT32):
        return self.b.constant(self.random(shape, dtype), dtype)

    def expect(self, value, expected=None):
        """Without `expected`, the result must be what the op's own evaluator gives before any lowering."""
        self.results[f"y{len(self.results)}"] = value, expected

    def model(self):
        return as_model(self.b.finish([value for value, _ in self.results.values()]))

    def save(self):
        return irbridge.save(self.model(), self.path)

    def check(self, tolerance=1e-4):
        """Compare with Arm's reference model, and return the report."""
        evaluated, report = irbridge.run(self.model(), self.feeds), self.save()
        computed, pairs = tosa_reference.run(self.path, self.feeds), []
        for name, (value, expected) in self.results.items():
            got, wanted = computed[name], np.asarray(evaluated[name] if expected is None else expected)
            assert got.shape == value.shape, f"{name}: {value.producer}"
            dtype = np.float64 if value.dtype.is_float else value.dtype.numpy
            pairs.append((got.astype(dtype), np.broadcast_to(wanted, got.shape).astype(dtype)))
        assert_results(*zip(*pairs), tolerance, tolerance)
        return report


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "model.tosa")
