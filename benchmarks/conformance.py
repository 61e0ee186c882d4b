"""Convert ONNX's conformance cases on numeric tensors, and judge each result on outside software. Prints Markdown.

python -m benchmarks.conformance [--to onnx,coreml,tosa,tflite] [-k REGEX] [-v] [--compute-units UNITS]

Run it from the project's root with the `dev` extra. The cases come with the onnx package. One is left out if its
unconverted model does not give the recorded result on ONNX Runtime. The exit status is 1 if any result is wrong.
On a Mac, --compute-units runs the packages on Core ML itself, and one that it does not run counts as wrong.
"""

import argparse
import logging
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import irbridge
from benchmarks import core_ml

SUFFIXES = {"onnx": ".onnx", "coreml": ".mlpackage", "tosa": ".tosa", "tflite": ".tflite"}
VERDICTS = ("right", "refused", "not judged", "wrong")
PARAMETERS = re.compile(
    r"axis|scales|roi|.*(scale|zero_point)|ratio|training_mode|t|r|values|depth|.*threshold|.*value"
)
"""The names of operands that say how to compute, though they are no short vectors of int64."""
GENERATORS = {"ConstantOfShape", "Range", "HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"}
"""All their operands are parameters."""
RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero)")


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: list[np.ndarray]
    expected: list[np.ndarray]


def is_parameter(graph: onnx.GraphProto, index: int, tensor: TensorProto) -> bool:
    is_short = tensor.data_type == TensorProto.INT64 and len(tensor.dims) <= 1
    is_named = PARAMETERS.fullmatch(graph.input[index].name)
    return graph.node[-1].op_type in GENERATORS or bool(index and (is_short or is_named))


def cases(pattern: str) -> Iterator[Case]:
    """With their axes, shapes and other parameters as constants, as exporters write them."""
    for folder in sorted(Path(onnx.__file__).parent.glob("backend/test/data/node/*")):
        if not re.search(pattern, folder.name) or RANDOM.search(folder.name):
            continue
        graph = (model := onnx.load(folder / "model.onnx")).graph
        types = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
        if types & {TensorProto.UNDEFINED, TensorProto.STRING}:
            continue
        inputs, outputs = (
            [onnx.load_tensor(folder / f"test_data_set_0/{side}_{index}.pb") for index in range(len(ports))]
            for side, ports in (("input", graph.input), ("output", graph.output))
        )
        for index in reversed([index for index, tensor in enumerate(inputs) if is_parameter(graph, index, tensor)]):
            graph.initializer.append(inputs.pop(index))
            graph.initializer[-1].name = graph.input.pop(index).name
        yield Case(folder.name, model, *(list(map(numpy_helper.to_array, side)) for side in (inputs, outputs)))


def run(target: str, path: Path, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    if target == "tosa":
        from tests.support.tosa_reference import run as runtime
    elif target == "coreml":
        from tests.support.coreml_runtime import run as runtime
    else:
        return (run_tflite if target == "tflite" else run_onnx)(path, feeds)
    return list(runtime(path, feeds).values())


def run_tflite(path: Path, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Runs a file on LiteRT's default kernels. A port may be wider than its source's."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    ports = list(zip(interpreter.get_input_details(), feeds.values()))
    for port, array in ports:
        interpreter.resize_tensor_input(port["index"], array.shape)
    interpreter.allocate_tensors()
    for port, array in ports:
        interpreter.set_tensor(port["index"], array.astype(port["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def run_onnx(path: Path, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator

    from tests.support import onnx_runtime

    onnx.checker.check_model(path)
    graph = onnx.load(path).graph
    types = (port.type.tensor_type.elem_type for port in (*graph.input, *graph.output))
    if all(type < TensorProto.BFLOAT16 for type in types):  # ONNX Runtime cannot exchange the later ones with NumPy.
        return list(onnx_runtime.run_onnx(path, feeds).values())
    return ReferenceEvaluator(str(path)).run(None, feeds)


def agrees(got: np.ndarray, wanted: np.ndarray, steps: int) -> bool:
    """Core ML has no scalars, and TOSA holds an unsigned integer as the signed one with the same bits."""
    got = np.asarray(got)
    if np.atleast_1d(got).shape != np.atleast_1d(wanted).shape:
        return False
    if wanted.dtype.kind in "iub" and not steps:
        return np.array_equal(got.astype(wanted.dtype).ravel(), wanted.ravel())
    tolerance = 1e-3 if wanted.dtype.itemsize > 2 else 1e-2
    if wanted.dtype.kind in "iu":
        return np.allclose(got.astype(wanted.dtype).astype(np.int64), wanted, 0, steps)
    return np.allclose(got.astype(np.float64), wanted.astype(np.float64), tolerance, tolerance / 10, equal_nan=True)


def is_right(case: Case, results: list[np.ndarray]) -> bool:
    """Quantising a float may differ by one step."""
    steps = int("quantize" in case.name or "qlinear" in case.name)
    return len(results) == len(case.expected) and all(agrees(*pair, steps) for pair in zip(results, case.expected))


def is_undisputed(case: Case) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, path := Path(folder, "source.onnx"))
        try:
            return is_right(case, run_onnx(path, {x.name: feed for x, feed in zip(case.model.graph.input, case.feeds)}))
        except Exception:  # As in `judge`.
            return False


def needs_64_bits(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and array.itemsize == 8 and not np.array_equal(array, array.astype(np.int32))


def judge(case: Case, target: str, folder: str, units: str | None = None) -> tuple[str, str]:
    """One of VERDICTS, and why."""
    path = Path(folder, "model" + SUFFIXES[target])
    try:
        report = irbridge.convert(case.model, path)
    except irbridge.IRBridgeError as error:
        return "refused", str(error).splitlines()[-1].strip()
    if target in ("coreml", "tosa") and any(map(needs_64_bits, (*case.feeds, *case.expected))):
        return "refused", "the data needs 64 bits"
    feeds = {port.name: feed for port, feed in zip(report.result.inputs, case.feeds)}
    on_core_ml = target == "coreml" and units is not None
    try:
        results = core_ml.isolated(core_ml.predict, path, feeds, units) if on_core_ml else run(target, path, feeds)
    except Exception as error:  # The runtimes' exceptions share no base class.
        return (
            "wrong" if on_core_ml or target == "tflite" else "not judged",
            f"{type(error).__name__}: {str(error)[:200]!r}",
        )
    return ("right", "") if is_right(case, results) else ("wrong", "other values than the recorded ones")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--to", default=",".join(SUFFIXES))
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases whose name matches")
    parser.add_argument("-v", action="store_true", help="list the refused cases too")
    parser.add_argument("--compute-units", choices=("CPU_ONLY", "CPU_AND_GPU", "CPU_AND_NE", "ALL"))
    options = parser.parse_args()
    if options.compute_units and sys.platform != "darwin":
        parser.error("Core ML runs only on macOS")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    counts = {target: Counter() for target in options.to.split(",")}
    for case in filter(is_undisputed, cases(options.k)):
        for target, count in counts.items():
            with tempfile.TemporaryDirectory() as folder:
                verdict, reason = judge(case, target, folder, options.compute_units)
            count[verdict] += 1
            if verdict != "right" and (options.v or verdict != "refused"):
                print(f"{target} {case.name}: {verdict}: {reason}", file=sys.stderr)
    print(f"| Target | {' | '.join(map(str.capitalize, VERDICTS))} |\n{'| --- ' * (1 + len(VERDICTS))}|")
    for target, count in counts.items():
        print(f"| {target} | {' | '.join(f'{count[verdict]:,}' for verdict in VERDICTS)} |")
    return int(any(count["wrong"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
