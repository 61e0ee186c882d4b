"""The state of an NPU while it runs one command stream."""

from __future__ import annotations

from collections.abc import Hashable

from irbridge.errors import InvalidModelError
from irbridge.formats.tflite.ethos_u import CONSTANTS_REGION, Program
from irbridge.ir import Array
from irbridge.runtimes.ethos_u.memory import Region, Window
from irbridge.runtimes.ethos_u.registers import Registers

TABLE_BYTES = 2048
"""The size of the internal memory for lookup tables."""
_REGION_NAMES = ("the constants", "the scratch memory", "the fast scratch memory", "the inputs", "the outputs")


class Machine:
    def __init__(self, program: Program, decoded_weights: dict[Hashable, Array]) -> None:
        self.accelerator = program.stream.accelerator
        self.is_u85 = self.accelerator.is_u85
        self.registers = Registers()
        self.decoded_weights = decoded_weights
        """Maps encoded weights and their order to the decoded array. It may outlive the run."""
        self.internal = Region("the internal memory", max(self.accelerator.shared_ram_bytes, TABLE_BYTES))
        self.tables_offset = max(self.accelerator.shared_ram_bytes - TABLE_BYTES, 0)
        self.accumulators: Array | None = None
        """An Ethos-U85 can leave an operation's sums for the next one to continue."""
        self.chained: dict[int, Array] = {}
        """An Ethos-U85 can hand results to the next operations in numbered buffers, instead of through memory."""
        self.result_flag: bool | None = None
        """Says whether the last result was not zero. A conditional branch tests it."""
        self._regions = {number: Region(_region_name(number), size) for number, size in program.region_sizes.items()}
        if program.constants is not None:
            constants = program.constants.array().reshape(-1).view("u1")
            self._regions[CONSTANTS_REGION] = Region(_region_name(CONSTANTS_REGION), len(constants), constants)

    def region(self, number: int) -> Region:
        if number not in self._regions:
            raise InvalidModelError(f"it uses region {number}, which the file does not provide")
        return self._regions[number]

    def stream_bytes(self, kind: str, index: int = 0) -> bytes:
        """Reads one of the streams of a kind, which is WEIGHT or SCALE."""
        name, r = f"{kind}{index or ''}", self.registers
        if not (length := r[f"{name}_LENGTH"]):
            return b""
        return self.region(r[f"{kind}_REGION"]).read(Window.dense(r[f"{name}_BASE"], length)).tobytes()


def _region_name(number: int) -> str:
    return f"region {number} ({_REGION_NAMES[number]})" if number < len(_REGION_NAMES) else f"region {number}"
