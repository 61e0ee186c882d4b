"""From any kind of source to a program, its description, and the folder that its weights lie in."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.coreml import package, text_attributes
from irbridge.formats.coreml.schema import Message, spec
from irbridge.frontends.coreml.compiled_metadata import METADATA_NAME, describe
from irbridge.frontends.source import Folder, Source, decoded
from irbridge.ir.source_file import SourceFile

_TEXT_NAME = "model.mil"
_LARGEST_PART = (1 << 31) - 1
"""What protobuf can parse. Weights do not count, since they have files of their own."""
_ONLY_PROGRAMS = "irbridge reads only ML Programs"
_LEGACY = f"{_ONLY_PROGRAMS}; export it again with coremltools and convert_to='mlprogram'"
_PIPELINE = f"{_ONLY_PROGRAMS}; convert the stages that are programs one by one"


class Container(NamedTuple):
    program: Message
    description: Message
    folder: Folder | None = None
    model_path: PurePosixPath = PurePosixPath()
    """What `@model_path` means, within `folder`."""
    defects: tuple[str, ...] = ()
    types_stripped: bool = False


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
    """An `MLModel`, or its specification."""
    message = native.get_spec() if hasattr(native, "get_spec") else native
    container = _from_protobuf(message.SerializeToString())
    if weights := getattr(native, "weights_dir", None):
        return container._replace(folder=Folder(Path(weights).parent, Path(weights)))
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
    if (kind := model.WhichOneof("Type")) is None:
        raise InvalidModelError("its Core ML specification holds no model; it may be cut short")
    if kind != "mlProgram":
        title = kind[0].upper() + kind[1:]
        if kind.startswith("neuralNetwork"):
            raise UnsupportedError(f"it is a legacy {title} model, and {_LEGACY}")
        if kind.startswith("pipeline"):
            raise UnsupportedError(f"it is a pipeline of models ({title}), and {_PIPELINE}")
        raise UnsupportedError(f"it is a {title} model, and {_ONLY_PROGRAMS}")
    if (version := model.mlProgram.version) != 1:
        raise UnsupportedError(f"its program has version {version}, and irbridge reads version 1")
    return Container(model.mlProgram, model.description)


def _from_file(path: Path) -> Container:
    folder = Folder(path.parent, path)
    return _from_protobuf(_content(folder, path.name))._replace(folder=folder)


def _from_package(path: Path) -> Container:
    # The manifest is opened by itself: nothing may be reached through its link until it has been parsed.
    manifest = SourceFile(path / package.MANIFEST)
    root = package.root_model_path(_whole(manifest))
    folder = Folder(path, path / package.MANIFEST)
    folder.locate(root)
    folder.opened[path / package.MANIFEST] = manifest
    relative = PurePosixPath(package.DATA, root.replace("\\", "/"))
    return _from_protobuf(_content(folder, str(relative)))._replace(folder=folder, model_path=relative.parent)


def _from_compiled(path: Path) -> Container:
    if not (path / _TEXT_NAME).exists():
        if (path / "model0").is_dir():
            raise UnsupportedError(f"it is a compiled pipeline, and {_PIPELINE} (model0, model1, ...)")
        if (path / "model.espresso.net").exists():
            raise UnsupportedError(f"it is a compiled legacy NeuralNetwork model, and {_LEGACY}")
        raise InvalidModelError(f"the folder has neither {package.MANIFEST} nor {_TEXT_NAME}")
    folder = Folder(path, path / _TEXT_NAME)
    content = _content(folder, _TEXT_NAME)
    try:
        container = _from_text(decoded(content), folder)
    except InvalidModelError as error:
        raise InvalidModelError(f"{_TEXT_NAME}: {error}") from None
    return _within_pipeline(container, folder)


def _within_pipeline(container: Container, folder: Folder) -> Container:
    """The stages of a compiled pipeline may share weight files, which lie in the bundle around them."""
    bundle = stage = Path(os.path.abspath(folder.root))
    while re.fullmatch(r"model\d+", bundle.name) and (bundle.parent / "coremldata.bin").is_file():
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
