"""Finds what is in a model, and what stops it from becoming another format."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from irbridge import ops
from irbridge.analysis.workload import multiply_accumulates
from irbridge.build.compressed import is_compressed_constant
from irbridge.driver.formats import FORMATS
from irbridge.driver.summary import ModelSummary, summarize
from irbridge.errors import Problem, UnsupportedError
from irbridge.ir import Graph, Model, Node, Note, Tensor, Value, dims
from irbridge.ir.tensors import ViewTensor
from irbridge.options import WriteOptions


class Weights(NamedTuple):
    dtype: str
    compression: str
    """This is "dense", "per-tensor", "per-channel", "blockwise", "palette" or "sparse". Scales and tables count too."""
    tensors: int
    bytes: int


class Inspection(NamedTuple):
    model: ModelSummary
    weights: tuple[Weights, ...]
    multiply_accumulates: int | str
    """This counts one call, with each loop body and branch once. It is an expression where sizes are open."""
    dimensions: dict[str, dict[str, Any]]
    metadata: dict[str, str]
    defects: tuple[str, ...]
    notes: tuple[Note, ...]
    target: str | None = None
    problems: tuple[Problem, ...] = ()
    """These problems stop the conversion to `target`."""

    def to_dict(self) -> dict[str, Any]:
        target = {"format": self.target, "ok": not self.problems, "problems": [p._asdict() for p in self.problems]}
        return self.model.to_dict() | {
            "weights": [weights._asdict() for weights in self.weights],
            "multiply_accumulates": self.multiply_accumulates,
            "dimensions": self.dimensions,
            "metadata": self.metadata,
            "defects": list(self.defects),
            "notes": [note._asdict() for note in self.notes],
            "target": target if self.target else None,
        }

    def __str__(self) -> str:
        from irbridge.report.text import inspection_text

        return inspection_text(self)


def inspect_model(model: Model, target: str | None, options: WriteOptions) -> Inspection:
    """Inspects a model. With a target, the model is lowered in place and cannot be used afterwards."""
    found = Inspection(
        summarize(model),
        _weights(model.graph),
        _work(model.graph),
        _dimensions(model),
        dict(model.metadata),
        tuple(model.defects),
        tuple(model.notes),
        target,
    )
    if target is None:
        return found
    if model.defects and not model.lacks_only_weights:
        return found._replace(problems=tuple(Problem("the file", defect) for defect in model.defects))
    from irbridge.driver.writing import prepare

    return found._replace(problems=tuple(dict.fromkeys(prepare(model, FORMATS[target], options)[1])))


def _dimensions(model: Model) -> dict[str, dict[str, Any]]:
    found = {}
    for name in dims.symbols_in(size for value in model.graph.inputs for size in value.shape):
        low, high = model.dim_ranges.get(name, (None, None))
        choices = sorted({choice[name] for choice in model.dim_choices if name in choice}) or None
        facts = {"min": low, "max": high, "default": model.dim_defaults.get(name), "choices": choices}
        found[name] = {key: item for key, item in facts.items() if item is not None}
    return found


def _compression(node: Node) -> str:
    op = node.op
    if not (node.outputs and is_compressed_constant(node.output)):
        return "dense"
    if isinstance(op, ops.Dequantize):
        varying = [block for block, count in zip(op.blocks, node.inputs[1].shape) if count != 1]
        return "per-tensor" if not varying else "per-channel" if varying == [1] else "blockwise"
    return "palette" if isinstance(op, ops.Palette) else "sparse"


def _weights(graph: Graph) -> tuple[Weights, ...]:
    def stored(value: Value) -> Tensor | None:
        return value.const.base if isinstance(value.const, ViewTensor) else value.const

    kinds = {stored(value): "dense" for value in graph.constants()}
    for node in graph.walk():
        if (kind := _compression(node)) != "dense":
            kinds.update((stored(value), kind) for value in node.inputs)
    counts, sizes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for tensor, kind in kinds.items():
        if tensor is not None:
            counts[tensor.dtype.name, kind] += 1
            sizes[tensor.dtype.name, kind] += tensor.nbytes
    return tuple(Weights(*key, counts[key], size) for key, size in sizes.most_common())


def _work(graph: Graph) -> int | str:
    try:
        total = sum(map(multiply_accumulates, graph.walk()), 0)
    except UnsupportedError:  # The formula is too large.
        return "size-dependent"
    return total if isinstance(total, int) else str(total)
