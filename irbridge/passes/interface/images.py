"""Makes inputs take pixels, and moves their normalisation into the graph."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.rewrite import rewrite
from irbridge.errors import Problem, Remedy, UsageError, counted, quoted
from irbridge.ir import Array, DType, Graph, Model, Node, Port, TensorType, Value, dims
from irbridge.ir.dtypes import FLOAT32, UINT8, UNKNOWN
from irbridge.ir.image_normalization import normalizations, set_normalizations
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.ir.model import Pixels
from irbridge.ir.types import inverse_permutation, replaced
from irbridge.ops.windows import to_channels_first
from irbridge.options import WriteOptions
from irbridge.options.interface import ImageInput
from irbridge.passes.boundary import adapt_inputs
from irbridge.passes.interface.io_layout import channel_axis

_RANK = 4
_CHANNELS = {"RGB": 3, "BGR": 3, "GRAYSCALE": 1}


def take_pixels(model: Model, options: WriteOptions) -> None:
    """Turns each input that the options name into uint8 pixels."""
    for name, image in options.images.items():
        index = next((i for i, port in enumerate(model.inputs) if name in (port.name, port.alias)), None)
        if index is None:
            listed = ", ".join(quoted(port.name) for port in model.inputs[:20]) or "none"
            raise UsageError(f"{Remedy('images')} names {quoted(name)}, which is no input; the inputs are {listed}")
        if model.graph.inputs[index].dtype is not UNKNOWN:  # That is reported later, with all else that is unknown.
            image = image._replace(mean=image.mean or options.mean, std=image.std or options.std)
            _take_real_numbers(model, index)
            image = _completed_from_metadata(model, index, image)
            # Half precision would blur weights that absorb a factor of 1/255, or a sum that absorbs the mean.
            _take_pixels(model, index, image, may_fold=options.precision != "fp16")


def _take_real_numbers(model: Model, index: int) -> None:
    """Makes a signed input that declares a scale a float one, which the graph then quantises."""
    port, x = model.inputs[index], model.graph.inputs[index]
    if port.declared_quantization is None or x.dtype.kind != "i" or port.original_dtype:
        return
    scale, zero_point = port.declared_quantization

    def quantize(b: Builder, real: Value) -> Value:
        parameters = b.scalar(scale, FLOAT32, x.rank), b.scalar(zero_point, x.dtype, x.rank)
        return b.apply(ops.Quantize((0,) * x.rank, x.dtype), real, *parameters)

    adapt_inputs(model.graph, {index: (x.type.with_dtype(FLOAT32), quantize)})
    model.inputs[index] = replace(port, declared_quantization=None)


def _completed_from_metadata(model: Model, index: int, image: ImageInput) -> ImageInput:
    """Takes what the options leave open from the model's metadata, whose entry is then no longer true."""
    port, stated = model.inputs[index], normalizations(model)
    if (found := stated.pop(port.name, None) or stated.pop(port.former_name or "", None)) is None:
        return image
    set_normalizations(model, stated)
    image = image._replace(color=image.color or found.color)
    if image.mean or image.std or not model.graph.inputs[index].dtype.is_float:
        return image
    mean, std = (",".join(f"{number:.4g}" for number in numbers) for numbers in (found.mean, found.std))
    model.note(
        "image", f"input {quoted(port.name)}", f"has the mean {mean} and deviation {std} of the model's metadata"
    )
    return image._replace(mean=found.mean, std=found.std)


def _take_pixels(model: Model, index: int, image: ImageInput, may_fold: bool) -> None:
    port, x = model.inputs[index], model.graph.inputs[index]
    subject = f"input {quoted(port.name)}"
    if port.image or port.pixels:
        raise UsageError(f"{Remedy('images')} names {subject}, which takes an image already")
    is_pixels = not port.quantization and x.dtype.bits == 8 and UINT8 in (x.dtype, port.original_dtype)
    if not (x.dtype.is_float or is_pixels) or x.rank not in (3, _RANK):
        raise UsageError(f"{Remedy('images')} needs floats or uint8 of rank 3 or 4, but {subject} is {x.type}")
    if is_pixels and (image.mean or image.std):
        raise UsageError(
            f"{subject} is uint8, so the network normalises it itself; leave out {Remedy('mean')} and {Remedy('std')}"
        )
    axis = _channel_axis(model.graph, x, subject, image.color)
    channels = dims.fixed(_padded(x)[axis])
    color = image.color or ("RGB" if channels == 3 else "GRAYSCALE")
    mean = _per_channel(image.mean or (0.0,), channels, "mean", subject)
    std = _per_channel(image.std or (1 / 255 if is_pixels else 1.0,), channels, "std", subject)
    model.inputs[index] = replace(
        port, image=color, pixels=Pixels(axis=port.perm[axis] if port.perm else axis, mean=mean, std=std)
    )
    if is_pixels:
        return
    model.inputs[index] = replace(model.inputs[index], original_dtype=None)
    model.note("image", subject, f"takes {color} pixels of 0..255")
    if max(*mean, *std) > 2:
        model.note(
            "warning",
            subject,
            f"{Remedy('mean')} and {Remedy('std')} apply after the division by 255, so these look too large",
        )
    own_axis, offset, factor = axis + x.rank - _RANK, 255 * np.array(mean), 1 / (255 * np.array(std))
    if may_fold:
        offset, factor = _folded(model.graph, x, own_axis, offset, factor)
    adapter = partial(_normalised, dtype=x.dtype, axis=own_axis, offset=offset, factor=factor)
    adapt_inputs(model.graph, {index: (x.type.with_dtype(UINT8), adapter)})


def _padded(x: Value) -> dims.Shape:
    return (1,) * (_RANK - x.rank) + x.shape


def _channel_axis(graph: Graph, x: Value, subject: str, color: str | None) -> int:
    """Finds the channel axis at rank 4. A convolution, pool or resize decides, or else the sizes must."""
    tied, shape = channel_axis(x, graph.users()), _padded(x)
    counts = [_CHANNELS[color]] if color else [1, 3]
    fitting = [axis for axis in ((tied,) if tied in (1, 3) else (1, 3)) if axis and shape[axis] in counts]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise UsageError(f"{Remedy('images')} cannot tell which axis of {subject}, {x.type}, holds the channels")
    way_out = f"; pin them with {Remedy('shapes')}" * any(
        dims.symbols_in([shape[axis]]) for axis in ([tied] if tied else (1, 3))
    )
    raise UsageError(
        f"{Remedy('images')} needs {' or '.join(map(str, counts))} channels, but {subject} is {x.type}{way_out}"
    )


def _per_channel(numbers: tuple[float, ...], channels: int, option: str, subject: str) -> tuple[float, ...]:
    if len(numbers) not in (1, channels):
        raise UsageError(
            f"{Remedy(option)} has {len(numbers)} numbers, but {subject} has {counted(channels, 'channel')}"
        )
    return numbers * (channels // len(numbers))


def _normalised(b: Builder, pixels: Value, dtype: DType, axis: int, offset: Array, factor: Array) -> Value:
    def per_channel(numbers: Array) -> Value:
        numbers = numbers[:1] if (numbers == numbers[0]).all() else numbers
        return b.constant(numbers.reshape(replaced((1,) * pixels.rank, axis, -1)), dtype)  # type: ignore[arg-type]

    return b.mul(b.sub(b.cast(pixels, dtype), per_channel(offset)), per_channel(factor))


def _first_convolution(graph: Graph, x: Value, axis: int) -> Node | None:
    """Finds the dense float32 convolution that alone reads these channels, if only transposes lie before it."""
    users = graph.users()
    while len(users.get(x, ())) == 1 and x not in graph.outputs:
        (node,) = users[x]
        if isinstance(op := node.op, ops.Conv):
            is_dense = node.inputs[0] is x and all(parameter.const is not None for parameter in node.inputs[1:])
            is_plain = op.groups == 1 and op.layout is not ops.Layout.DEPTHWISE_LAST and op.channel_axis == axis
            return node if is_dense and is_plain and x.dtype is node.output.dtype is FLOAT32 else None
        if not isinstance(op, ops.Transpose):
            break
        x, axis = node.output, op.perm.index(axis)
    return None


def _folded(graph: Graph, x: Value, axis: int, offset: Array, factor: Array) -> tuple[Array, Array]:
    """Folds `(x - offset) * factor` into a convolution and returns the rest. With padding, the offset must stay out."""
    if (node := _first_convolution(graph, x, axis)) is None or not isinstance(op := node.op, ops.Conv):
        return offset, factor
    b, (operand, weight, *bias) = Builder(), node.inputs
    along = [-1 if each == op.channel_axis else 1 for each in range(weight.rank)]
    scaled = weight.array() * factor.reshape(along)
    if offset.any() and all(pair == (0, 0) for pair in op.pads):
        shift = (scaled * offset.reshape(along)).reshape(len(scaled), -1).sum(1)
        bias, offset = [b.constant((bias[0].array() if bias else 0) - shift, FLOAT32)], np.zeros(1)
    node.inputs = (operand, b.constant(scaled, FLOAT32, weight.name), *bias)
    return offset, np.ones(1)


def pixels_as_quantized(model: Model) -> None:
    """Treats pixels as quantised values with a scale of 1, so that they reach a quantised network without any float."""
    pixels = {x for port, x in zip(model.inputs, model.graph.inputs) if port.pixels and x.dtype is UINT8}

    def rule(b: Builder, node: Node) -> Value | None:
        if node.op != ops.Cast(FLOAT32) or (x := node.inputs[0]) not in pixels:
            return None
        return b.apply(ops.Dequantize((0,) * x.rank), x, b.scalar(1, FLOAT32, x.rank), b.scalar(0, UINT8, x.rank))

    rewrite(model.graph, rule)


def as_float_planes(model: Model, required: Collection[str]) -> list[Problem]:
    """Makes images float32 [1, channels, height, width], as some targets need. Those in `required` must become that."""
    problems = []
    for index, (port, x) in enumerate(zip(model.inputs, model.input_values)):
        if port.pixels is None or x.rank not in (3, _RANK):
            continue
        if (batch := _padded(x)[0]) == 1:
            _as_float_planes(model, index, port, port.image_axis)
            continue
        pin = Remedy("dims", dict.fromkeys(dims.symbols_in([batch]), 1))
        cause = f"has a batch of {batch}, and an image input takes one picture{f'; pass {pin}' * bool(pin.value)}"
        if port.name in required or port.alias in required:
            problems.append(Problem(f"input {quoted(port.name)}", cause))
        else:
            model.note("warning", f"input {quoted(port.name)}", cause)
    return problems


def _as_float_planes(model: Model, index: int, port: Port, axis: int) -> None:
    graph, old = model.graph, model.graph.inputs[index]
    identity = tuple(range(_RANK))
    perm = identity if axis == 1 else to_channels_first(_RANK)
    if old.rank == _RANK and old.dtype.is_float and perm == identity:
        return
    floats: list[Value] = []

    def adapter(b: Builder, planes: Value) -> Value:
        floats.append(b.reshape(b.transpose(planes, inverse_permutation(perm)), old.shape))
        return b.cast(floats[0], old.dtype) if old.dtype.is_float else b.bitcast(b.cast(floats[0], UINT8), old.dtype)

    widenings = [node for node in graph.users().get(old, ()) if isinstance(node.op, ops.Cast) and node.op.to.is_float]
    adapt_inputs(graph, {index: (ops.Transpose(perm).infer(TensorType(FLOAT32, _padded(old))), adapter)})
    for node in widenings if old.dtype is UINT8 else ():
        node.inputs = (floats[0],)
    remove_dead_nodes(graph)
    total = tuple((port.perm or identity)[each] for each in perm)
    model.inputs[index] = replace(port, perm=None if total == identity else total, original_dtype=None)
    model.notes = [note for note in model.notes if note[:2] != ("transposed", f"input {quoted(port.name)}")]
