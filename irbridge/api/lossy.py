"""Verifies a conversion that quantises. The result is held to the quantised graph, and measured against the float."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from irbridge.driver.samples import read_samples
from irbridge.errors import IRBridgeError
from irbridge.ir import Model
from irbridge.ir.loss import LOSSY_KEY, Loss
from irbridge.options import VerifyOptions, WriteOptions
from irbridge.passes.pipeline import Stage
from irbridge.passes.quantization.calibration.noise import Noise
from irbridge.report.records import LayerComparison
from irbridge.verify import ports
from irbridge.verify.counterparts import compare_layers
from irbridge.verify.parts import split_like
from irbridge.verify.results import LayerError, Verification
from irbridge.verify.sessions import RefusedError, Session, Side
from irbridge.verify.trials import Trials
from irbridge.verify.verifier import verify_models

_CALIBRATION_SAMPLES = 4


class Lossy:
    """Keeps the graphs from before and after quantising. The pipeline calls `remember` after each stage."""

    def __init__(self, writing: WriteOptions) -> None:
        self._calibration = writing.calibration
        self._models: dict[Stage, Model] = {}
        self.comparison: LayerComparison | None = None
        """This is set once the layers have been compared with those of the float model."""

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
        kind, options = self._with_samples(options)
        verification = verify_models(Side(quantized), result, options)
        if trace and verification:
            verification = replace(verification, layers=self._traced(kind, options))
        return verification, _loss(
            split_like(source, result.model), result, options, kind, quantized
        ) if verification else None

    def trace(self) -> tuple[LayerError, ...]:
        """Gives each layer's error against the float model, for a conversion that is not verified."""
        return self._traced(*self._with_samples(VerifyOptions()))

    def _traced(self, kind: str, options: VerifyOptions) -> tuple[LayerError, ...]:
        description = f"the quantised graph against the float model, on the first {kind} sample"
        self.comparison = LayerComparison(description=description, tolerance=None)
        quantized = self._models[Stage.QUANTIZE]
        if quantized.float_graph is None:
            return compare_layers(self._models[Stage.SHAPE_INTERFACE], quantized, options)
        reference = quantized.with_graph(quantized.float_graph)
        reference.metadata.pop(LOSSY_KEY, None)
        return compare_layers(reference, quantized, options)

    def _with_samples(self, options: VerifyOptions) -> tuple[str, VerifyOptions]:
        """Where the user gives no samples, some of those for calibration serve. The word says which they are."""
        shaped = self._models[Stage.SHAPE_INTERFACE]
        kind = "seeded" if options.data is None else "given"
        if options.data is None and not (self._calibration is None or isinstance(self._calibration, Iterator)):
            samples = list(islice(read_samples(shaped, self._calibration), _CALIBRATION_SAMPLES))
            kind, options = "calibration", options.replace(data=samples)
        return kind, options


def _interface(model: Model) -> tuple[Any, ...]:
    return model.inputs, model.outputs, len(model.states)


def _data_for(shaped: Model, source: Model, options: VerifyOptions) -> Any:
    """The user's samples describe the source. A decoder that now holds its cache has no use for them."""
    if options.data is None or len(shaped.states) != len(source.states):
        return None
    return [dict(zip(shaped.input_names, trial.inputs[1])) for trial in Trials(source, shaped, options).usual()]


def _loss(source: Side, result: Side, options: VerifyOptions, kind: str, quantized: Model) -> Loss:
    parts = {each.name: each.division for each in quantized.quantization.outputs} if quantized.quantization else {}
    sessions, count = (Session(source, options), Session(result, options)), 0
    first, second = ports.outputs_of(source.model), ports.outputs_of(result.model)
    places = ports.pair(first, second, options.port_map)[: len(source.model.outputs)]
    pairs = [
        (index, place, Noise(parts.get(first[index].port.name)))
        for index, place in enumerate(places)
        if place is not None
    ]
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
            noise.add(ports.with_unit_axes(have, want.ndim), want, trial.label)
    outputs = (noise.loss(first[i].port.name, first[i].type.dtype.is_float) for i, _, noise in pairs)
    return Loss(kind, count, tuple(outputs))
