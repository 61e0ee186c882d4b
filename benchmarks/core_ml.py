"""Runs packages on Core ML itself, and asks MLComputePlan for each operation's device. Prints Markdown.

python -m benchmarks.core_ml FOLDER [--operations FILE.csv]

It needs macOS 14.4 or later. Each package under the folder is held to irbridge's evaluator, once on the CPU and once on
all compute units. The exit status is 1 if Core ML gives other values, or does not run a package.
"""

import argparse
import csv
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import irbridge


class Placement(NamedTuple):
    function: str
    result: str
    operator: str
    device: str


@cache
def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1)


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function in a child process, since Core ML aborts on some models instead of raising an error."""
    try:
        return _worker().submit(function, *arguments).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        raise RuntimeError("Core ML ended the process") from None


def predict(path: Path, feeds: dict[str, np.ndarray], units: str) -> list[np.ndarray]:
    """Returns the outputs in their declared order. `units` names a member of coremltools' ComputeUnit."""
    import coremltools

    from tests.support.coreml_runtime import ARRAY_TYPES

    model = coremltools.models.MLModel(str(path), compute_units=coremltools.ComputeUnit[units])
    described = model.get_spec().description
    types = {feature.name: ARRAY_TYPES[feature.type.multiArrayType.dataType] for feature in described.input}
    results = model.predict({name: np.atleast_1d(feeds[name]).astype(type) for name, type in types.items()})
    return [np.asarray(results[feature.name]) for feature in described.output]


def mismatch(package: Path, units: str) -> str | None:
    """A loaded model runs on the evaluator, and a package's path on Core ML."""
    with irbridge.load(package) as model:
        found = irbridge.verify(model, package, compute_units=units)
    return None if found.ok and found.runtimes[1] == "Core ML" else str(found)


def placements(package: Path) -> list[Placement]:
    import coremltools
    from coremltools.models.compute_plan import MLComputePlan

    model = coremltools.models.MLModel(str(package))  # The compiled form is deleted with this object.
    plan = MLComputePlan.load_from_path(model.get_compiled_model_path(), coremltools.ComputeUnit.ALL)
    return [
        Placement(name, ",".join(y.name for y in operation.outputs), operation.operator_name, _title(usage))
        for name, function in _functions(plan.model_structure)
        for operation in _operations(function.block)
        if (usage := plan.get_compute_device_usage_for_mlprogram_operation(operation))  # Constants have none.
    ]


def _functions(structure: Any) -> Iterator[tuple[str, Any]]:
    if structure.program:
        yield from structure.program.functions.items()
    for _, stage in structure.pipeline.sub_models if structure.pipeline else ():
        yield from _functions(stage)


def _operations(block: Any) -> Iterator[Any]:
    for operation in block.operations:
        yield operation
        for nested in operation.blocks:
            yield from _operations(nested)


def _title(usage: Any) -> str:
    return type(usage.preferred_compute_device).__name__.removeprefix("ML").removesuffix("ComputeDevice")


def examine(package: Path) -> tuple[bool, list[Placement]]:
    """Prints the package's section, and returns whether all went well and where its operations run."""
    print(f"### {package.parent.name}/{package.name}\n")
    try:
        faults = {units: isolated(mismatch, package, units) for units in ("cpu", "all")}
        found = isolated(placements, package)
    except Exception as error:  # coremltools raises bare exceptions.
        print(f"Core ML did not run it:\n\n```text\n{error}\n```\n")
        return False, []
    for units, fault in faults.items():
        print(f"With compute units `{units}` it " + (f"fails:\n\n```text\n{fault}\n```\n" if fault else "is right.\n"))
    print("| Device | Operator | Count |\n| --- | --- | --- |")
    for (device, operator), count in sorted(Counter((each.device, each.operator) for each in found).items()):
        print(f"| {device} | {operator} | {count} |")
    print()
    return not any(faults.values()), found


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--operations", type=Path, metavar="FILE.csv", help="save each operation with its device")
    options = parser.parse_args(arguments)
    if sys.platform != "darwin":
        parser.error("Core ML runs only on macOS")
    if not (results := {package: examine(package) for package in sorted(options.folder.rglob("*.mlpackage"))}):
        parser.error(f"{options.folder} holds no package")
    if options.operations:
        with open(options.operations, "w", newline="", encoding="utf-8") as file:
            rows = ((package, *each) for package, (_, found) in results.items() for each in found)
            csv.writer(file).writerows([("package", *Placement._fields), *rows])
    return int(not all(is_right for is_right, _ in results.values()))


if __name__ == "__main__":
    sys.exit(main())
