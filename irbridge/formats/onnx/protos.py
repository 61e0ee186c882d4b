"""Loads ONNX's protobuf classes without `import onnx`, which costs as much as a whole small conversion.

The generated module registers its schema in protobuf's default pool, which accepts the same file twice and keeps one
class for each message. So these are the very classes that a real `import onnx`, earlier or later, has.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any, TypeAlias

Message: TypeAlias = Any
"""Any protobuf message. Type checkers cannot see classes that are generated at run time."""

_GENERATED = "onnx_ml_pb2"


def _load_generated_module() -> Any:
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    if package and package.origin and (path := Path(package.origin).with_name(f"{_GENERATED}.py")).is_file():
        spec = importlib.util.spec_from_file_location(f"{__name__}.{_GENERATED}", path)
        if spec and spec.loader:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module(f"onnx.{_GENERATED}")


_module = _load_generated_module()

AttributeProto: Any = _module.AttributeProto
FunctionProto: Any = _module.FunctionProto
GraphProto: Any = _module.GraphProto
ModelProto: Any = _module.ModelProto
NodeProto: Any = _module.NodeProto
SparseTensorProto: Any = _module.SparseTensorProto
TensorProto: Any = _module.TensorProto
TypeProto: Any = _module.TypeProto
ValueInfoProto: Any = _module.ValueInfoProto


def field_start(number: int, length: int) -> bytes:
    """Encodes the tag and the length of a length-delimited field, which its content then follows."""
    encoded = bytearray()
    for value in (number << 3 | 2, length):  # The wire type 2 is "length-delimited".
        while value > 127:
            encoded.append(value & 127 | 128)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
