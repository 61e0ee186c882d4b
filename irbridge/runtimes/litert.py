"""Runs TFLite files on LiteRT, with the kernels that an application gets by default.

It runs in a child process, since its kernels abort on some files that a converter wrote.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from irbridge.formats.tflite import ethos_u
from irbridge.formats.tflite.c_array import array_content
from irbridge.frontends.source import decoded, is_text
from irbridge.ir import Array, Model
from irbridge.options import VerifyOptions
from irbridge.runtimes import Call, Runtime, is_binary_file, stored_names
from irbridge.runtimes.litert_worker import Request, serve


def _accepts(source: Any, model: Model) -> bool:
    is_file = isinstance(source, Path | bytes)
    return is_file and ethos_u.OPERATOR not in model.operators and bool(find_spec("ai_edge_litert"))


class _Worker:
    """Starts the child process when it is first needed, and again after a crash. It keeps no file open when idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, request: Request) -> list[Array]:
        with self._lock:
            process = self._process = self._process or self._started()
            assert process.stdin and process.stdout
            try:
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                answer = f"it crashed, with exit status {process.wait()}"
                self.stop()
            except BaseException:  # After an interrupt, the answer would reach the next request.
                self.stop()
                raise
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    @staticmethod
    def _started() -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-c", f"from {serve.__module__} import serve; serve()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError), process:  # This closes the pipes, and waits.
                pass


@cache
def _worker(process_id: int) -> _Worker:
    """Each process has its own, since a forked one must not share its parent's pipes."""
    worker = _Worker()
    atexit.register(lambda: worker.stop() if os.getpid() == process_id else None)
    return worker


def _file_or_content(source: Path | bytes) -> str | bytes:
    if isinstance(source, Path) and is_binary_file(source):
        return os.path.abspath(source)
    content = source if isinstance(source, bytes) else source.read_bytes()
    return array_content(decoded(content)) if is_text(content) else content


def _load(source: Path | bytes, model: Model, _: VerifyOptions, kernels: str = "AUTO") -> Call:
    """The call gives no states, since LiteRT does not show its variables."""
    stored = _file_or_content(source)

    def call(inputs: list[Array]) -> list[Array]:
        request = Request(
            model=stored,
            kernels=kernels,
            signature=model.native["tflite"].signature_key,
            inputs=dict(zip(stored_names(model.inputs), inputs)),
            outputs=stored_names(model.outputs),
            calls=2 if model.states else 1,
        )
        return _worker(os.getpid()).run(request)

    return call


_LACKS = (
    r"unresolved custom op|Select TensorFlow op|Didn't find op for builtin opcode|Op builtin_code out of range"
    r"|quantized_dimension must be in range"  # The biases of some old files name an axis that they lack.
)
RUNTIME = Runtime(title="LiteRT", accepts=_accepts, load=_load, lacks=_LACKS)
REFERENCE_KERNELS = replace(RUNTIME, title="LiteRT's reference kernels", load=partial(_load, kernels="BUILTIN_REF"))
"""Vela imitates the integer arithmetic of these, from which the default kernels depart by several steps."""
