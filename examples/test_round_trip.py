"""Round-trip tests for a model of your own. Replace the fixture with its path.

pytest examples/test_round_trip.py
"""

import runpy
from pathlib import Path

import pytest

from irbridge.testing import assert_round_trip


@pytest.fixture(scope="module")
def model():
    return runpy.run_path(str(Path(__file__).with_name("quickstart.py")))["classifier"]()


@pytest.mark.parametrize("via", ["tosa", "coreml", ["coreml", "tosa"]])
def test_the_model_survives(model, via):
    assert_round_trip(model, via, dims={"batch": 2})


def test_half_precision_is_accurate_enough(model):
    assert_round_trip(model, "coreml", precision="fp16", atol=0.01)
