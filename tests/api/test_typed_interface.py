import ast
import re
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import irbridge
from irbridge.cli import run_command
from irbridge.options import Options
from scripts import write_keywords
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model

PACKAGE = Path(irbridge.__file__).parent
DECLARED = {keyword: each.flag for group in Options.__subclasses__() for keyword, each in group.declared.items()}


def test_the_typed_keywords_are_those_that_are_declared():
    stored, current = (PACKAGE / "api/keywords.py").read_bytes(), write_keywords.text()
    assert ast.unparse(ast.parse(stored)) == ast.unparse(ast.parse(current)), "run `make keywords`"


def test_every_flag_of_convert_is_in_a_group_with_an_example(capsys):
    assert run_command(["convert", "--help"]) == 0
    grouped, others = capsys.readouterr().out.split("Other options:")
    assert re.findall(r"(?m)^  -.*?(--\S+)", others) == ["--help"] and others.count("--") == 1, "see cli/help.py"
    groups = re.split(r"(?m)^\S.*:\n", grouped)[1:]
    for group in groups:
        flags, example = group.split("Example:")
        assert re.findall(r" (-\S+)", example)[-1] in flags
    assert len(groups) > 5


@pytest.fixture(scope="module")
def sources():
    files = (file for file in PACKAGE.rglob("*.py") if file.parent.name != "cli")
    return {file: ast.parse(file.read_bytes()) for file in files if file != PACKAGE / "options/__init__.py"}


def test_only_the_command_line_spells_flags(sources):
    flag = re.compile(rf"(?<![\w-])({'|'.join([*DECLARED.values(), '--verify', '--to', '--plugin'])})(?![\w-])")
    spelled = []
    for file, tree in sources.items():
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
        spelled += [f"{file.name}:{node.lineno}" for node in texts if flag.search(str(node.value))]
    assert spelled == [], "name the option with a Remedy"


def remedies(node):
    return [each for each in ast.walk(node) if isinstance(each, ast.Call) and getattr(each.func, "id", "") == "Remedy"]


def test_remedies_name_real_options_and_are_not_worded_on_import(sources):
    named = {getattr(call.args[0], "value", None) for tree in sources.values() for call in remedies(tree)}
    assert {name for name in named if isinstance(name, str)} - DECLARED.keys() == {
        "verify", "target_format", "register_operator",
    }  # fmt: skip
    constants = (node for tree in sources.values() for node in tree.body if isinstance(node, ast.Assign))
    texts = (each for node in constants for each in ast.walk(node) if isinstance(each, ast.JoinedStr))
    assert [ast.unparse(text) for text in texts if remedies(text)] == []


def test_a_model_shows_its_ports_and_nodes():
    nodes = [make_node("Gemm", ["x", "w", "b"], ["h"], "dense", alpha=2.0), make_node("Relu", ["h"], ["y"], "act")]
    constants = {"w": normal(3, 4), "b": normal(4)}
    model = irbridge.load(make_model(nodes, {"x": (np.float32, ["n", 3])}, ["y"], constants))
    assert isinstance(model, irbridge.Model)
    assert [(x.name, x.dtype, x.shape, x.scale) for x in (*model.inputs, *model.outputs)] == [
        ("x", "float32", ("n", 3), None),
        ("y", "float32", ("n", 4), None),
    ]
    dense, act = model.nodes
    assert (dense.name, dense.operator, dense.inputs[0], dense.outputs) == ("dense", "Gemm", "x", ("h",))
    assert (act.name, act.operator, act.inputs, act.outputs) == ("act", "Relu", ("h",), ("y",))
    assert irbridge.load(model, outputs=dense.outputs).outputs[0].name == "h"
    assert model.to_text().startswith("graph(%x: float32[n, 3])")
    for view in (act, model.inputs[0]):
        with pytest.raises(AttributeError):
            view.name = "other"
