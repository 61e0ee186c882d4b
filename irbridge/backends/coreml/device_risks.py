"""Warns of what devices are reported to get wrong, where there is no safe form to write in its place."""

from __future__ import annotations

from irbridge.backends.coreml.program import Block, Variable
from irbridge.errors import Remedy, quoted
from irbridge.ir import Model, dims
from irbridge.ir.dtypes import INT32

_ARITHMETIC = ("add", "sub", "mul", "floor_div", "real_div", "mod")
_EXACT_IN_FLOAT32 = 1 << 24


def note_wide_integers(model: Model, block: Block) -> None:
    """Some devices compute int32 in float32 (rustnn/rustnn, changes 183 and 235)."""
    for operation in block.operations:
        for nested in operation.blocks:
            note_wide_integers(model, nested)
        if operation.type in _ARITHMETIC and any(map(_is_wide_integer, operation.arguments.values())):
            detail = (
                "computes with integers beyond 2^24, which a device may round as float32; "
                "check it there with `irbridge verify` on a Mac, "
                f"or cut it off with {Remedy('inputs')} or {Remedy('outputs')}"
            )
            model.note("device_risk", str(operation.origin), detail)


def note_scaled_palettes(model: Model, block: Block) -> None:
    """These are the ones whose scales `operators/palettes.py` could not fold."""
    for operation in block.operations:
        data = operation.arguments.get("data") if operation.type == "constexpr_blockwise_shift_scale" else None
        if isinstance(data, Variable) and data.operation and data.operation.type == "constexpr_lut_to_dense":
            detail = (
                "is a palette with too many scales to carry in its tables, which is reported not to load on the "
                f"Neural Engine; load it for the CPU and the GPU, or pass {Remedy('dequantize', True)}"
            )
            model.note("device_risk", f"the weight of {operation.origin}", detail)


def _is_wide_integer(argument: object) -> bool:
    if not (isinstance(argument, Variable) and argument.dtype is INT32 and argument.tensor is not None):
        return False
    return any(max(int(x.max(initial=0)), -int(x.min(initial=0))) > _EXACT_IN_FLOAT32 for x in argument.tensor.pieces())


def note_mixed_flexibility(model: Model) -> None:
    """A stateful model with a fixed and a ranged input was seen to abort (apple/coremltools, report 2548)."""
    sizes = [size for value in model.input_values for size in value.shape]
    if not model.states or model.dim_choices or not dims.symbols_in(sizes):
        return
    for port, value in zip(model.inputs, model.input_values):
        if value.type.is_static:
            detail = (
                f"has a fixed shape beside flexible ones, which may abort a model with state; {dims.way_to_fix(sizes)}"
            )
            model.note("device_risk", f"input {quoted(port.name)}", detail)
