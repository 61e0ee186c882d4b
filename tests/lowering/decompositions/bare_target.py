"""A target with as few ops as the decompositions allow, and a check of one op on it."""

import numpy as np

from irbridge import ops
from irbridge.ir import dtypes
from irbridge.ir.evaluator import evaluate
from irbridge.ir.validator import validate
from irbridge.lowering.legalize import Legalizer
from irbridge.lowering.target import Target
from tests.support.graphs import assert_results, build

ALWAYS = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Reciprocal, ops.Rsqrt, ops.Exp, ops.Log, ops.Sin, ops.Cos, ops.Tanh),
    *(ops.Floor, ops.Ceil, ops.Greater, ops.GreaterEqual, ops.And, ops.Or, ops.Xor, ops.Not),
    *(ops.Reshape, ops.Transpose, ops.Concat, ops.ScatterRows, ops.Dims, ops.While),
)


def is_plain(node):
    op, x = node.op, node.inputs[0] if node.inputs else None
    match op:
        case ops.Div():
            return x.dtype.is_integer and x.dtype.bits >= 32
        case ops.Equal() | ops.Select():
            return node.inputs[1].dtype is not dtypes.BOOL
        case ops.Slice():
            return set(op.steps) == {1}
        case ops.Gather():
            return not (op.wraps or op.batch_dims)
        case ops.MatMul():
            return x.dtype.is_float and x.rank == 3 and x.shape[0] == node.inputs[1].shape[0] and not op.result
        case ops.Cast():
            exotic = any(t.is_float and t.name not in ("float16", "float32", "float64") for t in (x.dtype, op.to))
            return not (exotic or op.saturate or op.rounding == "nearest" or dtypes.BOOL in (x.dtype, op.to))
        case ops.ReduceSum() | ops.ReduceMax() | ops.ReduceMin():
            return len(op.axes) == 1 and not getattr(op, "ignore_nan", False)
        case ops.Tile():
            return bool(op.symbols())
        case ops.CumSum():
            return not x.type.is_static
    return isinstance(op, ALWAYS)


class Bare(Target):
    title = "a bare target"

    def __init__(self, has, lacks):
        self.has, self.lacks = has, lacks

    def objection(self, node):
        legal = isinstance(node.op, self.has) or (is_plain(node) and not isinstance(node.op, self.lacks))
        return None if legal else f"no {node.op.name}"


def check(function, *arrays, symbolic=None, has=(), lacks=(), rtol=1e-5, atol=1e-6):
    """Decompose an op (or what `function(b, *inputs)` makes), compare with its evaluator, and return the graph.

    `symbolic` maps sizes to the names that stand for them in the inputs' types. Integers must be exact.
    """
    arrays = [np.asarray(array) for array in arrays]
    graph = build(function, *arrays, named=symbolic, literal=True)
    expected = evaluate(graph, arrays)
    legalizer = Legalizer(Bare(has, lacks))
    legalizer.run(graph)
    assert not (problems := legalizer.problems(graph)), problems
    validate(graph)
    assert_results(evaluate(graph, arrays), expected, rtol, atol)
    return graph


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def whole(rng, dtype, count=200):
    """Integers over the type's whole range, its ends included."""
    info = np.iinfo(dtype)
    ends = np.array([info.min, info.min + 1, 0, 1, info.max - 1, info.max], dtype)
    return np.concatenate([ends, rng.integers(info.min, info.max, count - len(ends), dtype)])
