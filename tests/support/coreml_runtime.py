"""Checks and evaluates a Core ML package without Core ML, and without irbridge.

coremltools loads the package and checks its types. Each operation is then built anew over constants, so that
coremltools' own value inference gives its results. `coreml_kernels` has the operators for which it gives none.
"""

import logging
from collections import Counter
from copy import deepcopy
from pathlib import Path

import numpy as np
from coremltools.converters.mil.mil.ops.defs.iOS15 import reduction

logging.getLogger("coremltools").setLevel(logging.ERROR)

import coremltools as ct  # noqa: E402
from coremltools.converters.mil import Builder as mb  # noqa: E402
from coremltools.converters.mil.frontend.milproto.load import load as load_program  # noqa: E402
from coremltools.converters.mil.mil import Function, types  # noqa: E402

from tests.support.coreml_kernels import KERNELS  # noqa: E402

ARRAY_TYPES = {65552: np.float16, 65568: np.float32, 131080: np.int8, 131104: np.int32}


def specification(path):
    return ct.utils.load_spec(str(path))


def main_block(path, name="main"):
    function = specification(path).mlProgram.functions[name]
    return function.block_specializations[function.opset]


def operations(block):
    for operation in block.operations:
        yield operation
        for nested in operation.blocks:
            yield from operations(nested)


def operator_counts(path):
    """Without `const`."""
    return Counter(operation.type for operation in operations(main_block(path)) if operation.type != "const")


def _described(description, name):
    return next((function for function in description.functions if function.name == name), description)


def load(path, name="main"):
    """The type-checked function."""
    spec = specification(path)
    program = load_program(spec, spec.specificationVersion, str(Path(path) / "Data/com.apple.CoreML/weights"))
    program._check_early_error_out_for_invalid_program()
    function, described = program.functions[name], _described(spec.description, name)
    assert [x.name for x in (*described.input, *described.state)] == list(function.inputs)
    assert [y.name for y in described.output] == [y.name for y in function.outputs]
    _check_that_no_default_is_left_out(main_block(path, name), function)
    return function


def _check_that_no_default_is_left_out(block, loaded):
    """coremltools fills in optional parameters as it loads. Core ML does not."""
    stored = {operation.attributes["name"].immediateValue.tensor.strings.values[0]: operation
              for operation in operations(block)}  # fmt: skip
    for op in loaded.operations:
        if op.name in stored and not op.op_type.startswith("const"):
            assert {key for key in op.inputs if key[0] != "_"} == set(stored[op.name].inputs), op
        for nested in op.blocks:
            _check_that_no_default_is_left_out(block, nested)


def admits(array, shape):
    """Whether an `ArrayFeatureType` takes this shape."""
    if ranges := array.shapeRange.sizeRanges:
        return len(ranges) == len(shape) and all(r.lowerBound <= n <= r.upperBound for r, n in zip(ranges, shape))
    return list(shape) in [list(array.shape), *(list(choice.shape) for choice in array.enumeratedShapes.shapes)]


def run(path, feeds, state=None, name="main"):
    """The outputs by name, in order. Feeds go by name if the names are the same, else by position.

    `state` is a dictionary that is kept between calls. It starts empty.
    """
    description, function = _described(specification(path).description, name), load(path, name)
    names, state = [feature.name for feature in description.input], {} if state is None else state
    feeds = feeds if set(names) == set(feeds) else dict(zip(names, feeds.values(), strict=True))
    values = {}
    for feature in description.input:
        variable = function.inputs[feature.name]
        values[variable] = x = np.atleast_1d(feeds[feature.name]).astype(types.nptype_from_builtin(variable.dtype))
        if feature.type.HasField("multiArrayType"):
            assert admits(feature.type.multiArrayType, x.shape)
            assert x.dtype == ARRAY_TYPES[feature.type.multiArrayType.dataType]
    for feature in description.state:
        values[function.inputs[feature.name]] = state.get(
            feature.name, np.zeros(feature.type.stateType.arrayType.shape, np.float16)
        )
    with np.errstate(all="ignore"):
        results = _run_block(function, values, function.opset_version)
    state.update({feature.name: values[function.inputs[feature.name]] for feature in description.state})
    for feature, y in zip(description.output, results):
        if feature.type.HasField("multiArrayType"):
            array = feature.type.multiArrayType
            assert y.dtype == ARRAY_TYPES[array.dataType] and (not array.shape or admits(array, y.shape))
    return {feature.name: y for feature, y in zip(description.output, results)}


def _run_block(block, values, opset):
    for op in block.operations:
        values.update(zip(op.outputs, _results(op, values, opset), strict=True))
    return [values[y] for y in block.outputs]


def _results(op, values, opset):
    match op.op_type:
        case "const":
            return [op.outputs[0].val]
        case "read_state":
            return [values[op.input]]
        case "coreml_update_state":
            values[op.state] = values[op.value]
            return [values[op.value]]
        case "classify":  # The best label, and the probabilities in the order of the labels.
            scores = values[op.probabilities].ravel()
            return [np.asarray(op.classes.val)[scores.argmax()], scores]
        case "cond":
            return _run_block(op.blocks[0 if values[op.pred] else 1], values, opset)
        case "while_loop":
            return _loop(*op.blocks, [values[x] for x in op.loop_vars], values, opset)
    arguments = {
        key: [values[x] for x in bound] if isinstance(bound, list | tuple) else values[bound]
        for key, bound in op.inputs.items()
    }
    return _evaluate(op, arguments, opset)


def _loop(condition, body, carried, values, opset):
    while True:
        values.update(zip(condition.inputs, carried))
        if not _run_block(condition, values, opset)[0]:
            return carried
        values.update(zip(body.inputs, carried))
        carried = _run_block(body, values, opset)


def _evaluate(op, arguments, opset):
    with Function({}, opset_version=opset):
        outputs = getattr(mb, op.op_type)(**deepcopy(arguments))  # Some type rules write into their arguments.
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    if op.op_type in KERNELS:
        results = KERNELS[op.op_type](outputs[0].shape, **arguments)
    elif hasattr(op, "materialized_val_inference"):
        results = outputs[0].op.materialized_val_inference()
    else:
        results = tuple(y.val for y in outputs)
    results = results if isinstance(results, tuple) else (results,)
    for result, y in zip(results, outputs, strict=True):
        assert result is not None and np.shape(result) == tuple(y.shape), op
    return [np.asarray(result).astype(types.nptype_from_builtin(y.dtype))[()] for result, y in zip(results, outputs)]


def _with_plain_truths(get_operator):
    return lambda self: (
        lambda x, axis=None, **given: get_operator(self)(x, axis=axis, **{k: bool(v) for k, v in given.items()})
    )


# coremltools 9.0 passes NumPy's bool as `keepdims`, which NumPy refuses from 2.3 on.
for _kind in vars(reduction).values():
    if isinstance(_kind, type) and "get_operator" in vars(_kind):
        _kind.get_operator = _with_plain_truths(_kind.get_operator)
