"""From a float ONNX model to firmware for an Ethos-U NPU.

    pip install ethos-u-vela
    python examples/int8_to_vela.py [FOLDER]

It makes a small network with random weights, quantises it, compiles it with Vela, and runs the command stream on
irbridge's executor. It leaves model.h for TensorFlow Lite Micro, and model_raw.h for bare_driver.c.
"""

from __future__ import annotations

import subprocess
import sys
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
NPU = "ethos-u55-128"


def make_float_model(path: Path, random: np.random.Generator) -> None:
    model = onnx.parser.parse_model(NETWORK)
    for layer, shape in WEIGHT_SHAPES.items():
        for part, part_shape in (("weight", shape), ("bias", shape[:1])):
            values = 0.2 * random.standard_normal(part_shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"{layer}_{part}"))
    onnx.save(model, path)


def compile_with_vela(path: Path, output_format: str) -> None:
    options = ["--accelerator-config", NPU, "--output-format", output_format, "--output-dir", str(path.parent)]
    subprocess.run([sys.executable, "-m", "ethosu.vela", str(path), *options], check=True, timeout=300)


def as_on_the_device(compiled: Path, image: np.ndarray) -> np.ndarray:
    """The application quantises the image, puts its channels last, and dequantises the scores."""
    model = irbridge.inspect(compiled).model
    (given,), (scores,) = model.inputs, model.outputs
    codes = np.clip(np.rint(image / given.scale) + given.zero_point, -128, 127).astype(np.int8)
    result = irbridge.run(compiled, {"image": codes.transpose(0, 2, 3, 1)})["scores"]
    return scores.scale * (result.astype(np.float32) - scores.zero_point)


def write_raw_header(raw: Path, header: Path) -> None:
    """Writes what the bare driver needs of Vela's raw output, for a model with one input and one output."""
    with np.load(raw) as arrays:
        lines = [f"#define SCRATCH_BYTES {arrays['scratch_size']}"]
        for side in ("input", "output"):
            size = arrays[f"{side}_shape"][0].prod() * arrays[f"{side}_elem_size"][0]
            lines += [f"#define {side.upper()}_OFFSET {arrays[f'{side}_offset'][0]}"]
            lines += [f"#define {side.upper()}_BYTES {size}"]
        for name in ("cmd_data", "weight_data"):
            numbers = ", ".join(map(str, arrays[name].tobytes()))
            lines += [f"alignas(16) static const uint8_t {name}[] = {{{numbers}}};"]
    header.write_text("\n".join(lines) + "\n")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source, integer, random = folder / "float.onnx", folder / "int8.tflite", np.random.default_rng(0)
    make_float_model(source, random)
    new_image, *images = random.standard_normal((33, 1, 3, 32, 32), np.float32)  # Use real ones for a real model.

    samples = [{"image": image} for image in images]
    print(irbridge.convert(source, integer, quantize="int8", calibration=samples, npu=NPU, io_layout="nhwc"))

    compile_with_vela(integer, "tflite")
    compiled = folder / "int8_vela.tflite"
    print(verification := irbridge.verify(integer, compiled))
    if not verification:
        sys.exit("The command stream computes something else than the model that Vela was given.")
    wanted = irbridge.run(source, {"image": new_image})["scores"]
    error = np.abs(as_on_the_device(compiled, new_image) - wanted).max() / np.abs(wanted).max()
    print(f"Largest error on a new image: {error:.1%} of the largest score")

    print(irbridge.convert(compiled, folder / "model.h"))
    compile_with_vela(integer, "raw")
    write_raw_header(folder / "int8_vela.npz", folder / "model_raw.h")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "int8_to_vela_output"))
