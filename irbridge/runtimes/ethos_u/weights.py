"""Puts decoded weights back in order.

Vela stores weights in the order in which the NPU consumes them: block by block of output and input channels, in
subkernels of at most 8 by 8, with zeros wherever the hardware's units would be idle. The loops here follow its
`ethos_u55_weight_encoder.cpp` and `ethos_u85_weight_encoder.cpp`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from irbridge.errors import InvalidModelError
from irbridge.formats.tflite.ethos_u import Accelerator
from irbridge.ir import Array
from irbridge.runtimes.ethos_u.feature_maps import checked, element_type
from irbridge.runtimes.ethos_u.machine import Machine
from irbridge.runtimes.ethos_u.weight_codec import decode_fast, decode_standard

_SUBKERNEL = 8
_MARGIN = 128
"""No block reaches this many channels beyond the last one."""
_U55_MICROBLOCK_INPUTS = 8
_U85_INTERLEAVED_OUTPUTS = 4


@dataclass(kw_only=True, frozen=True)
class _Order:
    """Holds all that decides the order of an operation's weights."""

    accelerator: Accelerator
    shape: tuple[int, int, int, int]
    """The output channels, kernel rows, kernel columns and input channels."""
    is_depthwise: bool
    is_kernel_first: bool
    is_16_bit: bool
    block_outputs: int
    microblock_outputs: int
    subkernel: tuple[int, int]
    strides: tuple[int, int]
    is_sparse: bool
    is_fast: bool

    @property
    def idle_tap(self) -> int:
        """Taps are numbered row by row. This number stands for any tap that only pads a subkernel."""
        return self.shape[1] * self.shape[2]

    def places(self, outputs: Array, taps: Array, inputs: Array) -> Array:
        """Returns the indices into an array that has room for all padding, broadcast together and flattened."""
        return ((outputs * (self.idle_tap + 1) + taps) * self.padded_inputs + inputs).reshape(-1)

    @property
    def padded_inputs(self) -> int:
        return 1 if self.is_depthwise else -(-self.shape[3] // _MARGIN) * _MARGIN


def read_weights(m: Machine, shape: tuple[int, int, int, int], *, is_depthwise: bool) -> Array:
    """Returns the current operation's weights, from which Vela has already subtracted their zero point."""
    checked((shape[0], shape[1] * shape[2], shape[3]))
    order = _order(m, shape, is_depthwise)
    streams = tuple(m.stream_bytes("WEIGHT", at) for at in range(1 if order.is_fast else m.accelerator.weight_streams))
    if (order, streams) not in m.decoded_weights:
        m.decoded_weights[order, streams] = (_u85_weights if m.is_u85 else _u55_weights)(order, streams)
    return m.decoded_weights[order, streams]


def _order(m: Machine, shape: tuple[int, int, int, int], is_depthwise: bool) -> _Order:
    r, macs = m.registers, m.accelerator.macs
    if m.is_u85:
        rows, columns = map(int, r.mode("ACC_FORMAT.microblock").split("x"))
        microblock_outputs = max(macs // (8 * rows * columns), 8)
    else:
        microblock_outputs = 4 if macs == 32 else 8
    y_stride, x_stride = (1 + r[f"KERNEL_STRIDE.{axis}_low"] + 2 * r[f"KERNEL_STRIDE.{axis}_high"] for axis in "yx")
    return _Order(
        accelerator=m.accelerator,
        shape=shape,
        is_depthwise=is_depthwise,
        is_kernel_first=bool(r["KERNEL_STRIDE.kernel_first"]) and not is_depthwise,
        is_16_bit=element_type(m, "IFM").itemsize == 2,
        block_outputs=r.size("OFM_BLK_DEPTH"),
        microblock_outputs=microblock_outputs,
        subkernel=(_SUBKERNEL >> r["KERNEL_STRIDE.y_dilated"], _SUBKERNEL >> r["KERNEL_STRIDE.x_dilated"]),
        strides=(y_stride, x_stride),
        is_sparse=m.is_u85 and bool(r["WEIGHT_FORMAT.sparse"]),
        is_fast=m.is_u85 and bool(r["WEIGHT_FORMAT.fast"]),
    )


def _along(values: Sequence[int] | Array, axes_after: int) -> Array:
    """Makes the values of one loop an array with an axis of size 1 for each loop inside it."""
    return np.asarray(values, np.int64).reshape(-1, *[1] * axes_after)


def _subkernel_taps(order: _Order, top: int, left: int) -> Array:
    every = np.arange(order.idle_tap).reshape(order.shape[1:3])
    return every[top : top + order.subkernel[0], left : left + order.subkernel[1]]


def _padded_to(order: _Order, taps: Array, multiple: int) -> Array:
    return np.concatenate([taps.reshape(-1), np.full(-taps.size % multiple, order.idle_tap)])


def _scattered(order: _Order, outputs: int, streams: Sequence[tuple[Array, Iterator[Array]]]) -> Array:
    """Each stream comes with the places of its weights, block by block."""
    padded = np.zeros((outputs + _MARGIN, order.idle_tap + 1, order.padded_inputs), np.int16)
    for stream, blocks in streams:
        done = 0
        for places in blocks:
            if done + len(places) > len(stream):
                raise InvalidModelError(f"its stream holds too few weights for a kernel of {list(order.shape)}")
            padded.reshape(-1)[places] = stream[done : done + len(places)]
            done += len(places)
    return padded[:outputs, :-1, : order.shape[3]].reshape(outputs, *order.shape[1:]).copy()


def _blocks(
    order: _Order, outputs: int, block: tuple[int, int], pattern: Callable[[int, int], Array], *, zigzags: bool
) -> Iterator[Array]:
    """`pattern` gives the places within a block of so many output and input channels."""
    pattern, firsts = cache(pattern), range(0, order.shape[3], block[1])
    for number, first_output in enumerate(range(0, outputs, block[0])):
        for first in reversed(firsts) if zigzags and number % 2 else firsts:
            sizes = min(block[0], outputs - first_output), min(block[1], order.shape[3] - first)
            yield pattern(*sizes) + first_output * (order.idle_tap + 1) * order.padded_inputs + first


def _u55_weights(order: _Order, streams: Sequence[bytes]) -> Array:
    """The two cores of an Ethos-U65 take the output channels in turn."""
    weights, cores = np.empty(order.shape, np.int16), len(streams)
    block_inputs = 16 if order.is_kernel_first or order.is_16_bit else 32
    for core, stream in enumerate(streams[: order.shape[0]]):
        outputs, block_outputs = len(weights[core::cores]), max((order.block_outputs + cores - 1 - core) // cores, 1)
        pattern = partial(_u55_block, order, block_inputs)
        blocks = _blocks(order, outputs, (block_outputs, block_inputs), pattern, zigzags=False)
        weights[core::cores] = _scattered(order, outputs, [(decode_standard(stream), blocks)])
    return weights


def _u55_block(order: _Order, block_inputs: int, outputs: int, inputs: int) -> Array:
    step = _U55_MICROBLOCK_INPUTS
    multiple = 4 if order.is_depthwise else 1 if not order.is_kernel_first else 2 if order.is_16_bit else 4
    output = _along(range(0, outputs, order.microblock_outputs), 4) + _along(range(order.microblock_outputs), 1)
    if order.is_depthwise:
        channel = _along([0], 0)
    elif order.is_kernel_first:
        channel = _along(range(0, inputs, step), 5) + np.arange(step)
    else:
        channel = _along(range(0, block_inputs, step), 2) + np.arange(step)
    corners = [(y, x) for y in range(0, order.shape[1], order.subkernel[0]) for x in _lefts(order)]
    subkernels = (_padded_to(order, _subkernel_taps(order, *corner), multiple) for corner in corners)
    return np.concatenate([order.places(output, _along(taps, 3), channel) for taps in subkernels])


def _lefts(order: _Order) -> range:
    return range(0, order.shape[2], order.subkernel[1])


def _u85_weights(order: _Order, streams: Sequence[bytes]) -> Array:
    """The decoders take four output channels in turn. A fast stream interleaves what they would each read."""
    decoders, (block_inputs, microblock_inputs, multiple) = order.accelerator.weight_streams, _u85_sizes(order)
    if order.is_fast:
        share, merged = order.microblock_outputs * microblock_inputs * multiple // decoders, decode_fast(streams[0])
        shares = merged[: len(merged) - len(merged) % (share * decoders)].reshape(-1, decoders, share)
        decoded = [shares[:, decoder].reshape(-1) for decoder in range(decoders)]
    else:
        decoded = [decode_standard(stream) for stream in streams]
    block, outputs = (order.block_outputs, block_inputs), order.shape[0]
    places = (_blocks(order, outputs, block, partial(_u85_block, order, at), zigzags=True) for at in range(decoders))
    return _scattered(order, outputs, list(zip(decoded, places)))


def _u85_sizes(order: _Order) -> tuple[int, int, int]:
    """Returns the input channels of a block and of a microblock, and the multiple to which taps are padded."""
    if order.is_depthwise:
        return 1, 1, 10
    if order.is_kernel_first:
        return 16, 8 if order.is_16_bit and not order.is_sparse else 16, 10 if order.is_16_bit or order.is_sparse else 5
    if order.is_sparse:
        inputs = 64 if order.is_16_bit else 128
    else:
        inputs = 32 if order.accelerator.macs <= 256 and order.microblock_outputs == 16 else 64
    return inputs, inputs, 1


def _u85_block(order: _Order, decoder: int, outputs: int, inputs: int) -> Array:
    (_, microblock_inputs, multiple), group = _u85_sizes(order), _U85_INTERLEAVED_OUTPUTS
    step = 1 if order.is_depthwise else 16 if order.is_sparse else 8
    own = np.arange(order.microblock_outputs).reshape(-1, order.accelerator.weight_streams, group)[:, decoder]
    output = _along(range(0, outputs, order.microblock_outputs), 4) + _along(own, 1)
    channel = _along(range(0, inputs, microblock_inputs), 5) + _along(range(0, microblock_inputs, step), 2)
    corners = [(y, x) for x in _lefts(order) for y in range(0, order.shape[1], order.subkernel[0])]
    subkernels = (_u85_taps(order, _subkernel_taps(order, *corner), multiple) for corner in corners)
    return np.concatenate([order.places(output, _along(taps, 3), channel + np.arange(step)) for taps in subkernels])


def _u85_taps(order: _Order, subkernel: Array, multiple: int) -> Array:
    """The taps of each phase of the stride come together, and every other row of them runs backwards."""
    y_stride, x_stride = order.strides if order.is_depthwise or order.is_kernel_first else (1, 1)
    phases = (subkernel[y::y_stride, x::x_stride] for y in range(y_stride) for x in range(x_stride))
    rows = [row[:: -1 if number % 2 else 1] for phase in phases for number, row in enumerate(phase)]
    taps, macs = _padded_to(order, np.concatenate(rows), multiple), order.accelerator.macs
    if not order.is_depthwise:
        return taps
    idle = 0 if macs <= 256 and not order.is_16_bit else 2 if macs <= 512 else 6
    return np.pad(taps.reshape(-1, multiple), ((0, 0), (0, idle)), constant_values=order.idle_tap)
