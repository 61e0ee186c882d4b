"""Keeps booleans from passing between an Ethos-U85 and the CPU.

True is -1 on the NPU and 1 on the CPU. Vela 5.2 converts it at a subgraph's ports, and nowhere else. So a boolean
crosses as a number here, by way of floats, which only the CPU has.
"""

from __future__ import annotations

from dataclasses import replace

from irbridge.backends.tflite.draft import UNIT_SCALING, DraftGraph, DraftOperator, Wire
from irbridge.backends.tflite.npu.placement import reason_for_cpu
from irbridge.ir.dtypes import BOOL, FLOAT32, INT8
from irbridge.options.npus import Unit

_CALLS = ("IF", "WHILE")
"""These pass their operands to the ports of a subgraph."""


def convert_crossing_booleans(graph: DraftGraph, unit: Unit) -> None:
    def converted(reader: DraftOperator, x: Wire) -> list[DraftOperator]:
        if x.dtype is not BOOL or x.data or not x.shape or reader.code in _CALLS:
            return []
        is_from_cpu = x.producer is not None and reason_for_cpu(x.producer, unit) is not None
        if is_from_cpu == (reason_for_cpu(reader, unit) is not None):
            return []
        integers, floats = replace(x, dtype=INT8, scaling=UNIT_SCALING), replace(x, dtype=FLOAT32)
        steps = (
            (("CAST", floats), ("QUANTIZE", integers), ("CAST", x))
            if is_from_cpu
            else (("CAST", integers), ("DEQUANTIZE", floats), ("CAST", x))
        )
        made: list[DraftOperator] = []
        for code, like in steps:
            made.append(DraftOperator.making(like, code, made[-1].outputs if made else [x], reader.origin))
        return made

    graph.convert_operands(converted)
