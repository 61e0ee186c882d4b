"""Reads weights from a file, long after the model around them was parsed."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from irbridge import progress
from irbridge.errors import InvalidModelError, quoted
from irbridge.ir.dtypes import Array
from irbridge.ir.open_files import close_with_owner

_COPY_STEP = 16 << 20
_MOST_KEPT_OPEN = 64
_kept_open: weakref.WeakSet[SourceFile] = weakref.WeakSet()
_kept_open_lock = threading.Lock()
_OPEN_FILES_CAN_BE_REPLACED = os.name != "nt"


class SourceFile:
    """The file stays open until its owner closes it, so a loaded model outlives the replacement of its files.

    Once closed, it is opened for each read. So are the later files of a model that has a file for each tensor, which
    would exhaust the descriptors.
    Raises OSError if the file cannot be opened.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InvalidModelError(f"{quoted(path.name)} is not a regular file")
        self._lock = threading.Lock()
        self._file: BinaryIO | None = None
        file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._stamp = _stamp(file)
        self.size = self._stamp[0]
        if len(_kept_open) < _MOST_KEPT_OPEN:
            with _kept_open_lock:
                _kept_open.add(self)
            self._keep(file)
            close_with_owner(self)
        else:
            file.close()

    def _keep(self, file: BinaryIO) -> None:
        self._file, self._close_file = file, weakref.finalize(self, file.close)

    def close(self) -> None:
        with self._lock, _kept_open_lock:
            _kept_open.discard(self)
            if self._file:
                self._close_file()
                self._file = None

    def _move_to_copy(self) -> None:
        """Lets go of the file, and reads from a nameless copy of it from now on."""
        with self._lock:
            if not self._file:
                return
            is_unchanged = _stamp(self._file) == self._stamp
            copy = cast(BinaryIO, tempfile.TemporaryFile())  # noqa: SIM115
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy, _COPY_STEP)
            copy.flush()
            self._close_file()
            self._keep(copy)
            self._stamp = _stamp(copy) if is_unchanged else self._stamp

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """Lends the file to the caller alone."""
        with self._lock:
            try:
                file = self._file or open(self.path, "rb", buffering=0)  # noqa: SIM115
            except FileNotFoundError:
                raise self._changed() from None
            try:
                if _stamp(file) != self._stamp:
                    raise self._changed()
                yield file
            finally:
                if file is not self._file:
                    file.close()

    def _changed(self) -> InvalidModelError:
        return InvalidModelError(f"{quoted(self.path.name)} changed after the model was loaded; load it again")

    def check_range(self, offset: int, length: int) -> None:
        if offset < 0 or length < 0 or offset + length > self.size:
            raise InvalidModelError(
                f"bytes {offset} to {offset + length} lie outside {quoted(self.path.name)}, which has {self.size}"
            )

    def read(self, offset: int, length: int) -> Array:
        """Returns a range of the file as a uint8 array."""
        self.check_range(offset, length)
        data = np.empty(length, np.uint8)
        view, done = data.data, 0
        with self.opened() as file:
            file.seek(offset)
            while done < length:
                if not (count := file.readinto(view[done:])):  # type: ignore[attr-defined]
                    raise self._changed()
                done += count
        return data

    def copy_to(self, target: BinaryIO, offset: int, length: int) -> None:
        """Appends a range to `target`, inside the kernel where the system allows it."""
        end = offset + length
        while offset < end:
            step = min(end - offset, _COPY_STEP)
            count = self._copy_in_kernel(target, offset, step) or target.write(self.read(offset, step).data)
            progress.advance(count)
            offset += count

    def _copy_in_kernel(self, target: BinaryIO, offset: int, length: int) -> int:
        if length < 1 << 16 or not hasattr(os, "copy_file_range"):
            return 0
        target.flush()
        position = target.tell()
        try:
            with self.opened() as file:
                count = os.copy_file_range(file.fileno(), target.fileno(), length, offset, position)
        except OSError:  # Across file systems, or into memory. A full disk shows again in the plain write.
            return 0
        target.seek(position + count)
        return count


def let_go_of(path: Path) -> None:
    """Makes a file or folder replaceable although loaded models read from it. They keep the content that it has now."""
    if _OPEN_FILES_CAN_BE_REPLACED:
        return
    statuses = [each.stat() for each in (path.rglob("*") if path.is_dir() else [path]) if each.is_file()]
    inodes = {(status.st_dev, status.st_ino) for status in statuses}
    with _kept_open_lock:
        readers = [file for file in _kept_open if file._stamp[2:] in inodes]
    for file in readers:
        file._move_to_copy()


def _stamp(file: BinaryIO) -> tuple[int, int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns, status.st_dev, status.st_ino
