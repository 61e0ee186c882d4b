"""Download a sentence encoder, and convert it for an Apple device (flexible, float16) and to TOSA (fixed shapes).

pip install huggingface_hub
python examples/hugging_face_embeddings.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

import irbridge


def main(folder: Path) -> None:
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    print(irbridge.inspect(source))
    ranges = {"batch_size": (1, 8), "sequence_length": (1, 256)}
    print(irbridge.convert(source, folder / "encoder.mlpackage", dims=ranges, precision="fp16", verify=True))
    print(irbridge.convert(source, folder / "encoder.tosa", dims={"batch_size": 1, "sequence_length": 32}, verify=True))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
