"""Runs TFLite files on LiteRT, with the kernels that an application gets by default."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from irbridge.formats.tflite import ethos_u
from irbridge.formats.tflite.c_array import array_content
from irbridge.frontends.source import decoded, is_text
from irbridge.ir import Array, Model
from irbridge.options import VerifyOptions
from irbridge.runtimes import Call, Runtime, is_binary_file, stored_names


def _accepts(source: Any, model: Model) -> bool:
    is_file = isinstance(source, Path | bytes)
    return is_file and ethos_u.OPERATOR not in model.operators and bool(find_spec("ai_edge_litert"))


def _interpreter(source: Path | bytes, kernels: str) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    load = partial(Interpreter, experimental_op_resolver_type=OpResolverType[kernels])
    if is_binary_file(source):
        return load(os.fspath(source))
    content = source if isinstance(source, bytes) else source.read_bytes()
    return load(model_content=array_content(decoded(content)) if is_text(content) else content)


def _invoke(interpreter: Any, model: Model, inputs: list[Array]) -> list[Array]:
    """Calls the signature that the model was read from, or else the first subgraph."""
    if (key := model.native["tflite"].signature_key) is not None:
        results = interpreter.get_signature_runner(key)(**dict(zip(stored_names(model.inputs), inputs)))
        return [results[name] for name in stored_names(model.outputs)]
    ports = interpreter.get_input_details()
    for port, array in zip(ports, inputs):
        if tuple(port["shape"]) != array.shape:
            interpreter.resize_tensor_input(port["index"], array.shape)
    interpreter.allocate_tensors()  # Unless a size has changed, this leaves the variables as they are.
    for port, array in zip(ports, inputs):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def _call_twice(source: Path | bytes, kernels: str, model: Model, inputs: list[Array]) -> list[Array]:
    """Only a new interpreter has its variables at their initial values. It does not show them."""
    interpreter = _interpreter(source, kernels)
    _invoke(interpreter, model, inputs)
    return _invoke(interpreter, model, inputs)


def _load(source: Path | bytes, model: Model, _: VerifyOptions, kernels: str = "AUTO") -> Call:
    if model.states:
        return partial(_call_twice, source, kernels, model)
    return partial(_invoke, _interpreter(source, kernels), model)


_LACKS = (
    r"unresolved custom op|Select TensorFlow op|Didn't find op for builtin opcode|Op builtin_code out of range"
    r"|quantized_dimension must be in range"  # The biases of some old files name an axis that they lack.
)
RUNTIME = Runtime(title="LiteRT", accepts=_accepts, load=_load, lacks=_LACKS)
REFERENCE_KERNELS = replace(RUNTIME, title="LiteRT's reference kernels", load=partial(_load, kernels="BUILTIN_REF"))
"""Vela imitates the integer arithmetic of these, from which the default kernels depart by several steps."""
