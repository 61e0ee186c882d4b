"""Branches, loops, lists and states."""

import numpy as np
import pytest

import irbridge
from tests.frontends.coreml.programs import assert_close, floats, make_model, mb, text_program

X = floats(4, 2, 3)


@pytest.mark.parametrize("sign", [1, -1])
def test_cond(sign):
    def build(x):
        positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
        return mb.cond(pred=positive, _true_fn=lambda: mb.sqrt(x=x), _false_fn=lambda: mb.mul(x=x, y=3.0))

    x = sign * np.abs(X)
    assert_close(irbridge.run(make_model(build, [x]), {"x0": x}), [np.sqrt(x) if sign > 0 else 3 * x])


def running_sums(x, **made):
    """As the converter of TensorFlow's recurrent layers writes it."""
    length = mb.slice_by_index(x=mb.shape(x=x), begin=[0], end=[1], squeeze_mask=[True])
    places = mb.range_1d(start=0, end=length, step=1)
    steps = mb.list_scatter(ls=mb.make_list(init_length=length, elem_shape=(2, 3)), indices=places, value=x)

    def body(time, total, sums):
        total = mb.add(x=total, y=mb.list_read(ls=steps, index=time))
        return mb.add(x=time, y=1), total, mb.list_write(ls=sums, index=time, value=total)

    initial = (0, np.zeros((2, 3), np.float32), mb.make_list(**made))
    sums = mb.while_loop(_cond=lambda time, *_: mb.less(x=time, y=length), _body=body, loop_vars=initial)[2]
    return [mb.list_gather(ls=sums, indices=places), mb.reshape(x=mb.list_length(ls=sums), shape=[1])]


@pytest.mark.parametrize(
    ("made", "flexible"),
    [
        ({"init_length": 4, "dynamic_length": False, "elem_shape": (2, 3)}, ()),
        ({"init_length": 1, "elem_shape": (2, 3)}, (0,)),
        ({"init_length": 0, "elem_shape": ("open", 3)}, ()),
    ],
    ids=["fixed", "growing", "open elements"],
)
def test_lists_in_a_loop(made, flexible):
    model = make_model(lambda x: running_sums(x, **made), [X], flexible=flexible)
    assert_close(irbridge.run(model, {"x0": X}), [X.cumsum(0), [4]])


COUNTER = text_program(
    "state<tensor<fp16, [2]>> total, tensor<fp16, [2]> x",
    """tensor<fp16, [2]> old = read_state(input = total);
    tensor<fp16, [2]> new = add(x = old, y = x);
    write_state(data = new, input = total);
    tensor<fp16, [2]> again = read_state(input = total);
    tensor<fp16, [2]> y = mul(x = again, y = old);""",
)


def test_a_state_is_read_as_last_written_and_outlives_the_call():
    model, memory = irbridge.load(COUNTER), {}
    results = [irbridge.run(model, {"x": np.float16([1, 2])}, state=memory)["y"].tolist() for _ in range(3)]
    assert results == [[0, 0], [2, 8], [6, 24]]
    assert [port.name for port in model.inputs] == ["x"]


STATEFUL = "state<tensor<fp16, [2]>> total, tensor<fp16, [2]> x, bool p"
ADD = """tensor<fp16, [2]> old = read_state(input = total);
    tensor<fp16, [2]> new = add(x = old, y = x);
    write_state(data = new, input = total);"""


@pytest.mark.parametrize(("taken", "expected"), [(True, [4, 8]), (False, [3, 6])])
def test_a_state_written_in_branches_and_loops(taken, expected):
    body = f"""bool q = cond(pred = p) () {{ {ADD} }} -> (p) () {{}} -> (p);
    int32 n = while_loop(loop_vars = int32(0))
        (int32 i) {{ bool more = less(x = i, y = int32(3)); }} -> (more)
        (int32 i) {{ {ADD} int32 next = add(x = i, y = int32(1)); }} -> (next);
    tensor<fp16, [2]> y = read_state(input = total);"""
    results = irbridge.run(text_program(STATEFUL, body), {"x": np.float16([1, 2]), "p": np.array(taken)})
    assert results["y"].tolist() == expected


def test_an_unknown_operation_on_a_state_is_never_dropped(tmp_path):
    body = "clear_state(input = total); tensor<fp16, [2]> y = read_state(input = total);"
    with pytest.raises(irbridge.UnsupportedError, match="clear_state"):
        irbridge.convert(text_program(STATEFUL, body), tmp_path / "m.onnx")
