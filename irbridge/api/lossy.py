"""Verifies a conversion that quantises. The result is held to the quantised graph, and measured against the float."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from irbridge.driver.samples import read_samples
from irbridge.errors import IRBridgeError
from irbridge.ir import Model
from irbridge.ir.loss import Loss
from irbridge.options import VerifyOptions, WriteOptions
from irbridge.passes.pipeline import Stage
from irbridge.passes.quantization.calibration.loss import Noise
from irbridge.verify import ports
from irbridge.verify.results import Verification
from irbridge.verify.sessions import RefusedError, Session, Side
from irbridge.verify.trials import Trials
from irbridge.verify.verifier import verify_models

_CALIBRATION_SAMPLES = 4


class Lossy:
    """Keeps the graphs from before and after quantising. The pipeline calls `remember` after each stage."""

    def __init__(self, writing: WriteOptions) -> None:
        self._calibration = writing.calibration
        self._models: dict[Stage, Model] = {}

    def remember(self, stage: Stage, model: Model) -> None:
        if stage in (Stage.SHAPE_INTERFACE, Stage.QUANTIZE):
            self._models[stage] = model.clone()

    def verify(
        self, source: Side, result: Side, options: VerifyOptions, trace: bool
    ) -> tuple[Verification, Loss | None]:
        shaped, quantized = self._models[Stage.SHAPE_INTERFACE], self._models[Stage.QUANTIZE]
        quantized.label = f"{source.model.label} once quantised"
        if _interface(shaped) != _interface(source.model):
            # The float model with its new interface is what was quantised, so it must agree with the source itself.
            if not (verification := verify_models(source, Side(shaped), options)):
                return verification, None
            source, options = Side(shaped), options.replace(data=_data_for(shaped, source.model, options))
        kind = "seeded" if options.data is None else "given"
        if options.data is None and not (self._calibration is None or isinstance(self._calibration, Iterator)):
            samples = list(islice(read_samples(shaped, self._calibration), _CALIBRATION_SAMPLES))
            kind, options = "calibration", options.replace(data=samples)
        verification = verify_models(Side(quantized), result, options, trace=trace)
        return verification, _loss(source, result, options, kind) if verification else None


def _interface(model: Model) -> tuple[Any, ...]:
    return model.inputs, model.outputs, len(model.states)


def _data_for(shaped: Model, source: Model, options: VerifyOptions) -> Any:
    """The user's samples describe the source. A decoder that now holds its cache has no use for them."""
    if options.data is None or len(shaped.states) != len(source.states):
        return None
    return [dict(zip(shaped.input_names, trial.inputs[1])) for trial in Trials(source, shaped, options).usual()]


def _loss(source: Side, result: Side, options: VerifyOptions, kind: str) -> Loss:
    sessions, count = (Session(source, options), Session(result, options)), 0
    first, second = ports.outputs_of(source.model), ports.outputs_of(result.model)
    places = ports.pair(first, second, options.port_map)[: len(source.model.outputs)]
    pairs = [(index, place, Noise()) for index, place in enumerate(places) if place is not None]
    for trial in Trials(source.model, result.model, options).usual():
        try:
            wanted, got = (session.run(inputs, forgives=True) for session, inputs in zip(sessions, trial.inputs))
        except (IRBridgeError, RefusedError):
            if trial.is_tentative:
                continue
            raise
        count += 1
        for index, place, noise in pairs:
            own, other = first[index], second[place]
            want = ports.unpadded(own, ports.comparable(own, other, wanted[index]), first, wanted)
            have = ports.unpadded(other, ports.comparable(other, own, got[place]), second, got)
            noise.add(ports.with_unit_axes(have, want.ndim), want)
    outputs = (noise.loss(first[i].port.name, first[i].type.dtype.is_float) for i, _, noise in pairs)
    return Loss(kind, count, tuple(outputs))
