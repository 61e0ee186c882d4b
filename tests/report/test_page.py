"""What the page says, in a real browser."""

import re
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import irbridge
from irbridge.cli import run_command
from irbridge.passes import layer_folding
from tests.report.networks import chain, convolutional, transformer
from tests.support.networks import normal, residual_network
from tests.support.onnx_runtime import make_model

HOSTILE = "\"'></title></svg></script><script>document.title='taken'</script><img src=x>"


def fact(page, term):
    return page.locator(f"#panel dt:text-is('{term}') + dd").first.inner_text()


def test_the_banner_says_what_was_compared_and_what_was_lost(opened, encoder, on_npu):
    banner = opened(encoder).locator("#verdict")
    assert banner.get_attribute("class") == "good"
    assert re.search(r"ONNX Runtime\) was compared with m\.mlpackage", banner.inner_text())
    page = opened(on_npu)
    assert banner.get_attribute("class") == "caution"
    assert re.search(r"Against the float model.* \d+\.\d dB", banner.inner_text())
    assert "Verified" not in banner.inner_text()
    assert "is quantised to int8" in page.inner_text("#what-changed")
    assert all(term in page.inner_text("body") for term in ("The cosine is 1", "Signal to noise compares"))


def test_an_output_that_was_never_compared_is_not_verified(opened, reported):
    nodes = [make_node("Exp", ["x"], ["e"]), make_node("Neg", ["e"], ["n"]), make_node("Log", ["n"], ["y"])]
    page = opened(reported(make_model(nodes, {"x": normal(4)}, ["y"]), "m.onnx", verify=True))
    assert page.get_attribute("#verdict", "class") == "caution"
    assert re.search(r"Not fully verified\. There .* warning.*'y' was not compared", page.inner_text("#verdict"), re.S)
    assert "no finite value" in page.inner_text("#warnings")


def test_after_a_cut_before_describes_the_cut_graph(opened, reported):
    page = opened(reported(convolutional(), "m.onnx", outputs=["/block0/Relu_out"]))
    assert "2 operators in the part that was cut out" in page.inner_text(".sides")
    assert "The source has 2 operators, and the graph shows 2." in page.inner_text("#counts")
    assert "is cut" in page.inner_text("#what-changed")


def test_the_counts_are_explained(opened, encoder):
    total, shown, hidden = map(int, re.findall(r"\d+", opened(encoder).inner_text("#counts"))[:3])
    assert (total, hidden) == (len(transformer().graph.node), 3)
    assert opened(encoder).locator("#layers tbody tr").count() == shown == total - hidden


def test_a_panel_has_the_facts_and_links_of_a_node(opened, encoder):
    page, path = opened(encoder), "/encoder/layer.1"
    page.fill("#search", f"{path}/mlp/up/MatMul")
    assert page.inner_text(".box.selected small") == fact(page, "Result") == "float32[1, 6, 48]"
    assert (fact(page, "Became"), fact(page, "Multiply-accumulates")) == ("linear", "4,608")
    assert "float32[16, 48]" in page.inner_text("#panel ol")
    page.click("#panel ul .link")
    assert fact(page, "Became") == f"part of {path}/mlp/up/MatMul"
    page.fill("#search", f"{path}/norm/Sqrt")
    assert fact(page, "Relative error").startswith("none")
    page.click("#panel ol .link")
    assert page.inner_text("#panel h3") == f"{path}/norm/Add"
    assert "= 1e-05" in page.inner_text("#panel ol")


def test_a_quantised_layer_shows_its_parameters_and_cycles(opened, on_npu):
    page = opened(on_npu)
    page.fill("#search", "/block1/Conv")
    assert (fact(page, "pads"), fact(page, "Weights")) == ("[[1, 1], [1, 1]]", "2.2 KiB")
    assert "CONV2D" in fact(page, "Became")
    assert re.fullmatch(r"int8, 8 scales from \S+ to \S+, zero point 0", fact(page, "weight"))
    assert re.fullmatch(r"int\d+, scale \S+, zero point -?\d+", fact(page, "operand"))
    assert int(fact(page, "Cycles").replace(",", "")) > 0


def test_text_plot_and_panel_agree_on_the_first_divergence(opened, reported, monkeypatch):
    rebuilt = layer_folding._rebuilt_layer
    monkeypatch.setattr(layer_folding, "_rebuilt_layer", lambda b, y, factor, offset: rebuilt(b, y, factor, None))
    page = opened(reported(residual_network()[0], "m.mlpackage", verify=True))
    page.click("#close-all")
    page.click("#verdict .link")
    name = page.inner_text("#verdict .link")
    assert page.get_attribute("#verdict", "class") == "bad"
    assert page.inner_text("#panel h3") == name
    assert page.locator(".box.divergence.selected").is_visible()
    figure = re.search(r"(\S+) after it", page.inner_text("body"))[1]
    first = page.locator(".point:not(.within)").first
    assert fact(page, "Relative error") == figure
    assert re.fullmatch(rf"{re.escape(name)} \(\w+\): {figure}", first.get_attribute("aria-label"))
    assert float(first.get_attribute("cy")) < float(page.get_attribute("#plot .limit", "y1"))


def test_drift_blames_no_one_node_and_starts_where_the_plot_crosses_the_tolerance(opened, reported):
    """The logistic map magnifies the rounding by which a product with a reciprocal differs from a division."""
    nodes, last = [], "x"
    for step in range(40):
        nodes += [
            make_node("Sub", ["one", last], [f"r{step}"], f"rest{step}"),
            make_node("Mul", [last, f"r{step}"], [f"p{step}"], f"product{step}"),
            make_node("Div", [f"p{step}", "rate"], [last := f"x{step}"], f"step{step}"),
        ]
    x = np.random.default_rng(0).uniform(0.1, 0.9, 500).astype(np.float32)
    model = make_model(nodes, {"x": x}, [last], {"one": np.float32(1), "rate": np.float32(0.257)})
    page = opened(reported(model, "m.tosa", verify=True, data={"x": x}))
    assert "No one node is at fault" in page.inner_text("#verdict")
    assert "divergence" in page.locator(".point:not(.within)").first.get_attribute("class")


def test_marks_have_words_and_step_through_their_nodes(opened, reported):
    wide = make_model([make_node("Mul", ["x", "k"], ["y"])], {"x": np.int32([1])}, ["y"], {"k": np.int32(1 << 25)})
    page = opened(reported(wide, "m.mlpackage"))
    page.get_by_role("button", name="device risk").click()
    assert "beyond 2^24" in fact(page, "Device risk")
    assert "beyond 2^24" in page.inner_text("#warnings")


def test_inspect_draws_any_model_and_marks_what_stops_it(opened, tmp_path):
    nodes = [make_node("Relu", ["x"], ["r"], "relu"), make_node("Odd", ["r"], ["y"], "odd", domain="test")]
    onnx.save(make_model(nodes, {"x": normal(2)}, ["y"], domains=["test"]), source := tmp_path / "m.onnx")
    assert run_command(["inspect", str(source), "--target", "tosa", "--report", str(tmp_path / "report.html")]) == 3
    page = opened(tmp_path)
    assert page.locator(".box b").all_inner_texts() == ["x", "Relu", "Odd", "y"]
    page.get_by_role("button", name="cannot be written").click()
    assert "is not supported" in fact(page, "Cannot be written")
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "report.html"}


@pytest.mark.parametrize("width", [800, 380])
def test_a_narrow_page_breaks_no_number_and_keeps_room_for_the_graph(opened, either, width):
    page = opened(either, width)
    broken = """cells => cells.filter(cell => {
      const range = document.createRange();
      range.selectNodeContents(cell);
      return /^[-\\d.,e]+( \\w+)?$/.test(cell.textContent) && range.getClientRects().length > 1;
    }).length"""
    assert page.eval_on_selector_all("td", broken) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    graph = page.locator("#graph").bounding_box()
    assert min(graph["width"], graph["height"]) > 330


def test_a_model_s_text_stays_text(opened, tmp_path):
    model = chain(6, HOSTILE)
    model.graph.node[1].name, model.graph.node[2].name = "/<img src=x>/<b>1", f"/<img src=x>/{HOSTILE}"
    irbridge.convert(model, tmp_path / "m.mlpackage", verify=True, report=tmp_path / "report.html")
    page = opened(tmp_path)
    for name in (HOSTILE, "/<img src=x>/<b>1"):
        page.fill("#search", name)
        assert page.inner_text("#panel h3") == name
    assert page.title() != "taken"
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_the_page_refers_to_no_other_file(encoder):
    attributes, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, given: attributes.update(dict(given))
    parser.feed((encoder / "report.html").read_text("utf-8"))
    assert "data-key" in attributes
    assert not attributes & {"src", "href"}
