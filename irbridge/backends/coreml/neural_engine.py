"""Says what is known to keep a program off the Neural Engine.

Apple publishes no list, since it varies with the device and the system. So each rule cites the public source that it
rests on, and finding nothing is no promise.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from irbridge.backends.coreml.program import Block, Operation, Variable
from irbridge.errors import Remedy, counted
from irbridge.ir import dims
from irbridge.ir.dtypes import FLOAT32

_REPORTED_LACKING = frozenset(
    {"lstm", "rnn"}  # An Apple engineer says so in apple/coremltools, report 1780.
    | {"gather", "gather_along_axis"}  # hollance/neural-engine, unsupported-layers.md; coremltools, report 1103.
)


class Obstacles:
    """Collects them over the functions of one program."""

    def __init__(self) -> None:
        self._wide = 0
        self._lacking: Counter[str] = Counter()
        self._ranged: dict[str, None] = {}

    def add(self, block: Block, ranged: Iterable[str] = ()) -> None:
        """`ranged` names the dimensions that are written as ranges."""
        self._ranged |= dict.fromkeys(ranged)
        for operation in block.operations:
            self._wide += _computes_in_float32(operation)
            if operation.type in _REPORTED_LACKING:
                self._lacking[operation.type] += 1
            elif _is_dynamic_reshape(operation):
                self._lacking["reshape to a computed shape"] += 1
            for nested in operation.blocks:
                self.add(nested)

    def summary(self, *, is_half: bool) -> str:
        """Returns one line. `is_half` says that float16 was asked for already."""
        found = "; ".join(self._described(is_half))
        return f"kept off the Neural Engine: {found}" if found else "nothing known keeps it off the Neural Engine"

    def _described(self, is_half: bool) -> Iterator[str]:
        if self._wide:  # coremltools' guide, "Typed Execution": float32 bars only the Neural Engine.
            remedy = "see the notes for why" if is_half else f"pass {Remedy('precision', 'fp16')}"
            yield f"{counted(self._wide, 'operation')} in float32 ({remedy})"
        if self._ranged:  # An Apple engineer says so in thread 724930 of Apple's developer forums.
            yield f"every shape of a range but its default (pass {dims.pin(self._ranged)}, or a list of sizes)"
        if self._lacking:
            listed = ", ".join(f"{count} {name}" for name, count in self._lacking.most_common())
            yield f"{listed}, which it is reported to lack"


def _computes_in_float32(operation: Operation) -> bool:
    """Casts only lead to and from such operations, or to the float32 inputs and outputs."""
    is_carrying = operation.type in ("cast", "identity") or operation.is_constexpr
    return not is_carrying and any(y.dtype is FLOAT32 for y in operation.results)


def _is_dynamic_reshape(operation: Operation) -> bool:
    """coremltools' FAQ, "Neural Engine With Flexible Input Shapes", names this as a layer that the engine lacks."""
    shape = operation.arguments.get("shape") if operation.type == "reshape" else None
    return isinstance(shape, Variable) and not shape.is_constant
