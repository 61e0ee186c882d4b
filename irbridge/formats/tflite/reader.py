"""Decodes a TFLite file into records. Every offset and index is checked, and the weights stay in the file."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from irbridge import limits
from irbridge.errors import InvalidModelError, UnsupportedError, counted, quoted
from irbridge.formats.flatbuffer.reader import Bytes, Decoder, FieldReader, FlatBuffer, as_tensor, byte_count
from irbridge.formats.flatbuffer.schema import SCALAR_CODES, Field
from irbridge.formats.tflite import records
from irbridge.formats.tflite.description import DESCRIPTION_KEY, read_archive
from irbridge.formats.tflite.records import ABSENT, DTYPES, FLEXIBLE, ModelRecord, Operator, Subgraph, TensorRecord
from irbridge.formats.tflite.schema import IDENTIFIER, OPTION_TABLES, SCHEMA, VERSION
from irbridge.ir.dtypes import UINT8, Array, DType
from irbridge.ir.source_file import SourceFile
from irbridge.ir.tensors import Tensor

_Item = TypeVar("_Item")
_Table = dict[str, Any]
_UNKNOWN = "unknown"
"""A decoded table has this key if it holds a field that the schema lacks."""


def read_file(source: SourceFile | bytes) -> ModelRecord:
    if isinstance(source, bytes):
        model = _RecordReader(FlatBuffer(source)).model()
    else:
        with FlatBuffer.opened(source) as document:
            model = _RecordReader(document).model()
    if DESCRIPTION_KEY in model.metadata:
        with io.BytesIO(source) if isinstance(source, bytes) else source.opened() as file:
            model.associated_files = read_archive(file)
    return model


class LenientDecoder(Decoder):
    """Marks what a newer schema has added, so that only the operator or tensor concerned is refused."""

    def _unknown_fields(self, table: str, vtable: int) -> FieldReader:
        return lambda position: True

    def _unknown_member(self, enum: str, number: int, position: int) -> str:
        return f"number {number}"

    def _table(self, name: str, position: int) -> _Table:
        return super()._table(name, position) if name in self._schema.tables else {_UNKNOWN: True}

    def _reader(self, field: Field) -> FieldReader:
        if field.name in ("min", "max", "scale", "zero_point", "values") and field.is_vector:
            return partial(self._array, np.dtype(f"<{SCALAR_CODES[field.kind]}"))
        return super()._reader(field)

    def _array(self, dtype: np.dtype[Any], position: int) -> Array:
        start, count = self._vector(position, dtype.itemsize)
        self._charge(count // 16)
        return np.frombuffer(self._buffer[start : start + count * dtype.itemsize], dtype)


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidModelError as error:
        raise InvalidModelError(f"{place}: {error}") from None


def _item(items: Sequence[_Item], index: int, noun: str) -> _Item:
    if not 0 <= index < len(items):
        raise InvalidModelError(f"it refers to {noun} {index}, which is not among the {counted(len(items), noun)}")
    return items[index]


class _RecordReader:
    def __init__(self, document: FlatBuffer) -> None:
        if document.buffer[4:8] != IDENTIFIER:
            raise InvalidModelError("bytes 4 to 7 are not 'TFL3'; this is no TFLite file")
        self._document, self._root = document, LenientDecoder(document, SCHEMA).root("Model")
        self._constants: dict[tuple[int, DType, tuple[int, ...]], Tensor] = {}

    def model(self) -> ModelRecord:
        root = self._root
        if root["version"] != VERSION:
            raise UnsupportedError(f"it has schema version {root['version']}, and every TFLite runtime needs {VERSION}")
        if not root["subgraphs"]:
            raise InvalidModelError("it has no subgraph")
        subgraphs = [self._subgraph(index, table) for index, table in enumerate(root["subgraphs"])]
        model = ModelRecord(subgraphs=subgraphs, description=root["description"])
        for table in root["signature_defs"]:
            with _within(f"signature {quoted(table['key'])}"):
                model.signatures.append(_signature(table, subgraphs))
        for table in root["metadata"]:
            with _within(f"metadata entry {quoted(table['name'])}"):
                data = self._buffer(table["buffer"])
                model.metadata[table["name"]] = as_tensor(data, UINT8, (byte_count(data),))
        return model

    def _subgraph(self, number: int, table: _Table) -> Subgraph:
        subgraph = Subgraph(name=table["name"], inputs=table["inputs"], outputs=table["outputs"])
        place, indices = f"subgraph {number}", range(len(table["tensors"]))
        for index, tensor in enumerate(table["tensors"]):
            with _within(f"{place}, tensor {index} ({quoted(tensor['name'])})"):
                subgraph.tensors.append(self._tensor(tensor, indices))
        for index, operator in enumerate(table["operators"]):
            with _within(f"{place}, operator {index}"):
                subgraph.operators.append(self._operator(operator, indices))
        with _within(f"the ports of {place}"):
            for index in (*subgraph.inputs, *subgraph.outputs):
                _item(indices, index, "tensor")
        return subgraph

    def _buffer(self, index: int) -> Bytes:
        if not index and not self._root["buffers"]:
            return b""
        table = _item(self._root["buffers"], index, "buffer")
        # An offset of 1 is the placeholder that a converter writes before it knows the real one.
        return self._document.range(table["offset"], table["size"]) if table["offset"] > 1 else table["data"]

    def _tensor(self, table: _Table, indices: range) -> TensorRecord:
        shape, signature = table["shape"], table["shape_signature"]
        if len(shape) > limits.MAX_RANK:
            raise InvalidModelError(f"its rank of {len(shape)} exceeds the limit of {limits.MAX_RANK}")
        if min(shape, default=0) < FLEXIBLE or min(signature, default=0) < FLEXIBLE:
            raise InvalidModelError(f"it has a negative size in {list(shape)} or {list(signature[: limits.MAX_RANK])}")
        if FLEXIBLE in shape:  # Some converters wrote the signature in place of the shape.
            shape, signature = tuple(map(abs, shape)), shape
        record = TensorRecord(name=table["name"], type=table["type"], shape=shape, is_variable=table["is_variable"])
        record.shape_signature = signature if len(signature) == len(shape) and FLEXIBLE in signature else ()
        if table["external_buffer"]:
            record.unknown = "data in another file"
        elif _UNKNOWN in table or table["type"] not in SCHEMA.numbers["TensorType"]:
            record.unknown = "a field or type of a newer schema"
        if table["quantization"]:
            _add_quantization(record, table["quantization"], indices)
        if table["sparsity"]:
            record.sparsity = _sparsity(table["sparsity"])
        record.data = self._data(record, table["buffer"])
        return record

    def _data(self, record: TensorRecord, buffer: int) -> Tensor | None:
        data, dtype, shape = self._buffer(buffer), DTYPES.get(record.type), tuple(record.shape)
        if not (length := byte_count(data)):
            return None
        if dtype is None or record.sparsity or record.unknown:
            dtype = dtype or UINT8
            shape = (length * 8 // dtype.bits,)
        elif length != (needed := dtype.byte_count(math.prod(shape))):
            raise InvalidModelError(f"{dtype}{list(shape)} needs {needed} bytes, but buffer {buffer} has {length}")
        if (key := (buffer, dtype, shape)) not in self._constants:
            self._constants[key] = as_tensor(data, dtype, shape)
        return self._constants[key]

    def _operator(self, table: _Table, indices: range) -> Operator:
        code = _item(self._root["operator_codes"], table["opcode_index"], "operator code")
        number, names = max(code["builtin_code"], code["deprecated_builtin_code"]), SCHEMA.enums["BuiltinOperator"]
        operator = Operator(
            code=names[number] if number < len(names) else f"BUILTIN_{number}",
            version=code["version"],
            custom_code=code["custom_code"],
            inputs=table["inputs"],
            outputs=table["outputs"],
            intermediates=table["intermediates"],
        )
        for index in (*(index for index in operator.inputs if index != ABSENT), *operator.outputs):
            _item(indices, index, "tensor")
        for index in operator.intermediates:
            _item(indices, index, "tensor")
        custom = table["custom_options"]
        if table["custom_options_offset"] > 1:
            custom = self._document.range(table["custom_options_offset"], table["custom_options_size"])
        operator.custom_options = self._document.content(custom)
        # A runtime takes the defaults unless the table is of the operator's own kind.
        kind = OPTION_TABLES.get(operator.code)
        given = (table[key] for key in ("options", "second_options") if table[f"{key}_type"] == kind)
        options = next(given, None) or SCHEMA.defaults.get(kind or "", {})
        operator.options = {
            name: self._document.content(value) if name == "composite_attributes" else value
            for name, value in options.items()
            if name != _UNKNOWN
        }
        enums = (field for field in SCHEMA.tables.get(kind or "", {}).values() if field.kind in SCHEMA.enums)
        if number >= len(names):
            operator.unknown = "an operator number of a newer schema"
        elif _UNKNOWN in table | options or any(options[f.name] not in SCHEMA.numbers[f.kind] for f in enums):
            operator.unknown = "options that irbridge does not know"
        return operator


def _add_quantization(record: TensorRecord, table: _Table, indices: range) -> None:
    details = table["details"]
    if details and table["details_type"] == "BlockwiseQuantization" and not details["block_shape"]:
        for index in {details["scales"], details["zero_points"]} - {ABSENT}:
            _item(indices, index, "tensor")
        blockwise = records.Blockwise(**{key: details[key] for key in ("scales", "zero_points", "block_size")})
        record.quantization = records.Quantization(blockwise=blockwise)
    elif len(table["scale"]):
        # A runtime repeats a single zero point for all channels.
        scale, zero_point = table["scale"], np.asarray(table["zero_point"], np.int64)
        if len(zero_point) not in (0, 1, len(scale)):
            raise InvalidModelError(f"it has {counted(len(scale), 'scale')} and {len(zero_point)} zero points")
        axis = table["quantized_dimension"]
        record.quantization = records.Quantization(scale=scale, zero_point=np.resize(zero_point, len(scale)), axis=axis)
    is_blockwise = record.quantization is not None and record.quantization.blockwise is not None
    if _UNKNOWN in table or (details and (_UNKNOWN in details or not is_blockwise)):
        record.unknown = "a kind of quantisation that irbridge does not know"


def _sparsity(table: _Table) -> records.Sparsity:
    axes = []
    for axis in table["dimensions"]:
        if axis["format"] == "DENSE":
            axes.append(records.SparseAxis(size=axis["dense_size"]))
        elif axis["format"] == "SPARSE_CSR" and all("values" in (axis[key] or {}) for key in ("segments", "indices")):
            segments, indices = (np.asarray(axis[key]["values"], np.int64) for key in ("segments", "indices"))
            axes.append(records.SparseAxis(segments=segments, indices=indices))
        else:
            raise InvalidModelError("a sparse axis lacks its segments or indices")
    return records.Sparsity(traversal_order=table["traversal_order"], block_map=table["block_map"], axes=axes)


def _signature(table: _Table, subgraphs: Sequence[Subgraph]) -> records.Signature:
    indices = range(len(_item(subgraphs, table["subgraph_index"], "subgraph").tensors))
    inputs, outputs = (
        {entry["name"]: _item(indices, entry["tensor_index"], "tensor") for entry in table[side]}
        for side in ("inputs", "outputs")
    )
    return records.Signature(key=table["key"], subgraph=table["subgraph_index"], inputs=inputs, outputs=outputs)
