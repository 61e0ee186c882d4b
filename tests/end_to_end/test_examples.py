import runpy
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest

import irbridge
from tests.support import tosa_reference
from tests.support.networks import normal
from tests.support.onnx_runtime import run_onnx

ROOT = Path(__file__).parents[2]


def run_example(name, *arguments):
    runpy.run_path(str(ROOT / "examples" / name))["main"](*arguments)


def assert_tosa_equals_onnx(folder, feeds):
    got, want = tosa_reference.run(folder / "model.tosa", feeds), run_onnx(folder / "model.onnx", feeds)
    np.testing.assert_allclose(*got.values(), *want.values(), atol=1e-4)


def test_quickstart(tmp_path):
    run_example("quickstart.py", tmp_path)
    assert_tosa_equals_onnx(tmp_path, {"image": normal(1, 3, 64, 64)})


@pytest.mark.skipif(not (find_spec("torch") and find_spec("onnxscript")), reason="needs torch and onnxscript")
def test_export_from_pytorch(tmp_path):
    run_example("export_from_pytorch.py", tmp_path)
    assert_tosa_equals_onnx(tmp_path, {"image": normal(1, 3, 32, 32)})


def test_compiled_coreml_to_onnx(tmp_path):
    run_example("compiled_coreml_to_onnx.py", tmp_path)
    scores = run_onnx(tmp_path / "model.onnx", {"features": np.float32([[2, 4, 1]])})["scores"]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp([[1, -1.5]])), rtol=1e-6)


def test_custom_operator(tmp_path):
    run_example("custom_operator.py", tmp_path)
    x, alpha = normal(1, 4, 16), np.float32([[0.5], [1], [2], [4]])
    got = tosa_reference.run(tmp_path / "model.tosa", {"x": x})["y"]
    np.testing.assert_allclose(got, x + np.sin(alpha * x) ** 2 / alpha, atol=1e-5)


def example(name):
    transformers = pytest.importorskip("transformers")
    specification = spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
    specification.loader.exec_module(module := module_from_spec(specification))
    module.torch.manual_seed(0)
    return module, transformers


@pytest.mark.filterwarnings("ignore")  # Tracing warns of every shape that it records.
def test_generate_text(tmp_path):
    module, transformers = example("generate_text")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, initializer_range=0.5, **sizes))
    model.save_pretrained(tmp_path)
    module.NAME, module.CAPACITY, tokens = tmp_path, 8, [5, 6, 7]
    module.export(tmp_path / "exported.onnx")
    irbridge.convert(tmp_path / "exported.onnx", tmp_path / "m.onnx", kv_cache=8)
    generated = list(module.generate(tmp_path / "m.onnx", tokens, end=-1))
    expected = model(module.torch.tensor([tokens + generated[:-1]])).logits[0, 2:].argmax(-1)
    assert len(generated) == 6 and generated == expected.tolist()


@pytest.mark.filterwarnings("ignore")  # Tracing warns of every shape that it records.
def test_transcribe(tmp_path):
    module, transformers = example("transcribe")
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    sizes |= {"d_model": 16, "vocab_size": 64, "max_source_positions": 10, "max_target_positions": 8}
    config = transformers.WhisperConfig(pad_token_id=0, init_std=0.5, attn_implementation="eager", **sizes)
    whisper, features = transformers.WhisperForConditionalGeneration(config).eval(), normal(1, 80, 20)
    irbridge.combine(module.export(whisper, tmp_path), tmp_path / "m.mlpackage", kv_cache=8)
    heard = list(module.transcribe(tmp_path / "m.mlpackage", features, [1, 2, 3], end=-1, capacity=8))
    tensor = module.torch.tensor
    expected = whisper(tensor(features), decoder_input_ids=tensor([[1, 2, 3, *heard[:-1]]])).logits[0, 2:].argmax(-1)
    assert len(heard) == 5 and heard == expected.tolist()
