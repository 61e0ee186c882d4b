"""The ONNX reader."""

from irbridge.frontends.onnx.operators import operator_names
from irbridge.frontends.onnx.reader import read

__all__ = ["operator_names", "read"]
