"""This is the child process in which LiteRT runs.

It answers pickled requests on its standard streams until they close.
"""

import os
import pickle
import sys
from dataclasses import dataclass
from typing import Any

from irbridge.ir.dtypes import Array


@dataclass(kw_only=True, frozen=True)
class Request:
    """Asks for the outputs of the last of `calls` calls with the same inputs, on a new interpreter."""

    model: str | bytes
    """A path or the file's content."""
    kernels: str
    """A member of LiteRT's OpResolverType."""
    signature: str | None
    """Without one, the first subgraph is run, and the ports go by their order."""
    inputs: dict[str, Array]
    outputs: list[str]
    calls: int


def _run(request: Request) -> list[Array]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    model = {"model_path" if isinstance(request.model, str) else "model_content": request.model}
    interpreter = Interpreter(**model, experimental_op_resolver_type=OpResolverType[request.kernels])
    return [_invoke(interpreter, request) for _ in range(request.calls)][-1]


def _invoke(interpreter: Any, request: Request) -> list[Array]:
    if request.signature is not None:
        results = interpreter.get_signature_runner(request.signature)(**request.inputs)
        return [results[name] for name in request.outputs]
    ports = list(zip(interpreter.get_input_details(), request.inputs.values()))
    for port, array in ports:
        if tuple(port["shape"]) != array.shape:
            interpreter.resize_tensor_input(port["index"], array.shape)
    interpreter.allocate_tensors()  # Unless a size has changed, this leaves the variables as they are.
    for port, array in ports:
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def serve() -> None:
    """Each answer is the list of outputs, or the text of an error."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What LiteRT prints must not get among the answers.
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            request = pickle.load(sys.stdin.buffer)
            answer: list[Array] | str
            try:
                answer = _run(request)
            except Exception as error:  # LiteRT raises plain built-in exceptions.
                answer = str(error) or type(error).__name__
            pickle.dump(answer, answers)
            answers.flush()
