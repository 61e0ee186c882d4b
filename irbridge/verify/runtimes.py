"""Run a model on its format's own runtime where that is installed, else on our evaluator."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from irbridge.driver.running import evaluate_model, state_arrays
from irbridge.frontends.detection import is_text_file
from irbridge.ir import Array, Model, Port

EVALUATOR = "irbridge's evaluator"


class Outcome(NamedTuple):
    runtime: str
    results: list[Array]
    """The outputs, and then the new states."""
    warning: str | None = None


def _stored(ports: Sequence[Port]) -> list[str]:
    return [port.alias or port.name for port in ports]


def _onnx_runtime(source: Any, model: Model, inputs: list[Array]) -> list[Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    content = os.fspath(source) if isinstance(source, Path) else source.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return list(session.run(_stored(model.outputs), dict(zip(_stored(model.inputs), inputs))))


def _reference_model(source: Path, model: Model, inputs: list[Array]) -> list[Array]:
    """In a child process, since it aborts on a graph that it does not like."""
    import tosa_tools.tosa_serializer as serializer
    from tosa_tools.tosa_serializer import numpy_utils

    from irbridge.formats.tosa.records import TYPE_NAMES

    def code(value: Any) -> Any:
        return getattr(serializer.DType, TYPE_NAMES[value.dtype])

    with tempfile.TemporaryDirectory() as scratch:
        names = [
            [f"{side}{i}.npy" for i in range(len(ports))] for side, ports in (("in", inputs), ("out", model.outputs))
        ]
        for name, array, value in zip(names[0], inputs, model.graph.inputs):
            stored = numpy_utils.TOSA_DTYPE_MAPPING[code(value)]["compute_dtype"]
            numpy_utils.save_npy(os.path.join(scratch, name), np.array(array, stored, order="C"), code(value))
        Path(scratch, "model.tosa").symlink_to(source.resolve())
        test = {"tosa_file": "model.tosa", "ifm_name": _stored(model.inputs), "ofm_name": _stored(model.outputs)}
        Path(scratch, "test.json").write_text(json.dumps(test | {"ifm_file": names[0], "ofm_file": names[1]}))
        tool = Path(serializer.__file__).parents[1] / "bin" / "tosa_reference_model"
        # With an empty PATH it cannot start a debugger when it fails.
        command = [str(tool), "--test_desc", os.path.join(scratch, "test.json"), "--tosa_level", "NONE"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=os.environ | {"PATH": ""})
        if done.returncode:
            reason = re.search(r".*(error|fail|unpredictable).*", done.stderr + done.stdout, re.IGNORECASE)
            raise RuntimeError(reason.group() if reason else f"exit status {done.returncode}")
        return [numpy_utils.load_npy(os.path.join(scratch, n), code(x)) for n, x in zip(names[1], model.graph.outputs)]


def _core_ml(source: Path, model: Model, inputs: list[Array]) -> list[Array]:
    import coremltools

    loaded = coremltools.models.MLModel(os.fspath(source), compute_units=coremltools.ComputeUnit.CPU_ONLY)
    results = loaded.predict(dict(zip(_stored(model.inputs), inputs)))
    return [np.asarray(results[name]) for name in _stored(model.outputs)]


def _own_runtime(source: Any, model: Model) -> tuple[str, Callable[..., list[Array]]] | None:
    is_binary = isinstance(source, Path) and source.is_file() and not is_text_file(source)
    if model.format == "onnx" and (is_binary or hasattr(source, "SerializeToString")) and find_spec("onnxruntime"):
        return "ONNX Runtime", _onnx_runtime
    if model.format == "tosa" and is_binary and model.version.startswith("1.") and find_spec("tosa_tools"):
        return "Arm's reference model", _reference_model
    is_package = isinstance(source, Path) and (source / "Manifest.json").is_file()
    if is_package and sys.platform == "darwin" and not any(port.image for port in (*model.inputs, *model.outputs)):
        return "Core ML", _core_ml
    return None


def run_anywhere(source: Any, model: Model, inputs: list[Array]) -> Outcome:
    """`source` is what the model was read from, or None if only the evaluator may run it.

    Runtimes hide state, so a stateful model is evaluated, and twice: the second call shows whether it remembers.
    """
    warning = None
    if not model.states and (own := _own_runtime(source, model)):
        try:
            return Outcome(own[0], own[1](source, model, inputs))
        except Exception as error:  # The runtimes' exceptions share no base class.
            warning = f"{own[0]} could not run {model.label}: {' '.join(str(error).split())[:300]}"
    return Outcome(EVALUATOR, evaluate_model(model, inputs + warmed_states(model, inputs)), warning)


def warmed_states(model: Model, inputs: list[Array]) -> list[Array]:
    """The states after one call."""
    return evaluate_model(model, inputs + state_arrays(model, {}))[len(model.outputs) :] if model.states else []
