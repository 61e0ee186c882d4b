"""The order of the passes between reading and writing."""

from __future__ import annotations

from irbridge.errors import UnsupportedError
from irbridge.ir import Model
from irbridge.options import WriteOptions
from irbridge.passes.legalize import Legalizer
from irbridge.passes.target import Target


def lower(model: Model, target: Target, options: WriteOptions) -> None:
    target.prepare(model)
    legalizer = Legalizer(target)
    legalizer.run(model.graph)
    if problems := legalizer.problems(model.graph):
        raise UnsupportedError.listing(f"{model.label} cannot be written as {target.title}", problems)
