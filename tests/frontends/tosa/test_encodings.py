import io
import json
import re
import struct

import flatbuffers
import numpy as np
import pytest

import irbridge
from irbridge.formats.tosa import json_syntax, locations
from irbridge.formats.tosa.binary_writer import write_binary
from irbridge.formats.tosa.json_writer import write_json
from irbridge.formats.tosa.records import Block, Operator, Region, TensorRecord
from irbridge.formats.tosa.schema_v1 import V1
from irbridge.ir import dtypes
from irbridge.ir.tensors import ArrayTensor, FileTensor
from tests.frontends.tosa import samples
from tests.frontends.tosa.graphs import assert_same, compiled, evaluate, graph, write
from tests.support import tosa_reference

RELAXED = r"""// A comment, with a ] in it.
{ version: {_major: 1, _minor: 0x0, _patch: "0", _draft: false,}, /* another
  one */ regions: [{ name: 'main', blocks: [{ name: "main",
    inputs: ["caf\xC3\xA9 ]"], outputs: ["\u00e9\ud83d\ude00\"",],
    operators: [
      {op: CONST, outputs: ["c"], location: null},
      {attribute: {}, attribute_type: "AddAttribute", op: 15, inputs: ["café ]", "c"], outputs: ["é😀\""]},
    ],
    tensors: [{name: "café ]", shape: [2], type: 5}, {name: "é😀\"", shape: [+2], type: "INT32"},
      {name: "c", shape: [2], type: INT32, data: [0x10, 0, 0, 0, /* high */ 255, 255, 255, 255,]}],
  }]}],
}"""
WEIGHT = np.arange(1001, dtype=np.int32) - 500


def test_the_schema_is_arms():
    text = re.sub(r"//.*", "", (tosa_reference.BIN / "tosa.fbs").read_text())
    bodies = dict(re.findall(r"(?:enum|union|table) (\w+)[^{;]*\{([^}]*)\}", text))
    for mine in ("Op", "DType", "ResizeMode", "NanPropagationMode", "RoundingMode"):
        assert tuple(re.findall(r"[A-Z]\w*", bodies[mine]))[: len(V1.enums[mine])] == V1.enums[mine]
    for tag, table in zip(V1.enums["AttributeType"][1:], re.findall(r"\w+", bodies["Attribute"])):
        assert (tag, list(V1.tables[tag])) == (table, re.findall(r"(\w+) *:[^;]*;", bodies[table]))


def test_relaxed_json_means_what_flatc_makes_of_it(tmp_path):
    path = tmp_path / "relaxed.json"
    path.write_text(RELAXED, encoding="utf-8")
    for source in (path, compiled(path)):
        results = irbridge.run(irbridge.load(source), {"café ]": np.array([1, 1], np.int32)})
        assert {name: y.tolist() for name, y in results.items()} == {'é😀"': [17, 0]}


def test_special_floats():
    assert str(json_syntax.parse("[nan, inf, -inf, 1e2, -0x1.8p1, 010]")) == "[nan, inf, -inf, 100.0, -3.0, 10]"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("_major: 1,", "_major 1,", "line 2, column 20: expected ':', but found '1'"),
        ("high */", "high", "line 10, column 66: a comment is never closed"),
        ("'main'", "'main", "line 3, column 28: a string is never closed"),
        ("op: 15", "op: 15, op: 15", "line 7, column 67: the key 'op' is repeated"),
        ("op: 15", "op: ADDITION", "line 7, column 59: 'op' must be a name or number of the enum Op"),
        ("attribute: {}", "attribute: {axis: 1}", "line 7, column 26: AddAttribute has no field 'axis'"),
        ("0x10", "256", "line 10, column 50: 'data' must be a list whose items are each a whole number from 0 to 255"),
        ("[+2]", "[" * 40, "nested beyond the limit"),
        ("}]}],\n}", "", "but the text ends"),
    ],
)
def test_json_errors_give_the_place(old, new, message, tmp_path):
    path = tmp_path / "broken.json"
    path.write_text(RELAXED.replace(old, new), encoding="utf-8")
    with pytest.raises(irbridge.InvalidModelError, match=re.escape(message)):
        irbridge.load(path, source_format="tosa")


@pytest.mark.parametrize("separator", [",", ",\n      ", " , "])
def test_a_long_byte_list(separator):
    data = np.random.default_rng(0).bytes(200_000)
    text = separator.join(map(str, data))
    assert json_syntax.parse(f"[ {text} ]") == json_syntax.parse(f"[{text}, ]") == data


@pytest.mark.parametrize("odd", ["256", "1000", "-1", "1.5", "0x1F", "7 /* seven */"])
def test_a_long_list_with_an_item_that_is_no_plain_byte(odd):
    assert json_syntax.parse(f"[{'1, ' * 300}{odd}]") == [1] * 300 + json_syntax.parse(f"[{odd}]")


@pytest.mark.parametrize("odd", ["1 2", ",", "1,,2", "1 2,,3"])
def test_a_long_list_with_a_wrong_comma(odd):
    with pytest.raises(irbridge.InvalidModelError, match="line 1"):
        json_syntax.parse(f"[{'1, ' * 300}{odd}]")


def regions():
    """x + w + w, with the same Tensor behind two names."""
    data, shape = ArrayTensor(WEIGHT), WEIGHT.shape
    tensors = {name: TensorRecord(name, shape, dtypes.INT32, data if name in "vw" else None) for name in "xvwyz"}
    operators = [Operator("CONST", [], [name]) for name in "vw"]
    operators += [Operator("ADD", ["x", "v"], ["y"], {}, "first"), Operator("ADD", ["y", "w"], ["z"])]
    return [Region("main", [Block("main", operators, tensors, {}, ["x"], ["z"])])]


def encoded(encode, **options):
    file = io.BytesIO()
    encode(regions(), file, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "encode", "options"),
    [("a.tosa", write_binary, {}), ("a.tosa", write_binary, {"inline_limit": 0}), ("a.json", write_json, {})],
)
def test_what_the_encoders_write(name, encode, options, tmp_path):
    path, feeds = tmp_path / name, {"x": np.ones(1001, np.int32)}
    path.write_bytes(encoded(encode, **options))
    assert_same(list(tosa_reference.run(path, feeds).values()), [1 + 2 * WEIGHT])
    assert_same(evaluate(path, feeds), [1 + 2 * WEIGHT])
    assert [node.origin.name for node in irbridge.load(path).graph.nodes] == ["first", "z"]


@pytest.mark.parametrize("options", [{}, {"inline_limit": 0}])
def test_data_is_stored_once_aligned_and_read_lazily(options, tmp_path):
    content = encoded(write_binary, **options)
    assert content.count(WEIGHT.tobytes()) == 1
    assert content.index(WEIGHT.tobytes()) % 8 == 0
    (tmp_path / "a.tosa").write_bytes(content)
    (tensor,) = {x.const for x in irbridge.load(tmp_path / "a.tosa").graph.constants()}
    assert isinstance(tensor, FileTensor)


def test_data_beyond_4_gib(tmp_path):
    content, far = encoded(write_binary, inline_limit=0), 5 << 30
    near = content.index(WEIGHT.tobytes())
    with open(tmp_path / "sparse.tosa", "wb") as file:
        file.write(content[:near].replace(struct.pack("<Q", near), struct.pack("<Q", far)))
        file.seek(far)
        file.write(WEIGHT.tobytes())
    assert_same(evaluate(tmp_path / "sparse.tosa", {"x": np.zeros(1001, np.int32)}), [2 * WEIGHT])


def test_written_json_is_strict():
    assert json.loads(encoded(write_json))["version"] == {"_major": 1, "_minor": 0, "_patch": 0, "_draft": False}


@pytest.mark.parametrize("name", ["", "/conv/Conv", "two\nlines", 'irbridge.boundary={"version":9}'])
@pytest.mark.parametrize("record", [None, '{"version":1}'])
def test_a_name_cannot_pass_for_the_boundary_record(name, record):
    assert locations.decode(locations.encode(name, record)) == (name, record or "")


def test_every_truncation_is_refused(tmp_path):
    content = compiled(write(tmp_path, graph(*samples.accumulator()))).read_bytes()
    for length in range(len(content.rstrip(b"\0"))):
        with pytest.raises(irbridge.InvalidModelError):
            irbridge.load(content[:length], source_format="tosa")


def test_shared_offsets_cannot_multiply_the_work():
    """A thousand regions of a thousand blocks of a thousand operators, in 12 kB."""
    builder = flatbuffers.Builder()
    builder.StartObject(0)
    table = builder.EndObject()
    for _ in range(3):
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(table)
        children = builder.EndVector()
        builder.StartObject(2)
        builder.PrependUOffsetTRelativeSlot(1, children, 0)
        table = builder.EndObject()
    builder.Finish(table, b"TOSA")
    with pytest.raises(irbridge.InvalidModelError, match="again and again"):
        irbridge.load(bytes(builder.Output()))
