"""Branches, loops, composites and variables."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import irbridge
from tests.frontends.tflite.models import (
    Net,
    assert_close,
    assert_reads_as_litert,
    constant,
    floats,
    on_litert,
    on_onnx_runtime,
    single,
)

X = floats(2, 3)


def handle(net, name="total"):
    return net.op("VAR_HANDLE", results=["RESOURCE"], shared_name=name)


def accumulate(net, variable, x):
    total = net.op("ADD", net.op("READ_VARIABLE", variable), x)
    net.op("ASSIGN_VARIABLE", variable, total, results=[])
    return total


def initialiser():
    net = Net()
    for name in ("total", "frozen"):
        net.op("ASSIGN_VARIABLE", handle(net, name), constant(X + len(name)), results=[])
    return net.gives()


def taking(*types):
    net = Net()
    net.subgraph.inputs = [net.tensor(name) for name in types]
    return net, net.subgraph.inputs


def branching(choice):
    net = single("IF", np.array([choice]), X, then_subgraph_index=1, else_subgraph_index=2)
    return net, single("ABS", X), single("TILE", X, [2, 1])


def looping():
    """Each turn adds the input to a variable, whose handle the loop carries."""
    net, types = Net(), ["INT32", "RESOURCE", "FLOAT32"]
    net.op("CALL_ONCE", results=[], init_subgraph_index=3)
    operands = np.array(3, np.int32), handle(net), X
    _, variable, _ = net.op("WHILE", *operands, results=types, cond_subgraph_index=1, body_subgraph_index=2)
    net.op("MUL", net.op("READ_VARIABLE", variable), net.op("READ_VARIABLE", handle(net, "frozen")))
    test, (count, _, _) = taking(*types)
    test.op("GREATER", count, np.int32(0), results=["BOOL"])
    step, (count, variable, x) = taking(*types)
    accumulate(step, variable, x)
    return net, test, step.gives(step.op("SUB", count, np.int32(1), results=["INT32"]), variable, x), initialiser()


def composite():
    net = single(
        "STABLEHLO_COMPOSITE",
        X,
        name="example.cube",
        composite_attributes=bytes(flexbuffers.Dumps({})),
        decomposition_subgraph_index=1,
    )
    return net, single("POW", X, np.float32(3))


@pytest.mark.parametrize("choice", [True, False])
def test_branches_may_differ_in_size(choice):
    assert_reads_as_litert(*branching(choice))


def test_a_loop_changes_a_variable_from_call_to_call():
    assert_reads_as_litert(*looping(), calls=2)


def test_only_a_variable_that_changes_is_a_state(tmp_path):
    net, *others = looping()
    report = irbridge.convert(content := net.content(*others), tmp_path / "m.onnx", verify=True)
    assert [state.name for state in report.source.states] == ["total"]
    assert_close(on_onnx_runtime(tmp_path / "m.onnx", net.feeds)[:1], on_litert(content, net.feeds))


def test_a_branch_changes_a_variable_that_it_names_itself():
    net, changing = Net(), Net()
    net.op("CALL_ONCE", results=[], init_subgraph_index=3)
    net.op("IF", np.array([True]), X, then_subgraph_index=1, else_subgraph_index=2)
    net.op("READ_VARIABLE", handle(net))
    accumulate(changing, handle(changing), X)
    assert_reads_as_litert(net, changing, single("ABS", X), initialiser(), calls=3)


def replacing_a_row():
    net, integer = Net(), {"results": ["INT32"]}
    x, index = net.add(floats(4, 3)), net.add(np.int32([2]))
    size = net.op("CONCATENATION", index, [-1], **integer)
    begin = net.op("CONCATENATION", net.op("ADD", index, [1], **integer), [0], **integer)
    y = net.op("CONCATENATION", net.op("SLICE", x, [0, 0], size), floats(1, 3), net.op("SLICE", x, begin, [-1, -1]))
    net.subgraph.tensors[y].shape = (4, 3)
    return net


def test_replacing_a_row_between_two_slices_keeps_the_size_fixed():
    assert_reads_as_litert(net := replacing_a_row())
    assert irbridge.load(net.content()).outputs[0].shape == (4, 3)


def test_a_composite_is_its_decomposition():
    assert_reads_as_litert(*composite(), kernels="AUTO")


def test_a_subgraph_that_calls_itself_is_refused():
    net = single("IF", np.array([True]), then_subgraph_index=0, else_subgraph_index=0)
    with pytest.raises(irbridge.InvalidModelError, match="subgraph 0 calls itself"):
        irbridge.load(net.content())


def test_an_unknown_operator_on_a_variable_is_not_dropped():
    net = Net()
    net.op("CALL_ONCE", results=[], init_subgraph_index=1)
    net.op("FlexAssignAddVariableOp", variable := handle(net), X, results=[], custom=b"")
    net.op("READ_VARIABLE", variable)
    with pytest.raises(irbridge.UnsupportedError, match="FlexAssignAddVariableOp"):
        irbridge.load(net.content(initialiser()))


def test_an_unknown_operator_in_a_loop_is_named(tmp_path):
    net = single("WHILE", X, cond_subgraph_index=1, body_subgraph_index=2)
    content = net.content(
        single("GREATER", np.array(1, np.float32), np.float32(0), results=["BOOL"]), single("Mystery", X, custom={})
    )
    with pytest.raises(irbridge.UnsupportedError, match="Mystery"):
        irbridge.convert(content, tmp_path / "m.onnx")
