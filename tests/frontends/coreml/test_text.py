"""MIL text: what is printed, what is parsed, and what is said about damaged text."""

import io
import re

import numpy as np
import pytest

import irbridge
from irbridge.formats.coreml import values
from irbridge.formats.coreml.parser import parse_text
from irbridge.formats.coreml.printer import write_text
from irbridge.formats.coreml.schema import spec
from tests.frontends.coreml.programs import floats, make_model, text_program
from tests.frontends.coreml.test_control_flow import running_sums

NEW = """program(1.3)
[buildInfo = dict<string, string>({{"made-by", "a test"}})]
{
    func main<ios18>(tensor<fp16, [2, 2]> x) {
            tensor<fp16, [2, 2]> w = const()[val = tensor<fp16, [2, 2]>([[0x1.8p+1, 0x0p+0], [-0x1p-24, -inf]])];
            tensor<fp16, [2, 2]> low = maximum(x = x, y = w)[name = string("a \\"name\\"")];
            tensor<fp16, [4, 2]> y = concat(axis = int32(0), interleave = bool(false), values = (low, w));
        } -> (y);
}"""
OLD = (
    re.sub(r"(?<![\w\"])(string|int32|bool)\b", r"tensor<\1, []>", NEW).replace("(1.3)", "(1.0)").replace("s18", "s16")
)
X = np.float16([[1, 2], [-3, 4]])
EXPECTED = [[3, 2], [-(2**-24), 4], [3, 0], [-(2**-24), -np.inf]]


def printed(model):
    write_text(file := io.BytesIO(), model)
    return file.getvalue().decode()


@pytest.mark.parametrize("text", [NEW, OLD], ids=["1.3", "1.0"])
def test_both_spellings_are_read_and_printed_back(text):
    assert irbridge.run(text.encode(), {"x": X})["y"].tolist() == EXPECTED
    assert printed(spec.Model(mlProgram=parse_text(text).program)) == text


def test_a_program_of_coremltools_is_the_same_message_after_printing():
    model = make_model(lambda x: running_sums(x, elem_shape=(2, 3)), [floats(4, 2, 3)]).get_spec()
    parsed = parse_text(printed(model)).program
    assert parsed.functions["main"] == model.mlProgram.functions["main"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(", ", ",").replace(" = ", "="),
        lambda text: text.replace("<", " < ").replace(";", "; // a comment; {"),
        lambda text: text.replace("\n{", "\n// exported\n{").replace("\n", " "),
        lambda text: text.replace("0x1.8p+1", "3").replace("-0x1p-24", "-6e-8"),
        lambda text: text.replace("maximum(", "maximum<ios17>(").replace("    ", "\t"),
    ],
    ids=["tight", "loose", "one line", "decimals", "tagged operation"],
)
def test_other_writers(change):
    assert irbridge.run(change(NEW).encode(), {"x": X})["y"].tolist() == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_bundle_saved_on_windows(tmp_path, encoding):
    (tmp_path / "model.mil").write_bytes(NEW.replace("\n", "\r\n").encode(encoding))
    assert irbridge.run(tmp_path, {"x": X})["y"].tolist() == EXPECTED


def test_strings_and_names_cannot_inject():
    model, hostile = spec.Model(mlProgram=parse_text(NEW).program), '")];\n} // \\" \r\x00\u2028é'
    operation = model.mlProgram.functions["main"].block_specializations["CoreML8"].operations[0]
    values.set_string(operation.attributes["name"], hostile)
    assert parse_text(text := printed(model)).program == model.mlProgram
    assert len(text.splitlines()) == len(NEW.splitlines())
    operation.outputs[0].name = "w = const(); fp32 v"
    with pytest.raises(irbridge.UnsupportedError, match="no name"):
        printed(model)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("y = w)", "y = w", r"line 6, column 60: expected ',' or '\)'"),
        ("int32(0)", "int32(0.5)", r"line 7, column 58: expected a value of type int32"),
        ("int32(0)", "int32(2147483648)", "a value of type int32"),
        (", -inf]", "]", "line 5.*rows of the literal differ"),
        ("[2, 2]>([", "[1, 4]>([", r"line 5.*shape \[2, 2\], but its type has \[1, 4\]"),
        ("x = x,", "y = x,", "'y' is given twice"),
        ("y = w)", "y = v)", "'v' is used, but not defined"),
        ("y = w)", "y = y)", "'y' is used, but not defined"),
        ("> low", "> w", "'w' is defined twice"),
        ("[4, 2]", "[5, 2]", r"node 'y' \(concat\).*declared float16\[5, 2\], but is float16\[4, 2\]"),
        ("axis = int32(0), ", "", "'axis' is missing"),
        ("(low, w)", "(" * 999, "nested beyond the limit"),
        ("fp16, [4", "fp17, [4", "'fp17' is no element type"),
        ("[2, 2]> x", "[99999999, 99999999]> x", "beyond the limit"),
        ("        } -> (y);\n}", "} -> (y); } }", "goes on after the end"),
    ],
)
def test_errors_give_the_place_and_the_cause(old, new, message):
    with pytest.raises(irbridge.InvalidModelError, match=message):
        irbridge.load(NEW.replace(old, new).encode())


def test_every_cut_is_refused_as_one():
    for length in range(len("program(1"), len(NEW)):
        with pytest.raises(irbridge.InvalidModelError, match="breaks off"):
            irbridge.load(NEW[:length].encode())


def test_text_from_a_web_page_is_described_and_refused_with_each_cause():
    weights = 'BLOBFILE(path = string("@model_path/weights/w.bin"), offset = uint64(64))'
    text = re.sub(r"\[\[0x1.8.*inf\]\]", weights, NEW)
    damaged = (
        re.sub(r"<[^>]*>", "", text[: text.index("interleave")]).replace("\n{", " // exported {").replace("\n", " ")
    )
    summary = irbridge.inspect(damaged.encode()).to_dict()
    assert summary["operators"] == {"const": 1, "maximum": 1}
    assert len(summary["inputs"]) == 1
    with pytest.raises(irbridge.InvalidModelError, match=r"(?s)stripped.*statement 3, 'y'.*'weights/w.bin' is missing"):
        irbridge.load(damaged.encode())


def test_nested_loops_that_change_sizes_are_refused_before_they_multiply():
    body = "tensor<fp32, [?]> y = concat(axis = int32(0), values = (v, v));"
    for _ in range(24):
        start = "while_loop(loop_vars = tensor<fp32, [1]>([1])) (tensor<fp32, [?]> v) {} -> (p)"
        body = f"tensor<fp32, [?]> y = {start} (tensor<fp32, [?]> v) {{ {body} }} -> (y);"
    with pytest.raises(irbridge.InvalidModelError, match="nested beyond the limit"):
        irbridge.load(text_program("bool p", body))
