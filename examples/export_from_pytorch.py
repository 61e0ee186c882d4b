"""Export a PyTorch module to ONNX, TOSA and Core ML, and check each against PyTorch itself.

pip install torch onnxscript
python examples/export_from_pytorch.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import irbridge


class TinyVisionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 32, kernel_size=8, stride=8)
        self.encoder = nn.TransformerEncoderLayer(32, nhead=4, dim_feedforward=64, activation="gelu", batch_first=True)
        self.head = nn.Linear(32, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.patches(image).flatten(2).transpose(1, 2)).mean(1))


def main(folder: Path) -> None:
    torch.manual_seed(0)
    module, image = TinyVisionTransformer().eval(), torch.randn(1, 3, 32, 32)
    exported = torch.onnx.export(module, (image,), input_names=["image"], output_names=["logits"], dynamo=True)
    model = irbridge.load(exported.model_proto)
    for name in ("model.onnx", "model.tosa", "model.mlpackage"):
        print(irbridge.save(model, folder / name, verify=True))
        logits = irbridge.run(folder / name, {"image": image.numpy()})["logits"]
        np.testing.assert_allclose(logits, module(image).detach().numpy(), atol=1e-4)
    print("All three agree with PyTorch")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
