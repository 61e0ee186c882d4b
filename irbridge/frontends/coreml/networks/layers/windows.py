"""Reads convolutions, pools and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.networks.blobs import (
    as_images,
)
from irbridge.frontends.coreml.networks.registry import Parameters, member, reads
from irbridge.frontends.coreml.networks.weights import weight
from irbridge.frontends.coreml.operators import convolution as mil
from irbridge.frontends.coreml.operators import resizing, sampling
from irbridge.ir import Value
from irbridge.ir.types import require

_POOLS = {"MAX": "max_pool", "AVERAGE": "avg_pool", "L2": "l2_pool"}
_SAMPLING = {
    "STRICT_ALIGN_ENDPOINTS_MODE": "STRICT_ALIGN_CORNERS",
    "ALIGN_ENDPOINTS_MODE": "ALIGN_CORNERS",
    "UPSAMPLE_MODE": "DEFAULT",
    "ROI_ALIGN_MODE": "OFFSET_CORNERS",
    "DEFAULT": "DEFAULT",
    "ALIGN_CORNERS_TRUE": "STRICT_ALIGN_CORNERS",
    "ALIGN_CORNERS_FALSE": "UNALIGN_CORNERS",
}
"""This gives MIL's name for each mode of resizing and of upsampling."""


def borders(amounts: Message) -> list[int]:
    """Returns the amounts at the top, bottom, left and right."""
    sizes = [size for edge in amounts.borderAmounts for size in (edge.startEdgeSize, edge.endEdgeSize)]
    require(len(sizes) in (0, 4), "it needs borders for the height and the width")
    return sizes or [0] * 4


def _pair(given: Sequence[Any], default: int) -> tuple[Any, Any]:
    require(len(given) in (0, 2), "it needs a number for the height and one for the width")
    return (given[0], given[1]) if given else (default, default)


def _padding(p: Parameters) -> dict[str, Any]:
    if p.HasField("same"):
        return {"pad_type": "same_lower" if member(p.same, "asymmetryMode") == "TOP_LEFT_HEAVY" else "same"}
    return {"pad_type": "custom", "pad": borders(p.valid.paddingAmounts)}


def _triple(p: Parameters, name: str) -> list[int]:
    return [getattr(p, name + axis) for axis in ("Depth", "Height", "Width")]


def _padding_3d(p: Parameters) -> dict[str, Any]:
    amounts = [getattr(p, f"customPadding{side}") for side in ("Front", "Back", "Top", "Bottom", "Left", "Right")]
    return {"pad_type": member(p, "paddingType").lower(), "pad": amounts}


def _convolved(
    b: Builder, x: Value, given: Value | None, channels: int, kernel: Sequence[int], p: Parameters, **window: Any
) -> Value:
    """`channels` is the weight's size along its axis of inputs."""
    groups, bias = p.nGroups or 1, weight(b, p.bias, (p.outputChannels,)) if p.hasBias else None
    if not p.isDeconvolution:
        return mil.conv(
            b, x, given or weight(b, p.weights, (p.outputChannels, channels, *kernel)), bias, groups=groups, **window
        )
    # The schema gives another order for three axes, and says that dilation is ignored. coremltools writes this.
    filters = given or weight(b, p.weights, (channels, p.outputChannels // groups, *kernel), channel_axis=1)
    shape = (0, 0, *p.outputShape) if p.outputShape else None
    return mil.conv_transpose(b, x, filters, bias, output_shape=shape, groups=groups, **window)


@reads("convolution")
def convolution(b: Builder, x: Value, given: Value | None = None, *, p: Parameters) -> Value:
    window = {"strides": _pair(p.stride, 1), "dilations": _pair(p.dilationFactor, 1), **_padding(p)}
    return as_images(b, x, lambda x: _convolved(b, x, given, p.kernelChannels, _pair(p.kernelSize, 3), p, **window))


@reads("convolution3d")
def convolution_3d(b: Builder, x: Value, *, p: Parameters) -> Value:
    channels = p.inputChannels // (1 if p.isDeconvolution else p.nGroups or 1)
    window = {"strides": _triple(p, "stride"), "dilations": _triple(p, "dilation"), **_padding_3d(p)}
    return _convolved(b, x, None, channels, _triple(p, "kernel"), p, **window)


def _global_pool(b: Builder, x: Value, kind: str, axes: Sequence[int]) -> Value:
    if kind == "L2":
        return b.sqrt(b.sum(b.mul(x, x), axes))
    return b.reduce(ops.ReduceMax if kind == "MAX" else ops.ReduceMean, x, axes)


@reads("pooling")
def pooling(b: Builder, x: Value, *, p: Parameters) -> Value:
    if p.globalPooling:
        return _global_pool(b, x, member(p, "type"), (-2, -1))
    window: dict[str, Any] = _padding(p) | {"strides": _pair(p.stride, 1), "excludes_padding": p.avgPoolExcludePadding}
    if p.HasField("includeLastPixel"):
        rows, columns = _pair(p.includeLastPixel.paddingAmounts, 0)
        window |= {"pad": (rows, rows, columns, columns), "ceil_mode": True}
    return as_images(b, x, lambda x: mil.pooled(b, _POOLS[member(p, "type")], x, _pair(p.kernelSize, 3), **window))


@reads("pooling3d")
def pooling_3d(b: Builder, x: Value, *, p: Parameters) -> Value:
    window: dict[str, Any] = _padding_3d(p) | {
        "strides": _triple(p, "stride"),
        "excludes_padding": p.countExcludePadding,
    }
    return mil.pooled(b, _POOLS[member(p, "type")], x, _triple(p, "kernel"), **window)


@reads("globalPooling3d")
def global_pooling_3d(b: Builder, x: Value, *, p: Parameters) -> Value:
    return _global_pool(b, x, member(p, "type"), (-3, -2, -1))


@reads("upsample")
def upsample(b: Builder, x: Value, *, p: Parameters) -> Value:
    scales = _pair(p.fractionalScalingFactor or p.scalingFactor, 1)

    def enlarged(images: Value) -> Value:
        if member(p, "mode") == "NN":
            return resizing.nearest_by_scales(b, images, scales)
        sizes = resizing.scaled_sizes(images, scales)
        return resizing.linear(b, images, sizes, _SAMPLING[member(p, "linearUpsampleMode")])

    return as_images(b, x, enlarged)


@reads("resizeBilinear")
def resize(b: Builder, x: Value, *, p: Parameters) -> Value:
    mode = _SAMPLING[member(p.mode, "samplingMethod")]
    return as_images(b, x, lambda images: resizing.linear(b, images, _pair(p.targetSize, 1), mode))


@reads("cropResize")
def crop_resize(b: Builder, x: Value, regions: Value, *, p: Parameters) -> Value:
    require(x.rank in (4, 5), "the input must have rank 5")
    modes = member(p.boxIndicesMode, "boxMode"), _SAMPLING[member(p.mode, "samplingMethod")]
    images, regions = b.reshape(x, x.shape[-4:]), b.with_rank(regions, 5)
    return sampling.crop_regions(
        b, images, regions, *_pair(p.targetSize, 1), p.normalizedCoordinates, p.spatialScale or 1, *modes
    )
