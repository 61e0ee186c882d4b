"""Finds which operators firmware must register to run a model, and which of them TFLite Micro lacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from irbridge.backends.tflite.draft import DraftOperator
from irbridge.backends.tflite.functions import DraftFunction
from irbridge.backends.tflite.npu.placement import reason_for_cpu
from irbridge.backends.tflite.versions import main_operand
from irbridge.errors import quoted
from irbridge.ir import Model, dims
from irbridge.ir.dtypes import INT64
from irbridge.options.npus import Unit

_QUANTIZED = "float32 int8 int16"
_ANY = f"{_QUANTIZED} bool uint8 int32 int64"
_MICRO_TABLE = {
    "CEIL FLOOR ROUND EXP LOG SQRT SIN COS NEG FLOOR_DIV FLOOR_MOD": "float32",
    "ELU HARD_SWISH LOG_SOFTMAX ARG_MAX ARG_MIN CUMSUM GATHER GATHER_ND MIRROR_PAD": "float32 int8",
    "DEPTH_TO_SPACE SPACE_TO_DEPTH RESIZE_BILINEAR REDUCE_MAX REDUCE_MIN": "float32 int8",
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL AVERAGE_POOL_2D MAX_POOL_2D": _QUANTIZED,
    "ABS RSQRT TANH LOGISTIC SOFTMAX LEAKY_RELU PRELU RELU RELU6 MEAN SUM": _QUANTIZED,
    "SELECT_V2 TRANSPOSE RESIZE_NEAREST_NEIGHBOR UNIDIRECTIONAL_SEQUENCE_LSTM": _QUANTIZED,
    "SVDF": "float32 int8",
    "ADD SUB MUL DIV PAD PADV2 DYNAMIC_UPDATE_SLICE": f"{_QUANTIZED} int32",
    "SLICE STRIDED_SLICE": f"{_QUANTIZED} bool int32",
    "CAST": f"{_QUANTIZED} bool int32 uint32",
    "MAXIMUM MINIMUM": f"{_QUANTIZED} int32 int64",
    "CONCATENATION EQUAL NOT_EQUAL GREATER GREATER_EQUAL": f"{_QUANTIZED} bool int32 int64",
    "DEQUANTIZE": "int8 int16 uint8",
    "QUANTIZE": f"{_QUANTIZED} uint8",
    "LOGICAL_AND LOGICAL_OR LOGICAL_NOT REDUCE_ALL IF": "bool",
    "RESHAPE SQUEEZE REVERSE_V2 BROADCAST_TO SHAPE WHILE ASSIGN_VARIABLE": _ANY,
    "VAR_HANDLE READ_VARIABLE CALL_ONCE": "",
}
MICRO_KERNELS = {code: frozenset(types.split()) for codes, types in _MICRO_TABLE.items() for code in codes.split()}
"""Gives the types that each kernel of TFLite Micro takes. An empty set means that it has no typed operand."""


def _lacking_in_micro(operator: DraftOperator) -> str | None:
    types, x = MICRO_KERNELS.get(operator.code), main_operand(operator)
    if types is None:
        return operator.name
    if x is None or not types:
        return None
    if operator.code.startswith("GATHER") and operator.operand(1).dtype is INT64:
        return f"{operator.code} with int64 indices"
    typed = (x, *operator.outputs) if operator.code == "CAST" else (x,)
    return next((f"{operator.code} of {wire.dtype}" for wire in typed if str(wire.dtype) not in types), None)


def firmware_requirements(function: DraftFunction) -> dict[str, str | list[str]]:
    """Returns the operators to register, and notes those that stay on the CPU or that TFLite Micro cannot run."""
    model, npu = function.model, function.dialect.npu
    operators = [operator for graph in function.graph.graphs() for operator in graph.operators]
    on_cpu, requirements = operators, dict[str, str | list[str]]()
    if npu:
        on_cpu = _note_each(model, "cpu_operator", operators, lambda operator: _on_cpu(operator, npu))
        requirements["npu"] = npu.title
    _note_each(model, "warning", on_cpu, _not_in_micro)
    if flexible := [wire for wire in function.graph.inputs if dims.symbols_in(wire.shape)]:
        model.note("warning", f"input {quoted(flexible[0].name)}", "is flexible, and TFLite Micro resizes no tensor")
    names = {operator.name for operator in on_cpu} | ({"ethos-u"} if len(on_cpu) < len(operators) else set())
    names |= {"CALL_ONCE"} if function.variables else set()
    if "READ_VARIABLE" in names:  # An Ethos-U85 keeps integer variables itself.
        names |= {"VAR_HANDLE", "ASSIGN_VARIABLE"}
    if any(state.initial is None and wire.shape for state, wire in function.variables.items()):
        names.add("BROADCAST_TO")
    return requirements | {"register": sorted(names)}


def _on_cpu(operator: DraftOperator, npu: Unit) -> str | None:
    reason = reason_for_cpu(operator, npu)
    return reason and f"{operator.name} runs on the CPU, since {reason}"


def _not_in_micro(operator: DraftOperator) -> str | None:
    lacking = _lacking_in_micro(operator)
    return lacking and f"needs {lacking}, which TFLite Micro does not run"


def _note_each(
    model: Model, kind: str, operators: Iterable[DraftOperator], describe: Callable[[DraftOperator], str | None]
) -> list[DraftOperator]:
    """Makes one note for each description, and returns the operators that have one."""
    groups: dict[str, list[DraftOperator]] = defaultdict(list)
    for operator in operators:
        if detail := describe(operator):
            groups[detail].append(operator)
    for detail, group in groups.items():
        first, *others = dict.fromkeys(operator.origin for operator in group)
        subject = f"{first} and {len(others)} more" if others else str(first)
        model.note(kind, subject, detail, (origin.name for origin in (first, *others)))
    return [operator for group in groups.values() for operator in group]
