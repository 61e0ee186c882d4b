"""The scripts for a Mac, with a stand-in for Core ML that computes by coremltools' own definitions."""

import os
import sys
from types import SimpleNamespace

import coremltools
import pytest
from coremltools.models import compute_device, compute_plan

import irbridge
from benchmarks import conformance, core_ml
from tests.support import coreml_runtime
from tests.support.coreml_cases import onnx_model


@pytest.fixture
def mac(monkeypatch):
    state = SimpleNamespace(error=0)

    def load(path, compute_units=None):
        return SimpleNamespace(
            get_spec=lambda: coreml_runtime.specification(path),
            get_compiled_model_path=lambda: path,
            predict=lambda feeds: {name: y + state.error for name, y in coreml_runtime.run(path, feeds).items()},
        )

    def plan(path, compute_units):
        operations = [
            compute_plan.MLModelStructureProgramOperation({}, each.type, each.outputs, [], None)
            for each in coreml_runtime.main_block(path).operations
        ]
        main = compute_plan.MLModelStructureProgramFunction([], SimpleNamespace(operations=operations))
        structure = compute_plan.MLModelStructure(None, compute_plan.MLModelStructureProgram({"main": main}), None)
        usage = compute_plan.MLComputePlanDeviceUsage(object.__new__(compute_device.MLNeuralEngineComputeDevice), [])
        return SimpleNamespace(
            model_structure=structure,
            get_compute_device_usage_for_mlprogram_operation=lambda x: None if x.operator_name == "const" else usage,
        )

    monkeypatch.setattr(coremltools.models, "MLModel", load)
    monkeypatch.setattr(compute_plan.MLComputePlan, "load_from_path", plan)
    monkeypatch.setattr(core_ml, "isolated", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(sys, "platform", "darwin")
    return state


def test_packages_are_verified_and_their_devices_listed(tmp_path, capsys, mac):
    irbridge.convert(onnx_model("float[3] x", "y = Softmax(x)"), tmp_path / "m.mlpackage")
    coreml_runtime.load(tmp_path / "m.mlpackage")
    assert core_ml.main([str(tmp_path), "--operations", str(tmp_path / "o.csv")]) == 0
    assert "| NeuralEngine | softmax | 1 |" in capsys.readouterr().out
    assert (tmp_path / "o.csv").read_text().splitlines()[1].endswith("main,y,softmax,NeuralEngine")
    mac.error = 1
    assert core_ml.main([str(tmp_path)]) == 1


def test_a_conformance_case_is_judged_on_core_ml(tmp_path, mac):
    (case,) = conformance.cases("^test_less$")
    irbridge.convert(case.model, tmp_path / "m.mlpackage")
    coreml_runtime.load(tmp_path / "m.mlpackage")
    assert conformance.judge(case, "coreml", tmp_path, "ALL")[0] == "right"
    mac.error = 1
    assert conformance.judge(case, "coreml", tmp_path, "ALL")[0] == "wrong"


def test_an_abort_costs_only_its_own_case():
    with pytest.raises(RuntimeError, match="ended the process"):
        core_ml.isolated(os._exit, 134)
    assert core_ml.isolated(abs, -2) == 2
