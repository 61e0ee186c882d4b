"""Declares every option once. The flag, the keyword and the checks all follow from that declaration.

To add an option, add its line here, name it in a group of `cli/help.py`, and run `make keywords` for type checkers.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from os import PathLike
from typing import Any

from irbridge.options import interface, npus, values
from irbridge.options.declaration import Options, check_choice, option

__all__ = ["Options", "ReadOptions", "VerifyOptions", "WriteOptions", "check_choice"]


class ReadOptions(Options):
    source_format: str | None = option(
        None, "The source's format, if its content does not show it.", "FORMAT", flag="--from", parse=str.lower,
        keeps_graph=True, accepts="FormatName | None",
    )  # fmt: skip
    shapes: Mapping[str, tuple[int, ...]] = option(
        {}, "Pin an input's shape.", "INPUT=1,3,224,224", flag="--shape",
        parse_all=values.parse_shapes, check=values.checked_shapes, accepts="Mapping[str, Sequence[int]] | None",
    )  # fmt: skip
    dims: Mapping[str, tuple[int, int] | frozenset[int]] = option(
        {}, "Pin or bound a named dimension, or list its sizes.", "NAME=N|MIN..MAX|A,B,C", flag="--dim",
        parse_all=values.parse_dims, check=values.checked_dims, accepts="Mapping[str, Sizes] | None",
    )  # fmt: skip
    inputs: tuple[str, ...] | None = option(
        None, "Start the graph at these tensors.", "A,B", parse_all=values.parse_names, check=values.checked_names,
        accepts="Names",
    )  # fmt: skip
    outputs: tuple[str, ...] | None = option(
        None, "End the graph at these tensors.", "A,B", parse_all=values.parse_names, check=values.checked_names,
        accepts="Names",
    )  # fmt: skip
    constants: Mapping[str, Any] = option(
        {}, "Freeze an input: numbers, or an .npy file.", "INPUT=VALUE", flag="--constant",
        parse_all=values.parse_constants, check=dict,
    )  # fmt: skip
    function: str | None = option(
        None, "Read this Core ML function, or TFLite signature.", "NAME", only_for=("coreml", "tflite")
    )
    stage: int | None = option(
        None, "Read this stage of a Core ML pipeline, from 0. Default: all.", "N", parse=int, only_for=("coreml",)
    )

    @property
    def pinned(self) -> dict[str, int]:
        return {name: min(sizes) for name, sizes in self.dims.items() if min(sizes) == max(sizes)}

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        return {name: (min(sizes), max(sizes)) for name, sizes in self.dims.items() if min(sizes) != max(sizes)}

    @property
    def choices(self) -> list[dict[str, int]]:
        """Lists every combination of the sizes that are listed."""
        listed = {name: sorted(self.dims[name]) for name in self.ranges if isinstance(self.dims[name], frozenset)}
        return [dict(zip(listed, sizes)) for sizes in product(*listed.values()) if sizes]

    @property
    def is_whole(self) -> bool:
        """Tells whether the model that is read is the one that a runtime would load from the same source."""
        return self.given.keys() <= {"source_format", "shapes", "dims"}


class WriteOptions(Options):
    precision: str = option(
        "keep", "The float type of weights and arithmetic. Ports keep their types.", choices=("keep", "fp32", "fp16")
    )
    fixed_size: bool = option(False, "Pad a result whose size depends on the data, and add its count as an output.")
    dequantize: bool = option(False, "Expand compressed weights to dense floats.")
    io_layout: str = option("keep", "The layout of image-like inputs and outputs.", choices=("keep", "nhwc", "nchw"))
    integer_io: bool = option(False, "Drop quantisation at the boundary, and report its scales.")
    quantize: str | None = option(
        None, "Quantise a float model's activations to this, and its weights to int8.", choices=("int8", "int16"),
        needs=("calibration",), excludes=("weights",),
    )  # fmt: skip
    calibration: Any = option(
        None, "Samples of the inputs, for --quantize, --weights or --precision fp16.", "FILE.npz|FOLDER",
        check=values.checked_samples, needs=("quantize", "weights", "precision"), accepts="Samples | None",
    )  # fmt: skip
    min_snr: float = option(
        10.0, "The least signal to noise of each output after --quantize. More tensors get 16 bits until it is met.",
        "DB", parse=float, check=values.checked_decibels, needs=("quantize",),
    )  # fmt: skip
    keep_float: tuple[str, ...] | None = option(
        None, "Source nodes that --quantize, --weights and --precision fp16 leave alone. * stands for any text.",
        "NODE,...", parse_all=values.parse_names, check=values.checked_names,
        needs=("quantize", "weights", "precision"), accepts="Names",
    )  # fmt: skip
    npu: str | None = option(
        None, "Write only what Vela compiles for ethos-u55, ethos-u65, ethos-u85, or a whole configuration such as "
        "ethos-u55-256. Implies --integer-io.",
        "UNIT", choices=npus.NAMES, only_for=("tosa", "tflite"),
        excludes=("weights", "dequantize"),
    )  # fmt: skip
    weights: str | None = option(
        None, "Compress the weights alone.", choices=("int8", "int4", "palette4", "palette6", "palette8")
    )
    block_size: int | None = option(
        None, "Elements of a weight that share a scale. Default: 32 for int4, else a whole channel.", "N", parse=int,
        check=values.checked_block_size, needs=("weights",),
    )  # fmt: skip
    images: Mapping[str, interface.ImageInput] = option(
        {}, "The input takes pixels of 0..255, and the network gets (pixel / 255 - mean) / std.", "NAME[=rgb|bgr|gray]",
        flag="--image", parse_all=interface.parse_images, check=interface.checked_images, accepts="Images",
    )  # fmt: skip
    mean: tuple[float, ...] | None = option(
        None, "An image's mean, in its channel order. Default: 0.", "X[,X,X]", parse=interface.parse_numbers,
        check=interface.checked_mean, needs=("images",), accepts="PerChannel",
    )  # fmt: skip
    std: tuple[float, ...] | None = option(
        None, "An image's standard deviation. Default: 1.", "X[,X,X]", parse=interface.parse_numbers,
        check=interface.checked_std, needs=("images",), accepts="PerChannel",
    )  # fmt: skip
    labels: tuple[str, ...] | tuple[int, ...] | None = option(
        None, "The classes' labels, as lines or JSON. The first output becomes their probabilities.", "FILE",
        check=interface.checked_labels, accepts="Labels",
    )  # fmt: skip
    classifier: bool = option(
        False, "Make the model a classifier with the labels in its own metadata.", excludes=("labels",)
    )
    rename: Mapping[str, str] = option(
        {}, "Rename an input or output. Other options use the old name.", "OLD=NEW", parse_all=interface.parse_renames,
        check=interface.checked_renames, keeps_graph=True,
    )  # fmt: skip
    metadata: Mapping[str, str] = option(
        {}, "Set an entry, such as author, license, description or version.", "KEY=VALUE",
        parse_all=interface.parse_metadata, check=interface.checked_metadata, keeps_graph=True,
    )  # fmt: skip
    requantize: bool = option(
        False, "Let integer TOSA become quantised operators, each within one step, instead of exact arithmetic."
    )
    kv_cache: int | None = option(
        None, "Hold a decoder's past and present as state for this many tokens.", "N", parse=int,
        check=interface.checked_capacity,
    )  # fmt: skip
    opset: int | None = option(None, "The ONNX opset to write.", "N", parse=int, only_for=("onnx",), keeps_graph=True)
    deployment_target: str | None = option(
        None, "The oldest Apple system that must load the result.", "ios18", only_for=("coreml",), keeps_graph=True
    )


class VerifyOptions(Options):
    data: Any = option(
        None, "Samples of the inputs. Default: seeded ones.", "FILE.npz|FOLDER", check=values.checked_samples
    )
    seed: int = option(0, "The seed of the random inputs.", "N", parse=int, check=values.not_negative)
    rtol: float | None = option(
        None, "Relative tolerance. Default: what suits the types.", "X", parse=float, check=values.not_negative
    )
    atol: float | None = option(None, "Absolute tolerance.", "X", parse=float, check=values.not_negative)
    port_map: Mapping[str, str] = option(
        {}, "Pair an input or output of the first model with one of the second.", "A=B", flag="--map",
        parse_all=values.parse_port_map, check=dict,
    )  # fmt: skip
    compute_units: str = option(
        "cpu", "Where Core ML runs a package, on macOS.", choices=("cpu", "cpu-gpu", "cpu-ne", "all")
    )
    save_divergence: str | PathLike[str] | None = option(
        None, "Save the first diverging node, with its inputs.", "FOLDER"
    )
