import operator

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image

import irbridge
from irbridge.driver.samples import read_samples
from tests.support.onnx_runtime import make_model

STACK = np.arange(24, dtype=np.float64).reshape(4, 2, 3)


@pytest.fixture(scope="module")
def single():
    return irbridge.load(make_model([make_node("Abs", ["x"], ["y"])], {"x": (np.float32, (2, 3))}, ["y"]))


@pytest.fixture(scope="module")
def double():
    inputs = {"x": (np.float32, (2, 3)), "k": (np.float32, ())}
    return irbridge.load(make_model([make_node("Mul", ["x", "k"], ["y"])], inputs, ["y"]))


def folder_of(path):
    for index, row in enumerate(STACK):
        np.save(path / f"{index}.npy", row) if index % 2 else np.savez(path / f"{index}.npz", x=row)
    (path / "README.txt").write_text("four samples")
    (path / "._0.npz").write_text("what macOS leaves beside a file")
    return path


def saved(save, name, *arrays, **named):
    return lambda path: save(path / name, *arrays, **named) or path / name


@pytest.mark.parametrize(
    "make",
    [
        saved(np.savez, "d.npz", x=STACK),
        saved(np.savez, "d.npz", STACK),
        saved(np.savez_compressed, "d.npz", **{"in/x": STACK, "out/y": STACK}),
        saved(np.save, "d.npy", np.asfortranarray(STACK)),
        saved(np.save, "d.npy", STACK.astype(">f4")),
        saved(np.savez, "d.npz", x=STACK, labels=np.eye(4), names=np.array([None])),
        saved(np.savez, "d.npz", STACK, np.arange(4)),
        saved(np.savez, "d.npz", x=STACK.reshape(8, 3)),
        lambda path: [{"x": row, "label": "a.png"} for row in STACK],
        folder_of,
        lambda path: {"x": STACK},
        lambda path: [{"x": row.tolist()} for row in STACK],
    ],
)
def test_every_form_gives_the_same_samples_again_and_again(single, tmp_path, make):
    samples = read_samples(single, make(tmp_path))
    assert (samples.count, operator.length_hint(samples), samples.is_single) == (4, 4, False)
    for _ in range(2):
        found = np.stack([sample["x"] for sample in samples])
        assert (found.dtype, found.tolist()) == (np.float32, STACK.tolist())


def test_an_array_that_is_not_stacked_serves_every_sample(double):
    assert [sample["k"].item() for sample in read_samples(double, {"k": [2], "x": STACK})] == [2] * 4
    assert read_samples(double, {"k": 2, "x": STACK[0]}).is_single


def test_a_generator_is_read_as_needed_and_once(single):
    rows = iter(STACK)
    samples = read_samples(single, ({"x": row} for row in rows))
    next(iter(samples))
    assert (samples.count, samples.is_repeatable, len(list(rows))) == (None, False, 3)
    with pytest.raises(irbridge.UsageError, match="used up"):
        list(samples)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (saved(np.savez, "d.npz", x=STACK, k=np.ones(3)), "d.npz: .*4 of 'x', 3 of 'k'"),
        (saved(np.savez, "d.npz", x=STACK[:0], k=1), "d.npz: the stack holds no sample"),
        (saved(np.savez, "d.npz", x=STACK), "d.npz: sample 0: there is no data for input 'k'"),
        (saved(np.savez, "d.npz", x=np.array([None]), k=1), "d.npz: .*Python objects"),
        (saved(np.save, "d.npy", STACK), "d.npy: it is one array, but the inputs are 'x', 'k'"),
        (lambda path: path / "absent.npz", "absent.npz: .*No such file"),
        (lambda path: path, "the folder holds no sample"),
        (lambda path: [{"x": STACK[0], "k": 1}, {"x": STACK[0].T, "k": 1}], r"sample 1: input 'x' has shape \[2, 3\]"),
        (lambda path: [(1, 2)], "sample 0: it is tuple"),
        (lambda path: [], "holds no sample"),
        (lambda path: 3, "the data is int"),
    ],
)
def test_errors_name_the_file_and_the_sample(double, tmp_path, make, message):
    with pytest.raises(irbridge.UsageError, match=message):
        list(read_samples(double, make(tmp_path)))


def test_a_file_that_was_cut_short(single, tmp_path):
    np.save(path := tmp_path / "d.npy", STACK)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(irbridge.UsageError, match=r"d\.npy: .*ends too early"):
        list(read_samples(single, path))


def batched(batch, shape=(2, 3)):
    return make_model([make_node("Abs", ["x"], ["y"])], {"x": (np.float32, (batch, *shape))}, ["y"])


@pytest.mark.parametrize(("batch", "data"), [(1, {"x": STACK}), (1, list(STACK)), ("n", list(STACK))])
def test_samples_without_the_batch_axis(batch, data):
    samples = read_samples(irbridge.load(batched(batch)), data)
    assert [sample["x"].tolist() for sample in samples] == STACK[:, None].tolist()


def test_a_stack_that_is_no_whole_number_of_batches_is_refused():
    with pytest.raises(irbridge.UsageError, match=r"has shape \[3, 2, 3\], but the data has \[4, 2, 3\]"):
        list(read_samples(irbridge.load(batched(3)), {"x": STACK}))


def test_pictures_in_a_folder_for_each_class(tmp_path):
    model = irbridge.load(irbridge.export(batched(1, (3, 4, 4)), "onnx", images={"x": {}}))
    for shade, name in enumerate(["cat/1.png", "cat/2.png", "dog/old/1.png", "dog/z.png", ".cache/1.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (shade,) * 3).save(tmp_path / name)
    assert [sample["x"].max() for sample in read_samples(model, tmp_path)] == [0, 1, 2, 3]


def quantized(calibration):
    return irbridge.export(batched(1), "onnx", quantize="int8", calibration=calibration, verify=True)


@pytest.mark.filterwarnings("ignore:.*has only 4 samples")
def test_a_calibration_data_reader_of_onnx_runtime():
    from onnxruntime.quantization import CalibrationDataReader

    class PlainReader:
        def __init__(self):
            self.rows = iter([{"x": row[None]} for row in STACK])

        def get_next(self):
            return next(self.rows, None)

    class Reader(PlainReader, CalibrationDataReader):
        pass

    assert quantized(Reader()) == quantized(PlainReader()) == quantized({"x": STACK})


@pytest.mark.filterwarnings("ignore:.*has only 4 samples")
def test_pytorch_tensors_that_numpy_refuses():
    torch = pytest.importorskip("torch")
    stack = torch.tensor(STACK, dtype=torch.bfloat16, requires_grad=True)
    assert quantized(stack) == quantized([{"x": row} for row in stack]) == quantized({"x": STACK})
    assert irbridge.run(batched(4), {"x": -stack})["y"].tolist() == STACK.tolist()
    with pytest.raises(irbridge.UsageError, match="cannot read it as an array"):
        quantized({"x": stack.float().to_sparse()})
