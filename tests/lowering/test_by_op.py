from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Op, TensorType, dtypes
from irbridge.lowering.by_op import ByOp, Priority


def test_priority_comes_before_the_class_and_the_class_before_its_bases():
    rules = ByOp()
    for name, kind, priority in [
        ("late", ops.Add, Priority.LATE),
        ("base", ops.Binary, Priority.USUAL),
        ("own", ops.Add, Priority.USUAL),
        ("early", Op, Priority.EARLY),
    ]:
        rules(kind, priority=priority)(lambda name=name: name)
    assert [rule() for rule in rules.of(ops.Add)] == ["early", "own", "base", "late"]


def test_a_rule_that_declines_leaves_nothing_behind():
    rules, b = ByOp(), Builder()
    x = b.exp(b.input(TensorType(dtypes.FLOAT32, (2,))))
    rules(ops.Abs)(lambda b, op, x: b.sin(x) and None)
    rules(ops.Abs)(lambda b, op, x: b.cos(x))
    assert rules.first_built(b, ops.Abs(), [x]) is b.nodes[-1].output
    assert [node.op.name for node in b.nodes] == ["Exp", "Cos"]
