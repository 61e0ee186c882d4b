"""Loads Core ML's protobuf messages, and lists the versions of the format.

`import coremltools` takes seconds, so only its generated modules are loaded, under a private package name. They
register identical descriptors, which protobuf allows, so a real import works before or after this one.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any, NamedTuple

from irbridge.errors import UsageError

Message = Any
"""The generated modules have no type stubs."""


def _register_package() -> str:
    found = importlib.util.find_spec("coremltools")
    if found is None or not found.submodule_search_locations:
        raise UsageError("Core ML needs the schema that coremltools holds; run `pip install coremltools`")
    package = ModuleType("_irbridge_coreml_proto")
    package.__path__ = [os.path.join(folder, "proto") for folder in found.submodule_search_locations]
    sys.modules.setdefault(package.__name__, package)
    return package.__name__


_PACKAGE = _register_package()
mil: Any = importlib.import_module(f"{_PACKAGE}.MIL_pb2")
"""The module with the messages Program, Function, Block, Operation, Value and ValueType."""
spec: Any = importlib.import_module(f"{_PACKAGE}.Model_pb2")
"""The module with the messages Model, ModelDescription, FeatureDescription, ArrayFeatureType and ImageFeatureType."""


class Opset(NamedTuple):
    ios: int
    specification_version: int
    name: str
    """The opset's name in a `Function` message."""

    @property
    def tag(self) -> str:
        """The opset's name in MIL text."""
        return f"ios{self.ios}"


OPSETS = {
    opset.ios: opset
    for opset in (
        Opset(15, 6, "CoreML5"),
        Opset(16, 7, "CoreML6"),
        Opset(17, 8, "CoreML7"),
        Opset(18, 9, "CoreML8"),
        Opset(26, 10, "CoreML9"),
    )
}
OPSET_BY_NAME = {name: opset for opset in OPSETS.values() for name in (opset.name, opset.tag)} | {"ios19": OPSETS[26]}
