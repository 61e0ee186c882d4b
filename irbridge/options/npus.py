"""The names that the option `npu` takes: an Ethos-U unit, or one of Vela's configurations of it."""

from typing import NamedTuple

_MACS = {"ethos-u55": (32, 64, 128, 256), "ethos-u65": (256, 512), "ethos-u85": (128, 256, 512, 1024, 2048)}
_USUAL_MACS = {"ethos-u55": 128, "ethos-u65": 256, "ethos-u85": 256}
NAMES = (*_MACS, *(f"{unit}-{macs}" for unit, sizes in _MACS.items() for macs in sizes))


class Unit(NamedTuple):
    title: str
    is_u55_or_u65: bool
    """These two have no booleans, no bit operations, no indexing and no control flow, and resize in few ways."""


def unit_of(name: str) -> Unit:
    """Drops the number of multiply-accumulate units, which changes nothing that irbridge writes."""
    unit = name if name in _MACS else name.rpartition("-")[0]
    return Unit(unit.title(), is_u55_or_u65=unit != "ethos-u85")


def configuration_of(name: str) -> str:
    return f"{name}-{_USUAL_MACS[name]}" if name in _MACS else name
