"""Handles the description of a model that TFLite's Task Library reads, and the archive of files that comes with it.

The description is a FlatBuffer in a metadata entry. Its labels and vocabularies are a zip archive at the file's end.
"""

from collections.abc import Mapping
from typing import BinaryIO

from irbridge.formats.flatbuffer.schema import Schema

DESCRIPTION_KEY = "TFLITE_METADATA"
IDENTIFIER = b"M001"
_LARGEST_ARCHIVE = 1 << 27

SCHEMA = Schema(
    {
        "FileType": "ubyte UNKNOWN DESCRIPTIONS AXIS_LABELS VALUE_LABELS",
        "ColorSpace": "ubyte UNKNOWN RGB GRAYSCALE",
        "PropertiesTag": "ubyte NONE Feature Image",
        "UnitTag": "ubyte NONE Normalization",
    },
    {
        "Model": "name:string description:string version:string subgraphs:[Subgraph] author:string license:string",
        "Subgraph": "name:string description:string inputs:[Tensor] outputs:[Tensor]",
        "Tensor": """name:string description:string dimension_names:[string] content:Content process_units:[Unit]
                     stats:Stats associated_files:[File]""",
        "Content": "properties_type:PropertiesTag properties:union",
        "Image": "color_space:ColorSpace",
        "Unit": "options_type:UnitTag options:union",
        "Normalization": "mean:[float] std:[float]",
        "Stats": "",
        "File": "name:string description:string type:FileType",
    },
)
"""This schema has only the leading fields and members of each table and enum, as far as irbridge uses them."""


def read_archive(file: BinaryIO) -> dict[str, bytes]:
    """Returns the associated files by name. There are none if the archive is missing, damaged or very large."""
    import zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            is_small = sum(entry.file_size for entry in entries) <= _LARGEST_ARCHIVE
            return {entry.filename: archive.read(entry) for entry in entries if is_small}
    except Exception:  # The decompressors' exceptions share no base class.
        return {}


def append_archive(file: BinaryIO, files: Mapping[str, bytes]) -> None:
    """Appends the files without compression, since the Task Library maps them where they lie."""
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # The default differs on Windows.
            archive.writestr(entry, content)
