"""Time whole conversions beside a plain ONNX copy and the peers that are installed. Prints Markdown.

python benchmarks/run.py FOLDER [--repeat 3] [--only peers,directions,results,tflite,growth,start]

FOLDER holds ONNX models, at any depth. Open input shapes are taken from a case.npz beside the model (arrays in/NAME),
or else from --dim. Peers are looked for on PATH. The speed of results is measured only with a case.npz.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from synthetic import write_chain
from timing import Cost, measure, table

import irbridge

IRBRIDGE = [sys.executable, "-m", "irbridge"]
COPY = [sys.executable, "-c", "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])"]
FLOOR = [sys.executable, "-c", "import numpy, shutil, sys; shutil.copyfile(sys.argv[1], sys.argv[2])"]
SUFFIXES = {"ONNX": ".onnx", "TOSA": ".tosa", "Core ML": ".mlpackage"}
TORCH_MLIR_PASSES = ["--torch-onnx-to-torch-backend-pipeline", "--torch-backend-to-tosa-backend-pipeline"]


def models(options: argparse.Namespace) -> Iterator[tuple[str, Path, list[str]]]:
    for path in sorted(options.folder.rglob("*.onnx")):
        flags = [f"--dim={dim}" for dim in options.dim]
        if path.with_name("case.npz").exists():
            with np.load(path.with_name("case.npz")) as case:
                flags = [f"--shape={k[3:]}={','.join(map(str, case[k].shape))}" for k in case if k.startswith("in/")]
        yield path.parent.name if path.stem == "model" else path.stem, path, flags


def convert(source: Path, destination: Path, *flags: str) -> list[list]:
    return [[*IRBRIDGE, "convert", source, "-o", destination, *flags]]


def peer_chains(source: Path, work: Path) -> dict[str, list[list]]:
    chains = {
        "torch-mlir to TOSA": [
            ["torch-mlir-import-onnx", source, "-o", work / "a.mlir", "--temp-dir", work],
            ["torch-mlir-opt", work / "a.mlir", *TORCH_MLIR_PASSES, "--emit-bytecode", "-o", work / "b.mlirbc"],
            ["tosa-translate", "--serialize", work / "b.mlirbc", "-o", work / "peer.tosa"],
        ],
        "onnx2coreml": [["onnx2coreml", "convert", source, "-o", work / "peer.mlpackage"]],
    }
    return {name: chain for name, chain in chains.items() if all(shutil.which(step[0]) for step in chain)}


def peers(options: argparse.Namespace, work: Path) -> Iterator[str]:
    rows, floors, ratios = [], [], {name: [] for name in ("TOSA", "Core ML")}
    for name, source, flags in models(options):
        copy = measure([[*COPY, source, work / "copy.onnx"]], options.repeat)
        ours = {to: measure(convert(source, work / f"m{SUFFIXES[to]}", *flags), options.repeat) for to in ratios}
        theirs = [measure(chain, 1) for chain in peer_chains(source, work).values()]
        files = sorted(source.parent.glob(f"{source.name}*"), key=lambda file: file.stat().st_size)
        floor = measure([["env", "OPENBLAS_NUM_THREADS=1", *FLOOR, files[-1], work / "floor"]], options.repeat)
        floors += [floor.cpu / copy.cpu] if floor.ok and copy.ok else []
        rows.append(
            [name, round(sum(file.stat().st_size for file in files) / 1e6), floor, copy, *ours.values(), *theirs]
        )
        for to, cost in ours.items():
            ratios[to] += [cost.cpu / copy.cpu] if cost.ok and copy.ok else []
    headings = ["Model", "MB", "`import numpy` + copy", "`onnx.load` + `save`", "to TOSA", "to Core ML"]
    yield from table([*headings, *peer_chains(work, work)], rows)
    for what, each in {"The floor": floors, **{f"To {to}": each for to, each in ratios.items()}}.items():
        if each:
            yield f"- {what}: {statistics.geometric_mean(each):.2f} times the copy in CPU, at most {max(each):.2f}."


def directions(options: argparse.Namespace, work: Path) -> Iterator[str]:
    pairs = [(a, b) for a in SUFFIXES for b in SUFFIXES if a != "ONNX" or b == "ONNX"]
    rows = []
    for name, source, flags in models(options):
        files = {"ONNX": source} | {to: work / f"from{SUFFIXES[to]}" for to in ("TOSA", "Core ML")}
        if all(measure(convert(source, files[to], *flags), 1).ok for to in ("TOSA", "Core ML")):
            commands = (convert(files[a], work / f"m{SUFFIXES[b]}", *flags * (a == "ONNX")) for a, b in pairs)
            rows.append([name, *(measure(command, options.repeat) for command in commands)])
    yield from table(["Model", *(f"{a} to {b}" for a, b in pairs)], rows)


def results(options: argparse.Namespace, work: Path) -> Iterator[str]:
    from results import best_times, node_count

    def beside_source(source: Path, middle: Path, flags: list[str], arrays: dict) -> str:
        if not measure(convert(middle, back := work / "back.onnx", *flags), 1).ok:
            return "fails"
        after, before = best_times([back, source], arrays)
        return f"{after / before:.2f} / {node_count(back) / node_count(source):.2f}"

    rows = []
    for name, source, flags in models(options):
        if not source.with_name("case.npz").exists():
            continue
        with np.load(source.with_name("case.npz")) as case:
            arrays = {key[3:]: case[key] for key in case if key.startswith("in/")}
        tosa, coreml = work / "m.tosa", work / "m.mlpackage"
        if all(measure(convert(source, middle, *flags), 1).ok for middle in (tosa, coreml)):
            cells = [beside_source(source, middle, [], arrays) for middle in (coreml, tosa)]
            would_gain = any(note.kind == "hint" for note in irbridge.convert(tosa, work / "back.onnx").notes)
            cells.append(beside_source(source, tosa, ["--requantize"], arrays) if would_gain else "")
            rows.append([name, f"{1000 * best_times([source], arrays)[0]:.1f}", node_count(source), *cells])
    yield "Each cell here: the result's time / its nodes, as multiples of the source's.\n"
    yield from table(["Model", "ms", "Nodes", "Through Core ML", "Through TOSA", "With `--requantize`"], rows)


def tflite(options: argparse.Namespace, work: Path) -> Iterator[str]:
    """Both converters make images channels last. onnx2tf gets a copy of the source, since it overwrites that."""
    from results import best_times, node_count

    rows = []
    for name, source, flags in models(options):
        if not source.with_name("case.npz").exists():
            continue
        with np.load(source.with_name("case.npz")) as case:
            arrays = {key[3:]: case[key] for key in case if key.startswith("in/")}
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            copy = Path(shutil.copytree(source.parent, Path(scratch, "source")), source.name)
            ours, theirs = Path(scratch, "m.tflite"), Path(scratch, f"{source.stem}_float32.tflite")
            costs = {ours: measure(convert(source, ours, *flags, "--io-layout", "nhwc"), options.repeat)}
            if shutil.which("onnx2tf"):
                shapes = [flag.removeprefix("--shape=").replace("=", ":") for flag in flags]
                command = ["onnx2tf", "-i", copy, "-o", scratch, "-tb", "flatbuffer_direct", "-ois", *shapes]
                costs[theirs] = measure([command], 1)
            written = [path for path, cost in costs.items() if cost.ok]
            before, *after = best_times([source, *written], arrays)
            found = {path: f"{node_count(path)} / {time / before:.2f}" for path, time in zip(written, after)}
            rows.append([name, *(cell for path, cost in costs.items() for cell in (cost, found.get(path, "")))])
    yield "A result's cell: its operators / its time on LiteRT, as a multiple of the source's on ONNX Runtime.\n"
    yield from table(
        ["Model", "irbridge", "Its result", *["onnx2tf", "Its result"] * bool(shutil.which("onnx2tf"))], rows
    )


def growth(options: argparse.Namespace, work: Path) -> Iterator[str]:
    rows = []
    for layers, width in [(250, 8), (2_500, 8), (25_000, 8), (3, 4096), (12, 4096), (48, 4096)]:
        source = write_chain(work / "chain.onnx", layers, width)
        costs: list[Cost] = []
        for suffix in SUFFIXES.values():
            with tempfile.TemporaryDirectory(dir=work) as folder:
                costs.append(measure(convert(source, Path(folder, f"m{suffix}")), options.repeat))
        rows.append([f"{2 * layers:,}", f"{4 * layers * width * width / 2**20:,.0f}", *costs])
    yield from table(["Nodes", "MiB", *(f"to {name}" for name in SUFFIXES)], rows)


def start(options: argparse.Namespace, work: Path) -> Iterator[str]:
    commands = {f"`import {name}`": [sys.executable, "-c", f"import {name}"] for name in ("numpy", "irbridge")}
    commands["`irbridge --help`"] = [*IRBRIDGE, "--help"]
    yield from table(commands, [[measure([command], 3 * options.repeat) for command in commands.values()]])


def main() -> None:
    sections = {section.__name__: section for section in (peers, directions, results, tflite, growth, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeat", type=int, default=3, help="runs of which the median is shown")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=N")
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(sections))
    options = parser.parse_args()
    print("Each cell: CPU seconds / wall seconds / peak MiB.")
    for name in options.only:
        with tempfile.TemporaryDirectory() as work:
            print(f"\n## {name}\n", *sections[name](options, Path(work)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
