"""Changes that leave a model well-formed protobuf, so that each reaches a rule: shapes, types, values and arity."""

from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

_INTEGERS = [-(2**63), -100, -2, -1, -1, 0, 0, 0, 1, 1, 2, 2, 3, 4, 7, 2**31, 2**63 - 1]
_FLOATS = [-1.0, 0.0, 0.5, 3.0, 1e30, float("inf"), float("nan")]
_TYPES = [np.float32, np.float16, np.float64, np.int8, np.uint8, np.int32, np.int64, np.uint64, np.bool_]
_LARGEST_CONSTANT = 4096


def conformance_models():
    """ONNX's own cases, if the package has them, with their small inputs as initializers."""
    for folder in sorted(Path(onnx.__file__).parent.glob("backend/test/data/node/*")):
        if "expanded" in folder.name or (folder / "model.onnx").stat().st_size > _LARGEST_CONSTANT:
            continue
        model = onnx.load(folder / "model.onnx")
        for index, declared in enumerate(model.graph.input):
            path = folder / f"test_data_set_0/input_{index}.pb"
            if index and declared.type.HasField("tensor_type") and path.stat().st_size < _LARGEST_CONSTANT:
                model.graph.initializer.append(onnx.load_tensor(path))
                model.graph.initializer[-1].name = declared.name
        yield model


def _changed_list(items, pool, rng):
    items, at = list(items), rng.randrange(len(items) or 1)
    items[at : at + 1] = rng.choice([[], [rng.choice(pool)], [rng.choice(pool)], [*items[at : at + 1], pool[0]]])
    return items if rng.random() < 0.85 else []


def _reshape_input(model, node, rng):
    shape = rng.choice(model.graph.input).type.tensor_type.shape
    sizes = _changed_list([dim.dim_param or dim.dim_value for dim in shape.dim], [1, 0, 2, 5, "n"], rng)
    del shape.dim[:]
    for size in sizes:
        shape.dim.add(**{"dim_param" if isinstance(size, str) else "dim_value": size})


def _retype_input(model, node, rng):
    rng.choice(model.graph.input).type.tensor_type.elem_type = rng.choice(TensorProto.DataType.values())


def _change_constant(model, node, rng):
    if not model.graph.initializer:
        return
    tensor = rng.choice(model.graph.initializer)
    array, choice = numpy_helper.to_array(tensor).copy(), rng.randrange(4)
    if choice == 0 or array.dtype.kind not in "biuf":
        model.graph.initializer.remove(tensor)
        if tensor.name not in [declared.name for declared in model.graph.input]:
            model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, array.shape))
        return
    with np.errstate(all="ignore"):
        if choice == 1:
            array = np.resize(array, _changed_list(array.shape, [1, 0, 2, 5], rng))
        elif choice == 2 or not array.size:
            array = array.astype(rng.choice(_TYPES))
        else:
            number = rng.choice(_FLOATS if array.dtype.kind == "f" else _INTEGERS)
            array.flat[rng.randrange(array.size)] = np.array(number).astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_attribute(model, node, rng):
    known = {attribute.name: attribute.type for attribute in node.attribute}
    if onnx.defs.has(node.op_type, node.domain):
        schema = onnx.defs.get_schema(node.op_type, node.domain)
        known |= {name: int(attribute.type) for name, attribute in schema.attributes.items()}
    if not known:
        return
    name = rng.choice(sorted(known))
    attribute = next((a for a in node.attribute if a.name == name), None)
    if attribute and rng.random() < 0.15:
        return node.attribute.remove(attribute)
    attribute = attribute or node.attribute.add(name=name, type=known[name])
    if attribute.type == AttributeProto.INT:
        attribute.i = rng.choice(_INTEGERS)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = rng.choice(_FLOATS)
    elif attribute.type == AttributeProto.STRING:
        attribute.s = bytes(_changed_list(attribute.s, b"a.,->", rng))
    for field, pool in {"ints": _INTEGERS[::-1][2:], "floats": _FLOATS, "strings": [b"Tanh", b""]}.items():
        if attribute.type == AttributeProto.AttributeType.Value(field.upper()):
            getattr(attribute, field)[:] = _changed_list(getattr(attribute, field), pool[::-1], rng)


def _rewire(model, node, rng):
    if rng.random() < 0.8:
        node.input[:] = _changed_list(node.input, [*node.input, ""], rng)
    else:
        node.output[:] = _changed_list(node.output, ["extra", ""], rng)


def _change_opset(model, node, rng):
    rng.choice(model.opset_import).version = rng.randint(1, 25)


_CHANGES = [*[_reshape_input, _change_constant, _change_attribute] * 3, _retype_input, _rewire, _change_opset]


def mutate_node(seed, rng):
    model = onnx.ModelProto.FromString(seed)
    if model.graph.input and model.graph.node:
        for _ in range(rng.choice([1, 1, 2, 3])):
            rng.choice(_CHANGES)(model, rng.choice(model.graph.node), rng)
    for output in model.graph.output:
        output.ClearField("type")
    return model.SerializeToString()
