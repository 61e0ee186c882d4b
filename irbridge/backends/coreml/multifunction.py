"""Joins programs of one function each into a program with several functions."""

from __future__ import annotations

from collections.abc import Mapping

from irbridge.formats import boundary_record
from irbridge.formats.coreml.schema import Message, spec


def joined(programs: Mapping[str, Message]) -> Message:
    """The first function is the default, and its metadata wins. Each keeps a boundary record of its own."""
    whole = spec.Model(specificationVersion=max(each.specificationVersion for each in programs.values()))
    whole.mlProgram.version, whole.description.defaultFunctionName = 1, next(iter(programs))
    for name, program in programs.items():
        whole.mlProgram.functions[name].CopyFrom(program.mlProgram.functions["main"])
        own, function = program.description, whole.description.functions.add(name=name)
        for side in ("input", "output", "state"):
            getattr(function, side).extend(getattr(own, side))
        function.predictedFeatureName = own.predictedFeatureName
        function.predictedProbabilitiesName = own.predictedProbabilitiesName
        if record := own.metadata.userDefined.pop(boundary_record.KEY, None):
            own.metadata.userDefined[f"{boundary_record.KEY}.{name}"] = record
    for program in reversed(list(programs.values())):
        whole.description.metadata.MergeFrom(program.description.metadata)
    return whole
