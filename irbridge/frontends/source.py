"""Defines what a reader is given, and the only way in which it may reach other files."""

from __future__ import annotations

import io
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from irbridge.errors import InvalidModelError, quoted
from irbridge.ir.source_file import SourceFile

LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True, kw_only=True)
class Source:
    """One of `text`, `content` and `native` is set, or else `path` is a binary file or a bundle's folder."""

    format: str
    label: str
    path: Path | None = None
    text: str | None = None
    """This holds a text format, with no byte-order mark and with plain newlines. `path` may say where it lay."""
    content: bytes | None = None
    """This holds a binary format that is already in memory."""
    native: Any = None
    """This holds an object of the format's own library."""


def decoded(content: bytes, errors: str = "strict") -> str:
    """Decodes Unicode text, drops its byte-order mark, and normalises its newlines."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors).read()
    except UnicodeDecodeError as error:
        raise InvalidModelError(f"byte {error.start} is not valid {error.encoding} text; save it as UTF-8") from None


def is_text(head: bytes) -> bool:
    """Says whether a file is text. The binary formats start with tags or offsets, which are control characters."""
    return not re.search(r"[\0-\x08\x0e-\x1f]", decoded(head[:256], errors="replace"))


class Folder:
    """Opens the files that a model may refer to, which are those under the folder that it lies in.

    A download cache such as Hugging Face's makes every file a link into one store. So a link may also lead to the
    folder to which `anchor`, a file of the model that has already been parsed, itself leads.
    """

    def __init__(self, root: Path, anchor: Path) -> None:
        self.root = root
        self._real_root, self._store = Path(os.path.realpath(root)), Path(os.path.realpath(anchor)).parent
        self.opened: dict[Path, SourceFile] = {}

    def locate(self, relative: str) -> Path:
        parts = PurePosixPath(relative.replace("\\", "/"))
        if "\0" in relative or not parts.parts or PureWindowsPath(relative).anchor or ".." in parts.parts:
            raise InvalidModelError(f"the path {quoted(relative)} does not lie inside the model's folder")
        path = self.root.joinpath(parts)
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._real_root) and real.parent != self._store:
            raise InvalidModelError(f"the path {quoted(relative)} is a link that leads out of the model's folder")
        return path

    def open(self, relative: str) -> SourceFile:
        """Raises FileNotFoundError for a missing file, which a reader may be able to describe the model without."""
        path = self.locate(relative)
        if path not in self.opened:
            try:
                self.opened[path] = file = SourceFile(path)
            except FileNotFoundError:
                raise
            except OSError as error:
                raise InvalidModelError(f"cannot open {quoted(relative)}: {error.strerror}") from None
            if file.size < 1024 and file.read(0, file.size).tobytes().startswith(LFS_POINTER):
                raise InvalidModelError(f"{quoted(relative)} is a Git LFS pointer; fetch the file with `git lfs pull`")
        return self.opened[path]
