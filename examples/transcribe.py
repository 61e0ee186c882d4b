"""Take Whisper from the hub to one Core ML package, and transcribe speech with that package.

pip install torch transformers
python examples/transcribe.py OUTPUT_FOLDER [SPEECH.wav]

The package has three functions: the encoder, the decoder's first call, and its step. Core ML runs only on Apple's
systems, so they run on irbridge's evaluator here. Without a file of 16-bit samples, espeak-ng speaks a sentence.
"""

import shutil
import subprocess
import sys
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

import irbridge

NAME, SENTENCE = "openai/whisper-tiny", "Good morning. How are you today?"
PROMPT = "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"


class Decoder(torch.nn.Module):
    """Takes and gives the caches as plain tensors. The first call takes the encoder's result in place of any past."""

    def __init__(self, whisper: torch.nn.Module) -> None:
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out

    def forward(self, ids: torch.Tensor, *rest: torch.Tensor) -> tuple:
        own, cross, is_first = transformers.DynamicCache(), transformers.DynamicCache(), len(rest) == 1
        for layer in range(len(rest) // 4):
            own.update(*rest[4 * layer : 4 * layer + 2], layer)
            cross.update(*rest[4 * layer + 2 : 4 * layer + 4], layer)
        encoded = rest[0] if is_first else torch.zeros(1, 1, self.head.in_features)  # A step only reads `cross`.
        cache = transformers.EncoderDecoderCache(own, cross)
        hidden = self.decoder(input_ids=ids, encoder_hidden_states=encoded, past_key_values=cache, use_cache=True)[0]
        layers = zip(own.layers, cross.layers) if is_first else zip(own.layers)
        return self.head(hidden), *(x for sides in layers for side in sides for x in (side.keys, side.values))


@torch.no_grad()
def export(whisper: torch.nn.Module, folder: Path) -> dict[str, Path]:
    def save(name: str, module: torch.nn.Module, inputs: dict[str, torch.Tensor], outputs: list[str]) -> Path:
        axes = {
            key: {1: "tokens"} if key == "input_ids" else {2: "past"} for key in inputs if "ids" in key or "own" in key
        }
        names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
        torch.onnx.export(module.eval(), tuple(inputs.values()), folder / f"{name}.onnx", dynamo=False, **names)
        return folder / f"{name}.onnx"

    config, decoder, ids = whisper.config, Decoder(whisper), {"input_ids": torch.tensor([[1, 2, 3]])}
    features = torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)
    encoded = torch.zeros(1, config.max_source_positions, config.d_model)
    layers = range(config.decoder_layers)
    parts = [f"{layer}_{side}_{kind}" for layer in layers for side in ("own", "cross") for kind in ("key", "value")]
    pasts = {f"past_{part}": x for part, x in zip(parts, decoder(ids["input_ids"], encoded)[1:])}
    presents = [f"present_{part}" for part in parts]
    return {
        "encoder": save("encoder", whisper.model.encoder, {"features": features}, ["encoded"]),
        "first": save("first", decoder, ids | {"encoded": encoded}, ["logits", *presents]),
        "step": save("step", decoder, ids | pasts, ["logits", *(name for name in presents if "own" in name)]),
    }


def transcribe(package: Path, features: np.ndarray, prompt: list[int], end: int, capacity: int) -> Iterator[int]:
    """The first call fills the state, so a step takes only a token and its position."""
    state: dict[str, np.ndarray] = {}
    encoded = irbridge.run(package, {"features": features}, function="encoder")
    result = irbridge.run(package, {"input_ids": [prompt], **encoded}, function="first", state=state)
    with irbridge.load(package, function="step") as step:
        for position in range(len(prompt), capacity):
            if (token := int(result["logits"][0, -1].argmax())) == end:
                return
            yield token
            result = irbridge.run(step, {"input_ids": [[token]], "position_ids": [[position]]}, state=state)


def read_speech(path: Path, rate: int) -> np.ndarray:
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"{path} must have 16-bit samples")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        length = len(frames) * rate // file.getframerate()
    return np.fft.irfft(np.fft.rfft(frames.mean(1) / 32768), length) * length / len(frames)


def main(folder: Path, speech: str | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(NAME, attn_implementation="eager")
    package, capacity = folder / "Whisper.mlpackage", whisper.config.max_target_positions
    options = {"kv_cache": capacity, "dims": {"first:tokens": len(PROMPT), "step:tokens": 1}, "precision": "fp16"}
    print(irbridge.combine(export(whisper, folder), package, verify=True, **options))
    if speech is None:
        if not shutil.which("espeak-ng"):
            print("To transcribe something, name a .wav file or install espeak-ng.")
            return
        subprocess.run(["espeak-ng", "-s", "140", "-w", speech := str(folder / "speech.wav"), SENTENCE], check=True)
    processor = transformers.WhisperProcessor.from_pretrained(NAME)
    rate, tokenizer = processor.feature_extractor.sampling_rate, processor.tokenizer
    features = processor(read_speech(Path(speech), rate), sampling_rate=rate).input_features
    prompt = tokenizer.convert_tokens_to_ids(list(PROMPT))
    print(tokenizer.decode(list(transcribe(package, np.array(features), prompt, tokenizer.eos_token_id, capacity))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:3])
