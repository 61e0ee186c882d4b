import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from onnx.helper import make_node

import irbridge
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model

HOSTILE = "\"'></title></svg><script>document.title='taken'</script><img src=x>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("report"), [HOSTILE, *(f"n{i}" for i in range(2000))]
    nodes = [
        make_node("Max", [names[i - 1], names[max(i - 5, 0)]], [name], name)
        if i % 5 == 0
        else make_node("Sin", [names[i - 1]], [name], "<script>" if i == 1 else name)
        for i, name in list(enumerate(names))[1:]
    ]
    model = make_model(nodes, {HOSTILE: normal(32)}, names[-1:])
    irbridge.convert(model, folder / "m.mlpackage", verify=True, report=folder / "report.html")
    return folder / "report.html"


def test_the_json_report_is_versioned_and_whole(source, tmp_path):
    report = irbridge.convert(source, tmp_path / "m.tosa", verify=True, io_layout="nhwc", report=tmp_path / "r.json")
    stored = json.loads((tmp_path / "r.json").read_text())
    assert stored == report.to_dict()
    assert (stored["report_version"], stored["verification"]["ok"]) == (1, True)
    assert (stored["source"]["operators"]["Conv"], stored["result"]["operators"]["CONV2D"]) == (3, 4)
    assert stored["result"]["size"] == (tmp_path / "m.tosa").stat().st_size
    assert stored["notes"] == [{"kind": "transposed", "subject": "input 'image'", "detail": "is now NHWC"}]


def test_the_page_needs_no_other_file(page):
    tags = Page(page.read_text()).tags
    assert not any({"src", "href"} & attributes.keys() for _, attributes in tags)
    assert [tag for tag, _ in tags].count("circle") == 2000


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_in_a_browser_the_script_runs_and_names_stay_text(page, tmp_path):
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", f"user-data-dir={tmp_path}", "dump-dom"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # It will not start as root otherwise.
    command = [CHROMIUM, *(f"--{flag}" for flag in flags), page.as_uri()]
    shown = Page(subprocess.run(command, capture_output=True, text=True, timeout=200, check=True).stdout)
    assert "2002 rows" in shown.texts
    assert {HOSTILE, "<script>"} <= set(shown.texts)
    assert "taken" not in shown.texts
    assert [tag for tag, _ in shown.tags if tag in ("script", "img")] == ["script"]
