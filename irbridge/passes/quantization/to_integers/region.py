"""Works backwards from a Quantize to the Dequantizes, and builds the integer form of what lies between.

There are two questions to ask about a float value. `scaled` gives it as precise integers of any width, for further
arithmetic. `quantized` gives it rounded by given parameters. Rules are registered by op, and return None to decline.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import Any, TypeVar

import numpy as np

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.build.builder import Builder
from irbridge.errors import Remedy
from irbridge.ir import Node, Value
from irbridge.ir.dtypes import INT8, INT32
from irbridge.ir.graph import Origin
from irbridge.lowering.by_op import ByOp
from irbridge.lowering.target import QuantizationConstraints
from irbridge.passes.quantization.core.parameters import (
    QUANTIZED_TYPES,
    QuantParams,
    dequantized_from,
    to_signed,
    unsigned_excess,
)
from irbridge.passes.quantization.to_integers.constants import folded, parameters, real_values
from irbridge.passes.quantization.to_integers.requantize import requantize
from irbridge.passes.quantization.to_integers.scaled import Scaled, StaysFloat, compact

Answer = TypeVar("Answer")

scales = ByOp()
"""These rules take a region and a node, and return a Scaled."""
rounds = ByOp()
"""These rules also take parameters, and return the quantised value. Without one, the scaled form is rounded."""

_DEEPEST = 48


class Region:
    """Each graph has one. It remembers its answers, so that a value with several users is computed once."""

    def __init__(self, b: Builder, constraints: QuantizationConstraints, exempt: Set[Origin]) -> None:
        self.b, self.constraints, self._exempt = b, constraints, exempt
        self.bits = 8
        """Rules choose their precision by this width of the result that is being worked out."""
        self._answers: dict[Any, Any] = {}
        self._failures: dict[Any, StaysFloat] = {}
        self._depth = 0

    def attempt(self, bits: int, build: Callable[[], Value]) -> Value:
        """The nodes of an attempt that fails are thrown away, so its answers are forgotten too."""
        self.bits, known = bits, len(self._answers)
        try:
            with np.errstate(all="ignore"):
                return build()
        except StaysFloat:
            while len(self._answers) > known:
                self._answers.popitem()
            raise

    def scaled(self, x: Value) -> Scaled:
        return self._answer((x, self.bits), x, lambda: self._scaled(x))

    def quantized(self, x: Value, qparams: QuantParams) -> Value:
        """The parameters must be signed."""
        return self._answer((x, qparams), x, lambda: self._quantized(x, qparams))

    def operand(self, x: Value, role: str) -> Scaled:
        """Returns the value as 8 or 16 bits with no offset, which is what products and pools take."""
        found = self.scaled(x)
        if not found.is_quantized:
            raise StaysFloat(f"{role} is not quantised to 8 or 16 bits")
        if found.offset.any() or found.error.any():
            raise StaysFloat(f"{role} does not have one zero point")
        return found

    def _answer(self, key: Any, x: Value, work: Callable[[], Answer]) -> Answer:
        if key in self._failures:
            raise self._failures[key].with_traceback(None)
        if key not in self._answers:
            origin, self._depth = self.b.origin, self._depth + 1
            self.b.origin = x.producer.origin if x.producer else origin
            try:
                self._check(x)
                self._answers[key] = work()
            except StaysFloat as failure:
                failure.node = failure.node or x.producer
                self._failures[key] = failure
                raise
            finally:
                self.b.origin, self._depth = origin, self._depth - 1
        answer: Answer = self._answers[key]
        return answer

    def _check(self, x: Value) -> None:
        if x.producer and x.producer.origin in self._exempt and not x.made_by(ops.Dequantize):
            raise StaysFloat(f"{Remedy('keep_float')} names it")
        if self._depth > _DEEPEST:
            raise StaysFloat(f"more than {_DEEPEST} operations follow each other with no quantisation between them")
        if not all(value.type.is_static and value.size != 0 for value in (x, *x.operands)):
            raise StaysFloat("a tensor is empty, or has no fixed size")

    def _scaled(self, x: Value) -> Scaled:
        if x.producer and x.made_by(ops.Dequantize) and x.operands[0].dtype in (*QUANTIZED_TYPES, INT32):
            return self._dequantized(x.producer)
        if is_constant(x):
            zeros = self.b.full(x.shape, 0, INT8)
            return Scaled.of(zeros, 0, peak=0).plus(real_values(self.b, x, "a constant"))
        if x.producer is None:
            raise StaysFloat("an operand is not quantised")
        if x.made_by(ops.Dequantize):
            raise StaysFloat(f"there is no integer arithmetic on {x.operands[0].dtype} activations")
        for rule in scales.of(type(x.producer.op)):
            if (found := rule(self, x.producer)) is not None:
                return found  # type: ignore[no-any-return]
        raise StaysFloat(f"{x.producer.origin.operator or x.producer.op.name} has no integer form")

    def _dequantized(self, node: Node) -> Scaled:
        source = folded(self.b, node.inputs[0])
        scale, zero_points = parameters(self.b, node)
        data, zero_points = to_signed(self.b, source), zero_points - unsigned_excess(source.dtype)
        (low, high), first = data.dtype.range, zero_points.flat[0]
        if data.dtype is not INT32 and zero_points.size == 1 and first == int(first) and low <= first <= high:
            return Scaled.of(data, scale, zero_point=int(first))
        return Scaled.of(data, scale).plus(compact(-zero_points * scale))

    def _quantized(self, x: Value, qparams: QuantParams) -> Value:
        if (source := dequantized_from(x)) and source.signed == qparams:
            return to_signed(self.b, x.operands[0])
        if (numbers := folded(self.b, x).const) is not None:
            return self.b.constant(numbers.map(qparams.dtype, qparams.quantized), name=x.name)
        for rule in rounds.of(type(x.producer.op)) if x.producer else ():
            if (quantized := rule(self, x.producer, qparams)) is not None:
                return quantized  # type: ignore[no-any-return]
        return requantize(self.b, self.scaled(x), qparams)
