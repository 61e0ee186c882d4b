from functools import wraps

import numpy as np
import pytest

import irbridge
from irbridge.ir.validator import BrokenGraphError
from irbridge.options import WriteOptions
from irbridge.passes import layout
from irbridge.passes.pipeline import Stage, lower
from tests.support.graphs import Permissive, as_model, build, op_counts
from tests.support.networks import normal, residual_network


def swish():
    return as_model(build(lambda b, x: b.mul(b.sigmoid(x), x), normal(3).astype(np.float16)))


def test_the_graph_of_a_stage_can_be_kept_and_the_pipeline_stopped():
    kept, model, options = {}, swish(), WriteOptions(precision="fp32")
    lower(model, Permissive(), options, same_format=False, after_stage=lambda stage, m: kept.update({stage: m.clone()}))
    assert op_counts(kept[Stage.QUANTIZE].graph) == {"Sigmoid": 1, "Mul": 1}
    assert op_counts(model.graph) == {"Sigmoid": 1, "Mul": 1, "Cast": 2}
    assert (len(kept[Stage.QUANTIZE].notes), len(model.notes)) == (0, 1)
    lower(model := swish(), Permissive(), options, same_format=False, last_stage=Stage.QUANTIZE)
    assert op_counts(model.graph) == {"Sigmoid": 1, "Mul": 1}


def test_a_broken_graph_is_blamed_on_the_pass_that_broke_it(tmp_path, monkeypatch):
    broken = wraps(layout.assign_layouts)(lambda graph, target: graph.nodes.reverse())
    monkeypatch.setattr(layout, "assign_layouts", broken)
    with pytest.raises(BrokenGraphError, match=r"after layout\.assign_layouts: .* before its definition"):
        irbridge.save(as_model(build(lambda b, x: b.exp(b.sin(x)), np.float32([1]))), tmp_path / "m.tosa")


def test_the_graph_is_dumped_after_each_pass_that_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("IRBRIDGE_DUMP", str(tmp_path / "graphs"))
    irbridge.convert(residual_network()[0], tmp_path / "m.tosa")
    first, _, second, *rest = sorted((tmp_path / "graphs").iterdir())
    assert (first.name, second.name) == ("00-reading.txt", "02-simplification.simplify.txt")
    assert "BatchNorm" in first.read_text() and "BatchNorm" not in second.read_text()
    assert rest and not any("precision" in file.name for file in rest)
