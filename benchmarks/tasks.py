"""What `--quantize int8` leaves of three trained models, judged by their tasks, beside ONNX Runtime's quantiser.

    pip install torch transformers scikit-image onnxruntime
    python benchmarks/tasks.py FOLDER [NAME ...]

The models are fetched from Hugging Face and exported into the folder once. It prints the table in docs/quantization.md.
"""

import argparse
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime as ort
from onnxruntime import quantization

import irbridge

Sample = dict[str, np.ndarray]
_TOKENS, _SIDE = 32, 224
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "camera", "coins", "clock", "hubble_deep_field")


def sentences(repository: str, count: int) -> list[Sample]:
    """Draws sentences from Python's manual, and pads or cuts them to one length."""
    from transformers import AutoTokenizer

    text = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z]+(?: [a-z]+,?){6,24}\.", text)))
    chosen = [found[place] for place in np.random.default_rng(1).permutation(len(found))[:count]]
    encoded = AutoTokenizer.from_pretrained(repository)(
        chosen, max_length=_TOKENS, padding="max_length", truncation=True
    )
    return [{key: np.array([encoded[key][row]]) for key in ("input_ids", "attention_mask")} for row in range(count)]


def pictures(_: str, count: int) -> list[Sample]:
    """Draws square crops of scikit-image's photographs, and normalises them as for ImageNet."""
    from skimage import color, data, transform

    random, samples = np.random.default_rng(1), []
    for index in range(count):
        photograph = getattr(data, _PHOTOGRAPHS[index % len(_PHOTOGRAPHS)])()
        photograph = color.gray2rgb(photograph) if photograph.ndim == 2 else photograph
        side = random.integers(min(photograph.shape[:2]) // 2, min(photograph.shape[:2]))
        top, left = (random.integers(size - side) for size in photograph.shape[:2])
        crop = transform.resize(photograph[top : top + side, left : left + side], (_SIDE, _SIDE))
        normal = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        samples.append({"pixel_values": np.moveaxis(normal, -1, 0)[None].astype(np.float32)})
    return samples


def cosine(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(got @ wanted / (np.linalg.norm(got) * np.linalg.norm(wanted)))


def pooled_cosine(got: np.ndarray, wanted: np.ndarray, sample: Sample) -> float:
    return cosine(*(x[sample["attention_mask"] == 1].mean(0) for x in (got, wanted)))


def class_token_cosine(got: np.ndarray, wanted: np.ndarray, _: Sample) -> float:
    return cosine(got[0, 0], wanted[0, 0])


def same_class(got: np.ndarray, wanted: np.ndarray, _: Sample) -> float:
    return float(got.argmax() == wanted.argmax())


@dataclass(frozen=True, kw_only=True)
class Task:
    repository: str
    loader: str
    """This class of transformers loads the model."""
    draw: Callable[[str, int], list[Sample]]
    score: Callable[[np.ndarray, np.ndarray, Sample], float]
    calibrating: int
    judging: int


_TEXT = {"draw": sentences, "calibrating": 64, "judging": 128}
TASKS = {
    "minilm": Task(
        repository="sentence-transformers/all-MiniLM-L6-v2", loader="AutoModel", score=pooled_cosine, **_TEXT
    ),
    "distilbert": Task(
        repository="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        loader="AutoModelForSequenceClassification",
        score=same_class,
        **_TEXT,
    ),
    "dinov2": Task(
        repository="facebook/dinov2-small",
        loader="AutoModel",
        draw=pictures,
        score=class_token_cosine,
        calibrating=16,
        judging=24,
    ),
}


def export(task: Task, sample: Sample, path: Path) -> None:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, task.loader).from_pretrained(task.repository)

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return self.model(**dict(zip(sample, inputs)))[0]

    inputs = tuple(map(torch.from_numpy, sample.values()))
    torch.onnx.export(FirstOutput().eval(), inputs, path, input_names=list(sample), opset_version=18, dynamo=False)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: list[Sample]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self._samples, None)


def by_peer(source: Path, result: Path, samples: list[Sample], operators: list[str] | None) -> None:
    """It gets unsigned weights, which no processor saturates, and a scale for each channel."""
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source,
        result,
        _Reader(samples),
        op_types_to_quantize=operators,
        per_channel=True,
        activation_type=unsigned,
        weight_type=unsigned,
    )


def results(path: Path, samples: list[Sample]) -> list[np.ndarray]:
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    return [session.run(None, sample)[0] for sample in samples]


def row(name: str, folder: Path) -> str:
    task, source, result = TASKS[name], folder / f"{name}.onnx", folder / f"{name}.int8.onnx"
    samples = task.draw(task.repository, task.calibrating + task.judging)
    calibration, held_out = samples[: task.calibrating], samples[task.calibrating :]
    if not source.exists():
        export(task, samples[0], source)
    wanted = results(source, held_out)

    def score() -> str:
        return f"{np.mean(list(map(task.score, results(result, held_out), wanted, held_out))):.3f}"

    peers = []
    for operators in (None, ["Conv", "Gemm", "MatMul"]):
        by_peer(source, result, calibration, operators)
        peers.append(score())
    start = time.process_time()
    found = irbridge.convert(source, result, quantize="int8", calibration=calibration).quantization
    seconds = time.process_time() - start
    cells = name, score(), *peers, f"{found.outputs[0].snr_db:.1f}", str(len(found.widened)), f"{seconds:.0f}"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(TASKS)}; by default all")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| Model | irbridge | ONNX Runtime, all operators | ONNX Runtime, products only | dB | Widened | CPU s |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.names or TASKS:
        print(row(name, arguments.folder), flush=True)


if __name__ == "__main__":
    main()
