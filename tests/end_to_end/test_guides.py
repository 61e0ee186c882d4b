"""Follows each guide as a reader would, with the commands and scripts that its Markdown holds.

Each line of an `sh` block is run, a `python` block is saved under the name in its first line, and a `text` block is
what the command before it must print. These are the only tests that download anything.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from packaging.requirements import Requirement
from PIL import Image

import irbridge

ROOT = Path(__file__).parents[2]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
DOWNLOADS = ("hf download", "pip download")
NO_CONNECTION = re.compile(r"connection broken by|Local entry not found\. (?!Client error)")
"""How pip and hf report a server that does not answer. A wrong name gets an answer, and so fails the test."""
DECIMAL = re.compile(r"-?\d+\.\d+")


def blocks_of(guide):
    return re.findall(r"^```(\w+)\n(.*?)^```$", guide.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run(line, folder):
    name, *arguments = shlex.split(line)
    program = sys.executable if name == "python" else shutil.which(name, path=sysconfig.get_path("scripts"))
    assert program, f"{name} is not installed"
    done = subprocess.run(
        [program, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONUTF8": "1", "PIP_RETRIES": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode and line.startswith(DOWNLOADS) and NO_CONNECTION.search(done.stderr):
        pytest.skip(f"`{line}` cannot reach its server")
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


def decimals(text):
    return [float(number) for number in DECIMAL.findall(text)]


def assert_is_installed(requirements):
    """Stands in for `pip install`, since the tests' own environment must already hold what a guide asks for."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    for text in requirements:
        if text.startswith(".["):
            assert set(text[2:-1].split(",")) <= set(extras)
        else:
            requirement = Requirement(text)
            assert version(requirement.name) in requirement.specifier


def follow(name, folder):
    """Returns what the guide's commands printed, by their first two words."""
    printed, last = {}, None
    for language, text in blocks_of(ROOT / "docs" / "guides" / name):
        if language == "python":
            (folder / text.splitlines()[0].removeprefix("# ")).write_text(text, encoding="utf-8")
        elif language == "text":
            assert DECIMAL.sub("", last).split() == DECIMAL.sub("", text).split()
            assert decimals(last) == pytest.approx(decimals(text), abs=0.021)
        elif text.startswith("pip install"):
            assert_is_installed(shlex.split(text)[2:])
        elif language == "sh":
            for line in text.splitlines():
                last = printed[" ".join(line.split()[:2])] = run(line, folder)
    return printed


def test_the_face_detector_still_finds_faces_and_compiles_to_the_same_bits(tmp_path):
    printed = follow("npu.md", tmp_path)

    for line in printed["python detect.py"].splitlines():
        assert line.count("face") == (2 if line.startswith(("far", "near")) else 0)
    for name in ("classificators_0", "classificators_1"):
        assert re.search(rf"{name}: int\d+\[.*scale .*zero point", printed["irbridge convert"])
    assert "of SRAM" in printed["irbridge convert"]
    assert "CPU operators = 0 " in printed["vela faces.tosa"]
    assert re.search("reference model.*Ethos-U executor.* agree on 8 samples", printed["irbridge verify"])
    assert printed["irbridge verify"].count("largest error 0,") == 3
    assert (tmp_path / "faces.html").is_file()


def test_the_sentence_encoder_shrinks_and_still_finds_the_answer(tmp_path):
    printed = follow("apple.md", tmp_path)

    before, after = np.reshape(decimals(printed["python search.py"]), (3, 2)).T
    np.testing.assert_allclose(after, before, atol=0.011)
    assert after[0] > max(after[1:]) + 0.2
    source = irbridge.inspect(tmp_path / "minilm" / "onnx" / "model.onnx").model
    result = irbridge.inspect(tmp_path / "MiniLM.mlpackage").model
    assert result.size < 0.26 * source.size
    assert [port.name for port in (*result.inputs, *result.outputs)] == ["input_ids", "attention_mask", "tokens"]
    assert "can be written as Core ML" in printed["irbridge inspect"]
    assert re.search("engine .*gather", printed["irbridge convert"])
    assert (tmp_path / "minilm.html").is_file()


def test_the_segmenter_cuts_the_person_out_with_standard_onnx(tmp_path):
    printed = follow("rescue.md", tmp_path)

    assert "Convolution2DTransposeBias" in printed["irbridge inspect"]
    assert re.search("run on LiteRT.*run on ONNX Runtime.* agree", printed["irbridge convert"])
    assert {node.domain for node in onnx.load(tmp_path / "selfie.onnx").graph.node} == {""}
    with Image.open(tmp_path / "cutout.png") as cutout:
        opacity = np.asarray(cutout)[..., 3]
    face, suit, wall = opacity[90:150, 200:250], opacity[280:340, 150:280], opacity[20:150, 330:500]
    assert min(face.min(), suit.min()) > 230
    assert wall.max() < 25


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.name)
def test_commands_mean_the_same_in_cmd_exe(guide):
    for line in (line for language, text in blocks_of(guide) if language == "sh" for line in text.splitlines()):
        assert not re.search(r"[$%\\`]", line)
        assert not re.search(r"['*?~#^&|<>;()]", re.sub(r'"[^"]*"', "", line))


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.name)
def test_links_lead_to_a_file_and_a_heading(guide):
    for path, anchor in re.findall(r"\]\((\.[^)#]*)#?([^)]*)\)", guide.read_text(encoding="utf-8")):
        headings = re.findall(r"^#+ (.*)", (guide.parent / path).read_text(encoding="utf-8"), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
