"""Gives the keywords their types. `make keywords` writes this file from the declarations in `irbridge.options`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

from irbridge.api.types import Images, Labels, Names, PerChannel, Reports, Samples, Sizes

FormatName: TypeAlias = Literal["onnx", "tosa", "coreml", "tflite"]


class ReadKeywords(TypedDict, total=False):
    source_format: FormatName | None
    shapes: Mapping[str, Sequence[int]] | None
    dims: Mapping[str, Sizes] | None
    inputs: Names
    outputs: Names
    constants: Mapping[str, Any] | None
    function: str | None
    stage: int | None


class WriteKeywords(ReadKeywords, total=False):
    precision: Literal["keep", "fp32", "fp16"]
    fixed_size: bool
    dequantize: bool
    io_layout: Literal["keep", "nhwc", "nchw"]
    integer_io: bool
    quantize: Literal["int8", "int16"] | None
    calibration: Samples | None
    min_snr: float
    keep_float: Names
    npu: (
        Literal[
            "ethos-u55",
            "ethos-u65",
            "ethos-u85",
            "ethos-u55-32",
            "ethos-u55-64",
            "ethos-u55-128",
            "ethos-u55-256",
            "ethos-u65-256",
            "ethos-u65-512",
            "ethos-u85-128",
            "ethos-u85-256",
            "ethos-u85-512",
            "ethos-u85-1024",
            "ethos-u85-2048",
        ]
        | None
    )
    weights: Literal["int8", "int4", "palette4", "palette6", "palette8"] | None
    block_size: int | None
    images: Images
    mean: PerChannel
    std: PerChannel
    labels: Labels
    classifier: bool
    rename: Mapping[str, str] | None
    metadata: Mapping[str, str] | None
    requantize: bool
    kv_cache: int | None
    opset: int | None
    deployment_target: str | None


class VerifyKeywords(ReadKeywords, total=False):
    seed: int
    rtol: float | None
    atol: float | None
    port_map: Mapping[str, str] | None
    compute_units: Literal["cpu", "cpu-gpu", "cpu-ne", "all"]
    save_divergence: str | PathLike[str] | None


class ConvertKeywords(WriteKeywords, VerifyKeywords, total=False):
    data: Samples | None


class ExportKeywords(ConvertKeywords, total=False):
    verify: bool
    report: Reports
