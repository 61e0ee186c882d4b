"""Writes files safely: at every instant the destination is either the whole old model or the whole new one."""

from __future__ import annotations

import errno
import mmap
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from irbridge.errors import UsageError, quoted
from irbridge.ir.source_file import let_go_of

_BUFFER = 1 << 20


class Destination:
    """The place to write to. `needed` lists the source and its files, which are replaced only if `path` is the source.

    Nor is a weight file that a neighbour with the same suffix, or one of the `model_suffixes`, refers to.
    `close_source` is called once everything is written, just before anything is replaced.
    """

    def __init__(
        self,
        path: Path,
        needed: Sequence[Path] = (),
        text_form: str | None = None,
        model_suffixes: Iterable[str] = (),
        close_source: Callable[[], None] = lambda: None,
    ) -> None:
        self._close_source = close_source
        self.path, self._model_suffixes = path, {path.suffix.lower(), *model_suffixes}
        self.text_form = text_form
        """The text form to write, such as "json". None asks for the binary form."""
        self.files: list[Path] = []
        """The files that have been written."""
        self._needed = {_identity(file) for file in needed} - {None}
        is_another = needed and _identity(path) not in (None, _identity(needed[0]))
        if is_another and any(lies_in(path, file) or lies_in(file, path) for file in needed):
            raise UsageError(f"the source needs {quoted(path)} or a file in it, so irbridge will not replace it")

    @property
    def as_text(self) -> bool:
        return self.text_form is not None

    @contextmanager
    def single(self) -> Iterator[BinaryIO]:
        """Opens a buffered, seekable file that becomes the destination if the block ends without an error."""
        self._refuse_non_file()
        with _made_folder(self.path.parent), self._replacing() as file:
            yield file
        self.files = [self.path]

    def with_weights(
        self, name: str, write_weights: Callable[[BinaryIO], object], write_model: Callable[[BinaryIO, str], object]
    ) -> str:
        """Writes a model file and the weight file that it refers to, and returns the relative path of the weights.

        It is `name`, unless a file there belongs to something else. `write_weights` is called once and first.
        `write_model` is given the path to refer to, and may be called twice.
        """
        self._refuse_non_file()
        folder = (self.path.parent / name).parent
        interim = _temporary_name(folder / "weights")
        with _made_folder(folder):
            try:
                with open(interim, "xb", _BUFFER) as file:
                    write_weights(file)
                with _locked(self.path.parent):
                    name = next(filter(self._is_free_for_weights, _alternatives(name, self.path.stem)))
                    self._switch(name, interim, write_model)
            finally:
                if not _mentions(self.path, interim.name):
                    interim.unlink(missing_ok=True)
        weights = self.path.parent / name
        self.files = [self.path, weights]
        return name

    def _switch(self, name: str, interim: Path, write_model: Callable[[BinaryIO, str], object]) -> None:
        """Two files cannot be replaced at once, so the model refers to the interim name while the weights change."""
        weights = self.path.parent / name
        is_new = not (os.path.lexists(weights) and _mentions(self.path, name))
        with self._replacing() as final:
            write_model(final, name)
            final.flush()
            if is_new:
                weights.touch(exist_ok=False)
                os.replace(interim, weights)
                return
            second_name = _temporary_name(weights)
            try:
                _link_or_copy(interim, second_name)
                with self._replacing() as file:
                    write_model(file, str(PurePosixPath(name).with_name(interim.name)))
                self._free(weights)
                os.replace(second_name, weights)
            finally:
                second_name.unlink(missing_ok=True)

    def _is_free_for_weights(self, name: str) -> bool:
        weights = self.path.parent / name
        if not os.path.lexists(weights):
            return True
        if not weights.is_file() or not _mentions(self.path, name):
            return False
        if _identity(weights) in self._needed and _identity(self.path) not in self._needed:
            return False
        siblings = (file for file in self.path.parent.iterdir() if file.name != self.path.name)
        return not any(file.suffix.lower() in self._model_suffixes and _mentions(file, name) for file in siblings)

    @contextmanager
    def bundle(self, marker: str, keyword: str) -> Iterator[Path]:
        """Makes an empty folder that becomes the destination if the block ends without an error.

        It replaces only a folder that is empty, or in which the file `marker` holds `keyword`.
        """
        if self.path.is_dir() and any(self.path.iterdir()) and not _mentions(self.path / marker, keyword):
            raise UsageError(f"{quoted(self.path)} is a folder that holds no model, so irbridge will not replace it")
        folder = _temporary_name(self.path)
        with _made_folder(self.path.parent):
            try:
                folder.mkdir()
                yield folder
                self._free(self.path)
                _swap_into_place(folder, self.path)
            finally:
                _remove(folder)
        self.files = sorted(file for file in self.path.rglob("*") if file.is_file())

    @contextmanager
    def _replacing(self) -> Iterator[BinaryIO]:
        temporary = _temporary_name(self.path)
        try:
            with open(temporary, "xb", _BUFFER) as file:
                yield file
            with suppress(OSError):
                os.chmod(temporary, self.path.stat().st_mode & 0o777 | 0o200)
            self._free(self.path)
            os.replace(temporary, self.path)
        finally:
            temporary.unlink(missing_ok=True)

    def _free(self, path: Path) -> None:
        """Windows replaces neither an open file nor a folder that holds one."""
        self._close_source()
        let_go_of(path)

    def _refuse_non_file(self) -> None:
        if self.path.exists() and not self.path.is_file():
            kind = "a folder" if self.path.is_dir() else "no regular file"
            raise UsageError(f"{quoted(self.path)} is {kind}, so irbridge will not replace it with a file")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _alternatives(name: str, owner: str) -> Iterator[str]:
    yield name
    path = PurePosixPath(name)
    stem = path.stem if path.stem.startswith(owner) else f"{path.stem}-{owner}"
    for number in count(1):
        yield str(path.with_name(f"{stem}-{number}{path.suffix}"))


def _mentions(path: Path, name: str) -> bool:
    try:
        if not path.is_file():
            return False
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(os.fsencode(name)) >= 0
    except (OSError, ValueError):  # Unreadable, or empty.
        return False


def _temporary_name(path: Path) -> Path:
    return path.with_name(f".irbridge-{os.urandom(6).hex()}.tmp")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Writers in one folder, threads or processes, choose and take the names of their weight files in turn.

    The folder itself is locked, which leaves no file behind. Where that cannot be done, `_switch` still replaces
    no weight file that appeared in the meantime.
    """
    with ExitStack() as held:
        with suppress(ImportError, OSError):
            import fcntl

            held.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield


@contextmanager
def _made_folder(folder: Path) -> Iterator[None]:
    """Creates the folder and its missing parents, and removes them again if they stay empty."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for each in missing:
                each.rmdir()


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # A file system without hard links.
        shutil.copyfile(source, destination)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _swap_into_place(new: Path, path: Path) -> None:
    """Moves `new` to `path`. Afterwards `new` names the old content, if there was any."""
    if not os.path.lexists(path):
        os.rename(new, path)
    elif not _exchange(new, path):
        aside = path.with_name(f"{path.name}.{os.urandom(3).hex()}.old")
        os.rename(path, aside)
        try:
            os.rename(new, path)
        except BaseException:
            os.rename(aside, path)
            raise
        os.rename(aside, new)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two names in one step, and returns False if the system cannot."""
    if sys.platform not in ("linux", "darwin"):
        return False
    import ctypes

    library, names = ctypes.CDLL(None, use_errno=True), (os.fsencode(first), os.fsencode(second))
    current_folder, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS.
    if hasattr(library, "renameat2"):
        status = library.renameat2(current_folder, names[0], current_folder, names[1], swap)
    elif hasattr(library, "renamex_np"):
        status = library.renamex_np(*names, swap)
    else:
        return False
    code = ctypes.get_errno()
    if status and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
        raise OSError(code, os.strerror(code), str(second))
    return status == 0


def lies_in(path: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Says whether the path is the other or lies inside it, once links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(other))
