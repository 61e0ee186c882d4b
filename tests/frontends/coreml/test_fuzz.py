"""Mutants of our own programs must load or be refused."""

import io
import random
from pathlib import Path

import numpy as np
import pytest

import irbridge
from irbridge.formats.coreml import values
from irbridge.formats.coreml.printer import write_text
from irbridge.frontends.coreml.items import walk
from tests.frontends.coreml import test_compression, test_control_flow, test_inferred_ops, test_runtime_ops, test_text
from tests.frontends.coreml.programs import floats, make_model, mb, text_program
from tests.support.mutation import SECONDS, fuzz

BUFFER = text_program(
    "pixel_buffer<FMT_L8, shape=[?, 2]> x", "tensor<uint8, [1, ?, 2]> y = pixel_buffer_to_tensor(input = x);"
)


def recurrent(x):
    (weight, recurrence, bias), state = test_runtime_ops.recurrent_weights(4), floats(2, 4)
    given = {"weight_ih": weight, "weight_hh": recurrence, "bias": bias, "initial_h": state, "initial_c": state}
    gru = mb.gru(x=x, initial_h=state, weight_ih=weight[:12], weight_hh=recurrence[:12])
    return [*mb.lstm(x=x, **given), mb.lstm(x=x, clip=1.0, peephole=floats(12), **given)[0], *gru]


def detector(x):
    modes = {"sampling_mode": "bilinear", "padding_mode": "constant", "coordinates_mode": "normalized_zero_to_one"}
    boxes = mb.reshape(x=x, shape=[1, 4, -1])
    kept = mb.non_maximum_suppression(boxes=boxes, scores=boxes, iou_threshold=0.5, max_boxes=2)
    return [mb.resample(x=x, coordinates=x, padding_value=0.0, align_corners=False, **modes), *kept]


@pytest.fixture(scope="module")
def models():
    """A long run starts from every program of the other tests, and a quick one from some."""
    step, x = 1 if SECONDS else 8, test_runtime_ops.X
    recipes = [(build, arrays, 18, ()) for build, arrays in test_inferred_ops.CASES.values()]
    recipes += [(build, [x], 18, (2, 3)) for build, _ in test_runtime_ops.WINDOWS.values()]
    recipes += [(build, [x], 18, ()) for build, _ in test_runtime_ops.FIXED.values()]
    for ios, weight, _ in test_compression.CASES.values():
        recipes.append((lambda x, weight=weight: mb.add(x=x, y=weight()), [floats(1, 1)], ios, ()))
    recipes = recipes[::step]
    recipes.append((lambda x: test_control_flow.running_sums(x, elem_shape=("open", 3)), [test_control_flow.X]))
    recipes += [(recurrent, [floats(5, 2, 3)]), (detector, [floats(1, 2, 2, 2)])]
    return [make_model(*recipe) for recipe in recipes]


def weights_of(model):
    return b"".join(file.read_bytes() for file in Path(model.weights_dir).glob("weight.bin"))


def assert_no_findings(read, seeds, **options):
    _, findings = fuzz(read, seeds, count=400, **options)
    assert not findings, "\n".join(trace[-900:] for _, trace in findings.values())


def read_all(path):
    model = irbridge.load(path, source_format="coreml")
    for value in model.graph.constants():
        if value.const.size < 10_000:
            value.const.array()


def test_mil_text(models, tmp_path):
    seeds = [test_text.NEW.encode(), test_text.OLD.encode(), test_control_flow.COUNTER, BUFFER]
    for index, model in enumerate(models):
        (tmp_path / f"w{index}.bin").write_bytes(weights_of(model))
        write_text(file := io.BytesIO(), model.get_spec(), f"w{index}.bin")
        seeds.append(file.getvalue())

    def read(data):
        (tmp_path / "m.mil").write_bytes(data)
        read_all(tmp_path / "m.mil")

    assert_no_findings(read, seeds, text=True)


def test_packages(models, tmp_path):
    """The first byte of an input chooses a file of a package, and the rest replaces that file."""
    files = []
    for index, model in enumerate(models):
        model.save(str(package := tmp_path / f"{index}.mlpackage"))
        names = ["model.mlmodel", *["weight.bin"] * (len(weights_of(model)) > 64), *["Manifest.json"] * (index < 3)]
        files += [(package, next(package.rglob(name))) for name in names]
    contents = [file.read_bytes() for _, file in files]

    def read(data):
        index = data[0] % len(files) if data else 0
        package, file = files[index]
        try:
            file.write_bytes(data[1:])
            read_all(package)
        finally:
            file.write_bytes(contents[index])

    assert_no_findings(read, [bytes([index]) + content for index, content in enumerate(contents)])


ODD_VALUES = [
    *(np.array(n, np.int32) for n in (0, -1, 1, 2, -9, 2**31 - 1, [], [0], [0, 0], [-1, 7], [2**30] * 3, [[1, 2]] * 2)),
    *(np.array(x, np.float32) for x in (0, -1, np.nan, np.inf, 1e30, [], [0.5, 2])),
    *(np.array(x) for x in (True, False, [True, False, True], np.float16(1), np.uint8([1]))),
]


def rewire(model, rng):
    """Change what one operation is or takes, and leave its results' sizes open, so that its rule is reached."""
    function = model.mlProgram.functions["main"]
    operations = list(walk(function.block_specializations[function.opset].operations))
    place = rng.choice([index for index, operation in enumerate(operations) if operation.inputs] or [0])
    operation, earlier = operations[place], [*function.inputs, *(x for op in operations[:place] for x in op.outputs)]
    argument = operation.inputs[rng.choice(sorted(operation.inputs) or ["x"])].arguments
    del argument[: rng.choice([1, 1, 9])]
    if (kind := rng.randrange(8)) < 4:
        values.set_array(argument.add().value, rng.choice(ODD_VALUES))
    elif kind < 7:
        argument.add().name = rng.choice(earlier).name
    for later in operations[place:]:
        for output in later.outputs if later.type != "const" else ():
            if output.type.HasField("tensorType"):
                output.type.tensorType.rank = -1


def test_operations_with_odd_operands(models, tmp_path):
    def read(data):
        rng = random.Random(data)
        source = rng.choice(models)
        model = source.get_spec()
        for _ in range(rng.choice([1, 1, 2])):
            rewire(model, rng)
        (tmp_path / "m.mlmodel").write_bytes(model.SerializeToString())
        (tmp_path / "weights").mkdir(exist_ok=True)
        (tmp_path / "weights/weight.bin").write_bytes(weights_of(source))
        read_all(tmp_path / "m.mlmodel")

    assert_no_findings(read, [index.to_bytes(8) for index in range(0, 1 << 62, 1 << 50)])
