"""Opens any kind of Core ML source, and finds its model, its description and the folder of its weights."""

from __future__ import annotations

import os
import re
from itertools import count, takewhile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from irbridge import limits
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.coreml import package, text_attributes
from irbridge.formats.coreml.schema import Message, spec
from irbridge.frontends.coreml.compiled_metadata import METADATA_NAME, describe
from irbridge.frontends.source import Folder, Source, decoded
from irbridge.ir.source_file import SourceFile

_TEXT_NAME, _BUNDLE_NAME, _ESPRESSO_NAME = "model.mil", "coremldata.bin", "model.espresso.net"
_LARGEST_PART = (1 << 31) - 1
"""This is the most that protobuf can parse. Weights do not count, since they have files of their own."""
PROGRAM, SUPPRESSION = "mlProgram", "nonMaximumSuppression"
NETWORKS = ("neuralNetwork", "neuralNetworkClassifier", "neuralNetworkRegressor")
_READ_KINDS = (PROGRAM, *NETWORKS, SUPPRESSION, "pipeline")
_COMPILED_NETWORK = "compiled NeuralNetwork"
_TOP = PurePosixPath()


class Container(NamedTuple):
    body: Message
    """This is the program, or the message of whatever other `kind` of model it is."""
    description: Message
    folder: Folder | None = None
    model_path: PurePosixPath = PurePosixPath()
    """This is what `@model_path` means, within `folder`."""
    defects: tuple[str, ...] = ()
    types_stripped: bool = False
    kind: str = PROGRAM
    stages: tuple[Container, ...] = ()

    def placed(self, folder: Folder, model_path: PurePosixPath = _TOP) -> Container:
        """The stages of one specification share its folder."""
        stages = tuple(stage.placed(folder, model_path) for stage in self.stages)
        return self._replace(folder=folder, model_path=model_path, stages=stages)

    @property
    def unread_kind(self) -> str | None:
        """Names the kind of this model, or of one of its stages, if irbridge does not read it."""
        if self.kind not in _READ_KINDS:
            return self.kind if self.kind.startswith("compiled") else self.kind[0].upper() + self.kind[1:]
        return next(filter(None, (stage.unread_kind for stage in self.stages)), None)


def open_container(source: Source) -> Container:
    path = source.path
    if source.native is not None:
        return _from_object(source.native)
    if source.text is not None:
        return _from_text(source.text, Folder(path.parent, path) if path else None)
    if source.content is not None:
        return _from_protobuf(source.content)
    if path is None or not path.is_dir():
        return _from_file(path or Path())
    if (path / package.MANIFEST).exists():
        return _from_package(path)
    return _from_compiled(path)


def _from_object(native: Any) -> Container:
    """Opens an `MLModel`, or its specification."""
    message = native.get_spec() if hasattr(native, "get_spec") else native
    container = _from_protobuf(message.SerializeToString())
    if weights := getattr(native, "weights_dir", None):
        return container.placed(Folder(Path(weights).parent, Path(weights)))
    return container


def _from_text(text: str, folder: Folder | None) -> Container:
    from irbridge.formats.coreml.parser import parse_text

    program, defects, types_stripped = parse_text(text)
    if (description := text_attributes.read_description(program.attributes)) is None:
        description = _compiled_description(folder)
    return Container(program, description, folder, PurePosixPath(), tuple(defects), types_stripped)


def _compiled_description(folder: Folder | None) -> Message:
    """Only the metadata of a compiled bundle says which inputs are images, and in what order they were declared."""
    if folder and (folder.root / _TEXT_NAME).is_file() and (folder.root / METADATA_NAME).is_file():
        return describe(_content(folder, METADATA_NAME))
    return spec.ModelDescription()


def _from_protobuf(content: bytes) -> Container:
    try:
        model = spec.Model.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise InvalidModelError("its Core ML specification is damaged or cut short") from None
    return _from_specification(model)


def _from_specification(model: Message, depth: int = 0) -> Container:
    if (kind := model.WhichOneof("Type")) is None:
        raise InvalidModelError("its Core ML specification holds no model; it may be cut short")
    if kind.startswith("pipeline"):
        pipeline = model.pipeline if kind == "pipeline" else getattr(model, kind).pipeline
        _check_stages(len(pipeline.models), depth)
        stages = tuple(_from_specification(stage, depth + 1) for stage in pipeline.models)
        return Container(pipeline, model.description, kind="pipeline", stages=stages)
    if kind == PROGRAM and (version := model.mlProgram.version) != 1:
        raise UnsupportedError(f"its program has version {version}, and irbridge reads version 1")
    return Container(getattr(model, kind), model.description, kind=kind)


def _check_stages(length: int, depth: int) -> None:
    if not length:
        raise InvalidModelError("the pipeline has no stages")
    if depth > limits.MAX_NESTING:
        raise InvalidModelError(f"pipelines are nested beyond the limit of {limits.MAX_NESTING}")


def _from_file(path: Path) -> Container:
    folder = Folder(path.parent, path)
    return _from_protobuf(_content(folder, path.name)).placed(folder)


def _from_package(path: Path) -> Container:
    # The manifest is opened by itself: nothing may be reached through its link until it has been parsed.
    manifest = SourceFile(path / package.MANIFEST)
    root = package.root_model_path(_whole(manifest))
    folder = Folder(path, path / package.MANIFEST)
    folder.locate(root)
    folder.opened[path / package.MANIFEST] = manifest
    relative = PurePosixPath(package.DATA, root.replace("\\", "/"))
    return _from_protobuf(_content(folder, str(relative))).placed(folder, relative.parent)


def _from_compiled(path: Path) -> Container:
    if not (path / _TEXT_NAME).exists():
        if (path / "model0").is_dir():
            return _compiled_pipeline(Folder(path, path / _BUNDLE_NAME), PurePosixPath())
        if (path / _ESPRESSO_NAME).exists():
            return Container(None, spec.ModelDescription(), kind=_COMPILED_NETWORK)
        raise InvalidModelError(f"the folder has neither {package.MANIFEST} nor {_TEXT_NAME}")
    folder = Folder(path, path / _TEXT_NAME)
    content = _content(folder, _TEXT_NAME)
    try:
        container = _from_text(decoded(content), folder)
    except InvalidModelError as error:
        raise InvalidModelError(f"{_TEXT_NAME}: {error}") from None
    return _within_pipeline(container, folder)


def _compiled_pipeline(folder: Folder, place: PurePosixPath) -> Container:
    names = takewhile(lambda name: folder.locate(str(name)).is_dir(), (place / f"model{n}" for n in count()))
    _check_stages(len(places := list(names)), len(place.parts))
    has_metadata = folder.locate(metadata := str(place / METADATA_NAME)).is_file()
    described = describe(_content(folder, metadata)) if has_metadata else spec.ModelDescription()
    stages = tuple(_compiled_stage(folder, stage) for stage in places)
    return Container(None, described, folder, place, kind="pipeline", stages=stages)


def _compiled_stage(folder: Folder, place: PurePosixPath) -> Container:
    """Only a program is kept in a documented form."""
    if folder.locate(text := str(place / _TEXT_NAME)).is_file():
        try:
            return _from_text(decoded(_content(folder, text)), None).placed(folder, place)
        except InvalidModelError as error:
            raise InvalidModelError(f"{text}: {error}") from None
    if folder.locate(str(place / "model0")).is_dir():
        return _compiled_pipeline(folder, place)
    is_network = folder.locate(str(place / _ESPRESSO_NAME)).is_file()
    return Container(None, spec.ModelDescription(), kind=_COMPILED_NETWORK if is_network else "compiled")


def _within_pipeline(container: Container, folder: Folder) -> Container:
    """The stages of a compiled pipeline may share weight files, which lie in the bundle around them."""
    bundle = stage = Path(os.path.abspath(folder.root))
    while re.fullmatch(r"model\d+", bundle.name) and (bundle.parent / _BUNDLE_NAME).is_file():
        bundle = bundle.parent
    if bundle == stage:
        return container
    outer = Folder(bundle, stage / _TEXT_NAME)
    outer.opened.update(folder.opened)
    return container._replace(folder=outer, model_path=PurePosixPath(*stage.relative_to(bundle).parts))


def _content(folder: Folder, relative: str) -> bytes:
    try:
        return _whole(folder.open(relative))
    except FileNotFoundError:
        raise InvalidModelError(f"the file {quoted(relative)} is missing") from None


def _whole(file: SourceFile) -> bytes:
    if file.size > _LARGEST_PART:
        raise InvalidModelError(f"{quoted(file.path.name)} is larger than 2 GiB, which only a weight file may be")
    return file.read(0, file.size).tobytes()
