"""Writes records as a TOSA 1.0 FlatBuffer. The tables are built in memory, and the data is streamed after them."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import flatbuffers

from irbridge.formats.flatbuffer.schema import Field
from irbridge.formats.flatbuffer.writer import LARGEST_FLATBUFFER, Rows, place_data, write_with_data
from irbridge.formats.tosa.records import TYPE_NAMES, Block, Operator, Region, ShapeRecord, TensorRecord, blocks_in
from irbridge.formats.tosa.schema import UNION_TAG
from irbridge.formats.tosa.schema_v1 import ATTRIBUTE_TABLES, IDENTIFIER, V1, WRITTEN_AS, WRITTEN_VERSION
from irbridge.ir.tensors import Tensor

_TYPE_NUMBERS = {dtype: V1.numbers["DType"][name] for dtype, name in TYPE_NAMES.items()}
_OPERATOR_NUMBERS = {
    op: (V1.numbers["Op"][WRITTEN_AS.get(op, op)], V1.numbers[UNION_TAG][table])
    for op, table in ATTRIBUTE_TABLES.items()
}


def write_binary(regions: Sequence[Region], file: BinaryIO, *, inline_limit: int = LARGEST_FLATBUFFER) -> None:
    """Writes the file. A `Tensor` that several records hold is stored once.

    The data lies in vectors of the FlatBuffer, as Vela needs it, unless the file would exceed `inline_limit`.
    Then the tensors' offset and size fields point at the same bytes.
    """
    records = (record for block in blocks_in(regions) for record in block.tensors.values())
    positions, length = place_data((record.data for record in records if record.data is not None), 8)
    tables = _build_tables(regions, positions, None) if length < inline_limit else None
    if tables is None or len(tables) + length > inline_limit:
        tables = _build_tables(regions, positions, len(_build_tables(regions, positions, 0)))
    write_with_data(file, tables, positions, length)


def _build_tables(regions: Sequence[Region], positions: Mapping[Tensor, int], data_start: int | None) -> bytearray:
    """Encodes the tables. If the data is to be found by offset and size, `data_start` says where they will end."""
    builder = flatbuffers.Builder(1 << 16)
    builder.Prep(8, 0)  # The length becomes a multiple of 8, which keeps the data aligned.
    attributes: dict[tuple[Any, ...], int] = {}
    for block in blocks_in(regions):
        for operator in block.operators:
            if (key := _attribute_key(operator)) not in attributes:
                attributes[key] = _table(builder, ATTRIBUTE_TABLES[operator.op], operator.attributes)
    builder.Prep(4, 0)
    packer = _BlockPacker(Rows(V1, builder.Offset()), attributes, positions, data_start)
    packed = [{"name": region.name, "blocks": list(map(packer.block, region.blocks))} for region in regions]
    builder.CreateByteVector(packer.rows.packed())
    graph = {
        "version": _table(builder, "Version", WRITTEN_VERSION),
        "regions": [_table(builder, "Region", region) for region in packed],
    }
    builder.Finish(_table(builder, "Graph", graph), IDENTIFIER)
    return builder.Output()


def _attribute_key(operator: Operator) -> tuple[Any, ...]:
    return (operator.op, *operator.attributes.items()) if operator.attributes else ()


def _table(builder: flatbuffers.Builder, name: str, values: Mapping[str, Any]) -> int:
    """Builds a table and returns its offset. A table within `values` is given as its offset too."""
    fields = V1.tables[name]
    ordered = sorted((fields[key] for key in values), key=lambda field: field.slot)
    children = [_child(builder, field, values[field.name]) for field in ordered]
    builder.StartObject(len(fields))
    for field, child in zip(ordered, children):
        value = values[field.name]
        if child is not None:
            builder.PrependUOffsetTRelativeSlot(field.slot, child, 0)
        elif field.kind in V1.enums:
            builder.PrependUint32Slot(field.slot, V1.numbers[field.kind][TYPE_NAMES.get(value, value)], 0)
        elif field.kind == "bool":
            builder.PrependBoolSlot(field.slot, bool(value), field.default)
        else:
            builder.PrependInt32Slot(field.slot, int(value), field.default)
    return builder.EndObject()


def _child(builder: flatbuffers.Builder, field: Field, value: Any) -> int | None:
    """Builds a field's value and returns its offset, or None for a value that lies in the table itself."""
    if field.is_vector:
        prepend = builder.PrependInt32 if field.kind == "int" else builder.PrependUOffsetTRelative
        builder.StartVector(4, len(value), 4)
        for item in reversed(value):
            prepend(int(item))
        return builder.EndVector()
    if field.kind == "bytes":
        builder.Prep(8, len(value))
        return builder.CreateByteVector(value)
    if field.kind == "string":
        return builder.CreateString(value, errors="replace")
    return value if field.kind in V1.tables else None


class _BlockPacker:
    def __init__(
        self,
        rows: Rows,
        attributes: Mapping[tuple[Any, ...], int],
        positions: Mapping[Tensor, int],
        data_start: int | None,
    ) -> None:
        self.rows, self._attributes, self._positions, self._data_start = rows, attributes, positions, data_start
        self._block = rows.layout("Block", "", "name operators tensors inputs outputs shapes")
        self._operator = rows.layout("Operator", "op attribute_type", "attribute inputs outputs")
        self._located = rows.layout("Operator", "op attribute_type", "attribute inputs outputs location")
        self._location = rows.layout("Location", "", "text")
        self._shape = rows.layout("Shape", "rank", "name data")
        place, data = ("", "data") if data_start is None else ("offset size", "")
        self._tensors = {  # By whether the tensor has data, and whether it is a variable.
            (False, False): rows.layout("Tensor", "type", "name shape"),
            (False, True): rows.layout("Tensor", "type variable", "name shape variable_name"),
            (True, False): rows.layout("Tensor", f"{place} type", f"name shape {data}"),
            (True, True): rows.layout("Tensor", f"{place} type variable", f"name shape {data} variable_name"),
        }

    def block(self, block: Block) -> int:
        rows = self.rows
        children = (
            rows.string(block.name),
            rows.references([self.operator(operator) for operator in block.operators]),
            rows.references([self.tensor(record) for record in block.tensors.values()]),
            rows.strings(block.inputs),
            rows.strings(block.outputs),
            rows.references([self.shape(record) for record in block.shapes.values()]),
        )
        return rows.table(self._block, (), children)

    def operator(self, operator: Operator) -> int:
        rows, layout = self.rows, self._operator
        attribute = self._attributes[_attribute_key(operator)]
        children = [attribute, rows.strings(operator.inputs), rows.strings(operator.outputs)]
        if operator.location:
            layout = self._located
            children.append(rows.table(self._location, (), (rows.string(operator.location),)))
        return rows.table(layout, _OPERATOR_NUMBERS[operator.op], children)

    def tensor(self, record: TensorRecord) -> int:
        name, shape, dtype, data, variable = record
        scalars, children = [_TYPE_NUMBERS[dtype]], [self.rows.string(name), self.rows.ints(shape)]
        if data is not None and self._data_start is None:
            children.append(4 - self._positions[data])  # Its length word lies beyond the end of the tables.
        elif data is not None and self._data_start is not None:
            scalars[:0] = self._data_start + self._positions[data], data.nbytes
        if variable is not None:
            scalars.append(True)
            children.append(self.rows.string(variable))
        return self.rows.table(self._tensors[data is not None, variable is not None], scalars, children)

    def shape(self, record: ShapeRecord) -> int:
        data = self.rows.aligned_bytes(record.tobytes())
        return self.rows.table(self._shape, (len(record.values),), (self.rows.string(record.name), data))
