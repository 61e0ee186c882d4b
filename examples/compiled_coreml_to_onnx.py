"""Turn a compiled Core ML model, as found in an app, back into ONNX.

python examples/compiled_coreml_to_onnx.py OUTPUT_FOLDER [MODEL.mlmodelc]

Without a model, it uses a small bundle of its own.
"""

import sys
from pathlib import Path

import irbridge

PROGRAM = """program(1.0)
{
    func main<ios16>(tensor<fp32, [1, 3]> features) {
        tensor<fp32, [2, 3]> weight = const()[name = tensor<string, []>("weight"),
            val = tensor<fp32, [2, 3]>([[0x1p-1, -0x1p+0, 0x1p+1], [0x1p+0, 0x1p-2, -0x1.8p+0]])];
        tensor<fp32, [1, 2]> logits = linear(weight = weight, x = features)[name = tensor<string, []>("logits")];
        tensor<fp32, [1, 2]> scores = sigmoid(x = logits)[name = tensor<string, []>("scores")];
    } -> (scores);
}
"""


def main(folder: Path, bundle: Path | None = None) -> None:
    if bundle is None:
        bundle = folder / "sample.mlmodelc"
        bundle.mkdir(parents=True, exist_ok=True)
        (bundle / "model.mil").write_text(PROGRAM)
    print(irbridge.inspect(bundle, target="onnx"))
    print(irbridge.convert(bundle, folder / "model.onnx", verify=True))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
