"""How the graph, the plot and the table behave, in a real browser."""

import onnx.parser
import pytest

import irbridge
from tests.report.networks import chain

FAULTS_OF_LAYOUT = """() => {
  const faults = [], ends = [], scale = new DOMMatrix(document.getElementById("stage").style.transform).a;
  const closed = [...document.querySelectorAll(".box:not(.open)")].map(box => box.getBoundingClientRect());
  for (const canvas of document.querySelectorAll(".canvas")) {
    const boxes = [...canvas.querySelectorAll(":scope > .box")], outer = canvas.getBoundingClientRect();
    const frames = boxes.map(box => box.getBoundingClientRect());
    frames.forEach((a, i) => {
      const label = boxes[i].firstChild;
      if (label.scrollWidth > label.clientWidth || label.scrollHeight > label.clientHeight)
        faults.push("cut: " + label.title);
      if (a.left < outer.left || a.right > outer.right) faults.push("outside: " + label.title);
      if (frames.slice(0, i).some(b => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom))
        faults.push("overlap: " + label.title);
    });
    for (const line of canvas.querySelector(":scope > svg .lines").getAttribute("d").split("M").slice(1)) {
      const corners = line.split("L").map(corner => corner.split(",").map(Number));
      for (const [x, y] of [corners[0], corners.at(-1)])
        ends.push({ canvas, x: outer.left + x * scale, y: outer.top + y * scale });
    }
  }
  const near = (a, b) => Math.abs(a - b) < 0.6 * scale + 0.05;
  for (const { canvas, x, y } of ends) {
    const isOnBox = closed.some(box => box.left < x && x < box.right && (near(y, box.top) || near(y, box.bottom)));
    if (!isOnBox && !ends.some(other => other.canvas !== canvas && near(other.x, x) && near(other.y, y)))
      faults.push(`a line ends nowhere, at ${x}, ${y}`);
  }
  return ends.length ? faults : ["there are no lines"];
}"""


def labels(page):
    return page.locator(".box > button > b:first-child").all_text_contents()


def view(page):
    return page.eval_on_selector(
        "#stage", "stage => { const m = new DOMMatrix(stage.style.transform); return [m.e, m.f, m.a] }"
    )


def is_in_frame(page, selector):
    outer, inner = (page.locator(each).bounding_box() for each in ("#graph", selector))
    return all(
        outer[start] - 1 <= inner[start] and inner[start] + inner[size] <= outer[start] + outer[size] + 1
        for start, size in (("x", "width"), ("y", "height"))
    )


def test_lines_stay_attached_as_groups_open_and_close(opened, either):
    page = opened(either)
    page.click("#close-all")
    closed = labels(page)
    for _ in range(4):
        assert page.evaluate(FAULTS_OF_LAYOUT) == []
        page.evaluate("""[...document.querySelectorAll(".group:not(.open) > button")].at(-1)?.click()""")
    page.click("#open-all")
    assert page.evaluate(FAULTS_OF_LAYOUT) == []
    assert page.locator(".box.node").count() == page.locator("#layers tbody tr").count()
    page.click("#close-all")
    assert labels(page) == closed


def test_branches_and_loops_open(opened, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    main (float[3] x, bool go, int64 count) => (float[3] y) {
      [choice] picked = If(go) <then_branch = a () => (float[3] u) { [sine] u = Sin(x) },
                                else_branch = b () => (float[3] v) { [cosine] v = Cos(x) }>
      [repeat] y = Loop(count, , picked) <body = c (int64 i, bool on, float[3] old) => (bool more, float[3] new) {
        more = Identity(on)
        [inner] new = Add(old, x)
      }>
    }""")
    irbridge.inspect(model, report=tmp_path / "report.html")
    page = opened(tmp_path)
    page.click("#close-all")
    assert labels(page) == ["x", "go", "count", "If choice", "Loop repeat", "y"]
    for label in ("If choice", "else"):
        page.locator("#graph").get_by_role("button", name=label).click()
    assert {"then", "Cos", "If"} <= set(labels(page))
    page.fill("#search", "inner")
    assert page.locator("#panel .link").all_inner_texts() == ["choice", "x", "repeat"]
    assert page.evaluate(FAULTS_OF_LAYOUT) == []


def test_the_mouse_the_keyboard_and_fingers_zoom_and_pan(opened, either):
    page = opened(either)
    page.click("#open-all")
    assert is_in_frame(page, "#stage")
    page.locator("#graph").scroll_into_view_if_needed()
    box, fitted = page.locator("#graph").bounding_box(), view(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 20, y + 40, steps=3)
    page.mouse.up()
    assert view(page) == pytest.approx([fitted[0] + 20, fitted[1] + 40, fitted[2]], abs=0.1)
    assert page.locator(".box.selected").count() == 0
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function(f"() => new DOMMatrix(stage.style.transform).a > {1.2 * fitted[2]}")
    page.focus("#graph")
    page.keyboard.press("0")
    assert view(page) == pytest.approx(fitted)
    page.keyboard.press("ArrowDown")
    assert view(page)[1] == pytest.approx(fitted[1] - 80, abs=0.1)
    page.keyboard.press("+")
    assert view(page)[2] == pytest.approx(1.3 * fitted[2], rel=1e-3)
    page.click("#fit")
    touch = page.context.new_cdp_session(page)
    for kind, reach in (("touchStart", 40), ("touchMove", 60), ("touchMove", 80), ("touchEnd", 0)):
        points = [{"x": x + side * reach, "y": y, "id": side + 1} for side in (-1, 1) if reach]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert view(page)[2] == pytest.approx(2 * fitted[2], rel=0.02)


def test_a_row_a_point_and_a_node_select_one_another(opened, either):
    page = opened(either)

    def selection():
        point = page.get_attribute(".point.selected", "aria-label").split(" ")[0]
        names = {point, page.inner_text("tr.selected .link"), page.get_attribute(".box.selected > button", "title")}
        assert is_in_frame(page, ".box.selected")
        return names

    names = [each.get_attribute("aria-label").split(" ")[0] for each in page.locator(".point").all()]
    page.locator(".point").nth(4).click()
    assert selection() == {names[4]}
    page.keyboard.press("ArrowRight")
    assert selection() == {names[5]}
    assert page.evaluate("document.activeElement.matches('.point.selected[tabindex=\"0\"]')")
    page.locator("#layers").get_by_role("button", name=names[1], exact=True).click()
    assert selection() == {names[1]}
    page.click("#open-all")
    page.locator(f".box > button[title='{names[2]}']").dispatch_event("click")
    assert selection() == {names[2]}
    assert page.locator("#legend li").count() >= 1


def test_no_point_hides_another_on_a_phone(opened, reported):
    page = opened(reported(chain(150), "m.onnx", verify=True), 380)
    covered = """points => points.filter(point => {
      point.scrollIntoView({ block: "center", inline: "center" });
      const box = point.getBoundingClientRect();
      return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) !== point;
    }).length"""
    assert page.locator(".point").count() == 150
    assert page.eval_on_selector_all(".point", covered) == 0


@pytest.mark.parametrize("key", ["error", "weight", "work", "cycles"])
def test_the_table_sorts(opened, on_npu, key):
    page = opened(on_npu)
    place = page.eval_on_selector(f"th[data-key={key}]", "heading => heading.cellIndex") + 1

    def column():
        cells = [
            text.replace(",", "").split() for text in page.locator(f"#layers td:nth-child({place})").all_inner_texts()
        ]
        return [float(cell[0]) * (1024 if "KiB" in cell else 1) for cell in cells if cell]

    unsorted = column()
    assert len(set(unsorted)) > 1
    for expected in (sorted(unsorted, reverse=True), sorted(unsorted), unsorted):
        page.click(f"th[data-key={key}] button")
        assert column() == expected


def test_search_takes_words_in_any_order_and_finds_groups(opened, encoder):
    page = opened(encoder)
    page.fill("#search", "softmax  LAYER.2")
    assert (page.inner_text("#found"), page.inner_text("#panel h3")) == ("1 of 1", "/encoder/layer.2/attention/Softmax")
    page.fill("#search", "mlp layer.1")
    assert page.inner_text(".box.group.selected > button b") == "mlp"
    page.press("#search", "Enter")
    assert page.inner_text("#found").startswith("2 of")


def test_five_thousand_nodes_draw_only_what_is_in_view(opened, tmp_path):
    irbridge.inspect(chain(5000), report=tmp_path / "report.html")
    page = opened(tmp_path)
    page.fill("#search", "n4321")
    assert page.locator(".box").count() < 100
    assert is_in_frame(page, ".box.selected")
    assert (page.inner_text("tr.selected .link"), page.inner_text("#page-range")) == ("n4321", "4301 to 4400 of 5,000")
    page.click("#open-all")
    page.fill("#search", "n1234")
    assert page.locator(".box.node").count() == 5000
    assert 0 < page.eval_on_selector_all(".box", "boxes => boxes.filter(box => box.offsetParent).length") < 200
    assert is_in_frame(page, ".box.selected")
