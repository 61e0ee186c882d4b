"""Writes the bytes on disk. Weights are streamed between the serialised messages, and never enter one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import BinaryIO, TypeAlias

from irbridge import progress
from irbridge.formats.destination import Destination
from irbridge.formats.onnx.element_types import CODES
from irbridge.formats.onnx.protos import GraphProto, Message, ModelProto, TensorProto, field_start
from irbridge.ir import Tensor

LARGEST_INLINE = 1 << 30
"""One file holds at most these bytes of weights. Protobuf's limit is 2 GiB, and its parsers hold a message twice."""
LARGEST_INLINE_TEXT = 1 << 24

_PAGE = 4096
"""Runtimes can map external data that starts on a page. Smaller tensors stay where shape inference sees them."""
_TEXT_LINE_BYTES = 4096
_ESCAPES = [chr(code) if 32 <= code < 127 and chr(code) not in "\"'\\" else f"\\{code:03o}" for code in range(256)]

Initializer: TypeAlias = "tuple[Message, Tensor | None]"
"""This pairs a TensorProto that has no data with the data, unless that is external."""


def write_files(
    destination: Destination, header: Message, graph: Message, weights: Sequence[tuple[str, Tensor]]
) -> None:
    write = _write_text if destination.as_text else _write_binary
    total = sum(tensor.nbytes for _, tensor in weights)
    progress.begin("Writing", total)
    if total <= (LARGEST_INLINE_TEXT if destination.as_text else LARGEST_INLINE):
        with destination.single() as file:
            write(file, header, graph, [(_describe(name, tensor), tensor) for name, tensor in weights])
        return
    offsets: dict[str, int] = {}

    def write_weights(file: BinaryIO) -> None:
        end = 0
        for name, tensor in weights:
            if tensor.nbytes >= _PAGE:
                offsets[name] = end + file.write(bytes(-end % _PAGE))
                tensor.write_to(file)
                end = offsets[name] + tensor.nbytes

    def write_model(file: BinaryIO, location: str) -> None:
        write(file, header, graph, [_place(name, tensor, location, offsets.get(name)) for name, tensor in weights])

    destination.with_weights(f"{destination.path.name}.data", write_weights, write_model)


def _describe(name: str, tensor: Tensor) -> Message:
    return TensorProto(name=name, dims=tensor.shape, data_type=CODES[tensor.dtype])


def _place(name: str, tensor: Tensor, location: str, offset: int | None) -> Initializer:
    message = _describe(name, tensor)
    if offset is None:
        return message, tensor
    message.data_location = TensorProto.EXTERNAL
    for key, item in (("location", location), ("offset", offset), ("length", tensor.nbytes)):
        message.external_data.add(key=key, value=str(item))
    return message, None


def _write_binary(file: BinaryIO, header: Message, graph: Message, initializers: Sequence[Initializer]) -> None:
    """Fields may come in any order, so the graph is the model's last, and the initializers are the graph's last."""
    nodes, starts = graph.SerializeToString(deterministic=True), []
    length = len(nodes)
    for message, tensor in initializers:
        start, size = message.SerializeToString(), tensor.nbytes if tensor else 0
        if tensor:
            start += field_start(TensorProto.RAW_DATA_FIELD_NUMBER, size)
        starts.append(field_start(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + size) + start)
        length += len(starts[-1]) + size
    file.write(header.SerializeToString(deterministic=True))
    file.write(field_start(ModelProto.GRAPH_FIELD_NUMBER, length))
    file.write(nodes)
    for start, (_, tensor) in zip(starts, initializers):
        file.write(start)
        if tensor:
            tensor.write_to(file)


def _write_text(file: BinaryIO, header: Message, graph: Message, initializers: Sequence[Initializer]) -> None:
    from google.protobuf.text_format import MessageToString

    def printed(message: Message, indent: int) -> bytes:
        return MessageToString(message, indent=indent, as_utf8=False).encode()

    file.write(printed(header, 0) + b"graph {\n" + printed(graph, 2))
    for message, tensor in initializers:
        file.write(b"  initializer {\n" + printed(message, 4))
        if tensor:
            _write_text_data(file, tensor)
        file.write(b"  }\n")
    file.write(b"}\n")


def _write_text_data(file: BinaryIO, tensor: Tensor) -> None:
    """Adjacent string literals are one string."""
    file.write(b"    raw_data:" if tensor.size else b'    raw_data: ""')
    separator = " "
    for chunk in tensor.chunks():
        for start in range(0, chunk.size, _TEXT_LINE_BYTES):
            line = chunk[start : start + _TEXT_LINE_BYTES].tobytes().decode("latin-1").translate(_ESCAPES)
            file.write(f'{separator}"{line}"'.encode())
            separator = "\n      "
        progress.advance(chunk.size)
    file.write(b"\n")
