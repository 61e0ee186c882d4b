"""Every pass between reading and writing, in order. To add one, add its entry."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING

from irbridge import ops
from irbridge.errors import Problem
from irbridge.ir import Model, Op
from irbridge.lowering.target import Target
from irbridge.options import WriteOptions
from irbridge.passes.runner import Job, Pass, Runner

if TYPE_CHECKING:
    from irbridge.passes.quantizer.observation import Calibration


class Stage(Enum):
    SHAPE_INTERFACE = auto()
    SIMPLIFY = auto()
    RAISE = auto()
    QUANTIZE = auto()
    """Up to here, the graph has only ops and types that any target may be given."""
    LEGALIZE = auto()
    ASSIGN_LAYOUTS = auto()
    FINISH = auto()


def _wanted_composites(job: Job) -> frozenset[type[Op]]:
    """Half precision and quantisation can keep a norm's squares wide only if they see the norm."""
    narrows = job.options.precision == "fp16" or job.options.quantize
    return job.target.composites | ({ops.LayerNorm, ops.RmsNorm} if narrows else set())


def _keeps_fixed_point(job: Job) -> bool:
    if job.options.requantize or job.target.integer_arithmetic:
        return False
    return any(type(node.op) in (ops.Rescale, ops.AvgPool) and node.output.dtype.bits == 8 for node in job.graph.walk())


def _exemptions(job: Job) -> tuple[Model, tuple[str, ...] | None]:
    return job.model, job.options.keep_float


PIPELINE: dict[Stage, list[Pass]] = {
    Stage.SHAPE_INTERFACE: [
        Pass(
            "cache.state.hold_cache_as_state",
            lambda job: (job.model, job.options.kv_cache, job.options.precision, job.target),
            when=lambda job: job.options.kv_cache,
        ),
        Pass("images.take_pixels", lambda job: (job.model, job.options), when=lambda job: job.options.images),
        Pass("labels.add_labels", lambda job: (job.model, job.options.labels), when=lambda job: job.options.labels),
    ],
    Stage.SIMPLIFY: [
        Pass("exemptions.check_names", _exemptions, when=lambda job: job.options.keep_float),
        Pass("simplification.simplify", lambda job: (job.graph,)),
        Pass(
            "padding.fixing.fix_sizes",
            lambda job: (job.model, job.options.fixed_size),
            when=lambda job: (job.options.fixed_size or job.target.static_shapes) and job.has(ops.DataDependent),
        ),
        Pass("obstacles.find_obstacles", lambda job: (job.model, job.target, job.same_format), required=True),
    ],
    Stage.RAISE: [
        Pass("raising.composites.recover_composites", lambda job: (job.graph, _wanted_composites(job))),
    ],
    Stage.QUANTIZE: [
        Pass(
            "requantization.requantize.requantize_model",
            lambda job: (job.model, job.target),
            when=lambda job: job.options.requantize,
        ),
        Pass("requantization.requantize.suggest_requantizing", when=_keeps_fixed_point),
        Pass("dequantize.expand_compressed", when=lambda job: job.options.dequantize),
        Pass("exemptions.warn_of_merged", _exemptions, when=lambda job: job.options.keep_float),
        Pass(
            "quantizer.quantize.quantize_model",
            lambda job: (job.model, job.options.quantize, job.options.keep_float, job.calibrator),
            when=lambda job: job.options.quantize,
        ),
        Pass(
            "compression.weights.compress_weights",
            lambda job: (job.model, job.options, job.target),
            when=lambda job: job.options.weights,
        ),
        Pass(
            "naming.record_lossy_options",
            lambda job: (job.model, job.options),
            when=lambda job: job.options.quantize or job.options.weights,
        ),
    ],
    Stage.LEGALIZE: [
        Pass(
            "images.pixels_as_codes",
            when=lambda job: job.target.integer_arithmetic and job.options.images and job.has(ops.Quantize),
        ),
        Pass(
            "quantization.fuse.fuse_quantization",
            lambda job: (
                job.model,
                job.target.integer_limits,
                job.options.keep_float if job.options.quantize else None,
            ),
            when=lambda job: job.target.integer_arithmetic and job.has(ops.Quantize, ops.Dequantize),
        ),
        Pass(
            "quantization.boundary.drop_boundary_quantization",
            lambda job: (job.model, not job.options.npu),
            when=lambda job: job.options.integer_io or job.options.npu,
        ),
        Pass(
            "precision.change_precision",
            lambda job: (job.model, job.options.precision, job.options.keep_float),
            when=lambda job: job.options.precision != "keep",
        ),
        Pass(
            "io_layout.set_io_layout",
            lambda job: (job.model, job.options.io_layout),
            when=lambda job: job.options.io_layout != "keep",
        ),
        Pass(
            "images.as_float_planes",
            lambda job: (job.model, job.options.images),
            when=lambda job: job.target.has_images and any(port.pixels for port in job.model.inputs),
        ),
        Pass(
            "labels.add_label_output",
            lambda job: (job.model, bool(job.options.labels)),
            when=lambda job: job.target.has_classifiers and any(port.role for port in job.model.outputs),
        ),
        Pass(
            "naming.rename_ports",
            lambda job: (job.model, job.options.rename),
            when=lambda job: job.options.rename,
            required=True,
        ),
        Pass(
            "naming.add_metadata",
            lambda job: (job.model, job.options.metadata),
            when=lambda job: job.options.metadata,
            required=True,
        ),
        Pass("legalization.legalize_types_and_ports", lambda job: (job.model, job.target), required=True),
        Pass("legalization.prepare_for_target", lambda job: (job.model, job.target), required=True),
        Pass("legalization.legalize_all_but_weights", lambda job: (job.graph, job.target)),
    ],
    Stage.ASSIGN_LAYOUTS: [
        Pass("layout.assign_layouts", lambda job: (job.graph, job.target)),
    ],
    Stage.FINISH: [
        Pass("simplification.simplify_legalized", lambda job: (job.graph,)),
        Pass("legalization.legalize_the_rest", lambda job: (job.model, job.target, job.is_verbatim), required=True),
        Pass("sharing.share_constants", lambda job: (job.graph, job.target)),
    ],
}


def lower(
    model: Model,
    target: Target,
    options: WriteOptions,
    *,
    same_format: bool,
    calibrator: Callable[[Model], Calibration] | None = None,
    last_stage: Stage = Stage.FINISH,
    after_stage: Callable[[Stage, Model], object] | None = None,
) -> list[Problem]:
    """Change the model in place until the target can write it. Returns what still prevents that.

    `after_stage` is called as each stage ends. Later passes change the model, so one to keep is `model.clone()`.
    """
    runner = Runner(Job(model, target, options, same_format, calibrator))
    for stage, passes in PIPELINE.items():
        if problems := runner.run(passes):
            return problems
        if after_stage:
            after_stage(stage, model)
        if stage is last_stage:
            break
    return []
