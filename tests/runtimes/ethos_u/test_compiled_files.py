"""Compiled files are run, verified and inspected like any model, and a damaged command stream is refused."""

import numpy as np
import onnx
import pytest

import irbridge
from irbridge.backends.tosa.backend import TosaBackend
from irbridge.formats.tflite.ethos_u import read_program
from irbridge.formats.tflite.reader import read_file
from irbridge.formats.tflite.records import Operator
from irbridge.runtimes import vela
from irbridge.runtimes.ethos_u.registers import HAS_PAYLOAD, decode
from tests.backends.tosa.test_vela_faults import folded_pad, modelled
from tests.runtimes.ethos_u.layers import Layers
from tests.runtimes.ethos_u.test_kernels import on_reference_kernels
from tests.support.vela import compiled, gives_same_bits

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def convolution(folder, configuration=U55, *flags):
    b = Layers()
    source = b.save(b.conv(b.input(1, 6, 6, 4), 8, (3, 3)), folder / "m.tflite")
    return source, compiled(source, configuration, *flags), b.feeds


def change_command(path, name, change):
    """Replaces the last command of a name, which `change` gets as one number with the payload above the word."""
    data = path.read_bytes()
    file = read_file(data)
    stream = read_program(file, 0, file.subgraphs[0].operators[0]).stream
    words, at = stream.words.tolist(), 0
    while at < len(words):
        count = 2 if words[at] & HAS_PAYLOAD else 1
        if decode(stream.accelerator.is_u85, words[at], words[at + 1] if count == 2 else 0).name == name:
            start, size = data.index(stream.words.tobytes()) + 4 * at, 4 * count
        at += count
    command = change(int.from_bytes(data[start : start + size], "little"))
    path.write_bytes(data[:start] + command.to_bytes(size, "little") + data[start + size :])


@pytest.mark.parametrize("configuration", [U55, U85])
def test_verify_catches_one_changed_register(configuration, tmp_path):
    source, result, _ = convolution(tmp_path, configuration)
    found = irbridge.verify(source, result)
    assert found.runtimes == ("LiteRT's reference kernels", "irbridge's Ethos-U executor")
    assert found.outputs[0].max_error == 0
    assert irbridge.verify(result, source)
    change_command(result, "OFM_ZERO_POINT", lambda command: command ^ 4 << 16)
    assert not irbridge.verify(source, result)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("BLOCKDEP", lambda _: 0x3FF, "unknown"),
        ("IFM_UPSCALE", lambda command: command | 3 << 16, "IFM_UPSCALE has the unknown value 3"),
        ("BLOCKDEP", lambda command: command | 1 << 30, "BLOCKDEP sets the unknown bits"),
        ("IFM_REGION", lambda command: command | 6 << 16, "region 7, which the file does not provide"),
        ("IFM_BASE0", lambda command: command | 1 << 60, r"it uses bytes [\d,]+ to [\d,]+ of region 1"),
        ("OFM_REGION", lambda command: command & 0xFFFF, "which is read-only"),
        ("OFM_DEPTH_M1", lambda _: 0x12F, "needs the register OFM_DEPTH_M1"),
        ("CONV", lambda _: 0x12F, "which nothing has written"),
        ("WEIGHT_LENGTH", lambda command: command & 0xFFFF | 16 << 32, "weight"),
        ("STOP", lambda _: 0x12F, "no STOP command"),
    ],
)
def test_a_damaged_command_stream_is_refused_by_name(name, change, message, tmp_path):
    _, result, feeds = convolution(tmp_path)
    change_command(result, name, change)
    with pytest.raises(irbridge.IRBridgeError, match=message):
        irbridge.run(result, {"t0": feeds[0]})


@pytest.mark.parametrize("flags", [(), ("--cop-format", "COP2", "--separate-io-regions")])
def test_raw_files_run(flags, tmp_path):
    source, result, feeds = convolution(tmp_path, U85, "--output-format", "raw", *flags)
    (port,) = irbridge.inspect(raw := result.with_suffix(".npz")).model.inputs
    (got,) = irbridge.run(raw, {port.name: feeds[0].reshape(port.shape)}).values()
    assert got.tobytes() == on_reference_kernels(source, feeds).tobytes()
    assert irbridge.verify(source, raw)


def test_command_streams_share_memory_around_an_operator_on_the_cpu(tmp_path):
    """Vela lists neither the tensors that one stream leaves for the next, nor the halves of the concatenation."""
    b = Layers()
    x = b.conv(b.input(1, 6, 6, 4), 8, (3, 3))
    real = b.op("DEQUANTIZE", [x], b.tensor(b[x].shape, dtype="FLOAT32"))
    sine = b.op("QUANTIZE", [b.op("SIN", [real], b.tensor(b[x].shape, dtype="FLOAT32"))], b.tensor(b[x].shape, like=x))
    kept = b.pool("MAX_POOL_2D", x, (3, 3))
    joined = b.tensor((1, 6, 6, 16), like=x)
    b.graph.operators.append(Operator(code="CONCATENATION", inputs=[kept, sine], outputs=[joined], options={"axis": 3}))
    source = b.save(joined, tmp_path / "m.tflite")
    result = compiled(source, U55)
    assert irbridge.inspect(result).model.operators["ethos-u"] == 2
    (got,) = irbridge.run(result, {"t0": b.feeds[0]}).values()
    np.testing.assert_array_equal(got, on_reference_kernels(source, b.feeds))


def test_a_compiled_file_becomes_a_c_array_and_nothing_else(tmp_path):
    source, result, _ = convolution(tmp_path)
    assert irbridge.convert(result, tmp_path / "model.h").requirements["register"] == ["ethos-u"]
    assert irbridge.verify(source, tmp_path / "model.h").outputs[0].max_error == 0
    for name, options in (("m.onnx", {}), ("m.h", {"rename": {"t0": "x"}})):
        with pytest.raises(irbridge.UnsupportedError, match="compiled for an Ethos-U55-128; convert the model that"):
            irbridge.convert(result, tmp_path / name, **options)


@pytest.fixture
def float_model(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        g (float[1, 2, 6, 6] x) => (float[1, 1, 6, 6] y) <float[1, 2, 1, 1] w = {0.5, -1}> {
            mixed = Conv (x, w)
            y = Tanh (mixed)
        }""")
    onnx.save(model, path := tmp_path / "float.onnx")
    return path


def quantized(source, name, **options):
    samples = {"x": np.random.default_rng(0).standard_normal((8, 1, 2, 6, 6), np.float32)}
    return irbridge.convert(source, source.with_name(name), quantize="int8", calibration=samples, **options)


@pytest.mark.parametrize("name", ["m.tosa", "m.tflite"])
def test_convert_compiles_executes_and_estimates(name, float_model):
    report = quantized(float_model, name, npu="ethos-u55-256", verify=True)
    assert report.npu_verification
    assert (report.npu_estimate.configuration, report.npu_estimate.sram_bytes > 0) == ("ethos-u55-256", True)
    assert "mixed" in report.npu_estimate.layer_cycles
    assert "cycles on an ethos-u55-256" in str(report)


def test_the_scales_of_compiled_tosa_come_from_the_file_beside_it(float_model):
    quantized(float_model, "m.tosa", npu=U55)
    result = compiled(tosa := float_model.with_name("m.tosa"), U55)
    assert irbridge.verify(float_model, result)
    tosa.unlink()
    with pytest.raises(irbridge.UsageError, match=r"put the \.tosa file that it compiled beside"):
        irbridge.verify(float_model, result)


def test_without_vela_verify_says_that_nothing_was_compiled(float_model, monkeypatch):
    monkeypatch.setattr(vela, "is_installed", lambda: False)
    assert "Vela is not installed" in str(quantized(float_model, "m.tosa", npu=U55, verify=True))


def test_a_fault_of_vela_is_traced_to_its_source_node(tmp_path, monkeypatch):
    def build(b):
        sums = folded_pad(b)
        sums.producer.origin = sums.producer.origin._replace(name="culprit")
        return b.maximum(b.add(sums, sums), sums)

    monkeypatch.setattr(TosaBackend, "avoid_vela_faults", lambda *_: None)
    with pytest.raises(irbridge.VerificationError) as raised:
        irbridge.convert(modelled(build)[0], tmp_path / "m.tosa", npu=U85, verify=True)
    assert raised.value.verification.first_divergence.node == "culprit"
    assert not (tmp_path / "m.tosa").exists()


def test_a_source_agrees_with_a_compiled_file_whose_output_was_split(tmp_path):
    source = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        detector (float[1, 4, 4] x) => (float[1, 8, 4] y) {
            size = Constant <value_float = 500.0> ()
            boxes = Mul(x, size)
            scores = Sigmoid(x)
            y = Concat <axis = 1> (boxes, scores)
        }""")
    samples = [{"x": x} for x in np.random.default_rng(0).uniform(-2, 2, (32, 1, 4, 4)).astype(np.float32)]
    irbridge.convert(source, tmp_path / "m.tosa", quantize="int8", calibration=samples, npu=U55)
    found = irbridge.verify(source, compiled(tmp_path / "m.tosa", U55), samples[:2])
    assert [(output.name, output.ok) for output in found.outputs] == [("y_0", True), ("y_1", True)]


@pytest.mark.parametrize("limit", [0, 5])
def test_an_ethos_u85_branches_and_loops(limit, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        g (int32[4] x, int32 limit) => (int32[4] y) <int32 zero = {0}, int32 one = {1}> {
            starts = Less (zero, limit)
            count, y = Loop ("", starts, zero, x) <body =
                b (int64 trip, bool was, int32 i, int32[4] sum) => (bool goes_on, int32 next, int32[4] more) {
                    next = Add (i, one)
                    goes_on = Less (next, limit)
                    more = Add (sum, x)
                }>
        }""")
    report = irbridge.convert(model, path := tmp_path / "m.tosa", npu=U85)
    assert any("--memory-mode Shared_Sram" in note.detail for note in report.notes if note.kind == "warning")
    flags = "--config Arm/vela.ini --system-config Ethos_U85_SYS_DRAM_High --memory-mode Shared_Sram"
    feeds = {"x": np.int32([1, 2, 3, 4]), "limit": np.array(limit, np.int32)}
    assert gives_same_bits(compiled(path, U85, *flags.split()), path, feeds)
