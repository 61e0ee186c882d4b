"""Arm's strict validator and reference model, each in a child process. Nothing here uses irbridge's own reader."""

import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np

BIN = Path(find_spec("tosa_tools").submodule_search_locations[0]) / "bin"
EXTENSIONS = "int4,int16,bf16,fp8e4m3,fp8e5m2,fft,variable,controlflow,doubleround,inexactround"
NUMPY_TYPES = {
    "BOOL": np.bool_, "INT4": np.int8, "INT8": np.int8, "INT16": np.int16, "INT32": np.int32, "INT48": np.int64,
    "FP16": np.float16, "FP32": np.float32, "BF16": ml_dtypes.bfloat16,
    "FP8E4M3": ml_dtypes.float8_e4m3fn, "FP8E5M2": ml_dtypes.float8_e5m2,
}  # fmt: skip


class Rejected(AssertionError):
    """One of Arm's tools did not accept the file."""


def tool(name, *arguments):
    # Without a PATH the reference model cannot start a debugger when it fails.
    environment = os.environ | {"PATH": "", "OMP_NUM_THREADS": "1"}
    done = subprocess.run([BIN / name, *map(str, arguments)], capture_output=True, env=environment, check=False)
    if done.returncode:
        raise Rejected(f"{name} exited with {done.returncode}: {(done.stderr + done.stdout).decode()[:2000]}")
    return done.stdout


def compile_json(path, folder):
    """The FlatBuffer that flatc makes of a JSON graph with Arm's schema."""
    tool("flatc", "--binary", "-o", folder, BIN / "tosa.fbs", path)
    return Path(folder, Path(path).stem + ".tosa")


def describe(path):
    """A small file as flatc renders it: a dictionary."""
    with tempfile.TemporaryDirectory() as folder:
        flags = "--json", "--strict-json", "--defaults-json", "--raw-binary"
        tool("flatc", *flags, "-o", folder, BIN / "tosa.fbs", "--", path)
        return json.loads(next(Path(folder).iterdir()).read_text("utf-8"))


def main_block(path):
    return next(region for region in describe(path)["regions"] if region["name"] == "main")["blocks"][0]


def operator_counts(path):
    """Of all regions, without the operators that declare constants."""
    blocks = (block for region in describe(path)["regions"] for block in region["blocks"])
    names = (operator["op"] for block in blocks for operator in block.get("operators", ()))
    return Counter(name for name in names if not name.startswith("CONST"))


def validate(path, profiles="pro_int,pro_fp", extensions=EXTENSIONS):
    """Raises Rejected unless the file is TOSA 1.0 at level 8K, within these profiles and extensions."""
    target = f"specification_version=1.0 level=8k profiles={profiles}" + (
        f" extensions={extensions}" * bool(extensions)
    )
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "graph.mlir")
        tool("tosa-translate", "--deserialize", "--mlir-elide-elementsattrs-if-larger=4096", path, "-o", text)
        checks = f"--tosa-attach-target={target}", "--tosa-validate=strict-op-spec-alignment"
        tool("tosa-opt", text, *checks, "-o", os.devnull)


def run(path, feeds, *, strict=True):
    """The outputs of a .tosa or .json file by name. Each feed is cast to its input's type; unsigned bits are kept."""
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "graph.tosa")
        shutil.copyfile(compile_json(path, Path(folder, "json")) if str(path).endswith(".json") else path, binary)
        if strict:
            validate(binary)
        block = main_block(binary)
        tensors = {tensor["name"]: tensor for tensor in block["tensors"]}
        inputs, outputs = block.get("inputs", []), block["outputs"]
        for index, name in enumerate(inputs):
            _save(Path(folder, f"in{index}.npy"), feeds[name], tensors[name])
        description = Path(folder, "test.json")
        description.write_text(json.dumps(_test_description(inputs, outputs)))
        tool("tosa_reference_model", "--test_desc", description, "--tosa_level", "EIGHTK")
        return {name: _load(Path(folder, f"out{index}.npy"), tensors[name]) for index, name in enumerate(outputs)}


def _test_description(inputs, outputs):
    return {
        "tosa_file": "graph.tosa",
        "ifm_name": inputs,
        "ifm_file": [f"in{index}.npy" for index in range(len(inputs))],
        "ofm_name": outputs,
        "ofm_file": [f"out{index}.npy" for index in range(len(outputs))],
    }


def _save(path, feed, tensor):
    array = np.array(feed, order="C").astype(NUMPY_TYPES[tensor["type"]])
    assert list(array.shape) == tensor.get("shape", []), f"{tensor['name']} has the shape {tensor.get('shape')}"
    np.save(path, array.view(np.uint8) if tensor["type"] == "FP8E5M2" else array)


def _load(path, tensor):
    return np.load(path).view(NUMPY_TYPES[tensor["type"]]).reshape(tensor.get("shape", []))
