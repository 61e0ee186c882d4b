"""Small Core ML programs made by coremltools, and the values that its own inference gives them."""

import contextlib
import io
import logging

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, Program, get_new_symbol, types

logging.getLogger("coremltools").setLevel(logging.ERROR)


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def ints(values):
    return np.array(values, np.int32)


def _results(built):
    return list(built) if isinstance(built, list | tuple) else [built]


def convert(program, ios=18, **options):
    target = getattr(ct.target, f"iOS{ios}")
    options = {"pass_pipeline": ct.PassPipeline.EMPTY, "compute_precision": ct.precision.FLOAT32} | options
    with contextlib.redirect_stderr(io.StringIO()):
        return ct.convert(program, minimum_deployment_target=target, skip_model_load=True, **options)


def make_model(build, arrays, ios=18, flexible=(), **options):
    """An MLModel with inputs x0, x1, ... and outputs y0, y1, ... `flexible` are axes of x0."""
    specs = {}
    for index, array in enumerate(arrays):
        shape = [get_new_symbol() if index == 0 and axis in flexible else n for axis, n in enumerate(array.shape)]
        specs[f"x{index}"] = mb.placeholder(tuple(shape), types.numpy_type_to_builtin_type(array.dtype))
    with Function(specs, opset_version=getattr(ct.target, f"iOS{ios}")) as function:
        results = _results(build(*function.inputs.values()))
        results = [
            mb.cast(x=y, dtype="int32") if types.is_int(y.dtype) or types.is_bool(y.dtype) else y for y in results
        ]
        function.set_outputs([mb.identity(x=y, name=f"y{index}") for index, y in enumerate(results)])
    program = Program()
    program.add_function("main", function)
    return convert(program, ios, **options)


def inferred(build, arrays, ios=18):
    """What coremltools computes when the inputs are constants."""
    with Function({}, opset_version=getattr(ct.target, f"iOS{ios}")):
        results = _results(build(*(mb.const(val=array.copy()) for array in arrays)))
        return [y.op.materialized_val_inference() if y.val is None else y.val for y in results]


def feeds_of(arrays):
    return {f"x{index}": array for index, array in enumerate(arrays)}


def assert_close(got, expected, tolerance=1e-4):
    got = list(got.values())
    assert [y.shape for y in got] == [np.shape(y) for y in expected]
    for ours, theirs in zip(got, expected):
        np.testing.assert_allclose(ours.astype(float), np.asarray(theirs, float), rtol=tolerance, atol=tolerance)


def text_program(inputs, body, outputs="y", opset="ios18"):
    return f"program(1.3)\n{{\nfunc main<{opset}>({inputs}) {{\n{body}\n}} -> ({outputs});\n}}".encode()
