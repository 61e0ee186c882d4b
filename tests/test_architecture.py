"""The rules on who may know whom."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import irbridge
from tests.support.networks import residual_network

PACKAGE = Path(irbridge.__file__).parent
FORMATS = ("onnx", "tosa", "coreml")


def imports_under(folder):
    files = list((PACKAGE / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                yield from ((file.name, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("frontends", ["backends"]),
        ("backends", ["frontends"]),
        ("formats", ["frontends", "backends", "passes"]),
        ("passes", ["frontends", "backends", "formats"]),
        *((core, ["frontends", "backends", "formats", "passes"]) for core in ("ir", "ops")),
        *(
            (f"{side}/{own}", [f"{kind}.{other}" for kind in (side, "formats") for other in FORMATS if other != own])
            for side in ("frontends", "backends", "formats")
            for own in FORMATS
        ),
    ],
)
def test_layers_import_only_downwards(folder, forbidden):
    prefixes = tuple(f"irbridge.{name}." for name in forbidden)
    assert [found for found in imports_under(folder) if f"{found[1]}.".startswith(prefixes)] == []


def test_passes_name_no_format():
    naming = re.compile(r"onnx|tosa|core ?ml|mlpackage", re.IGNORECASE)
    assert [file.name for file in (PACKAGE / "passes").rglob("*.py") if naming.search(file.read_text())] == []


def modules_after(code):
    script = f"import sys\n{code}\nprint(' '.join(sys.modules))"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_importing_loads_no_dependency():
    assert not modules_after("import irbridge") & {"numpy", "click", "google.protobuf"}


@pytest.mark.parametrize("name", ["m.onnx", "m.tosa", "m.mlpackage"])
def test_converting_imports_no_heavy_package(tmp_path, name):
    onnx.save(residual_network()[0], source := tmp_path / "source.onnx")
    loaded = modules_after(f"import irbridge; irbridge.convert({str(source)!r}, {str(tmp_path / name)!r})")
    assert not loaded & {"onnx", "coremltools", "onnxruntime", "networkx"}


def test_public_names_resolve():
    assert all(hasattr(irbridge, name) for name in irbridge.__all__)
    assert callable(irbridge.testing.assert_round_trip)
    assert callable(irbridge.verify)
