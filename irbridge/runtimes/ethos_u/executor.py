"""Steps through a command stream."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from irbridge.errors import InvalidModelError, IRBridgeError
from irbridge.formats.tflite.ethos_u import SCRATCH_REGION, Placement, Program
from irbridge.ir import Array, dims
from irbridge.runtimes.ethos_u import dma, elementwise, kernels, resize
from irbridge.runtimes.ethos_u.machine import Machine
from irbridge.runtimes.ethos_u.memory import Window
from irbridge.runtimes.ethos_u.registers import HAS_PAYLOAD, Command, decode

_OPERATIONS: dict[str, Callable[[Machine], None]] = {
    "CONV": kernels.convolution,
    "DEPTHWISE": kernels.depthwise_convolution,
    "POOL": kernels.pool,
    "ELEMENTWISE": elementwise.elementwise,
    "RESIZE": resize.resize,
    "DMA_START": dma.transfer,
}
"""The other operations only wait or signal, and here each operation ends before the next one starts."""
_SMALLEST_SHARED_RAM = 16 << 10


class Executor:
    """Runs one program any number of times, and decodes its weights only once."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._decoded_weights: dict[Hashable, Array] = {}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """After the inputs may come the memory that an earlier program left. After the outputs, that of this one."""
        program, m = self._program, Machine(self._program, self._decoded_weights)
        if len(inputs) > len(program.inputs):
            m.region(SCRATCH_REGION).restore(inputs[-1])
        for place, array in zip(program.inputs, inputs):
            m.region(place.region).write(_window(place), array.reshape(-1))
        _execute(m, program.stream.words.tolist())
        try:
            flat = [m.region(y.region).read(_window(y), allows_gaps=y.is_partial) for y in program.outputs]
        except InvalidModelError as error:
            raise InvalidModelError(f"to fetch the NPU's results, {error}") from None
        results = [x.reshape(dims.fixed_shape(place.type.shape)).copy() for x, place in zip(flat, program.outputs)]
        return [*results, m.region(SCRATCH_REGION).snapshot()] if program.keeps_memory else results


def _window(place: Placement) -> Window:
    return Window.dense(place.offset, dims.fixed(place.type.size), place.type.dtype.numpy)


def _execute(m: Machine, words: list[int]) -> None:
    position, is_u85 = 0, m.is_u85
    while True:
        start, command = position, None
        try:
            position += 2 if start < len(words) and words[start] & HAS_PAYLOAD else 1
            if position > len(words):
                raise InvalidModelError("the stream ends with no STOP command")
            command = decode(is_u85, words[start], words[start + 1] if position > start + 1 else 0)
            m.registers.apply(command)
            if command.is_operation:
                if command.name == "STOP":
                    return
                position = _operate(m, command, position)
        except IRBridgeError as error:
            name = " ".join([command.name, *command.modes.values()]) if command else "the command"
            raise type(error)(f"{name} at byte {4 * start:,} of the command stream: {error}") from None


def _operate(m: Machine, command: Command, position: int) -> int:
    """Returns the position of the next command."""
    r = m.registers
    if command.name == "BRANCH":
        if r["BRANCH.conditional"] and m.result_flag is None:
            raise InvalidModelError("it tests a result before any operation has given one")
        return r["BRANCH"] // 4 if m.result_flag or not r["BRANCH.conditional"] else position
    if operation := _OPERATIONS.get(command.name):
        operation(m)
        # The smallest configurations reserve no memory for tables, so any operation without one overwrites them.
        shares_tables = m.accelerator.shared_ram_bytes == _SMALLEST_SHARED_RAM and operation is not dma.transfer
        if shares_tables and not r.mode("ACTIVATION").startswith("TABLE"):
            m.internal.forget()
    return position
