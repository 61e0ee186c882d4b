"""Small models for the Core ML writer, and the comparison of what it writes with ONNX Runtime."""

import numpy as np
import onnx

import irbridge
from tests.support import coreml_runtime
from tests.support.graphs import as_model
from tests.support.onnx_runtime import run_onnx


def noise(*shape, dtype=np.float32, low=-2, high=2):
    rng = np.random.default_rng([len(shape), *shape])
    return (rng.uniform(low, high, shape) if np.dtype(dtype).kind == "f" else rng.integers(low, high, shape)).astype(
        dtype
    )


def onnx_model(inputs, body, opset=21, **constants):
    """From ONNX's text syntax. Every name in the body that starts with `y` is an output."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g ({inputs}) => () {{ {body} }}')
    graph = model.graph
    graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    graph.output.extend(onnx.ValueInfoProto(name=y) for node in graph.node for y in node.output if y.startswith("y"))
    return onnx.shape_inference.infer_shapes(model)


def feeds_for(model, sizes):
    feeds = {}
    for declared in model.graph.input:
        tensor = declared.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        low, high = (0, 2) if dtype == np.bool_ else (-2, 2)
        feeds[declared.name] = np.flip(noise(len(feeds) + 1, *shape, dtype=dtype, low=low, high=high), 0)[0, ...].copy()
    return feeds


def assert_same(got, want):
    got, want = np.asarray(got), np.atleast_1d(want)
    assert got.shape == want.shape
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
    else:
        tolerance = 1e-2 if want.dtype.itemsize == 2 else 1e-4
        np.testing.assert_allclose(got, want.astype(np.float64), rtol=tolerance, atol=tolerance / 4)


def convert_and_compare(model, folder, *runs, **options):
    """Each run has sizes for the named dimensions, and arrays for any inputs that are not to be noise."""
    path = folder / "m.mlpackage"
    irbridge.convert(model, path, **options)
    for run in runs or [{}]:
        feeds = feeds_for(model, run) | {name: x for name, x in run.items() if isinstance(x, np.ndarray)}
        for got, want in zip(coreml_runtime.run(path, feeds).values(), run_onnx(model, feeds).values(), strict=True):
            assert_same(got, want)
    return path


def save_graph(b, outputs, path, **options):
    return irbridge.save(as_model(b.finish(outputs)), path, **options)
