"""Defines what the passes may ask of a target."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, cast

from irbridge.build.builder import Builder
from irbridge.build.rewrite import Replacement
from irbridge.errors import Problem
from irbridge.ir import DType, Model, Node, Op
from irbridge.lowering.rules import Dialect, Lowerer, TargetRules

LastPass = Callable[[Model], list[Problem] | None]


@dataclass(frozen=True, kw_only=True)
class QuantizationConstraints:
    """A target states here what its quantised operators allow. The passes choose other forms that are as precise."""

    activation_bits: tuple[int, ...] = (8, 16)
    """Activations can be quantised to these widths. In an 8-bit model, a tensor that needs another stays float."""
    products_keep_width: tuple[type[Op], ...] = ()
    """These products are fast only if their result is as narrow as their operands."""
    short_blocks: bool = False
    """The last block of a compressed weight may be shorter than the others, at no cost."""
    scales_in_tables: bool = False
    """A palette is written with a table for each of its scales, so it must have few of them."""
    gathers: bool = True
    wide_products: bool = True
    """Two 16-bit matrices can be multiplied."""
    bilinear_bits: tuple[int, ...] = ()
    """Integers of these widths can be resized bilinearly, by ratios within the next two limits."""
    max_resize_numerator: int = 0
    max_resize_ratio: int = 0
    max_sum_kernel: int = 0
    """A plane of up to this many elements a side is summed as one depthwise convolution."""
    max_padded_average: float = math.inf
    """A padded average pool has at most this many elements a side."""


class Target(Generic[Dialect]):
    rules: TargetRules[Dialect] = TargetRules()
    dialect: Dialect = cast(Dialect, None)
    """This says what the conversion may use, for a target whose rules depend on that."""
    title: str
    """Messages call the target by this name."""
    static_shapes = False
    """Every size must be fixed."""
    scalar_ports = True
    """An input or output may have rank 0."""
    has_images = False
    """The target has a type of input for one picture, which the graph sees as float32 [1, channels, height, width]."""
    has_classifiers = False
    """The target has types of output for the best label, and for the probabilities by label."""
    integer_arithmetic = False
    """Quantised regions should become integer ops, instead of staying float ops between Dequantize and Quantize."""
    quantization = QuantizationConstraints()
    computes_in_half = False
    """Its devices may have nothing wider than float16, neither for quantising nor for the squares inside a norm."""
    keeps_own_graphs = False
    """A model read from this same format is not optimised, unless an option asks for a change."""
    composites: frozenset[type[Op]] = frozenset()
    """These composite ops are worth recovering from their spelled-out forms."""

    def replacement_dtype(self, dtype: DType) -> DType:
        """Returns the narrower type that replaces, throughout the graph, one which the target lacks altogether."""
        return dtype

    def largest_sizes(self, model: Model) -> dict[str, int]:
        """Returns the greatest value that the written model will allow for each named dimension, where there is one."""
        return {}

    def port_dtype(self, dtype: DType) -> DType:
        """Returns the type of an input or output. Between integers of one width the bits are kept, else the values."""
        return dtype

    def state_dtype(self, dtype: DType) -> DType:
        return self.port_dtype(dtype)

    def restore_own_operators(self, model: Model) -> None:
        """Puts back operators of a source in the target's own format, which had to be read as many nodes."""

    def prepare(self, model: Model) -> None:
        """Makes a last change to the whole model, once its boundary is adapted and before it is legalised."""

    def last_passes(self, model: Model, as_text: bool) -> Sequence[LastPass]:
        """Lists the target's own rewrites of the legal graph, which no later simplification may undo."""
        return ()

    def boundary_problems(self, model: Model) -> list[Problem]:
        """Returns the inputs, outputs and states that the target cannot hold, even once they are adapted."""
        return []

    def explained(self, model: Model, problems: list[Problem]) -> list[Problem]:
        """Returns what to tell the user once all problems are known. The model is lowered as far as it could be."""
        return problems

    def objection(self, node: Node) -> str | None:
        """Tells the user why the target cannot write the node as it is, with any way out. Returns None if it can."""
        return self.rules.objection(node, self.dialect)

    def lower(self, b: Builder, node: Node) -> Replacement:
        """Returns the target's own replacement for a node that it rejects, or None for the generic decomposition."""
        return self.rules.lowers.first_built(Lowerer(b, node, self.dialect), node.op, node.inputs)
