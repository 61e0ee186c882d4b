"""Runs a TOSA 1 file on Arm's reference model."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from irbridge.formats.tosa.tools import find_tool
from irbridge.ir import Array, Model
from irbridge.runtimes import Runtime, is_binary_file, stored_names

_TOOL = "tosa_reference_model"


def _accepts(source: Any, model: Model) -> bool:
    """It runs a graph once and hides its variables."""
    is_current = is_binary_file(source) and model.version.startswith("1.")
    return is_current and not model.states and bool(find_tool(_TOOL))


def _run(source: Path, model: Model, inputs: list[Array]) -> list[Array]:
    """Runs the reference model in a child process, since it aborts on a graph that it does not like."""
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
        # The tool reads only from the test's folder, and on Windows a symbolic link needs a privilege.
        shutil.copyfile(source, Path(scratch, "model.tosa"))
        test = {
            "tosa_file": "model.tosa",
            "ifm_name": stored_names(model.inputs),
            "ofm_name": stored_names(model.outputs),
        }
        Path(scratch, "test.json").write_text(json.dumps(test | {"ifm_file": names[0], "ofm_file": names[1]}))
        # With an empty PATH it cannot start a debugger when it fails.
        command = [str(find_tool(_TOOL)), "--test_desc", os.path.join(scratch, "test.json"), "--tosa_level", "NONE"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=os.environ | {"PATH": ""})
        if done.returncode:
            reason = re.search(r".*(error|fail|unpredictable).*", done.stderr + done.stdout, re.IGNORECASE)
            raise RuntimeError(reason.group() if reason else f"exit status {done.returncode}")
        return [numpy_utils.load_npy(os.path.join(scratch, n), code(x)) for n, x in zip(names[1], model.graph.outputs)]


_LACKS = (
    r"(?i)OpFactory could not create|custom op|not implemented|unsupported|newer|mismatch.*version|version.*mismatch"
)
RUNTIME = Runtime(
    title="Arm's reference model",
    accepts=_accepts,
    load=lambda source, model, _: partial(_run, source, model),
    lacks=_LACKS,
)
