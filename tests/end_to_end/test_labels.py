"""--labels: the files that hold them, when a softmax is added, and equal labels."""

import json

import numpy as np
import onnx.parser
import pytest

import irbridge
from irbridge.errors import UnsupportedError, UsageError
from irbridge.options.label_files import checked_labels
from tests.support import coreml_runtime
from tests.support.onnx_runtime import run_onnx

LABELS = ("tabby, tabby cat", "2 cats", "Ünal's", "d")
SHUFFLED = [(at, LABELS[at]) for at in (3, 1, 0, 2)]
X = np.float32([[0.5, -1, 2]])


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "labels").write_text(text, encoding="utf-8")
        return checked_labels(tmp_path / "labels")

    return read


@pytest.mark.parametrize(
    "text",
    [
        *("\n".join(form.format(*pair) for pair in SHUFFLED) for form in ["{} {}", "{}:{}", "{}\t{}", '{},"{}"']),
        "\n".join(f"{at + 1}. {label}" for at, label in SHUFFLED),
        "\n\n".join(f"{label}\t{at}" for at, label in SHUFFLED),
        "id;name\n" + "\n".join(f"{at};{label}" for at, label in SHUFFLED),
        "index,mid,display_name\n" + "\n".join(f'{at}.0,/m/{at},"{label}",' for at, label in SHUFFLED),
        json.dumps(LABELS, indent=1),
        json.dumps(dict(SHUFFLED)),
        json.dumps({label: at for at, label in SHUFFLED}),
        json.dumps({at: [f"n0{at}", label] for at, label in SHUFFLED}),
        json.dumps({"model_type": "vit", "pad": None, "id2label": dict(SHUFFLED)}),
        repr(dict(SHUFFLED)).replace(", 1:", ",\n 1:"),
        f"classes = {list(LABELS)!r}\n",
    ],
)
def test_every_form_of_file_gives_the_same_labels(read, text):
    assert read(text) == LABELS


@pytest.mark.parametrize(
    "labels",
    [
        ("1 star", "2 stars", "3 stars"),
        ("30 km/h", "50 km/h", "stop"),
        ("0", "1", "2"),
        ("0-2", "3-9", "10-19"),
        ("1:1", "4:3", "16:9"),
        ("[PAD]", "a", "b"),
        ("class 0", "class 1"),
    ],
)
def test_numbers_that_belong_to_the_labels_stay(read, labels):
    assert read("\n".join(labels)) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 a\n1 b\n3 c", "class 2 has no label"),
        ("0 a\n1 b\n1 c", "class 1 is repeated"),
        ("background\n1 a\n2 b", "'background' is not"),
        ('["a",\n "b"', "neither JSON nor Python"),
        ('{"model_type": "vit"}', "id2label"),
        ("[]", "list of strings"),
    ],
)
def test_a_doubtful_file_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_arrays_and_dictionaries():
    column = np.array(LABELS)[:, None]
    assert checked_labels(column) == checked_labels(column.T) == checked_labels(dict(SHUFFLED)) == LABELS
    assert checked_labels(np.array([[7], [3]])) == (7, 3)
    with pytest.raises(UsageError, match="2 rows and 2 columns"):
        checked_labels(column.reshape(2, 2))


def ending_in(body):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
    classifier (float[1, 3] x) => (float[1, 3] y)
    <float half = {{0.5}}, float one = {{1}}, int64[1] first = {{0}}, int64[3] order = {{2, 0, 1}}, float zero = {{0}},
     float[3, 3] merging = {{1, 0, 0, 1, 0, 0, 0, 1, 0}}, float[3, 3] trained = {{1, -2, 0, 1, 0, 3, 0, 1, -1}},
     float step = {{0.00390625}}>
    {{ p = Softmax(x) n = Neg(x) q = Softmax(n) s = Sigmoid(x) {body} }}""")


@pytest.mark.parametrize(
    ("body", "holds_logits"),
    [
        ("t = Add(p, q) y = Mul(t, half)", False),
        ("t = Concat<axis=0>(p, q) y = ReduceMean(t, first)", False),
        ("y = Max(p, q)", False),
        ("y = Gather<axis=1>(p, order)", False),
        ("y = MatMul(p, merging)", False),
        ("r = Sub(one, s) a = Mul(s, p) b = Mul(r, q) y = Add(a, b)", False),
        ("e = Exp(n) t = Add(e, one) y = Reciprocal(t)", False),
        ("t = Tanh(x) u = Add(t, one) y = Mul(u, half)", False),
        ("y = Clip(x, zero, one)", False),
        ("c = Cast<to=2>(s) f = Cast<to=1>(c) y = Mul(f, step)", False),
        (
            "m = ReduceMax<keepdims=0>(x) c = Greater(m, one) y = If(c) <then_branch = a () => (float[1, 3] u)"
            " { u = Identity(p) }, else_branch = b () => (float[1, 3] v) { v = Softmax(s) }>",
            False,
        ),
        ("y = MatMul(s, trained)", True),
        ("y = Mul(x, s)", True),
        ("t = Add(p, q) y = Log(t)", True),
        ("y = Tanh(x)", True),
    ],
)
def test_only_logits_get_a_softmax(tmp_path, body, holds_logits):
    irbridge.convert(ending_in(body), tmp_path / "m.onnx", labels=["a", "b", "c"])
    scores = run_onnx(ending_in(body), {"x": X})["y"]
    expected = np.exp(scores) / np.exp(scores).sum() if holds_logits else scores
    np.testing.assert_allclose(run_onnx(tmp_path / "m.onnx", {"x": X})["y"], expected, rtol=1e-5)


def test_equal_labels_keep_their_own_entries_in_a_dictionary(tmp_path):
    labels, package = ("crane", "crane (2)", "crane"), tmp_path / "m.mlpackage"
    irbridge.convert(ending_in("y = Identity(p)"), tmp_path / "m.onnx", labels=labels)
    assert irbridge.load(tmp_path / "m.onnx").labels == labels
    report = irbridge.convert(tmp_path / "m.onnx", package, verify=True)
    assert irbridge.load(package).labels == ("crane", "crane (2)", "crane (2) (2)")
    assert coreml_runtime.run(package, {"x": X})["classLabel"] == "crane (2) (2)"
    assert [note.subject for note in report.notes if note.kind == "renamed"] == ["label 'crane'"]
    with pytest.raises(UnsupportedError, match="names several classes"):
        irbridge.convert(ending_in("y = Identity(p)"), package, labels=[4, 5, 4])
