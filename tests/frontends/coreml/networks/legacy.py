"""Small NeuralNetwork models, made by coremltools' builder and converter."""

import contextlib
import io

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, Program, get_new_symbol, types
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder

import irbridge
from irbridge.ir.validator import validate


def network(inputs, outputs=("y",), rank_5=False, **options):
    """`inputs` maps names to example arrays."""
    features = [(name, datatypes.Array(*x.shape)) for name, x in inputs.items()], [(name, None) for name in outputs]
    return NeuralNetworkBuilder(*features, disable_rank5_shape_mapping=not rank_5, use_float_arraytype=True, **options)


def inside(message):
    return NeuralNetworkBuilder(nn_spec=message, disable_rank5_shape_mapping=True)


def run(spec, feeds, **options):
    model = irbridge.load(spec.SerializeToString(), source_format="coreml", **options)
    validate(model.graph)
    return irbridge.run(model, feeds)


def check(builder, feeds, *expected, tolerance=1e-4, **options):
    results = run(builder.spec, feeds, **options)
    for got, wanted in zip(results.values(), expected, strict=True):
        assert got.shape == np.shape(wanted)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def converted(build, arrays, flexible=()):
    """The specification that coremltools writes for a MIL function of x0, x1, ... `flexible` are axes of x0."""
    specs = {}
    for index, array in enumerate(arrays):
        shape = [get_new_symbol() if index == 0 and axis in flexible else n for axis, n in enumerate(array.shape)]
        specs[f"x{index}"] = mb.placeholder(tuple(shape), types.numpy_type_to_builtin_type(array.dtype))
    with Function(specs) as function:
        results = build(*function.inputs.values())
        results = results if isinstance(results, list | tuple) else [results]
        function.set_outputs([mb.identity(x=y, name=f"y{index}") for index, y in enumerate(results)])
    program = Program()
    program.add_function("main", function)
    with contextlib.redirect_stderr(io.StringIO()):
        model = ct.convert(
            program, convert_to="neuralnetwork", skip_model_load=True, pass_pipeline=ct.PassPipeline.EMPTY
        )
    return model.get_spec()
