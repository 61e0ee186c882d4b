"""Export a language model, convert it with its cache as state, and generate text from the result.

pip install torch transformers onnxruntime
python examples/generate_text.py OUTPUT_FOLDER [QUESTION]

The package is for an app. Core ML runs only on Apple's systems, so the text comes from the ONNX result.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

import irbridge

NAME, CAPACITY = "HuggingFaceTB/SmolLM2-135M-Instruct", 256


class FlatCache(torch.nn.Module):
    """Takes and gives each layer's keys and values as plain tensors, as Optimum's exports do."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *pasts: torch.Tensor) -> tuple:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(pasts[::2], pasts[1::2])):
            cache.update(keys, values, layer)
        result = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, attn_implementation="eager")
    config = model.config
    parts = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    past = torch.zeros(1, config.num_key_value_heads, 2, config.head_dim)
    examples = torch.tensor([[1, 2, 3]]), torch.ones(1, 5, dtype=torch.int64), torch.tensor([[2, 3, 4]])
    axes = {"input_ids": {1: "tokens"}, "attention_mask": {1: "total"}, "position_ids": {1: "tokens"}}
    axes |= {f"past.{part}": {2: "past"} for part in parts}
    torch.onnx.export(
        FlatCache(model).eval(),
        (*examples, *(past.clone() for _ in parts)),
        path,
        input_names=list(axes),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes,
        dynamo=False,
    )


def generate(path: Path, prompt: list[int], end: int) -> Iterator[int]:
    """In ONNX, the states are the inputs that have a default, and the outputs after the logits."""
    onnxruntime.set_default_logger_severity(3)  # It would warn of each such input.
    session, states = onnxruntime.InferenceSession(path), {}
    names, tokens, start = [x.name for x in session.get_overridable_initializers()], prompt, 0
    while start + len(tokens) <= CAPACITY:
        feeds = {"input_ids": np.array([tokens]), "position_ids": start + np.arange(len(tokens))[None]}
        logits, *updated = session.run(None, feeds | states)
        states, start, tokens = dict(zip(names, updated)), start + len(tokens), [int(logits[0, -1].argmax())]
        if tokens == [end]:
            return
        yield tokens[0]


def main(folder: Path, question: str = "What is the capital of France?") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    export(source := folder / "exported.onnx")
    print(irbridge.convert(source, folder / "SmolLM2.mlpackage", kv_cache=CAPACITY, precision="fp16", weights="int8"))
    print(irbridge.convert(source, result := folder / "SmolLM2.onnx", kv_cache=CAPACITY, verify=True))
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
    print(tokenizer.decode(list(generate(result, prompt, tokenizer.eos_token_id))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:3])
