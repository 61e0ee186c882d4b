"""Calls Arm's Vela compiler, and reads its estimates of what a model costs on an Ethos-U NPU."""

from __future__ import annotations

import csv
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from irbridge.errors import UnsupportedError
from irbridge.ir import Model

_LONGEST_QUOTE = 300


@dataclass(frozen=True, kw_only=True)
class NpuEstimate:
    """Vela's estimate for one inference, in its default system. It leaves out the operators that stay on the CPU."""

    configuration: str
    cycles: int
    clock_hz: int
    sram_bytes: int
    flash_bytes: int
    dram_bytes: int
    layer_cycles: Mapping[str, int]
    """Maps the name of each source node to its cycles, with the costliest first."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def is_installed() -> bool:
    return find_spec("ethosu") is not None and find_spec("ethosu.vela") is not None


def compile_file(source: Path, configuration: str, folder: Path) -> Path:
    """Returns the compiled .tflite file. Vela runs as a process of its own, since some graphs crash it."""
    flags = "--accelerator-config", configuration, "--output-dir", os.fspath(folder), "--verbose-performance"
    command = [sys.executable, "-m", "ethosu.vela", os.path.abspath(source), *flags]
    done = subprocess.run(command, check=False, capture_output=True, text=True, errors="replace")
    compiled = folder / f"{source.stem}_vela.tflite"
    if done.returncode or not compiled.exists():
        errors = [line for line in (done.stdout + done.stderr).splitlines() if "error" in line.lower()]
        cause = errors[-1].strip()[:_LONGEST_QUOTE] if errors else f"it ended with status {done.returncode}"
        if "Failed to allocate tensors" in cause:  # Its schedule may overshoot the cache by a few kilobytes.
            cause += "; convert without verifying, run Vela with a smaller --arena-cache-size, and verify its result"
        raise UnsupportedError(f"Vela does not compile the result for {configuration}: {cause}")
    return compiled


def read_estimate(folder: Path, configuration: str, model: Model) -> NpuEstimate:
    """Reads the tables that `compile_file` left in a folder. The model tells from which source node a name comes."""
    (summary,), layers = _rows(folder, "*_summary_*.csv"), _rows(folder, "*_per-layer.csv")

    def used(memory: str) -> int:
        return round(1024 * float(summary.get(f"{memory}_memory_used") or 0))

    return NpuEstimate(
        configuration=configuration,
        cycles=round(float(summary["cycles_total"])),
        clock_hz=round(float(summary["core_clock"])),
        sram_bytes=used("sram"),
        flash_bytes=used("on_chip_flash") + used("off_chip_flash"),
        dram_bytes=used("dram"),
        layer_cycles=_by_source_node(layers, model),
    )


def _rows(folder: Path, pattern: str) -> list[dict[str, str]]:
    texts = (path.read_text("utf-8", errors="replace") for path in folder.glob(pattern))
    return [row for text in texts for row in csv.DictReader(text.splitlines(keepends=True))]


def _by_source_node(rows: list[dict[str, str]], model: Model) -> dict[str, int]:
    """A row is named after its result, perhaps with a suffix. Any other row is a step towards the next named one."""
    nodes = {node.origin.name: node.origin.name for node in model.graph.walk()}
    nodes |= {y.name: node.origin.name for node in model.graph.walk() for y in node.outputs if y.name}
    cycles, pending = Counter[str](), 0
    for row in rows:
        name, pending = row["Name"] or "", pending + round(float(row["Op Cycles"]))
        known = next((name[:end] for end in range(len(name), 0, -1) if name[:end] in nodes), None)
        if known is not None and pending:
            cycles[nodes[known]], pending = cycles[nodes[known]] + pending, 0
    return dict(cycles.most_common())
