"""Lists every pass between reading and writing, in order. Each stage is a function, and each pass a call in it.

The large passes that only an option asks for are imported where they run, which keeps a plain conversion quick.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING

from irbridge import ops
from irbridge.errors import Problem
from irbridge.ir import Model, Op
from irbridge.lowering.target import Target
from irbridge.options import WriteOptions
from irbridge.passes import exemptions, layout, legalization, obstacles
from irbridge.passes.equal_weights import merge_equal_weights
from irbridge.passes.interface import images, io_layout, labels, naming
from irbridge.passes.raising.composites import recover_composites
from irbridge.passes.runner import Runner, StoppedError
from irbridge.passes.sharing import share_constants
from irbridge.passes.simplification import simplify, simplify_legalized

if TYPE_CHECKING:
    from irbridge.passes.quantization.calibration.observation import Calibration


class Stage(Enum):
    SHAPE_INTERFACE = auto()
    SIMPLIFY = auto()
    RAISE = auto()
    QUANTIZE = auto()
    """Up to here, the graph has only ops and types that any target may be given."""
    LEGALIZE = auto()
    ASSIGN_LAYOUTS = auto()
    FINISH = auto()
    REWRITE_FOR_TARGET = auto()


def _shape_interface(run: Runner, model: Model, target: Target, options: WriteOptions) -> None:
    changes_numbers = options.quantize or options.weights or options.dequantize or options.precision != "keep"
    if run.same_format and not changes_numbers:
        run(target.restore_own_operators, model)
    if options.kv_cache:
        from irbridge.passes.kv_cache.state import hold_cache_as_state

        run(hold_cache_as_state, model, options.kv_cache, options.precision, target)
    if options.images:
        run(images.take_pixels, model, options)
    if options.labels or options.classifier:
        run(labels.add_labels, model, options.labels or model.labels)


def _simplify(run: Runner, model: Model, target: Target, options: WriteOptions) -> None:
    if options.keep_float:
        run(exemptions.check_names, model, options.keep_float)
    run(merge_equal_weights, model.graph)
    if (options.quantize or options.npu) and model.graph.has(ops.While):
        from irbridge.passes.unrolling import unroll_counted_loops

        run(unroll_counted_loops, model.graph)
    run(simplify, model.graph)
    if model.graph.has(ops.IsNan):
        from irbridge.passes.nan_guards import drop_idle_guards

        run(drop_idle_guards, model.graph)
    if (options.fixed_size or target.static_shapes) and model.graph.has(ops.DataDependent):
        from irbridge.passes.static_shapes.fixing import fix_sizes

        run(fix_sizes, model, options.fixed_size)
    run.always(obstacles.find_obstacles, model, target, run.same_format)


def _raise(run: Runner, model: Model, target: Target, options: WriteOptions) -> None:
    # Half precision and quantisation can keep a norm's squares wide only if they see the norm.
    quantizes = options.quantize or (target.integer_arithmetic and model.graph.has(ops.Quantize))
    norms: set[type[Op]] = {ops.LayerNorm, ops.RmsNorm} if options.precision == "fp16" or quantizes else set()
    norms |= {ops.Softmax} if options.quantize else set()
    run(recover_composites, model.graph, target.composites | norms)


def _quantize(run: Runner, model: Model, target: Target, options: WriteOptions) -> None:
    if options.requantize:
        from irbridge.passes.quantization.from_integers.requantize import requantize_model

        run(requantize_model, model, target)
    elif not target.integer_arithmetic and _has_fixed_point(model):
        from irbridge.passes.quantization.from_integers.requantize import suggest_requantizing

        run(suggest_requantizing, model)
    if options.dequantize:
        from irbridge.passes.quantization.weight_only.expansion import expand_compressed

        run(expand_compressed, model)
    if options.keep_float:
        run(exemptions.warn_of_merged, model, options.keep_float)
    if options.quantize:
        from irbridge.passes.quantization.calibration.quantize import quantize_model

        assert run.calibrator, "quantising needs samples"
        run(quantize_model, model, options, target, run.calibrator)
    if options.weights:
        from irbridge.passes.quantization.weight_only.weights import compress_weights

        run(compress_weights, model, options, target, None if options.calibration is None else run.calibrator)
    if options.quantize or options.weights:
        run(naming.record_lossy_options, model, options)


def _legalize(run: Runner, model: Model, target: Target, options: WriteOptions) -> None:
    if target.integer_arithmetic and options.images and model.graph.has(ops.Quantize):
        run(images.pixels_as_quantized, model)
    if target.integer_arithmetic and model.graph.has(ops.Quantize, ops.Dequantize):
        from irbridge.passes.quantization.to_integers.fuse import fuse_quantization, slice_constant_scatters

        run(slice_constant_scatters, model.graph)
        run(fuse_quantization, model, target.quantization, options.keep_float if options.quantize else None)
    if options.precision != "keep":
        from irbridge.passes.precision import change_precision

        run(change_precision, model, target, options, run.calibrator)
    if options.integer_io or options.npu:
        from irbridge.passes.quantization.integer_ports import drop_boundary_quantization

        run(drop_boundary_quantization, model, not options.npu)
    if options.io_layout != "keep":
        run(io_layout.set_io_layout, model, options.io_layout)
    if target.has_images and any(port.pixels for port in model.inputs):
        run(images.as_float_planes, model, options.images)
    if target.has_classifiers and any(port.role for port in model.outputs):
        run(labels.add_label_output, model, bool(options.labels or options.classifier))
    if options.rename:
        run.always(naming.rename_ports, model, options.rename)
    if options.metadata:
        run.always(naming.add_metadata, model, options.metadata)
    run.always(legalization.legalize_types_and_ports, model, target)
    run.always(target.prepare, model)
    run(legalization.legalize_all_but_weights, model.graph, target)


def _assign_layouts(run: Runner, model: Model, target: Target, options: WriteOptions) -> None:
    run(layout.assign_layouts, model.graph, target)


def _finish(run: Runner, model: Model, target: Target, options: WriteOptions) -> None:
    run(simplify_legalized, model.graph)
    run.always(legalization.legalize_the_rest, model, target, run.is_verbatim)
    run(share_constants, model.graph, target)


def _rewrite_for_target(run: Runner, model: Model, target: Target, options: WriteOptions) -> None:
    for last_pass in target.last_passes(model, run.as_text):
        run.always(last_pass, model)


_STAGES = (_shape_interface, _simplify, _raise, _quantize, _legalize, _assign_layouts, _finish, _rewrite_for_target)


def _has_fixed_point(model: Model) -> bool:
    return any(type(n.op) in (ops.Rescale, ops.AvgPool) and n.output.dtype.bits == 8 for n in model.graph.walk())


def lower(
    model: Model,
    target: Target,
    options: WriteOptions,
    *,
    same_format: bool,
    as_text: bool = False,
    calibrator: Callable[[Model], Calibration] | None = None,
    last_stage: Stage | None = None,
    after_stage: Callable[[Stage, Model], object] | None = None,
) -> list[Problem]:
    """Changes the model in place until the target can write it, and returns what still prevents that.

    `after_stage` is called as each stage ends. Later passes change the model, so one to keep is `model.clone()`.
    """
    is_verbatim = same_format and target.keeps_own_graphs and not options.transforms
    run = Runner(model, same_format=same_format, as_text=as_text, is_verbatim=is_verbatim, calibrator=calibrator)
    for stage, run_stage in zip(Stage, _STAGES, strict=True):
        try:
            run_stage(run, model, target, options)
        except StoppedError as stopped:
            return stopped.problems
        if after_stage:
            after_stage(stage, model)
        if stage is last_stage:
            break
    return []
