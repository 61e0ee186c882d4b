"""The rules on who may know whom."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import irbridge
from irbridge.driver.formats import FORMATS
from irbridge.lowering.decompositions import decomposes
from tests.support.networks import residual_network

PACKAGE = Path(irbridge.__file__).parent


LAYERS = [
    "_version", "errors", "limits", "progress", "options", "ir", "ops", "analysis", "build", "lowering", "passes",
    "formats", "custom", "frontends", "backends", "runtimes", "driver", "verify", "report", "api", "testing", "cli",
    "__init__", "__main__",
]  # fmt: skip
"""Each imports only from those before it."""


def imported(node):
    """Inside functions too, but not what only the type checker sees."""
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "a relative import"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def imports_under(folder):
    files = list((PACKAGE / folder).rglob("*.py"))
    assert files
    return [(file, name) for file in files for name in imported(ast.parse(file.read_text()))]


def test_imports_run_one_way():
    upwards = [
        (file.name, name)
        for file, name in imports_under(".")
        if name.startswith("irbridge.")
        and LAYERS.index(name.split(".")[1]) > LAYERS.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upwards == []


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("backends", ["frontends"]),
        ("formats", ["passes", "lowering"]),
        *(
            (f"{side}/{own}", [f"{kind}.{other}" for kind in (side, "formats") for other in FORMATS if other != own])
            for side in ("frontends", "backends", "formats")
            for own in FORMATS
        ),
    ],
)
def test_formats_do_not_know_each_other(folder, forbidden):
    prefixes = tuple(f"irbridge.{name}." for name in forbidden)
    assert [found for found in imports_under(folder) if f"{found[1]}.".startswith(prefixes)] == []


@pytest.mark.parametrize("name", FORMATS)
def test_the_order_of_a_target_s_rules_is_stated(name):
    rules = FORMATS[name].writer.RULES
    assert rules.rejects.undecided() + rules.lowers.undecided() + decomposes.undecided() == []


@pytest.mark.parametrize("folder", ["passes", "lowering"])
def test_passes_name_no_format(folder):
    naming = re.compile(r"onnx|tosa|core ?ml|mlpackage", re.IGNORECASE)
    assert [file.name for file in (PACKAGE / folder).rglob("*.py") if naming.search(file.read_text())] == []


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
