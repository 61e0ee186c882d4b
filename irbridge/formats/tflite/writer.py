"""Writes records as a TFLite file. The tables are built in memory, and the weights are streamed after them."""

from collections.abc import Mapping
from typing import Any, BinaryIO

from irbridge.formats.flatbuffer.writer import LARGEST_FLATBUFFER, Rows, place_data, write_with_data
from irbridge.formats.tflite.description import append_archive
from irbridge.formats.tflite.records import ModelRecord, Operator, Quantization, SparseAxis, Subgraph, TensorRecord
from irbridge.formats.tflite.schema import ALIGNMENT, IDENTIFIER, LARGEST_BYTE_CODE, OPTION_TABLES, SCHEMA, VERSION
from irbridge.ir.dtypes import Array
from irbridge.ir.tensors import Tensor

BUFFER_LOCATION = "buffer_location"
"""A metadata entry of this name tells a runtime that the weights lie behind the FlatBuffer."""


def write_file(model: ModelRecord, file: BinaryIO, *, inline_limit: int = LARGEST_FLATBUFFER) -> None:
    """Writes the model. A `Tensor` that several records hold is stored once.

    The weights lie in vectors of the FlatBuffer, as TFLite Micro and Vela need them, unless the file would exceed
    `inline_limit`. Then the buffers' offset and size fields point at the same bytes.
    """
    records = (record for subgraph in model.subgraphs for record in subgraph.tensors)
    positions, length = place_data((record.data for record in records if record.data is not None), ALIGNMENT)
    length += ALIGNMENT  # XNNPACK's kernels may read a vector's width beyond the end of a weight.
    tables = _Packer(positions, None).model(model) if length < inline_limit else None
    if tables is None or len(tables) + length > inline_limit:
        tables = _Packer(positions, len(_Packer(positions, ALIGNMENT).model(model))).model(model)
    write_with_data(file, tables, positions, length)
    if model.associated_files:
        append_archive(file, model.associated_files)


class _Packer:
    """`data_start` is where the tables will end in the file, if the weights are to be found by offset and size."""

    def __init__(self, positions: Mapping[Tensor, int], data_start: int | None) -> None:
        self._positions, self._data_start = positions, data_start
        self._rows = Rows(SCHEMA, 0)
        self._buffer_numbers = {tensor: number for number, tensor in enumerate(positions, 1)}  # Buffer 0 is empty.
        self._codes: dict[tuple[str, str, int], int] = {}
        self._options: dict[tuple[Any, ...], int] = {}

    def model(self, model: ModelRecord) -> bytes:
        pack = self._rows.pack
        buffers = [pack("Buffer"), *map(self._buffer, self._positions)]
        entries = {name: data.tobytes() for name, data in model.metadata.items() if name != BUFFER_LOCATION}
        if self._data_start is not None:
            entries[BUFFER_LOCATION] = b"outside flatbuffers"
        metadata = [pack("Metadata", name=name, buffer=number) for number, name in enumerate(entries, len(buffers))]
        buffers += [pack("Buffer", data=self._rows.aligned_bytes(data, ALIGNMENT)) for data in entries.values()]
        subgraphs = [self._subgraph(subgraph) for subgraph in model.subgraphs]
        signatures = [
            pack(
                "Signature",
                inputs=[pack("TensorName", name=name, tensor_index=index) for name, index in signature.inputs.items()],
                outputs=[pack("TensorName", name=name, tensor_index=at) for name, at in signature.outputs.items()],
                key=signature.key,
                subgraph_index=signature.subgraph,
            )
            for signature in model.signatures
        ]
        root = pack(
            "Model",
            version=VERSION,
            operator_codes=[self._code(*key) for key in self._codes],
            subgraphs=subgraphs,
            description=model.description,
            buffers=buffers,
            metadata=metadata,
            signature_defs=signatures,
        )
        return self._rows.finished(root, IDENTIFIER, ALIGNMENT)

    def _buffer(self, tensor: Tensor) -> int:
        position = self._positions[tensor]
        if self._data_start is None:
            return self._rows.pack("Buffer", data=4 - position)  # Its length word lies beyond the end of the tables.
        return self._rows.pack("Buffer", offset=self._data_start + position, size=tensor.nbytes)

    def _code(self, code: str, custom_code: str, version: int) -> int:
        number = SCHEMA.numbers["BuiltinOperator"][code]
        return self._rows.pack(
            "OperatorCode",
            deprecated_builtin_code=min(number, LARGEST_BYTE_CODE),
            custom_code=custom_code or None,
            version=version,
            builtin_code=number,
        )

    def _subgraph(self, subgraph: Subgraph) -> int:
        return self._rows.pack(
            "Subgraph",
            tensors=[self._tensor(record) for record in subgraph.tensors],
            inputs=subgraph.inputs,
            outputs=subgraph.outputs,
            operators=[self._operator(operator) for operator in subgraph.operators],
            name=subgraph.name,
        )

    def _tensor(self, record: TensorRecord) -> int:
        sparsity = record.sparsity and self._rows.pack(
            "Sparsity",
            traversal_order=record.sparsity.traversal_order,
            block_map=record.sparsity.block_map,
            dimensions=[self._sparse_axis(axis) for axis in record.sparsity.axes],
        )
        return self._rows.pack(
            "Tensor",
            shape=record.shape,
            type=record.type,
            buffer=0 if record.data is None else self._buffer_numbers[record.data],
            name=record.name,
            quantization=record.quantization and self._quantization(record.quantization),
            is_variable=record.is_variable,
            sparsity=sparsity,
            shape_signature=record.shape_signature or None,
            has_rank=not record.shape,  # Without it, an empty shape means that the rank is unknown.
        )

    def _quantization(self, quantization: Quantization) -> int:
        pack = self._rows.pack
        if blockwise := quantization.blockwise:
            details = pack("BlockwiseQuantization", **vars(blockwise))
            return pack("Quantization", details_type="BlockwiseQuantization", details=details)
        scale, zero_point = quantization.scale, quantization.zero_point
        return pack("Quantization", scale=scale, zero_point=zero_point, quantized_dimension=quantization.axis)

    def _sparse_axis(self, axis: SparseAxis) -> int:
        if axis.segments is None or axis.indices is None:
            return self._rows.pack("Dimension", dense_size=axis.size)
        fields = self._index_vector("segments", axis.segments) | self._index_vector("indices", axis.indices)
        return self._rows.pack("Dimension", format="SPARSE_CSR", **fields)

    def _index_vector(self, name: str, values: Array) -> dict[str, Any]:
        greatest = values.max(initial=0)
        table = "Uint8Vector" if greatest < 1 << 8 else "Uint16Vector" if greatest < 1 << 16 else "Int32Vector"
        return {f"{name}_type": table, name: self._rows.pack(table, values=values)}

    def _operator(self, operator: Operator) -> int:
        code = self._codes.setdefault((operator.code, operator.custom_code, operator.version), len(self._codes))
        return self._rows.pack(
            "Operator",
            opcode_index=code,
            inputs=operator.inputs,
            outputs=operator.outputs,
            custom_options=operator.custom_options or None,
            intermediates=operator.intermediates or None,
            **self._option_fields(operator),
        )

    def _option_fields(self, operator: Operator) -> dict[str, Any]:
        if operator.code not in OPTION_TABLES and not operator.options:
            return {}
        table = OPTION_TABLES[operator.code]
        if (key := (table, *operator.options.items())) not in self._options:
            self._options[key] = self._rows.pack(table, **operator.options)
        union = "options" if table in SCHEMA.numbers["OptionTag"] else "second_options"
        return {f"{union}_type": table, union: self._options[key]}
