import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb

import irbridge
from tests.frontends.coreml.networks.legacy import network
from tests.frontends.coreml.programs import floats, make_model
from tests.support import tosa_reference
from tests.support.onnx_runtime import run_onnx

X = floats(30, 7)
FEEDS = {"x0": X, "iou": np.array(0.2), "least": np.array(0.6)}
LABELS = ["ant", "bee", "cat"]


def heads(x):
    return mb.split(x=mb.sigmoid(x=x), split_sizes=[3, 4], axis=1)


def survivors(feeds, per_class=True):
    scores, boxes = np.split(1 / (1 + np.exp(-feeds["x0"])), [3], 1)
    low, high, kept = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2, []

    def suppresses(i, j):
        shared = np.maximum(np.minimum(high[i], high[j]) - np.maximum(low[i], low[j]), 0).prod()
        compete = not per_class or scores[i].argmax() == scores[j].argmax()
        return compete and shared / (boxes[i, 2:].prod() + boxes[j, 2:].prod() - shared) > feeds["iou"]

    for i in np.argsort(-scores.max(1)):
        if scores[i].max() >= feeds["least"] and not any(suppresses(i, j) for j in kept):
            kept.append(i)
    return scores[kept], boxes[kept]


@pytest.fixture(scope="module")
def program():
    return make_model(heads, [X], ios=16).get_spec()


def pipeline_of(*stages):
    whole = ct.proto.Model_pb2.Model(specificationVersion=7)
    whole.pipeline.models.extend(stages)
    whole.description.input.extend(stages[0].description.input)
    whole.description.output.extend(stages[-1].description.output)
    return whole


def detector(program, rows=(0, -1), per_class=True):
    """As the exporters of YOLO write it."""
    stage = ct.proto.Model_pb2.Model(specificationVersion=5)
    p, described = stage.nonMaximumSuppression, stage.description
    p.pickTop.perClass, p.iouThreshold, p.confidenceThreshold = per_class, 0.45, 0.25
    p.stringClassLabels.vector.extend(LABELS)
    p.confidenceInputFeatureName, p.coordinatesInputFeatureName = "y0", "y1"
    p.iouThresholdInputFeatureName, p.confidenceThresholdInputFeatureName = "iou", "least"
    p.confidenceOutputFeatureName, p.coordinatesOutputFeatureName = "confidence", "coordinates"
    described.input.extend(program.description.output)
    for name, columns in (("confidence", 3), ("coordinates", 4)):
        array = described.output.add(name=name).type.multiArrayType
        array.dataType = array.FLOAT32
        array.shapeRange.sizeRanges.add(lowerBound=rows[0], upperBound=rows[1])
        array.shapeRange.sizeRanges.add(lowerBound=columns, upperBound=columns)
    whole = pipeline_of(program, stage)
    for name in ("iou", "least"):
        whole.description.input.add(name=name).type.doubleType.SetInParent()
    whole.description.input[1].type.isOptional = True
    return whole.SerializeToString()


def assert_rows(results, expected, rows):
    for got, wanted in zip(results.values(), expected):
        wanted = wanted[:rows]
        np.testing.assert_allclose(got, np.pad(wanted, ((0, rows - len(wanted)), (0, 0))), atol=1e-5)


@pytest.mark.parametrize(("rows", "per_class"), [((0, -1), True), ((0, -1), False), ((2, 3), True), ((25, 25), True)])
def test_a_detector_with_its_thresholds(program, tmp_path, rows, per_class):
    source = detector(program, rows, per_class)
    irbridge.convert(source, tmp_path / "m.onnx")
    assert irbridge.load(tmp_path / "m.onnx").labels == tuple(LABELS)
    for feeds in (FEEDS, FEEDS | {"least": np.array(1.0)}):
        expected = survivors(feeds, per_class)
        count = np.clip(len(expected[0]), rows[0], rows[1] % 1000)
        assert_rows(run_onnx(tmp_path / "m.onnx", feeds), expected, count)
        assert_rows(irbridge.run(source, feeds), expected, count)


def test_a_detector_is_whole_in_tosa_with_fixed_sizes(program, tmp_path):
    with pytest.raises(irbridge.UnsupportedError, match="pass fixed_size=True"):
        irbridge.convert(detector(program), tmp_path / "m.tosa")
    irbridge.convert(detector(program), tmp_path / "m.tosa", fixed_size=True)
    results, expected = tosa_reference.run(tmp_path / "m.tosa", FEEDS), survivors(FEEDS)
    assert results.pop("confidence_count").tolist() == [len(expected[0])]
    assert_rows(results, expected, 30)


@pytest.mark.parametrize("precision", ["keep", "fp16"])
def test_a_detector_stays_a_pipeline_in_core_ml(program, tmp_path, precision):
    irbridge.convert(detector(program), path := tmp_path / "m.mlpackage", precision=precision)
    spec = ct.utils.load_spec(str(path))
    first, last = spec.pipeline.models
    p = last.nonMaximumSuppression
    assert (p.stringClassLabels.vector, p.iouThreshold, p.pickTop.perClass) == (LABELS, 0.45, True)
    assert (
        last.description.input[:] == first.description.output[:] and spec.description.output == last.description.output
    )
    described = [(x.name, x.type.WhichOneof("Type"), x.type.isOptional) for x in spec.description.input]
    assert described == [("x0", "multiArrayType", False), ("iou", "doubleType", True), ("least", "doubleType", False)]
    assert irbridge.verify(detector(program), path, FEEDS, atol=2e-3)


def test_a_frozen_threshold_is_not_reported_as_an_input(program, tmp_path):
    report = irbridge.convert(detector(program), tmp_path / "m.onnx", constants={"iou": 0.2})
    assert [note.subject for note in report.notes if note.kind == "warning"] == ["input 'least'"]
    expected, feeds = survivors(FEEDS), {name: x for name, x in FEEDS.items() if name != "iou"}
    assert_rows(run_onnx(tmp_path / "m.onnx", feeds), expected, len(expected[0]))


def test_near_ties_in_the_suppression_are_no_fault(program, tmp_path):
    crowded = np.concatenate([2 + 1e-3 * X[:, :3], X[:, 3:]], 1)
    feeds = FEEDS | {"x0": crowded}
    irbridge.convert(detector(program), tmp_path / "m.onnx", precision="fp16")
    result = irbridge.verify(detector(program), tmp_path / "m.onnx", feeds)
    assert result.ok and "near ties at node 'confidence'" in result.warnings[-1]


def test_in_mil_text_the_suppression_is_part_of_the_program(program, tmp_path):
    irbridge.convert(detector(program), tmp_path / "m.mil")
    feeds = {name: np.atleast_1d(x).astype(np.float32) for name, x in FEEDS.items()}
    assert_rows(irbridge.run(tmp_path / "m.mil", feeds), expected := survivors(FEEDS), len(expected[0]))


def test_one_stage_or_a_cut_between_stages(program):
    scores = 1 / (1 + np.exp(-X[:, :3]))
    np.testing.assert_allclose(irbridge.run(detector(program), {"x0": X}, stage=0)["y0"], scores, atol=1e-6)
    np.testing.assert_allclose(irbridge.run(detector(program), {"x0": X}, outputs=["y0"])["y0"], scores, atol=1e-6)
    assert irbridge.load(detector(program), stage=1).input_names == ["y0", "y1"]
    with pytest.raises(irbridge.UsageError, match="0 to 1"):
        irbridge.load(detector(program), stage=2)


def test_stages_of_both_kinds_with_the_same_inner_names(program):
    builder = network({"y0": X[:, :3]})
    builder.add_unary("a", "y0", "x0", "exp")
    builder.add_unary("b", "x0", "y", "sqrt")
    source = pipeline_of(pipeline_of(program), builder.spec).SerializeToString()
    np.testing.assert_allclose(irbridge.run(source, {"x0": X})["y"], np.exp(0.5 / (1 + np.exp(-X[:, :3]))), atol=1e-5)


def test_another_kind_of_stage_is_refused_by_name_with_the_stage_that_works(program):
    other = ct.proto.Model_pb2.Model(specificationVersion=1)
    other.glmClassifier.SetInParent()
    source = pipeline_of(program, other).SerializeToString()
    with pytest.raises(irbridge.UnsupportedError, match=r"stage 1 is a GlmClassifier model.*stage=0"):
        irbridge.load(source)
    assert irbridge.load(source, stage=0).output_names == ["y0", "y1"]
