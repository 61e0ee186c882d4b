"""Runs two models on the same samples, and compares their results."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from irbridge import ops
from irbridge.driver.drawn_samples import seeded_data
from irbridge.driver.running import evaluate_model
from irbridge.errors import IRBridgeError, Remedy, UsageError, counted, quoted
from irbridge.ir import Array, Model, Node, Origin, Value
from irbridge.options import VerifyOptions
from irbridge.passes.unrolling import unroll_counted_loops
from irbridge.verify import decoding, divergence, first_call, layerwise, numerics, ports, sensitivity, ties, vacuous
from irbridge.verify.comparison import Tolerance
from irbridge.verify.compiled import tolerance_beside, verify_compiled
from irbridge.verify.default_session import check_default_session
from irbridge.verify.outputs import compare_outputs, too_narrow_outputs
from irbridge.verify.parts import split_like
from irbridge.verify.results import Divergence, OutputComparison, Verification, worst_of
from irbridge.verify.sessions import EVALUATOR, RefusedError, Session, Side, is_compiled, with_warmed_states
from irbridge.verify.symmetric_weights import rounded_like
from irbridge.verify.tracing import trace_models
from irbridge.verify.trials import Trial, Trials

__all__ = ["Side", "verify_models"]

Arrays = tuple[list[Array], list[Array]]
"""The inputs or the outputs of both models."""


def verify_models(a: Side, b: Side, options: VerifyOptions, *, trace: bool = False) -> Verification:
    """With `trace`, the error of each layer is found even if the outputs agree."""
    a, b = split_like(a, b.model), split_like(b, a.model)
    if random := numerics.random_nodes(a.model) + numerics.random_nodes(b.model):
        return _verify_random(a, b, options, trace, random[0])
    if decoding.holds_cache(a.model) != decoding.holds_cache(b.model):
        result = decoding.verify_decoders(a, b, options, trace)
        return _with_own_runtime(result, (a, b), options)
    if is_compiled(a.model) != is_compiled(b.model):
        return verify_compiled(*((b, a) if is_compiled(a.model) else (a, b)), options, _verify_alike)
    for order in (1, -1):
        plain, held = (a, b)[::order]
        if first_call.fills_states(plain.model, held.model):
            first, second = first_call.comparable_calls(plain, held.model)[::order]
            return _with_own_runtime(_verify_alike(first, second, options, trace), (a, b), options)
    return _verify_alike(a, b, options, trace)


def _with_own_runtime(result: Verification, sides: tuple[Side, Side], options: VerifyOptions) -> Verification:
    """Only the evaluator can be given a cache, so the runtime of the model that holds one is compared with that."""
    index = int(bool(sides[1].model.states))
    if not result.ok or Session(held := sides[index], options).title == EVALUATOR:
        return result
    once = options.replace(data=seeded_data(held.model, options.seed), port_map={})
    if not (check := _verify_alike(Side(held.model), held, once)):
        return check
    titles = list(result.runtimes)
    titles[index] = " and ".join(dict.fromkeys(check.runtimes))
    return replace(result, runtimes=(titles[0], titles[1]), warnings=(*result.warnings, *check.warnings))


def _verify_alike(a: Side, b: Side, options: VerifyOptions, trace: bool = False) -> Verification:
    a, b = (own._replace(model=ports.with_declared_scales(own.model, other.model)) for own, other in ((a, b), (b, a)))
    return _Verifier(a, b, options).verify(trace)


def _verify_random(a: Side, b: Side, options: VerifyOptions, trace: bool, origin: Origin) -> Verification:
    """No two runtimes draw the same numbers, so both models run on the evaluator with fixed ones."""
    first, second = (Side(numerics.with_fixed_draws(side.model)) for side in (a, b))
    result = verify_models(first, second, options, trace=trace)
    warning = f"{origin} draws random numbers, so both models were run with one fixed number in their place"
    result = replace(result, warnings=(*result.warnings, warning))
    try:
        with suppress(IRBridgeError):
            Session(b, options).run(next(Trials(a.model, b.model, options).usual()).inputs[1])
    except RefusedError as refusal:
        return replace(result, outputs=tuple(replace(x, ok=False, problem=str(refusal)) for x in result.outputs))
    return result


class _Verifier:
    """Compares two models sample by sample, and stops at the first on which they differ."""

    def __init__(self, a: Side, b: Side, options: VerifyOptions) -> None:
        self.a, self.b, self.options = a.model, b.model, options
        self.trials = Trials(self.a, self.b, options)
        self.sessions = Session(a, options), Session(b, options)
        self.tolerance = Tolerance.suiting(self.a, self.b).overridden(options)
        self.outputs: list[OutputComparison] = []
        """The worst comparison of each output so far."""
        self.warnings: list[str] = []
        self.blank = set(range(len(self.a.outputs)))
        """The outputs of A that no sample has yet given a finite value."""
        self.fault: tuple[Node, Divergence] | None = None
        self.judged: list[str] = []
        self.shown: Trial | None = None
        """The sample that failed, or else the first."""

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def verify(self, trace: bool) -> Verification:
        for trial in self.trials.usual():
            if not self._judge(trial):
                break
        for trial in self.trials.others() if self.ok and self.blank else ():
            if not self._judge(trial) or not self.blank:
                break
        assert self.shown is not None
        if self.ok:
            self._compare_before_blank_outputs(self.shown)
        elif len(self.judged) > 1 or self.options.data is not None:
            self.warnings.append(f"they differ on {self.shown.label}")
        if not self.ok and self.tolerance.lossy and self.options.data is None:
            self.warnings.append(f"a lossy model may be accurate only on real inputs; pass some with {Remedy('data')}")
        warnings = [*filter(None, (each.warning for each in self.sessions)), *self.trials.warnings, *self.warnings]
        labels, runtimes = (self.a.label, self.b.label), (self.sessions[0].title, self.sessions[1].title)
        result = Verification(
            models=labels,
            runtimes=runtimes,
            outputs=tuple(self.outputs),
            warnings=tuple(dict.fromkeys(warnings)),
            tolerance=self.tolerance.relative(self.a),
            samples=len(self.judged),
            lossy=self.tolerance.lossy,
        )
        if (result.ok and not trace) or is_compiled(self.b):
            return result
        try:
            return self._traced(result, self._with_states(self.shown))
        except IRBridgeError as error:
            cause = f"the layers could not be traced: {' '.join(str(error).split())}"
            return replace(result, warnings=(*result.warnings, cause))

    def _with_states(self, trial: Trial) -> Arrays:
        return with_warmed_states(self.a, trial.inputs[0]), with_warmed_states(self.b, trial.inputs[1])

    def _judge(self, trial: Trial) -> bool:
        """Runs one more sample, and tells whether the models still agree."""
        if (expected := self._expected(trial)) is None:
            return True
        self.judged.append(trial.label)
        self.blank -= {index for index in self.blank if not vacuous.is_vacuous(expected[index])}
        try:
            actual = self._run(1, trial)
            self.warnings += check_default_session(self.sessions, trial.inputs, (expected, actual), self.options)
        except RefusedError as refusal:
            outputs = [
                OutputComparison(name=x.port.name, ok=False, problem=str(refusal)) for x in ports.outputs_of(self.a)
            ]
        else:
            self.warnings += too_narrow_outputs(self.a, self.b, expected, self.options)
            outputs = self._examined((expected, actual), trial)
        self.outputs = worst_of(self.outputs, outputs)
        self.shown = trial if self.shown is None or not self.ok else self.shown
        return self.ok

    def _expected(self, trial: Trial) -> list[Array] | None:
        try:
            return self._run(0, trial, forgives=not trial.is_tentative)
        except (RefusedError, IRBridgeError):
            if trial.is_tentative:
                return None
            raise

    def _run(self, side: int, trial: Trial, forgives: bool = False) -> list[Array]:
        try:
            return self.sessions[side].run(trial.inputs[side], forgives=forgives)
        except UsageError as error:
            if side == 1:  # The first model ran on this sample.
                raise RefusedError(str(error)) from error
            if self.options.data is None:
                raise UsageError(f"{error}; the inputs were seeded, so pass your own with {Remedy('data')}") from error
            raise

    def _compared(self, expected: list[Array], actual: list[Array]) -> list[OutputComparison]:
        return compare_outputs(self.a, self.b, expected, actual, self.tolerance, self.options)

    def _examined(self, results: Arrays, trial: Trial) -> list[OutputComparison]:
        """Looks inside the models, where their outputs alone would miss a fault or see one in a near tie."""
        if is_compiled(self.b):
            self.tolerance = tolerance_beside(self.sessions[0], self.tolerance)
            return self._compared(*results)
        outputs = self._compared(*results)
        is_default = self.options.rtol is None and self.options.atol is None
        try:
            outputs = self._without_cancellation(outputs, results, trial)
            outputs = self._in_true_half_precision(outputs, results, trial)
            if self.tolerance.quantised and is_default and not self.tolerance.lossy:
                outputs = self._by_layers(outputs, self._with_states(trial), results)
            if not self.fault and not all(output.ok for output in outputs):
                outputs = self._without_near_ties(outputs, self._with_states(trial))
        except IRBridgeError as error:
            self.warnings.append(f"only the outputs could be compared: {' '.join(str(error).split())}")
        return outputs

    def _without_cancellation(
        self, outputs: list[OutputComparison], results: Arrays, trial: Trial
    ) -> list[OutputComparison]:
        """The evaluator replaces a runtime on a sample that makes one of the model's norms ill-conditioned."""
        if all(output.ok for output in outputs):
            return outputs
        exact, origins = list(results), []
        for side, model in enumerate((self.a, self.b)):
            if self.sessions[side].title != EVALUATOR and numerics.normalizes(model):
                origin, evaluated = numerics.first_node(model, self._with_states(trial)[side], numerics.cancels)
                if origin:
                    exact[side] = evaluated
                    origins.append(origin)
        if not (origins and all(output.ok for output in self._compared(*exact))):
            return outputs
        self.warnings.append(
            f"{origins[0]} normalises values whose mean is far larger than their deviation, which runtimes round "
            "badly, so the evaluator judged that sample"
        )
        return self._compared(*exact)

    def _in_true_half_precision(
        self, outputs: list[OutputComparison], results: Arrays, trial: Trial
    ) -> list[OutputComparison]:
        """A runtime on a CPU may compute float16 in float32, and so hide an overflow that a device would have."""
        if self.sessions[1].title == EVALUATOR or not numerics.computes_in_half(self.b):
            return outputs
        inputs = self._with_states(trial)
        origin, actual = numerics.first_node(self.b, inputs[1], numerics.overflows)
        if origin is None:
            return outputs
        expected = evaluate_model(self.a, inputs[0]) if numerics.computes_in_half(self.a) else results[0]
        cause = f"where float16 is not widened, {origin} overflows"
        strict = (x if x.ok else replace(x, problem=f"{cause}: {x.problem}") for x in self._compared(expected, actual))
        return [y if x.ok and not y.ok else x for x, y in zip(outputs, strict)]

    @cached_property
    def _a_by_layers(self) -> Model:
        """This is the model to whose inner tensors those of B are held. Only those outside of loops are seen."""
        model = self.a
        if model.graph.has(ops.While) and not self.b.graph.has(ops.While):
            unroll_counted_loops((model := model.clone()).graph)
        if (rounded := rounded_like(self.b, model)) is None:
            return model
        self.warnings.append(
            f"the weights of {self.a.label} have zero points and those of {self.b.label} have none, so they were "
            "rounded again; the layers were compared with that rounding, and the outputs without"
        )
        return rounded

    def _by_layers(self, outputs: list[OutputComparison], inputs: Arrays, results: Arrays) -> list[OutputComparison]:
        if (found := layerwise.judge_layers(self._a_by_layers, self.b, inputs)) is None:
            return outputs
        if (fault := found.fault) is None:
            if found.unjudged and all(output.ok for output in outputs):
                share = f"{found.unjudged} of {counted(found.layers, 'quantised tensor')}"
                self.warnings.append(f"{share} had no match in {self.b.label}, so only the outputs speak for them")
            if found.unjudged or all(output.ok for output in outputs):
                return outputs
            return self._without_added_steps(outputs, found, inputs, results)
        self.fault = _wrong_step(fault.node, fault.relative_error)
        hit = {index for index, value in enumerate(self._a_by_layers.graph.outputs) if value in fault.affected}
        return [replace(x, ok=False, problem=fault.problem) if i in hit else x for i, x in enumerate(outputs)]

    def _without_added_steps(
        self, outputs: list[OutputComparison], found: layerwise.Findings, inputs: Arrays, results: Arrays
    ) -> list[OutputComparison]:
        """The layers were judged on the evaluator, so they speak only for runtimes that lie within rounding of it."""
        sides = zip((self.a, self.b), inputs, results)
        if any(sensitivity.beyond_rounding(*side, self.tolerance) for side in sides):
            return outputs
        outputs = list(outputs)
        for index, (output, anchored) in enumerate(zip(outputs, self._compared(*found.outputs))):
            if anchored.ok and not output.ok:
                outputs[index] = replace(output, ok=True, problem=None, tolerance="one step in each layer")
                self.warnings.append(
                    f"every quantised layer is within one step, but in output {quoted(output.name)} the steps add up "
                    "beyond the tolerance; the model is sensitive to rounding, so check its accuracy on real data"
                )
        return outputs

    def _without_near_ties(self, outputs: list[OutputComparison], inputs: Arrays) -> list[OutputComparison]:
        def agree(expected: list[Array], actual: list[Array]) -> list[bool]:
            return [output.ok for output in self._compared(expected, actual)]

        excused, origins = ties.near_ties(self._a_by_layers, self.b, inputs, self.tolerance, agree)
        outputs = list(outputs)
        for index, (output, is_tie) in enumerate(zip(outputs, excused)):
            if is_tie and not output.ok and origins:
                outputs[index] = replace(output, ok=True, problem=None, tolerance="apart from near ties")
                where = f"{origins[0]}{f' and {len(origins) - 1} more' * (len(origins) > 1)}"
                self.warnings.append(
                    f"output {quoted(output.name)} differs only by near ties at {where}: "
                    "the operands there agree, and with the same operands so does the output"
                )
        return outputs

    def _compare_before_blank_outputs(self, trial: Trial) -> None:
        for index in sorted(self.blank):
            name, anchors = quoted(self.outputs[index].name), {}
            with suppress(IRBridgeError):
                output = self.a.graph.outputs[index]
                anchors = vacuous.tensors_before(self.a, self.b, self._with_states(trial), output, self.tolerance)
            for value, anchor in anchors.items():
                if value.producer and anchor.miss and not anchor.is_matched:
                    problem = f"it has no value to compare, and the result of {value.producer.origin} before it differs"
                    self.outputs[index] = replace(self.outputs[index], ok=False, problem=problem)
                    self.fault = self.fault or _wrong_step(value.producer, anchor.miss.relative_error)
            agreeing = sum(anchor.is_matched for anchor in anchors.values())
            self.warnings.append(
                f"output {name} is empty or has no finite value on any sample, so it was not compared; of the last "
                f"tensors before it, {agreeing} of {len(anchors)} agree; "
                f"pass samples that fill it with {Remedy('data')}"
            )

    def _traced(self, result: Verification, inputs: Arrays) -> Verification:
        a, b = self.a, self.b
        trace = trace_models(a, b, inputs, skips_unrounded=bool(self.tolerance.lossy))
        compared = zip(a.graph.outputs, result.outputs)
        # Values that differ may show as another shape, where it depends on the data.
        failing = [x for x, output in compared if not output.ok and (output.tolerance or _is_resized(x, output))]
        return divergence.located(result, (a, b), inputs[0], trace, failing, self.tolerance, self.options, self.fault)


def _wrong_step(node: Node, error: float) -> tuple[Node, Divergence]:
    return node, Divergence(node=node.origin.name, operator=node.origin.operator, kind="step", error=error)


def _is_resized(value: Value, output: OutputComparison) -> bool:
    return not value.type.is_static and (output.problem or "").startswith("shape")
