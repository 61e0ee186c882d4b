"""A written model records its original inputs and outputs as JSON, in the format's own metadata.

Version 1 is {"version": 1, "inputs": {NAME: PORT}, "outputs": {NAME: PORT}, ...}. NAME is the name in the file, and
PORT has those fields of `Port` that are not at their default. A format may add keys of its own beside these.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.ir import Model, Port, dtypes
from irbridge.ir.model import Pixels

KEY = "irbridge.boundary"
_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class BoundaryRecord:
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    """The keys that a format adds. They are not checked here."""

    def input(self, stored_name: str) -> Port:
        return self.inputs.get(stored_name) or Port(stored_name)

    def output(self, stored_name: str) -> Port:
        return self.outputs.get(stored_name) or Port(stored_name)

    def entries(self, key: str, item_type: type) -> dict[str, Any]:
        """Returns the object under one of the format's own keys, having checked the type of its items."""
        items = self.extra.get(key, {})
        if not isinstance(items, dict) or not all(isinstance(item, item_type) for item in items.values()):
            raise InvalidModelError(f"the {key} in '{KEY}' is damaged; convert again")
        return {storable(name): storable(item) if isinstance(item, str) else item for name, item in items.items()}


def storable(text: str) -> str:
    """Replaces half of a surrogate pair, which JSON can spell and no file format can hold."""
    return text.encode(errors="replace").decode()


def encode(model: Model, input_names: Sequence[str], output_names: Sequence[str], **extra: Any) -> str | None:
    """Returns the record for a model whose ports are written under these names, or None if it would be empty."""
    record = {
        side: {name: fields for name, port in zip(names, ports) if (fields := _fields(port, name))}
        for side, names, ports in (("inputs", input_names, model.inputs), ("outputs", output_names, model.outputs))
    }
    kept = {key: item for key, item in (record | extra).items() if item}
    return json.dumps({"version": _VERSION, **kept}, separators=(",", ":")) if kept else None


def _fields(port: Port, stored_name: str) -> dict[str, Any]:
    plain = vars(Port(stored_name))
    fields = {key: item for key, item in vars(replace(port.plain(), alias=None)).items() if item != plain[key]}
    if port.original_dtype:
        fields["original_dtype"] = port.original_dtype.name
    if port.pixels:
        fields["pixels"] = astuple(port.pixels)
    return fields


def decode(text: str | None) -> BoundaryRecord:
    if not text:
        return BoundaryRecord()
    try:
        record = json.loads(text)
        if (version := record.pop("version")) > _VERSION:
            raise UnsupportedError(f"its metadata has version {version}, from a newer irbridge; upgrade irbridge")
        inputs, outputs = (
            {name: _port(name, fields) for name, fields in record.pop(side, {}).items()}
            for side in ("inputs", "outputs")
        )
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise InvalidModelError(f"the metadata entry '{KEY}' is damaged; remove it, or convert again") from None
    return BoundaryRecord(inputs=inputs, outputs=outputs, extra=record)


def _port(stored_name: str, fields: dict[str, Any]) -> Port:
    name, perm = fields.get("name", stored_name), fields.get("perm")
    if perm and sorted(perm) != list(range(len(perm))):
        raise ValueError(perm)
    return Port(
        name.encode().decode(),
        original_dtype=dtypes.named(fields["original_dtype"]) if "original_dtype" in fields else None,
        was_scalar=bool(fields.get("was_scalar")),
        perm=tuple(map(int, perm)) if perm else None,
        quantization=_scale_and_zero_point(fields.get("quantization")),
        image=fields["image"].encode().decode() if "image" in fields else None,
        alias=stored_name if name != stored_name else None,
        former_name=fields["former_name"].encode().decode() if "former_name" in fields else None,
        pixels=_pixels(*fields["pixels"]) if "pixels" in fields else None,
        softmax=bool(fields.get("softmax")),
        role=fields["role"] if fields.get("role") in ("probabilities", "label") else None,
        capacity=max(int(fields["capacity"]), 1) if "capacity" in fields else None,
        counts=tuple((output.encode().decode(), int(axis)) for output, axis in fields.get("counts", ())),
        declared_quantization=_scale_and_zero_point(fields.get("declared_quantization")),
        part_of=_part_of(*fields["part_of"]) if "part_of" in fields else None,
    )


def _scale_and_zero_point(given: Sequence[float] | None) -> tuple[float, int] | None:
    return (float(given[0]), int(given[1])) if given else None


def _part_of(name: str, axis: int) -> tuple[str, int]:
    if axis < 0:
        raise ValueError(axis)
    return name.encode().decode(), int(axis)


def _pixels(axis: int, mean: Sequence[float], std: Sequence[float]) -> Pixels:
    if axis not in range(4) or len(mean) != len(std) or not all(std) or not all(map(math.isfinite, (*mean, *std))):
        raise ValueError(axis, mean, std)
    return Pixels(axis=int(axis), mean=tuple(map(float, mean)), std=tuple(map(float, std)))
