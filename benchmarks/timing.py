"""The cost of whole processes."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# A child starts with its parent's peak memory, so each command is started by a bare interpreter.
_LAUNCHER = """
import json, os, subprocess, sys, time
begin = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps([status == 0, usage.ru_utime + usage.ru_stime, time.perf_counter() - begin, mib]))
"""


class Cost(NamedTuple):
    ok: bool
    cpu: float
    wall: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.cpu:.2f} / {self.wall:.2f} / {self.peak_mib:.0f}" if self.ok else "fails"


def _run_chain(commands: Sequence[Sequence[object]]) -> Cost:
    total = Cost(True, 0, 0, 0)
    for command in commands:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        step = Cost(*json.loads(subprocess.run(launch, capture_output=True, check=True).stdout))
        if not step.ok:
            return step
        total = Cost(True, total.cpu + step.cpu, total.wall + step.wall, max(total.peak_mib, step.peak_mib))
    return total


def measure(commands: Sequence[Sequence[object]], repeat: int) -> Cost:
    """The median cost of commands that run one after another."""
    oks, *figures = zip(*(_run_chain(commands) for _ in range(repeat)))
    return Cost(all(oks), *map(statistics.median, figures))


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    headings = list(headings)
    for row in (headings, ["---"] * len(headings), *rows):
        yield f"| {' | '.join(map(str, row))} |"
    yield ""
