"""Outside software runs both sides: ONNX Runtime the quantised source, and Arm's reference model the integer graph."""

import numpy as np
import onnxruntime

import irbridge
from tests.support import tosa_reference


def on_onnx_runtime(path, feeds):
    """Unoptimised, since its fused kernels round and saturate in their own ways."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def on_reference_model(path, feeds):
    signed = {name: x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for name, x in feeds.items()}
    return list(tosa_reference.run(path, signed).values())


def islands(report):
    return [f"{note.subject}: {note.detail}" for note in report.notes if note.kind == "float_island"]


def float_tensors(path):
    return [tensor["name"] for tensor in tosa_reference.main_block(path)["tensors"] if "F" in tensor["type"]]


def steps_apart(got, want):
    return np.abs(got.view(want.dtype).astype(np.int64) - want)


def assert_within_one_step(model, feeds, folder):
    """And all in integers. Returns the TOSA file."""
    irbridge.save(model, folder / "m.onnx")
    report = irbridge.save(model, folder / "m.tosa")
    assert islands(report) == []
    assert float_tensors(folder / "m.tosa") == []
    expected = on_onnx_runtime(folder / "m.onnx", feeds)
    for index, (got, want) in enumerate(zip(on_reference_model(folder / "m.tosa", feeds), expected, strict=True)):
        assert got.shape == want.shape
        assert steps_apart(got, want).max() <= 1, f"output {index}"
        assert len(np.unique(want)) > 1
    return folder / "m.tosa"
