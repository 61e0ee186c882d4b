"""Lists the commands of each NPU, and the registers that they set.

A command is a 16-bit code and a 16-bit parameter. If bit 14 of the code is set, a word of payload follows. The
tables give each field as `name:first_bit:width`, counted through the parameter and then the payload. A field with no
name is the register's only one. A fourth part names the enumeration of its values, or is `signed`.
The layouts are those of Vela's `ethos_u65_interface.hpp` and `ethos_u85_interface.hpp`.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

from irbridge.errors import InvalidModelError, UnsupportedError

HAS_PAYLOAD = 0x4000
_ADDRESS, _STRIDE = "address", "stride"
"""These 40-bit numbers have their low 32 bits in the payload, and the rest in the parameter."""

_ELEMENTWISE = ["MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL"]
_ENUMERATIONS: dict[str, dict[int, str]] = {
    "layout": {0: "NHWC", 1: "NHCWB16"},
    "upscale": {0: "NONE", 1: "NEAREST", 2: "ZEROS"},
    "decomposition": {0: "8X8"},
    "u55_pool": {0: "MAX", 1: "AVERAGE", 2: "REDUCE_SUM"},
    "u55_elementwise": dict(enumerate(_ELEMENTWISE)),
    "u55_rounding": {0: "DOUBLE", 1: "TO_ZERO", 2: "NATURAL"},
    "u55_operand_scaling": {0: "BOTH_16", 1: "A_32", 2: "B_32"},
    "u55_accumulator": {0: "INT32", 1: "INT40", 2: "FLOAT16"},
    "u55_activation": {0: "NONE", 3: "TANH", 4: "SIGMOID"} | {16 + slot: f"TABLE_{slot}" for slot in range(8)},
    "u55_clip": {0: "OFM_TYPE", 2: "uint8", 3: "int8", 5: "int16"},
    "u85_pool": dict(enumerate(["MAX", "AVERAGE", "REDUCE_SUM", "SUM", "NONE", "MIN", "ARGMAX_X", "ARGMAX_Y"])),
    "u85_elementwise": dict(enumerate([*_ELEMENTWISE, "LSR", "DIV"]))
    | dict(enumerate(["CMP_EQ", "CMP_NE", "CMP_GE", "CMP_GT"], 16))
    | {33: "AND", 34: "OR", 35: "XOR", 36: "NOT", 42: "AND_NOT"},
    "u85_rounding": {0: "DOUBLE", 1: "NATURAL", 3: "AWAY_FROM_ZERO", 4: "TO_ZERO", 5: "DOWN"},
    "u85_accumulator": {0: "INT32", 1: "INT48"},
    "u85_activation": {0: "NONE", 1: "uint8>uint8", 4: "int8>int8", 5: "int8>int16", 7: "int8>int32"}
    | {8: "int16>int16", 9: "int16>int32", 10: "TANH", 11: "SIGMOID"},
    "accumulator_start": {0: "RESET", 1: "KEEP", 2: "IFM2"},
    "microblock": dict(enumerate(["1x1", "1x2", "1x4", "2x2", "2x4", "4x4"])),
    "storage": {0: "TILES", 2: "CHAINED", 3: "NONE"},
    "reverse": dict(enumerate(["NONE", "H", "W", "C"])),
    "transpose": {0: "HWC", 1: "WHC", 2: "HCW", 3: "WCH", 6: "CHW", 7: "CWH"},
    "resize": {0: "BILINEAR", 1: "REPLICATE", 2: "NEAREST"},
    "dimensions": {0: "1D", 1: "2D", 2: "3D"},
}


def _feature_map(name: str, registers: int, addresses: int) -> dict[int, str]:
    """The registers that the two input feature maps and the output feature map have alike."""
    tiles = {registers + 10 + at: f"{name}_{size}_M1 :0:16" for at, size in enumerate(["WIDTH0", "HEIGHT0", "HEIGHT1"])}
    bases = {addresses + tile: f"{name}_BASE{tile} {_ADDRESS}" for tile in range(4)}
    strides = {addresses + 4 + at: f"{name}_STRIDE_{axis} {_STRIDE}" for at, axis in enumerate("XYC")}
    return tiles | bases | strides | {registers + 15: f"{name}_REGION :0:3"}


_SHARED = {
    0x000: "STOP :0:16", 0x001: "IRQ :0:16", 0x003: "DEPTHWISE", 0x010: "DMA_START",
    0x011: "DMA_WAIT :0:2", 0x012: "KERNEL_WAIT :0:2", 0x013: "PMU_MASK :0:1",
    0x100: "IFM_PAD_TOP :0:7", 0x101: "IFM_PAD_LEFT :0:7", 0x102: "IFM_PAD_RIGHT :0:8", 0x103: "IFM_PAD_BOTTOM :0:8",
    0x104: "IFM_DEPTH_M1 :0:16", 0x107: "IFM_UPSCALE :0:2:upscale",
    0x109: "IFM_ZERO_POINT :0:16", 0x118: "OFM_ZERO_POINT :0:16", 0x189: "IFM2_ZERO_POINT :0:16",
    0x111: "OFM_WIDTH_M1 :0:16", 0x112: "OFM_HEIGHT_M1 :0:16", 0x113: "OFM_DEPTH_M1 :0:16",
    0x115: "OFM_BLK_WIDTH_M1 :0:7", 0x116: "OFM_BLK_HEIGHT_M1 :0:7", 0x117: "OFM_BLK_DEPTH_M1 :0:10",
    0x120: "KERNEL_WIDTH_M1 :0:16", 0x121: "KERNEL_HEIGHT_M1 :0:16",
    0x122: "KERNEL_STRIDE x_low:0:1 y_low:1:1 kernel_first:2:1 x_dilated:3:1 y_dilated:4:1"
           " decomposition:5:1:decomposition x_high:6:1 y_high:9:1",
    0x126: "ACTIVATION_MIN :0:16", 0x127: "ACTIVATION_MAX :0:16",
    0x128: "WEIGHT_REGION :0:3", 0x129: "SCALE_REGION :0:3", 0x12F: "BLOCKDEP :0:3",
    0x132: "DMA0_SIZE0 :0:16", 0x133: "DMA0_SIZE1 :0:16",
    0x4020: "WEIGHT_BASE address", 0x4021: "WEIGHT_LENGTH :16:32",
    0x4022: "SCALE_BASE address", 0x4023: "SCALE_LENGTH :16:20",
    0x4030: "DMA0_SRC address", 0x4031: "DMA0_DST address", 0x4032: "DMA0_LEN address",
    0x4090: "WEIGHT1_BASE address", 0x4091: "WEIGHT1_LENGTH :16:32",
    **_feature_map("IFM", 0x100, 0x4000), **_feature_map("OFM", 0x110, 0x4010), **_feature_map("IFM2", 0x180, 0x4080),
}  # fmt: skip
_INPUT_TYPE = "signed:0:1 size:2:2 layout:6:2:layout"
_OUTPUT_TYPE = "signed:0:1 size:1:2 layout:6:2:layout global_scale:8:1"
_U55 = _SHARED | {
    0x002: "CONV", 0x005: "POOL :0:3:u55_pool", 0x006: "ELEMENTWISE :0:6:u55_elementwise",
    0x105: f"IFM_PRECISION {_INPUT_TYPE} scaling:8:2:u55_operand_scaling rounding:14:2:u55_rounding",
    0x114: f"OFM_PRECISION {_OUTPUT_TYPE} rounding:14:2:u55_rounding", 0x185: f"IFM2_PRECISION {_INPUT_TYPE}",
    0x10D: "IFM_IB_END :0:6", 0x12D: "AB_START :0:6", 0x18D: "IFM2_IB_START :0:6", 0x123: "PARALLEL_MODE :0:1",
    0x124: "ACC_FORMAT :0:2:u55_accumulator", 0x125: "ACTIVATION :0:5:u55_activation clip:12:3:u55_clip",
    0x130: "DMA0_SRC_REGION :0:3 internal:8:1 dimensions:9:2:dimensions",
    0x131: "DMA0_DST_REGION :0:3 internal:8:1 dimensions:9:2:dimensions",
    0x180: "IFM2_BROADCAST :0:3 swapped:6:1 scalar:7:1", 0x181: "IFM2_SCALAR :0:16",
    0x4024: "OFM_SCALE shift:0:6 :16:32", 0x4025: "OPA_SCALE shift:0:6 :16:32", 0x4026: "OPB_SCALE :16:16",
    0x4033: "DMA0_SKIP0 stride", 0x4034: "DMA0_SKIP1 stride",
    0x4092: "SCALE1_BASE address", 0x4093: "SCALE1_LENGTH :16:20",
}  # fmt: skip
_SCALE = "shift:0:6 early_shift:6:5 rounding:13:3:u85_rounding :16:31"
_STEP = "whole:0:4 block_whole:4:11 remainder:16:11 block_remainder:32:11"
_U85 = _SHARED | {
    0x002: "CONV weights_in_ifm2:0:1", 0x005: "POOL :0:3:u85_pool", 0x006: "ELEMENTWISE :0:6:u85_elementwise",
    0x007: "RESIZE :0:2:resize", 0x4100: "BRANCH conditional:0:1 :16:32",
    0x105: f"IFM_PRECISION {_INPUT_TYPE} storage:14:2:storage",
    0x185: f"IFM2_PRECISION {_INPUT_TYPE} storage:14:2:storage",
    0x114: f"OFM_PRECISION {_OUTPUT_TYPE} reverse:9:2:reverse transpose:11:3:transpose storage:14:2:storage",
    0x108: "IFM_BROADCAST :0:3 scalar:3:1", 0x180: "IFM2_BROADCAST :0:3 scalar:3:1",
    0x124: "ACC_FORMAT :0:2:u85_accumulator start:4:2:accumulator_start no_output:6:1 microblock:8:3:microblock",
    0x125: "ACTIVATION :0:5:u85_activation table:5:3 no_clip:12:1", 0x12E: "WEIGHT_FORMAT fast:0:1 sparse:4:1",
    0x12A: "RESIZE_X_SCALE_N_M1 :0:11", 0x12B: "RESIZE_Y_SCALE_N_M1 :0:11",
    0x12C: "RESIZE_X_OFFSET :0:12:signed", 0x12D: "RESIZE_Y_OFFSET :0:12:signed",
    0x4096: f"RESIZE_X_STEP {_STEP}", 0x4097: f"RESIZE_Y_STEP {_STEP}",
    0x130: "DMA0_SRC_REGION :0:3 internal:8:1 dimensions:9:2:dimensions indexed:11:1",
    0x131: "DMA0_DST_REGION :0:3 internal:8:1 indexed:11:1", 0x134: "DMA0_IDX_REGION :0:3",
    0x4024: f"OFM_SCALE {_SCALE}", 0x4025: f"IFM_SCALE {_SCALE}", 0x4026: f"IFM2_SCALE {_SCALE}",
    0x4027: "OP_SCALAR :16:32",
    0x4033: "DMA0_SRC_STRIDE0 stride", 0x4034: "DMA0_SRC_STRIDE1 stride",
    0x4035: "DMA0_DST_STRIDE0 stride", 0x4036: "DMA0_DST_STRIDE1 stride",
    0x4037: "DMA0_IDX address", 0x4038: "DMA0_IDX_MAX :16:31", 0x4039: "DMA0_IDX_SKIP1 stride",
    0x4092: "WEIGHT2_BASE address", 0x4093: "WEIGHT2_LENGTH :16:32",
    0x4094: "WEIGHT3_BASE address", 0x4095: "WEIGHT3_LENGTH :16:32",
}  # fmt: skip


class Command(NamedTuple):
    name: str
    is_operation: bool
    """An operation starts work or steers the stream. Every other command only sets a register."""
    numbers: dict[str, int]
    modes: dict[str, str]
    """Holds the fields whose values have names. In both dictionaries a key is `NAME` or `NAME.field`."""


def as_signed(number: int, bits: int) -> int:
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


@cache
def _layout(is_u85: bool, code: int) -> list[str]:
    if (text := (_U85 if is_u85 else _U55).get(code)) is None:
        raise UnsupportedError(f"the command {code:#06x} is unknown")
    return text.split()


@lru_cache(1 << 14)
def decode(is_u85: bool, word: int, payload: int) -> Command:
    """Splits a command into its fields, and refuses any bit or value that has no known meaning."""
    code, parameter = word & 0xFFFF, word >> 16
    name, *fields = _layout(is_u85, code)
    command = Command(name, bool(code & 0x100) == bool(code & HAS_PAYLOAD), {}, {})
    if fields in ([_ADDRESS], [_STRIDE]) and parameter < 0x100:
        number = parameter << 32 | payload
        command.numbers[name] = as_signed(number, 40) if fields == [_STRIDE] else number
        return command
    bits = payload << 16 | parameter
    for field, first, width, *kind in (each.split(":") for each in fields if ":" in each):
        key, mask = f"{name}.{field}" if field else name, (1 << int(width)) - 1
        value, bits = bits >> int(first) & mask, bits & ~(mask << int(first))
        if kind in ([], ["signed"]):
            command.numbers[key] = as_signed(value, int(width)) if kind else value
        elif value in _ENUMERATIONS[kind[0]]:
            command.modes[key] = _ENUMERATIONS[kind[0]][value]
        else:
            raise UnsupportedError(f"{key} has the unknown value {value}")
    if bits:
        raise UnsupportedError(f"{name} sets the unknown bits {bits:#x}")
    return command


class Registers:
    """The value that each register was last given. A register that no command has set cannot be read."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._modes: dict[str, str] = {}

    def apply(self, command: Command) -> None:
        self._numbers.update(command.numbers)
        self._modes.update(command.modes)

    def __getitem__(self, key: str) -> int:
        if key not in self._numbers:
            raise _never_set(key)
        return self._numbers[key]

    def mode(self, key: str) -> str:
        if key not in self._modes:
            raise _never_set(key)
        return self._modes[key]

    def size(self, name: str) -> int:
        """Reads a register that holds a size minus one."""
        return self[f"{name}_M1"] + 1


def _never_set(key: str) -> InvalidModelError:
    return InvalidModelError(f"it needs the register {key.partition('.')[0]}, which no command has set")
