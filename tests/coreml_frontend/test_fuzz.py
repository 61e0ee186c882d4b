"""Mutants of our own programs must load or be refused. IRBRIDGE_FUZZ_SECONDS makes each test a long run."""

import io
import os
from pathlib import Path

import pytest

import irbridge
from irbridge.formats.coreml.printer import write_text
from tests.coreml_frontend import test_compression, test_control_flow, test_inferred_ops, test_runtime_ops, test_text
from tests.coreml_frontend.programs import floats, make_model, mb, text_program
from tests.support.mutation import fuzz

SECONDS = float(os.environ.get("IRBRIDGE_FUZZ_SECONDS", 0)) or None
BUFFER = text_program(
    "pixel_buffer<FMT_L8, shape=[?, 2]> x", "tensor<uint8, [1, ?, 2]> y = pixel_buffer_to_tensor(input = x);"
)


def recurrent(x):
    (weight, recurrence, bias), state = test_runtime_ops.recurrent_weights(4), floats(2, 4)
    given = {"weight_ih": weight, "weight_hh": recurrence, "bias": bias, "initial_h": state, "initial_c": state}
    gru = mb.gru(x=x, initial_h=state, weight_ih=weight[:12], weight_hh=recurrence[:12])
    return [*mb.lstm(x=x, **given), mb.lstm(x=x, clip=1.0, peephole=floats(12), **given)[0], *gru]


@pytest.fixture(scope="module")
def models():
    """A long run starts from every program of the other tests, and a quick one from some."""
    step, x = 1 if SECONDS else 8, test_runtime_ops.X
    recipes = [(build, arrays, 18, ()) for build, arrays in test_inferred_ops.CASES.values()]
    recipes += [(build, [x], 18, (2, 3)) for build, _ in test_runtime_ops.WINDOWS.values()]
    recipes += [(build, [x], 18, ()) for build, _ in test_runtime_ops.FIXED.values()]
    for ios, weight, _ in test_compression.CASES.values():
        recipes.append((lambda x, weight=weight: mb.add(x=x, y=weight()), [floats(1, 1)], ios, ()))
    loop = (lambda x: test_control_flow.running_sums(x, elem_shape=("open", 3)), [test_control_flow.X], 18, ())
    return [make_model(*recipe) for recipe in (*recipes[::step], loop, (recurrent, [floats(5, 2, 3)], 18, ()))]


def weights_of(model):
    return b"".join(file.read_bytes() for file in Path(model.weights_dir).glob("weight.bin"))


def assert_no_findings(read, seeds, **options):
    tried, findings = fuzz(read, seeds, count=400, seconds=SECONDS, seed=int(SECONDS or 0), **options)
    print(f"{tried} inputs, {len(findings)} kinds of findings")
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
