"""TOSA graphs written out as flatc's JSON, without irbridge's encoders."""

import json

import numpy as np

import irbridge
from irbridge.formats.tosa.schema_v1 import ATTRIBUTE_TABLES
from tests.support import tosa_reference
from tests.support.tosa_reference import NUMPY_TYPES

TYPES = NUMPY_TYPES | {"UINT8": np.uint8, "UINT16": np.uint16, "INT64": np.int64, "SHAPE": np.int64}
PROPAGATE = {"nan_mode": "PROPAGATE"}


def raw(values, type):
    array = np.array(values).astype(TYPES[type]).reshape(-1)
    if type == "INT4":
        nibbles = [int(value) & 15 for value in array] + [0]
        return [low | high << 4 for low, high in zip(nibbles[0::2], nibbles[1::2])]
    if type == "INT48":
        return [byte for value in array for byte in int(value).to_bytes(6, "little", signed=True)]
    return list(array.tobytes())


def random(shape, type, seed=0):
    rng = np.random.default_rng(seed)
    if type == "BOOL":
        return rng.random(shape) < 0.5
    if "INT" not in type:
        return rng.normal(size=shape).astype(TYPES[type])
    half = {"4": 7, "8": 128, "16": 32768}.get(type.partition("INT")[2], 1 << 20)
    return rng.integers(-half, half, shape).astype(TYPES[type])


class Block:
    """`tables` names the attribute table of each operator. Without it they are those of 1.0."""

    def __init__(self, name="main", tables=None):
        self.fields = {"name": name, "operators": [], "tensors": [], "inputs": [], "outputs": []}
        self.tables, self.feeds, self.count = tables, {}, 0

    def new_name(self):
        self.count += 1
        return f"{self.fields['name']}{self.count}"

    def tensor(self, type, shape, name=None, **more):
        self.fields["tensors"].append({"name": name or self.new_name(), "shape": list(shape), "type": type, **more})
        return self.fields["tensors"][-1]["name"]

    def input(self, type, shape, values=None):
        name = self.tensor(type, shape)
        self.fields["inputs"].append(name)
        self.feeds[name] = random(shape, type, self.count) if values is None else np.array(values, TYPES[type])
        return name

    def variable(self, name, type, values):
        return self.tensor(type, np.shape(values), name, data=raw(values, type), variable=True, variable_name=name)

    def const(self, type, values):
        return self.emit("CONST", [], [self.tensor(type, np.shape(values), data=raw(values, type))])

    def shape(self, values, op="CONST_SHAPE", inputs=(), **attributes):
        """The result of another operator than CONST_SHAPE is given by its length."""
        data = {"rank": values} if inputs else {"rank": len(values), "data": raw(values, "SHAPE")}
        self.fields.setdefault("shapes", []).append({"name": self.new_name(), **data})
        return self.emit(op, inputs, [self.fields["shapes"][-1]["name"]], **attributes)

    def emit(self, op, inputs, outputs, tag=None, **attributes):
        operator = {"op": op, "inputs": list(inputs), "outputs": outputs}
        if self.tables is None or attributes:
            operator |= {"attribute_type": tag or (self.tables or ATTRIBUTE_TABLES)[op], "attribute": attributes}
        self.fields["operators"].append(operator)
        return outputs[0] if len(outputs) == 1 else outputs

    def op(self, op, inputs, type, result_shape, **attributes):
        return self.emit(op, inputs, [self.tensor(type, result_shape)], **attributes)

    def returning(self, *outputs):
        self.fields["outputs"] = list(outputs)
        return self


def graph(*blocks, version=(1, 0, 0, False)):
    stamp = dict(zip(("_major", "_minor", "_patch", "_draft"), version))
    return {"version": stamp, "regions": [{"name": block.fields["name"], "blocks": [block.fields]} for block in blocks]}


def write(folder, content, name="graph.json"):
    path = folder / name
    path.write_text(json.dumps(content))
    return path


def evaluate(path, feeds):
    return list(irbridge.run(irbridge.load(path), feeds).values())


def assert_same(got, expected, tolerance=1e-5):
    assert len(got) == len(expected) > 0
    for mine, theirs in zip(got, expected):
        assert mine.shape == theirs.shape
        if theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(mine, theirs)
        else:
            np.testing.assert_allclose(mine.astype(float), theirs.astype(float), rtol=tolerance, atol=tolerance)


def on_reference_model(folder, *blocks, **options):
    path = write(folder, graph(*blocks, **options), "reference.json")
    return list(tosa_reference.run(path, blocks[0].feeds, strict=False).values())


def fbs_text(schema):
    """A schema as flatc reads it, to compile the JSON of versions whose own schema is not installed."""
    kinds = {"bytes": "[ubyte]", "real": "[ubyte]", "flag": "bool", "union": "Attribute"}
    lines = ['file_identifier "TOSA"; file_extension "tosa";']
    lines += [f"enum {name}:uint {{{','.join(v)}}}" for name, v in schema.enums.items() if name != "AttributeType"]
    lines.append(f"union Attribute {{{','.join(dict.fromkeys(schema.enums['AttributeType'][1:]))}}}")
    for name, fields in schema.tables.items():
        lines.append(f"table {name} {{")
        for field in (field for field in fields.values() if field.kind != "AttributeType"):
            kind = f"[{field.kind}]" if field.is_vector else kinds.get(field.kind, field.kind)
            lines.append(f"{field.name}:{kind}{f'={int(field.default)}' if name == 'Version' else ''};")
        lines.append("}")
    return "\n".join([*lines, "root_type Graph;"])


def compiled(path, schema=None):
    if schema is None:
        return tosa_reference.compile_json(path, path.parent)
    path.with_suffix(".fbs").write_text(fbs_text(schema))
    tosa_reference.tool("flatc", "--binary", "-o", path.parent, path.with_suffix(".fbs"), path)
    return path.with_suffix(".tosa")
