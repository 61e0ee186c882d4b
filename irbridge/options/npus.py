"""The names that the option `npu` takes: an Ethos-U unit, or one of Vela's configurations of it."""

_MACS = {"ethos-u55": (32, 64, 128, 256), "ethos-u65": (256, 512), "ethos-u85": (128, 256, 512, 1024, 2048)}
_USUAL_MACS = {"ethos-u55": 128, "ethos-u65": 256, "ethos-u85": 256}
NAMES = (*_MACS, *(f"{unit}-{macs}" for unit, sizes in _MACS.items() for macs in sizes))


def unit_of(name: str) -> str:
    """Drops the number of multiply-accumulate units, which changes nothing that irbridge writes."""
    return name if name in _MACS else name.rpartition("-")[0]


def configuration_of(name: str) -> str:
    return f"{name}-{_USUAL_MACS[name]}" if name in _MACS else name
