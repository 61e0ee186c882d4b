"""One-layer decoders, with their masks and caches spelled as exporters spell them."""

import numpy as np
import onnx
from onnx import numpy_helper

from tests.support.networks import normal
from tests.support.onnx_runtime import run_onnx

WORDS, HEADS, SIZE, POSITIONS = 50, 2, 4, 32
WIDTH = HEADS * SIZE

MASKS = {
    "causal": """
        ahead = Sub(key_places, query_places)
        seen = LessOrEqual(ahead, zero)
        unpadded = Cast<to = 9>(attention_mask)
        both = And(seen, unpadded)
        bias = Where(both, nothing, lowest)""",
    "window": """
        behind = Sub(query_places, key_places)
        before = GreaterOrEqual(behind, zero)
        near = Less(behind, three)
        both = And(before, near)
        bias = Where(both, nothing, lowest)""",
    "table": """
        rows = Slice(triangle, past_length, total_length, axis0)
        bias = Slice(rows, axis0, total_length, axis1)""",
    "slopes": """
        counted = CumSum(attention_mask, one)
        last = ReduceMax<keepdims = 0>(counted)
        distance = Sub(counted, last)
        sloped = Cast<to = 1>(distance)
        seen = LessOrEqual(key_places, query_places)
        bias = Where(seen, sloped, lowest)""",
    "joined": """
        past_shape = Concat<axis = 0>(new_length, past_length)
        open = ConstantOfShape(past_shape)
        own_shape = Concat<axis = 0>(new_length, new_length)
        closed = Expand(lowest, own_shape)
        own = Trilu(closed, one)
        bias = Concat<axis = 1>(open, own)""",
    "scattered": """
        spare = Add(total, one)
        all_places = Range(zero, spare, one)
        seen = LessOrEqual(all_places, query_places)
        wide = Where(seen, nothing, lowest)
        part = Slice(wide, axis0, total_length, axis1)
        unpadded = Cast<to = 9>(attention_mask)
        masked = Where(unpadded, part, lowest)
        grid = Shape(masked)
        counted = Range(zero, new, one)
        column = Unsqueeze(counted, axis1)
        ys = Expand(column, grid)
        xs = Expand(key_places, grid)
        y = Unsqueeze(ys, axis2)
        x = Unsqueeze(xs, axis2)
        places = Concat<axis = 2>(y, x)
        filled = ScatterND(wide, places, masked)
        bias = Slice(filled, axis0, total_length, axis1)""",
    "by positions": """
        own_places = Unsqueeze(position_ids, axis2)
        seen = LessOrEqual(key_places, own_places)
        flat_bias = Where(seen, nothing, lowest)
        bias = Unsqueeze(flat_bias, axis1)""",
    "none": "bias = Identity(nothing)",
}
SOFTMAXES = {
    "whole": "weights = Softmax<axis = 3>(scores)",
    "spelled out": """
        top = ReduceMax(scores, axis3)
        shifted = Sub(scores, top)
        powers = Exp(shifted)
        sums = ReduceSum(powers, axis3)
        weights = Div(powers, sums)""",
    "sink": """
        longer = Pad(scores, one_more)
        shares = Softmax<axis = 3>(longer)
        weights = Slice(shares, axis0, total_length, axis3)""",
    "reversed": """
        backwards = Slice(scores, minus_one, far_back, axis3, minus_one)
        weights = Softmax<axis = 3>(backwards)""",
}
ASSIGNMENTS = {
    "none": "all_keys = Identity({key})",
    "by coordinates": """
        middle = Slice({key}, axis1, axis3, axis3)
        negated = Neg(middle)
        extent = Shape(middle)
        heads = Constant<value = int64[1, 2, 1, 1] {{0, 1}}>()
        features = Constant<value = int64[2] {{1, 2}}>()
        key_column = Unsqueeze(key_places, axis1)
        """
    + "".join(
        f"grid_{name} = Expand({name}, extent) at_{name} = Unsqueeze(grid_{name}, minus_one) "
        for name in ("zero", "heads", "key_column", "features")
    )
    + """
        coordinates = Concat<axis = 4>(at_zero, at_heads, at_key_column, at_features)
        all_keys = ScatterND({key}, coordinates, negated)""",
    "by rows": """
        by_feature = Transpose<perm = [3, 1, 2, 0]>({key})
        middle = Slice(by_feature, axis1, axis3, axis0)
        negated = Neg(middle)
        features = Constant<value = int64[2, 1] {{1, 2}}>()
        assigned = ScatterND(by_feature, features, negated)
        all_keys = Transpose<perm = [3, 1, 2, 0]>(assigned)""",
}
"""`keys[..., 1:3] *= -1`, as PyTorch's two exporters spell it."""

_PLAIN = """
    past_length = Shape<start = 2, end = 3>(past_key)
    new_length = Shape<start = 1, end = 2>(input_ids)
    total_length = Add(past_length, new_length)
    past = Squeeze(past_length)
    new = Squeeze(new_length)
    total = Squeeze(total_length)
    key_places = Range(zero, total, one)
    queries = Range(past, total, one)
    query_places = Unsqueeze(queries, axis1)
    {mask}
    words = Gather(word_table, input_ids)
    places_of_words = Gather(place_table, position_ids)
    hidden = Add(words, places_of_words)
    {projections}
    {key} = Concat<axis = 2>(past_key, k)
    {value} = Concat<axis = 2>(past_value, v)
    {assignment}
    keys = Transpose<perm = [0, 1, 3, 2]>(all_keys)
    products = MatMul(q, keys)
    scores = Add(products, bias)
    {softmax}
    mixed = MatMul(weights, {value})
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    merged = Reshape(by_token, flat)
    {logits} = MatMul(merged, head)"""
_PROJECTION = """
    {0}_flat = MatMul(hidden, w{0})
    {0}_split = Reshape({0}_flat, by_head)
    {0} = Transpose<perm = [0, 2, 1, 3]>({0}_split)"""
_FUSED = f"""
    seen = ReduceSum(attention_mask, axis1)
    last = Sub(seen, axis1)
    lasts = Cast<to = 6>(last)
    lengths = Shape(attention_mask)
    length = Gather(lengths, one)
    total = Cast<to = 6>(length)
    hidden = Gather(word_table, input_ids)
    q = MatMul(hidden, wide_q)
    k = MatMul(hidden, wide_k)
    v = MatMul(hidden, wide_v)
    mixed, key, value = com.microsoft.GroupQueryAttention
        <num_heads = {2 * HEADS}, kv_num_heads = {HEADS}, do_rotary = 1, local_window_size = 4>
        (q, k, v, past_key, past_value, lasts, total, cosines, sines)
    logits = MatMul(mixed, wide_head)"""

_ANGLES = np.outer(np.arange(POSITIONS), 0.5 ** np.arange(8))
_CONSTANTS = {
    **{name: np.int64(number) for name, number in (("zero", 0), ("one", 1), ("three", 3))},
    **{f"axis{axis}": np.int64([axis]) for axis in range(4)},
    **{f"w{name}": normal(WIDTH, WIDTH, seed=seed, scale=0.4) for seed, name in enumerate("qkv")},
    **{f"wide_{name}": normal(WIDTH, 32 * n, seed=i, scale=0.4) for i, (name, n) in enumerate(zip("qkv", (2, 1, 1)))},
    "minus_one": np.int64([-1]),
    "far_back": np.int64([-(2**62)]),
    "one_more": np.int64([0] * 7 + [1]),
    "by_head": np.int64([0, 0, HEADS, SIZE]),
    "flat": np.int64([0, 0, WIDTH]),
    "nothing": np.float32(0),
    "lowest": np.finfo(np.float32).min,
    "triangle": np.triu(np.full((POSITIONS, POSITIONS), -1e4, np.float32), 1),
    "word_table": normal(WORDS, WIDTH, seed=3),
    "place_table": normal(POSITIONS, WIDTH, seed=4),
    "head": normal(WIDTH, WORDS, seed=5),
    "wide_head": normal(64, WORDS, seed=6),
    "cosines": np.float32(np.cos(_ANGLES)),
    "sines": np.float32(np.sin(_ANGLES)),
}


def _model(body, size=SIZE, positions=True, more="", pasts=None, presents=None):
    past, present = (f"float[batch, {HEADS}, {length}, {size}]" for length in ("past", "total"))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
        decoder (
            int64[batch, tokens] input_ids, int64[batch, total] attention_mask,
            {"int64[batch, tokens] position_ids," * positions} {pasts or f"{past} past_key, {past} past_value"} {more}
        ) => (float[batch, tokens, {WORDS}] logits, {presents or f"{present} key, {present} value"}) {{ {body} }}""")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in _CONSTANTS.items())
    return model


def _body(mask, softmax="whole", suffix="", assignment="none"):
    results = {name: name + suffix for name in ("logits", "key", "value")}
    projections = "".join(map(_PROJECTION.format, "qkv"))
    parts = {
        "mask": MASKS[mask],
        "softmax": SOFTMAXES[softmax],
        "assignment": ASSIGNMENTS[assignment].format(**results),
    }
    return _PLAIN.format(projections=projections, **parts, **results)


def plain(mask="causal", softmax="whole", assignment="none"):
    return _model(_body(mask, softmax, assignment=assignment))


def fused():
    return _model(_FUSED, size=16, positions=False)


def stacked():
    """Keys and values share a tensor."""
    body = f"""
        past_key = Gather(both_past, zero)
        past_value = Gather(both_past, one)
        {_body("causal")}
        first = Unsqueeze(key, axis0)
        second = Unsqueeze(value, axis0)
        both_present = Concat<axis = 0>(first, second)"""
    shape = f"float[2, batch, {HEADS}, {{}}, {SIZE}]".format
    return _model(body, pasts=f"{shape('past')} both_past", presents=f"{shape('total')} both_present")


def merged():
    """The branch with a past has no causal mask, as if traced on one token."""
    branches = [
        f"{name}_branch = {name} () => (logits_{name}, key_{name}, value_{name}) {{ {_body(mask, suffix='_' + name)} }}"
        for name, mask in (("then", "none"), ("else", "causal"))
    ]
    return _model(f"logits, key, value = If<{', '.join(branches)}>(use_past)", more=", bool[1] use_past")


def with_encoder():
    """It has no mask of its own, and the encoder's result and mask have two names for their length."""
    body = f"""
        {_body("window").replace("logits", "own")}
        flags = Cast<to = 1>(valid)
        shares = Unsqueeze(flags, axis2)
        kept = Mul(memory, shares)
        summary = ReduceSum(kept, axis1)
        logits = Add(own, summary)"""
    model = _model(body, more=f", float[batch, heard, {WORDS}] memory, int64[batch, said] valid")
    del model.graph.input[1]
    return model


def with_speakers(counts_positions=True):
    """It looks up `speaker_ids` in a table, and has no input for the positions."""
    places = "spoken = Gather(place_table, speaker_ids) counted_places = Gather(place_table, queries) "
    places += f"places_of_words = Add(spoken, {'counted_places' if counts_positions else 'nothing'})"
    body = _body("causal").replace("places_of_words = Gather(place_table, position_ids)", places)
    return _model(body, positions=False, more=", int64[batch, tokens] speaker_ids")


def rotary():
    body = _body("causal").replace("Concat<axis = 2>(past_key, k)", "Concat<axis = 2>(past_key, turned)")
    rotation = """
        by_place = Unsqueeze(position_ids, axis1)
        column = Unsqueeze(by_place, axis3)
        angles = Cast<to = 1>(column)
        cosine = Cos(angles)
        sine = Sin(angles)
        along = Mul(k, cosine)
        across = Mul(v, sine)
        turned = Add(along, across)
        key = """
    return _model(body.replace("Add(words, places_of_words)", "Identity(words)").replace(" key = ", rotation))


def with_running_sum():
    """It passes one more state in and out, as the convolutions of a hybrid model do."""
    mixing = """
        sums = CumSum(words, one)
        running = Add(sums, old_sum)
        added = ReduceSum(words, axis1)
        new_sum = Add(old_sum, added)
        hidden = Add(running, places_of_words)"""
    state = f"float[batch, 1, {WIDTH}]"
    model = _model(_body("causal").replace("hidden = Add(words, places_of_words)", mixing), more=f", {state} old_sum")
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("new_sum"))
    return model


_CROSS = """
    turned = Transpose<perm = [0, 2, 1]>({0})
    likeness = MatMul(merged, turned)
    attended = Softmax<axis = 2>(likeness)
    heard = MatMul(attended, {0})
    informed = Add(merged, heard)
    logits = MatMul(informed, head)"""
_CACHE, _MEMORY = f"float[batch, {HEADS}, {{}}, {SIZE}]", f"float[batch, heard, {WIDTH}]"


def _translator(has_past):
    """It attends to an encoder's result, whose projection is a cache that only the first call makes."""
    body = _body("causal").replace("logits = MatMul(merged, head)", "")
    body += " present_key = Identity(key) present_value = Identity(value)"
    if has_past:
        return body + _CROSS.format("past_memory")
    body = body.replace("Shape<start = 2, end = 3>(past_key)", "Identity(axis0)")
    body = body.replace("Concat<axis = 2>(past_key, k)", "Identity(k)").replace(
        "Concat<axis = 2>(past_value, v)", "Identity(v)"
    )
    return body + " present_memory = MatMul(memory, wq)" + _CROSS.format("present_memory")


def _presents(length):
    return f"{_CACHE.format(length)} present_key, {_CACHE.format(length)} present_value"


def first_call():
    return _model(
        _translator(False), pasts=f"{_MEMORY} memory", presents=f"{_presents('tokens')}, {_MEMORY} present_memory"
    )


def step():
    return _model(_translator(True), more=f", {_MEMORY} past_memory", presents=_presents("total"))


def merged_translator():
    """As in Optimum's export, the branch with a past gives an empty constant for the encoder's cache."""
    names = ("logits", "present_key", "present_value", "present_memory")
    empty = f" present_memory = Constant<value = float[0, 1, {WIDTH}] {{}}>()"
    branches = []
    for branch, body in (("then", _translator(True) + empty), ("else", _translator(False))):
        for name in names:
            body = body.replace(name, f"{name}_{branch}")
        branches.append(f"{branch}_branch = {branch} () => ({', '.join(f'{n}_{branch}' for n in names)}) {{ {body} }}")
    more = f", {_MEMORY} past_memory, {_MEMORY} memory, bool[1] use_past"
    presents = f"{_presents('total')}, float[a, b, {WIDTH}] present_memory"
    return _model(f"{', '.join(names)} = If<{', '.join(branches)}>(use_past)", more=more, presents=presents)


def with_swapped_outputs(model, first, second):
    for node in model.graph.node:
        node.output[:] = [{first: second, second: first}.get(name, name) for name in node.output]
    return model


def renamed(model, **names):
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for x in model.graph.input:
        x.name = names.get(x.name, x.name)
    return model


def anonymous(model):
    """With inputs whose names say nothing, in another order."""
    renamed(model, **{x.name: f"in{index}" for index, x in enumerate(model.graph.input)})
    model.graph.input.reverse()
    return model


def whole_text(model, tokens):
    """The logits from an empty past, on ONNX Runtime."""
    feeds = {
        "input_ids": tokens[None],
        "attention_mask": np.ones_like(tokens)[None],
        "position_ids": np.arange(len(tokens))[None],
        "use_past": np.array([False]),
    }

    def empty(x):
        return np.zeros(
            [size.dim_value or int(size.dim_param == "batch") for size in x.type.tensor_type.shape.dim], "f"
        )

    return run_onnx(model, {x.name: feeds[x.name] if x.name in feeds else empty(x) for x in model.graph.input})[
        "logits"
    ]
