"""The order of the passes between reading and writing. Those that few conversions need are imported when they do."""

from __future__ import annotations

from irbridge import ops
from irbridge.errors import Problem
from irbridge.ir import Graph, Model
from irbridge.ir.dtypes import UNKNOWN
from irbridge.lowering.legalize import Legalizer
from irbridge.lowering.target import Target
from irbridge.options import WriteOptions
from irbridge.passes import obstacles
from irbridge.passes.boundary import adapt_boundary
from irbridge.passes.cleanup import clean_up, tidy
from irbridge.passes.layout import assign_layouts
from irbridge.passes.retyping import narrow_types
from irbridge.passes.sharing import share_constants


def lower(model: Model, target: Target, options: WriteOptions, *, same_format: bool) -> list[Problem]:
    """Change the model in place until the target can write it. Returns what still prevents that."""
    verbatim = same_format and target.keeps_own_graphs and not options.transforms
    if not verbatim:
        clean_up(model.graph)
    problems = [] if same_format else obstacles.unknown_inputs(model)
    if problems := problems + (obstacles.unfixed_sizes(model) if target.static_shapes else []):
        return problems + obstacles.opaque_nodes(model.graph)
    if not verbatim and (problems := _transform(model, target, options)):
        return problems
    source_dtypes = [[value.dtype for value in side] for side in (model.graph.inputs, model.graph.outputs)]
    if problems := narrow_types(model, target):
        return problems + obstacles.opaque_nodes(model.graph)
    adapt_boundary(model, target, source_dtypes)
    target.prepare(model)
    problems = _legalize(model.graph, target, verbatim)
    if problems and any(value.dtype is UNKNOWN for value in model.graph.outputs):
        return problems  # The unknown type is only a consequence of these.
    return target.boundary_problems(model) + problems


def _legalize(graph: Graph, target: Target, verbatim: bool) -> list[Problem]:
    legalizer = Legalizer(target)
    if not verbatim:
        legalizer.run(graph, spare_weights=True)
        assign_layouts(graph, target)
        tidy(graph)
    if legalizer.problems(graph):
        legalizer.run(graph, literal=verbatim)
        if problems := legalizer.problems(graph):
            return problems
    if not verbatim:
        share_constants(graph, target)
    return []


def _transform(model: Model, target: Target, options: WriteOptions) -> list[Problem]:
    """The changes that the options and the target's strengths call for."""
    kinds = {type(node.op) for node in model.graph.walk()}
    if composites := target.composites | ({ops.LayerNorm, ops.RmsNorm} if options.precision == "fp16" else set()):
        from irbridge.passes.composites import recover_composites

        recover_composites(model.graph, composites)
    if options.dequantize:
        from irbridge.passes.dequantize import expand_compressed

        expand_compressed(model)
    if target.integer_arithmetic and not kinds.isdisjoint((ops.Quantize, ops.Dequantize)):
        from irbridge.passes.quantization import fuse_quantization

        fuse_quantization(model)
    if options.integer_io:
        from irbridge.passes.quantization import drop_boundary_quantization

        drop_boundary_quantization(model)
    if options.precision != "keep":
        from irbridge.passes.precision import change_precision

        if problems := change_precision(model, options.precision):
            return problems
    if options.io_layout != "keep":
        from irbridge.passes.io_layout import set_io_layout

        set_io_layout(model, options.io_layout)
    return []
