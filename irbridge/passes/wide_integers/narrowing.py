"""Prepares a graph for the loss of its 64-bit integers.

Inputs and outputs get the narrow type, so their values fit it, and so does every valid index. A value inside may
not. The narrow tensor then holds its low 32 bits, which is all that a sum, a product or a move needs. Any other
node that reads such a value, as a division or a comparison does, is given its exact form (`exact.py`), or is refused.
"""

from __future__ import annotations

from collections.abc import Mapping

from irbridge import ops
from irbridge.analysis.ranges import Interval, ValueRanges, of_type
from irbridge.analysis.reachability import upstream
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.errors import Placeholder, Problem, Remedy, quoted
from irbridge.ir import Dim, DType, Expr, Graph, Model, Node, Value, dims
from irbridge.ir.dtypes import BOOL, INT32, UINT32
from irbridge.passes.wide_integers import digits
from irbridge.passes.wide_integers.exact import ExactValues, NoExactFormError
from irbridge.passes.wide_integers.loop_limits import saturate_loop_limits

_WORD = 2.0**32
_USUAL_INDEX = 1 << 15


def prepare_narrowing(model: Model, types: Mapping[DType, DType], sizes: Mapping[str, int]) -> list[Problem]:
    """`types` has the replacement of each wide integer type, and `sizes` the greatest value of each named dimension."""
    narrowing = _Narrowing(model.graph, types, sizes)
    if saturate_loop_limits(model.graph, narrowing.ranges, types):
        narrowing = _Narrowing(model.graph, types, sizes)
    problems = narrowing.size_problems() + narrowing.output_problems(model)
    if any(narrowing.outgrows(y) or _is_shift(node) for node in model.graph.walk() for y in node.outputs):
        rewrite(model.graph, narrowing.replace, literal=True)
    return problems + narrowing.problems


def _is_shift(node: Node) -> bool:
    return isinstance(node.op, ops.ShiftLeft | ops.ShiftRight)


class _Narrowing:
    def __init__(self, graph: Graph, types: Mapping[DType, DType], sizes: Mapping[str, int]) -> None:
        self._graph, self._types, self._sizes = graph, types, sizes
        self.ranges = ValueRanges(graph, self._fitting, sizes)
        self._operands = {node: node.inputs for node in graph.walk()}
        self._computed_with = {x for nested in graph.graphs() for x in _computed_with(nested, nested is not graph)}
        self._exact: dict[Rewriter, ExactValues] = {}
        self.problems: list[Problem] = []

    def _fitting(self, dtype: DType) -> Interval:
        return of_type(dtype).clipped(*self._types[dtype].range) if dtype in self._types else of_type(dtype)

    def outgrows(self, x: Value) -> bool:
        return x.dtype in self._types and not self.ranges[x].within(self._fitting(x.dtype))

    def size_problems(self) -> list[Problem]:
        """Arithmetic on dimensions has 32 bits too. Only a quotient can bring a number beyond them back."""
        found: dict[Dim, Problem] = {}
        for node in self._graph.walk() if self._sizes else ():
            for size in (*getattr(node.op, "values", ()), *(size for y in node.outputs for size in y.shape)):
                for part in _dividends(size):
                    names = dims.symbols_in([part])
                    is_bounded = len(names) == 1 and names[0] in self._sizes
                    if is_bounded and not self.ranges.of_size(part).within(INT32.range):
                        flag = Remedy("dims", {names[0]: (Placeholder("LOW"), Placeholder("HIGH"))})
                        cause = f"{part} does not fit int32; lower its bound with {flag}"
                        found.setdefault(part, Problem(str(node.origin), cause))
        return list(found.values())

    def output_problems(self, model: Model) -> list[Problem]:
        """An output must fit its port. That is hopeless if it does not even where no unknown integer exceeds 1."""
        doubtful = {y: name for y, name in zip(self._graph.outputs, model.output_names) if self.outgrows(y)}
        if not doubtful:
            return []
        least, usual = self._ranges_up_to(1), self._ranges_up_to(_USUAL_INDEX)
        problems = []
        for y, name in doubtful.items():
            new = self._types[y.dtype]
            if y.producer is None or y.dtype.kind == "u" or usual[y].within(new.range):
                continue
            if least[y].within(new.range) or least[y].magnitude >= y.dtype.range[1]:  # Or nothing is known of it.
                detail = f"its port is {new}, which large inputs would overflow"
                model.note("warning", f"output {quoted(name)}", detail)
            elif all(x.const is None or not self.outgrows(x) for x in y.operands):
                cause = f"its results do not fit {new}, the widest such type here"
                problems.append(Problem(str(y.producer.origin), cause))
        return problems

    def _ranges_up_to(self, most: int) -> ValueRanges:
        def unknown(dtype: DType) -> Interval:
            if dtype.is_float:
                return Interval(0.0, float(most))
            return Interval(0, most) if dtype.bits > 16 else of_type(dtype)

        return ValueRanges(self._graph, unknown, dict.fromkeys(self._sizes, 1))

    def replace(self, b: Rewriter, node: Node) -> Value | None:
        if not any(x.dtype in self._types for x in (*node.inputs, *node.outputs)):
            return None
        if b not in self._exact:
            self._exact[b] = ExactValues(b, self.ranges, self._operands, self.outgrows)
        try:
            if any(x.const is None and self.outgrows(x) for x in self._read_in_full(node)):
                return self._exactly(self._exact[b], node)
            return self._low_word(b, node)
        except NoExactFormError as error:
            culprit = error.args[0] or node
            cause = f"its {culprit.op.name} works on values that may not fit 32 bits, and the target has no more"
            way_out = f"clamp them or cast them to int32 in the source, or cut before it with {Remedy('outputs')}"
            self.problems.append(Problem(str(culprit.origin), f"{cause}; {way_out}"))
            del self._exact[b]  # What it has built is rolled back.
            return None

    def _read_in_full(self, node: Node) -> list[Value]:
        """Returns the operands whose high bits matter to the low bits of the result."""
        op, operands = node.op, self._operands[node]
        is_wrapping_cast = isinstance(op, ops.Cast) and op.to.is_integer
        is_modular = op.is_modular or getattr(op, "combine", None) in ("add", "mul")
        if is_wrapping_cast or is_modular or op.copies or isinstance(op, ops.BindDim | ops.Unfoldable | ops.Bitcast):
            return []
        return list(operands[1:] if isinstance(op, ops.Pow) else op.data_operands(operands))

    def _exactly(self, exact: ExactValues, node: Node) -> Value:
        b, op, operands, y = exact.b, node.op, self._operands[node], node.output
        x = operands[0]
        if op.is_comparison:
            return exact.compared(op, *operands)
        if isinstance(op, ops.NonZero | ops.Sign) or y.dtype is BOOL:
            return b.cast(b.apply(op, exact.windowed(x, 0)), y.dtype)
        if isinstance(op, ops.Cast):
            return b.apply(op, exact.as_float(x))
        if isinstance(op, ops.Maximum | ops.Minimum):
            takes_x = exact.compared(ops.Greater(), *(operands if isinstance(op, ops.Maximum) else operands[::-1]))
            return b.select(takes_x, *node.inputs)
        if isinstance(op, ops.Abs):
            return b.select(b.less(exact.windowed(x, 0), 0), b.neg(node.inputs[0]), node.inputs[0])
        if isinstance(op, ops.Clamp):
            return self._clamped(exact, op, x)
        if isinstance(op, ops.ArgExtreme):
            reduction = (ops.ReduceMax if isinstance(op, ops.ArgMax) else ops.ReduceMin)((op.axis,))
            leads = digits.extreme(b, exact.digits(x), reduction)[1]
            return b.apply(ops.ArgMax(op.axis, op.dtype), b.cast(leads, INT32))
        if isinstance(op, ops.ReduceMax | ops.ReduceMin):
            number = digits.extreme(b, exact.digits(x), op)[0]
        elif (op.is_division or isinstance(op, ops.ShiftRight)) and (columns := exact.elementwise(node)):
            number = digits.carried(b, columns, 3)
        else:
            raise NoExactFormError(node)
        return b.broadcast(b.cast(digits.low_word(b, number), y.dtype), y.shape)

    def _clamped(self, exact: ExactValues, op: ops.Clamp, x: Value) -> Value:
        b, word = exact.b, exact.b.current(x)
        for bound, test in ((op.low, b.less), (op.high, b.greater)):
            if bound is not None and not abs(bound) >= x.dtype.range[1]:
                limit = b.scalar(int(bound), x.dtype, x.rank)
                is_beyond = exact.compared(ops.Greater(), *((limit, x) if test == b.less else (x, limit)))
                word = b.select(is_beyond, limit, word)
        return word

    def _low_word(self, b: Rewriter, node: Node) -> Value | None:
        """Replaces the nodes that would not give the low bits of their result in the narrow type."""
        op, operands = node.op, self._operands[node]
        if _is_shift(node) and self.ranges[operands[1]].high > 31:
            x, amount = node.inputs
            shifted = b.apply(op, x, b.minimum(amount, 31))
            keeps_sign = isinstance(op, ops.ShiftRight) and x.dtype.kind == "i"
            return shifted if keeps_sign else b.select(b.greater(amount, 31), 0, shifted)
        if op.graphs or not node.outputs:
            return None
        y = node.output
        is_needed_beyond = self.outgrows(y) and y in self._computed_with
        if isinstance(op, ops.Pow) and is_needed_beyond and self.ranges[operands[1]].high > 30:
            raise NoExactFormError(node)
        if isinstance(op, ops.Cast) and operands[0].dtype.is_float and is_needed_beyond:
            whole = self._exact[b].whole(node)
            rest = b.sub(whole, b.mul(b.round(b.mul(whole, 1 / _WORD)), _WORD))
            return b.cast(b.cast(b.select(b.less(rest, _WORD / 2), rest, -_WORD / 2), INT32), y.dtype)
        may_wrap = is_needed_beyond or any(x.const is None and self.outgrows(x) for x in operands)
        if isinstance(op, ops.Add | ops.Sub) and y.dtype.kind == "i" and may_wrap:
            if not self._exact[b].are_all_large(node) or any(x.const and self.outgrows(x) for x in operands):
                return None
            # A signed sum that overflows has no defined result, but an unsigned one wraps.
            total = b.apply(op, *(b.bitcast(b.cast(x, INT32), UINT32) for x in node.inputs))
            return b.cast(b.bitcast(total, INT32), y.dtype)
        return None


def _computed_with(graph: Graph, is_nested: bool) -> set[Value]:
    """Returns the values whose elements reach arithmetic, and not only an output or an index."""
    computed = (x for node in graph.nodes if not node.op.copies for x in node.op.data_operands(node.inputs))
    ends = [*computed, *(graph.outputs if is_nested else ())]
    return upstream(graph, ends, lambda node: node.op.data_operands(node.inputs))


def _dividends(size: Dim) -> list[Dim]:
    atoms = [atom for monomial, _ in size.terms for atom in monomial] if isinstance(size, Expr) else []
    inner = [part for atom in atoms for operand in atom.operands for part in _dividends(operand)]
    return [*(atom.operands[0] for atom in atoms if atom.kind == "floordiv"), *inner]
