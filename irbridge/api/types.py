"""Names the types of the arguments that the public functions take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict

if TYPE_CHECKING:
    from onnx import ModelProto

    from irbridge.ir import Model


class MLModel(Protocol):
    """Stands for coremltools' MLModel, which has no types of its own."""

    def get_spec(self) -> Any: ...


class CalibrationDataReader(Protocol):
    def get_next(self) -> Any: ...


class Image(TypedDict, total=False):
    color: Literal["rgb", "bgr", "gray"]
    mean: PerChannel
    std: PerChannel


FilePath: TypeAlias = str | PathLike[str]
Source: TypeAlias = "FilePath | bytes | bytearray | memoryview | ModelProto | MLModel | Model"
Reports: TypeAlias = FilePath | Iterable[FilePath] | None
Samples: TypeAlias = FilePath | Mapping[str, Any] | Iterable[Any] | CalibrationDataReader
Sizes: TypeAlias = int | Sequence[int] | Set[int]
"""A dimension has one size, a lower and an upper bound, or a set of sizes."""
Names: TypeAlias = str | Iterable[str] | None
PerChannel: TypeAlias = float | Iterable[float] | None
Images: TypeAlias = Mapping[str, Image | None] | None
Labels: TypeAlias = FilePath | Iterable[str] | Iterable[int] | None
