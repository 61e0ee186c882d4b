"""From a float ONNX model to a command stream for an Ethos-U NPU.

    pip install onnxruntime ethos-u-vela
    python examples/int8_to_vela.py [FOLDER]

It makes a small network with random weights, quantises it with ONNX Runtime, converts it to integer TOSA,
and compiles that with Vela if Vela is installed.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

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


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self.feeds = ({"image": image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def steps_from_source(source: Path, result: Path, report: irbridge.Report, image: np.ndarray) -> float:
    """Do what the application on the device does: quantise the image, and put its channels last."""
    (given,), (scores,) = report.result.inputs, report.result.outputs
    codes = np.clip(np.rint(image / given.scale) + given.zero_point, -128, 127).astype(np.int8)
    got = irbridge.run(result, {"image": codes.transpose(0, 2, 3, 1)})["scores"]
    (expected,) = onnxruntime.InferenceSession(source).run(None, {"image": image})
    return float(np.abs(got - (expected / scores.scale + scores.zero_point)).max())


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source, quantized, result = folder / "float.onnx", folder / "int8.onnx", folder / "int8.tosa"
    random = np.random.default_rng(0)
    images = random.standard_normal((16, 1, 3, 32, 32), np.float32)
    make_float_model(source, random)
    quantization.quantize_static(source, quantized, Calibration(images), per_channel=True)

    report = irbridge.convert(quantized, result, integer_io=True, io_layout="nhwc")
    print(report)
    print(
        f"Largest difference from ONNX Runtime, in steps: {steps_from_source(quantized, result, report, images[0]):.0f}"
    )

    if (vela := shutil.which("vela")) is None:
        print("Vela is not installed. To compile for the NPU: pip install ethos-u-vela")
        return
    options = ["--accelerator-config", "ethos-u55-128", "--output-format", "raw", "--output-dir", str(folder)]
    subprocess.run([vela, str(result), *options], check=True, timeout=300)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "int8_to_vela_output"))
