"""Making small ONNX models, and running ONNX files on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

DEFAULT_SESSION = {}
# On x86 without VNNI, this keeps a source's products of uint8 and int8 from saturating.
UNSIGNED_WEIGHTS = {"session.x64quantprecision": "1"}


def run_onnx(model, feeds, settings=None):
    """The outputs by name. `model` is a path or a ModelProto. Without session `settings`, the optimiser is off."""
    options = ort.SessionOptions()
    if settings is None:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for key, value in (settings or {}).items():
        options.add_session_config_entry(key, value)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))


def make_model(nodes, inputs, outputs, constants=None, opset=20, domains=()):
    """`inputs` maps names to example arrays or to (NumPy type, shape). `outputs` are names, typed by inference."""

    def declared(name, given):
        dtype, shape = (given.dtype, given.shape) if isinstance(given, np.ndarray) else given
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declared(name, given) for name, given in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=imports, ir_version=10))
