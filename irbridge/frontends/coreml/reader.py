"""Opens a source, chooses the stage, and reads that with the reader for its kind."""

from __future__ import annotations

from irbridge.errors import Remedy, UnsupportedError, UsageError
from irbridge.formats.coreml.description import NATIVE_KEY
from irbridge.frontends.coreml.containers import PROGRAM, Container, open_container
from irbridge.frontends.coreml.programs import read_program
from irbridge.frontends.source import Source
from irbridge.ir import Model
from irbridge.options import ReadOptions


def read(source: Source, options: ReadOptions) -> Model:
    whole = open_container(source)
    container = whole if options.stage is None else _stage(whole, options.stage)
    if container.unread_kind:
        raise UnsupportedError(_refusal(whole, options.stage))
    if container.kind == PROGRAM:
        model = read_program(container, options)
    elif options.function is not None:
        raise UsageError(f"{Remedy('function')} applies only to an ML Program")
    else:
        from irbridge.frontends.coreml.stages import PipelineReader

        model = PipelineReader(container, options).read()
    model.format, model.files = NATIVE_KEY, list(whole.folder.opened) if whole.folder else []
    return model


def _stage(whole: Container, number: int) -> Container:
    if not whole.stages:
        raise UsageError(f"{Remedy('stage')} applies only to a pipeline, and this model is none")
    if number not in range(len(whole.stages)):
        raise UsageError(f"{Remedy('stage')} is {number}, but the pipeline's stages are 0 to {len(whole.stages) - 1}")
    return whole.stages[number]


def _refusal(whole: Container, chosen: int | None) -> str:
    kinds = [stage.unread_kind for stage in whole.stages]
    unread = [f"stage {n} is a {kind} model" for n, kind in enumerate(kinds) if kind and chosen in (None, n)]
    cause = f"{' and '.join(unread) or f'it is a {whole.unread_kind} model'}, which irbridge does not read"
    if any(kind and kind.startswith("compiled") for kind in (*kinds, whole.unread_kind)):
        cause += ", since its compiled form is not documented; convert the .mlmodel or .mlpackage that it was made from"
    readable = " or ".join(str(Remedy("stage", n)) for n, kind in enumerate(kinds) if not kind)
    return f"{cause}; {readable} takes one that it does read" if readable else cause
