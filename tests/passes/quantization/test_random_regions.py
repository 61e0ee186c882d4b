"""Random mixes of ops with no quantisation between them: each either stays float or is within one step."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import INT8, INT16, UINT8, UINT16
from tests.passes.quantization.judges import islands, on_reference_model, steps_apart
from tests.passes.quantization.layers import Net

SHAPE = (2, 3, 4, 4)
STEPS = [
    lambda n, x, y: n.add(x, y),
    lambda n, x, y: n.sub(x, n.mean(y, [1])),
    lambda n, x, y: n.mul(x, y),
    lambda n, x, y: n.maximum(x, y),
    lambda n, x, y: n.minimum(x, n.floats(4)),
    lambda n, x, y: n.mul(x, n.floats(3, 1, 1)),
    lambda n, x, y: n.mul(x, float(n.random.choice([-3, 0.01, 70]))),
    lambda n, x, y: n.add(x, n.floats(4, 4)),
    lambda n, x, y: n.clamp(x, -0.3, 5),
    lambda n, x, y: n.clamp(x, 0),
    lambda n, x, y: n.tanh(x),
    lambda n, x, y: n.abs(x),
    lambda n, x, y: n.softmax(x, 3),
    lambda n, x, y: n.transpose(x, (0, 1, 3, 2)),
    lambda n, x, y: n.slice(n.pad(x, {3: (1, 0)}, value=0.7), 3, 0, 4),
    lambda n, x, y: n.slice(n.concat([x, y], 1), 1, 2, 3),
    lambda n, x, y: n.reshape(n.reverse(n.reshape(x, (8, 12)), 0), SHAPE),
    lambda n, x, y: n.pool(ops.MaxPool, x, 3, pad=1),
    lambda n, x, y: n.pool(ops.AvgPool, x, 3, pad=1),
    lambda n, x, y: n.broadcast(n.mean(x, [2, 3]), SHAPE),
    lambda n, x, y: n.conv(x, n.weight(3, 3, 3, 3), n.floats(3)),
    lambda n, x, y: n.apply(ops.Linear(), x, n.weight(4, 4), n.floats(4)),
    lambda n, x, y: n.matmul(x, y),
    lambda n, x, y: n.apply(ops.Resize(SHAPE, "linear"), n.slice(x, 2, 0, 3)),
    lambda n, x, y: n.apply(ops.PRelu(), x, n.floats(3, 1, 1)),
]


def random_region(n):
    values = [n.codes(*SHAPE, span=10 ** n.random.uniform(0, 1.3)) for _ in range(2)]
    for index in n.random.integers(len(STEPS), size=n.random.integers(2, 5)):
        values.append(STEPS[index](n, values[-1], values[n.random.integers(len(values))]))
    return values[-1]


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, UINT16], ids=str)
def test_random_regions(dtype, tmp_path):
    n, count = Net(dtype, symmetric=dtype is INT16), 24
    model = n.model(*(random_region(n) for _ in range(count)))
    expected = irbridge.run(model, n.feeds).values()
    assert len(islands(irbridge.save(model, tmp_path / "m.tosa"))) < count * 2 / 3
    for index, (got, want) in enumerate(zip(on_reference_model(tmp_path / "m.tosa", n.feeds), expected, strict=True)):
        assert np.max(steps_apart(got, want)) <= 1, f"output {index}"
