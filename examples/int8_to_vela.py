"""From a float ONNX model to a command stream for an Ethos-U NPU.

    pip install ethos-u-vela
    python examples/int8_to_vela.py [FOLDER]

It makes a small network with random weights, quantises it to integer TOSA in one call, runs that as the
application on the device would, and compiles it with Vela if Vela is installed.
"""

from __future__ import annotations

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx

import irbridge

NETWORK = """
<ir_version: 10, opset_import: ["" : 21]>
classifier (float[1, 3, 32, 32] image) => (float[1, 10] scores) {
    stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, stem_weight, stem_bias)
    features = Relu (stem)
    branch = Conv <pads = [1, 1, 1, 1]> (features, branch_weight, branch_bias)
    residual = Add (features, branch)
    pooled = GlobalAveragePool (residual)
    flat = Flatten (pooled)
    scores = Gemm <transB = 1> (flat, head_weight, head_bias)
}"""
WEIGHT_SHAPES = {"stem": (16, 3, 3, 3), "branch": (16, 16, 3, 3), "head": (10, 16)}


def make_float_model(path: Path, random: np.random.Generator) -> None:
    model = onnx.parser.parse_model(NETWORK)
    for layer, shape in WEIGHT_SHAPES.items():
        for part, part_shape in (("weight", shape), ("bias", shape[:1])):
            values = 0.2 * random.standard_normal(part_shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"{layer}_{part}"))
    onnx.save(model, path)


def as_on_the_device(path: Path, report: irbridge.Report, image: np.ndarray) -> np.ndarray:
    """The application quantises the image, puts its channels last, and dequantises the scores."""
    (given,), (scores,) = report.result.inputs, report.result.outputs
    codes = np.clip(np.rint(image / given.scale) + given.zero_point, -128, 127).astype(np.int8)
    result = irbridge.run(path, {"image": codes.transpose(0, 2, 3, 1)})["scores"]
    return scores.scale * (result.astype(np.float32) - scores.zero_point)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source, result, random = folder / "float.onnx", folder / "int8.tosa", np.random.default_rng(0)
    make_float_model(source, random)
    new_image, *images = random.standard_normal((33, 1, 3, 32, 32), np.float32)  # Use real ones for a real model.

    samples = ({"image": image} for image in images)
    report = irbridge.convert(source, result, quantize="int8", calibration=samples, npu="ethos-u55", io_layout="nhwc")
    print(report)

    wanted = irbridge.run(source, {"image": new_image})["scores"]
    error = np.abs(as_on_the_device(result, report, new_image) - wanted).max() / np.abs(wanted).max()
    print(f"Largest error on a new image: {error:.1%} of the largest score")

    if find_spec("ethosu") is None:
        print("Vela is not installed. To compile for the NPU: pip install ethos-u-vela")
        return
    options = ["--accelerator-config", "ethos-u55-128", "--output-format", "raw", "--output-dir", str(folder)]
    subprocess.run([sys.executable, "-m", "ethosu.vela", str(result), *options], check=True, timeout=300)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "int8_to_vela_output"))
