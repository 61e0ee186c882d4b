"""The HTML report, in a real browser."""

import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from onnx.helper import make_node

import irbridge
from irbridge.passes import layer_folding
from tests.support.networks import normal, residual_network
from tests.support.onnx_runtime import make_model

HOSTILE = "\"'></title></svg></script><script>document.title='taken'</script><img src=x>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

FAULTS_OF_LAYOUT = """() => {
  const faults = [];
  for (const canvas of document.querySelectorAll(".canvas")) {
    const boxes = [...canvas.children].filter(each => each.matches(".box"));
    const frames = boxes.map(box => box.getBoundingClientRect()), outer = canvas.getBoundingClientRect();
    frames.forEach((a, i) => {
      const label = boxes[i].firstChild;
      if (label.scrollWidth > label.clientWidth || label.scrollHeight > a.height)
        faults.push("cut: " + label.textContent);
      if (a.left < outer.left - 1 || a.right > outer.right + 1) faults.push("outside: " + label.textContent);
      if (frames.slice(0, i).some(b => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom))
        faults.push("overlap: " + label.textContent);
    });
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def opened(browser):
    """Opens a report, and afterwards checks that it raised no error and asked for no other file."""
    page, troubles = browser.new_page(), []
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert troubles == []


def report_of(model, folder, target="m.mlpackage", **options):
    irbridge.convert(model, folder / target, report=folder / "report.html", **options)
    return folder / "report.html"


def quantised_blocks():
    """Two modules of two layers each. The softmax after them has no quantised result."""
    nodes, last = [], "x"
    constants = {"s": np.float32(0.05), "z": np.int8(0), "w": np.int8(normal(4, 4, 3, 3) * 30), "ws": np.float32(0.004)}
    for name in (f"/stage{stage}/layer{layer}" for stage in (1, 2) for layer in (1, 2)):
        nodes += [
            make_node("QuantizeLinear", [last, "s", "z"], [f"{name}q"], f"{name}/Quantize"),
            make_node("DequantizeLinear", [f"{name}q", "s", "z"], [f"{name}d"], f"{name}/Dequantize"),
            make_node("DequantizeLinear", ["w", "ws"], [f"{name}w"], f"{name}_weight"),
            make_node("Conv", [f"{name}d", f"{name}w"], [last := name], f"{name}/Conv", pads=[1] * 4),
        ]
    nodes.append(make_node("Softmax", [last], ["y"], "/head/Softmax"))
    return make_model(nodes, {"x": normal(1, 4, 6, 6)}, ["y"], constants)


def labels(page):
    return page.locator(".box > button > b:first-child").all_inner_texts()


def test_groups_open_and_close_and_weights_lie_in_their_nodes(opened, tmp_path):
    page = opened(report_of(quantised_blocks(), tmp_path))
    assert labels(page).count("DequantizeLinear") == labels(page).count("Conv") == 4
    assert page.evaluate(FAULTS_OF_LAYOUT) == []
    page.click("#close")
    assert labels(page) == ["x", "stage1", "stage2", "Softmax", "y"]
    page.get_by_role("button", name="stage2").click()
    assert labels(page) == ["x", "stage1", "stage2", "layer1", "layer2", "Softmax", "y"]
    page.get_by_role("button", name="layer1").click()
    page.get_by_role("button", name="Conv").click()
    assert "w int8[4, 4, 3, 3]" in page.inner_text("#facts")
    assert page.evaluate(FAULTS_OF_LAYOUT) == []
    page.get_by_role("button", name="stage2").click()
    assert len(labels(page)) == 5


def test_float_islands_and_device_risks_are_marked(opened, tmp_path):
    page = opened(report_of(quantised_blocks(), tmp_path, "m.tosa"))
    assert page.locator(".box.float_island:not(.group) b").all_inner_texts() == ["Conv", "Softmax"]
    wide = make_model([make_node("Mul", ["x", "k"], ["y"])], {"x": np.int32([1])}, ["y"], {"k": np.int32(1 << 25)})
    page = opened(report_of(wide, tmp_path))
    page.get_by_role("button", name="device risk").click()
    assert "beyond 2^24" in page.inner_text("#facts")


def test_the_first_divergence_is_shown_above_the_tolerance(opened, tmp_path, monkeypatch):
    rebuilt = layer_folding._rebuilt_layer
    monkeypatch.setattr(layer_folding, "_rebuilt_layer", lambda b, y, factor, offset: rebuilt(b, y, factor, None))
    with pytest.raises(irbridge.VerificationError):
        report_of(residual_network()[0], tmp_path, verify=True)
    page = opened(tmp_path / "report.html")
    assert page.locator(".box.divergence.selected").count() == 1
    assert "conv0" in page.inner_text("#facts")
    highest = min(float(each.get_attribute("cy")) for each in page.locator("#plot circle").all())
    assert highest < float(page.get_attribute("#plot line.limit", "y1"))


@pytest.fixture(scope="module")
def large_report(tmp_path_factory):
    names = [HOSTILE, *(f"n{i}" for i in range(2000))]
    nodes = [
        make_node("Max", [names[i - 1], names[max(i - 5, 0)]], [name], name)
        if i % 5 == 0
        else make_node("Sin", [names[i - 1]], [name], f"/{HOSTILE[3:].replace('/', '')}/<b>{i}" if i < 4 else name)
        for i, name in list(enumerate(names))[1:]
    ]
    return report_of(
        make_model(nodes, {HOSTILE: normal(32)}, names[-1:]), tmp_path_factory.mktemp("large"), verify=True
    )


def test_a_large_graph_draws_only_what_is_open_and_can_be_searched(opened, large_report):
    page = opened(large_report)
    assert page.inner_text("#found") == "2002 nodes"
    assert page.locator(".box").count() < 100
    page.fill("#search", "n1234")
    assert (page.inner_text("#found"), page.inner_text("#facts dd >> nth=0")) == ("1 of 1", "n1234")
    assert page.evaluate(FAULTS_OF_LAYOUT) == []


def test_a_model_s_text_stays_text(opened, large_report):
    page = opened(large_report)
    for wanted, name in (("</title>", HOSTILE), ("<b>2", "<b>2")):
        page.fill("#search", wanted)
        assert page.inner_text("#facts dd >> nth=0").endswith(name)
    assert page.title() != "taken"
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.evaluate(FAULTS_OF_LAYOUT) == []


def test_the_page_refers_to_no_other_file(large_report):
    attributes, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, given: attributes.update(dict(given))
    parser.feed(large_report.read_text())
    assert "cx" in attributes
    assert not attributes & {"src", "href"}
