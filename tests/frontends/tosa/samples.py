"""Graphs that between them use every operator. Each function returns its blocks, the entry block first."""

import numpy as np

from irbridge.formats.tosa import schema_history as history
from tests.frontends.tosa.graphs import PROPAGATE, Block, graph, random, raw

WINDOW = {"pad": [1, 0, 0, 1], "stride": [2, 1], "dilation": [1, 2]}
POOL = {"kernel": [3, 2], "stride": [1, 2], "pad": [1, 2, 0, 1]}


def convolutions():
    m, outputs = Block(), []
    for x_type, w_type, y_type in (("INT8", "INT8", "INT32"), ("INT8", "INT4", "INT32"), ("INT16", "INT8", "INT48")):
        x, bias = m.input(x_type, (1, 6, 5, 3)), m.const(y_type, [2_000_000_001, -5, 0, 7, -1_999_999_999, 3])
        rest = bias, m.const(x_type, [92 * (x_type == "INT8")]), m.const(w_type, [-29 * (w_type == "INT8")])
        dense, depthwise = m.const(w_type, random((6, 3, 2, 3), w_type)), m.const(w_type, random((3, 2, 3, 2), w_type))
        spread = {"out_pad": [-1, 2, 0, -1], "stride": [2, 1], "acc_type": y_type}
        outputs += [
            m.op("CONV2D", [x, dense, *rest], y_type, (1, 3, 4, 6), acc_type=y_type, **WINDOW),
            m.op("DEPTHWISE_CONV2D", [x, depthwise, *rest], y_type, (1, 3, 4, 6), acc_type=y_type, **WINDOW),
            m.op("TRANSPOSE_CONV2D", [x, dense, *rest], y_type, (1, 14, 5, 6), **spread),
        ]
    x, zero = m.input("FP32", (1, 4, 3, 3, 2)), m.const("FP32", [0])
    operands = x, m.const("FP32", random((2, 2, 1, 2, 2), "FP32")), m.const("FP32", [0.5]), zero, zero
    window = {"pad": [1, 1, 0, 0, 0, 1], "stride": [2, 1, 1], "dilation": [1, 1, 2], "acc_type": "FP32"}
    return [m.returning(*outputs, m.op("CONV3D", operands, "FP32", (1, 3, 3, 2, 2), **window))]


def pools_products_and_resizes():
    m = Block()
    x, a, b = m.input("INT8", (1, 4, 5, 2)), m.input("INT8", (2, 3, 4)), m.input("INT8", (2, 4, 5))
    zero_points, plane = [m.const("INT8", [-7]), m.const("INT8", [100])], m.input("FP32", (1, 2, 4))
    steps = m.shape([4, 2, 3, 1]), m.shape([-1, 0]), m.shape([1, 2])
    return [
        m.returning(
            m.op("AVG_POOL2D", [x, *zero_points], "INT8", (1, 5, 3, 2), acc_type="INT32", **POOL),
            m.op("MAX_POOL2D", [x], "INT8", (1, 5, 3, 2), **POOL, **PROPAGATE),
            m.op("MATMUL", [a, b, *zero_points], "INT32", (2, 3, 5)),
            m.op("NEGATE", [x, *zero_points], "INT8", (1, 4, 5, 2)),
            m.op("RESIZE", [x, *steps], "INT32", (1, 8, 15, 2), mode="BILINEAR"),
            m.op("RESIZE", [x, *steps], "INT8", (1, 8, 15, 2), mode="NEAREST"),
            *m.emit("FFT2D", [plane, plane], [m.tensor("FP32", (1, 2, 4)) for _ in "ri"], inverse=True),
            *m.emit("RFFT2D", [plane], [m.tensor("FP32", (1, 2, 3)) for _ in "ri"]),
        )
    ]


def integer_arithmetic():
    m, shape = Block(), (4, 3)
    x, y, amount = m.input("INT32", shape), m.input("INT32", (1, 3)), m.const("INT32", [[0, 5, 31]])
    narrow, half = m.input("INT8", shape), m.input("INT16", shape)
    pairs = "ADD SUB INTDIV BITWISE_AND BITWISE_OR BITWISE_XOR"
    return [
        m.returning(
            *(m.op(op, [x, y], "INT32", shape) for op in pairs.split()),
            *(m.op(op, [x], "INT32", shape) for op in ("ABS", "BITWISE_NOT", "CLZ", "IDENTITY")),
            *(m.op(op, [x, amount], "INT32", shape) for op in ("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")),
            *(m.op("ARITHMETIC_RIGHT_SHIFT", [x, amount], "INT32", shape, round=round) for round in (True, False)),
            *(m.op("MUL", [x, y, m.const("INT8", [shift])], "INT32", shape) for shift in (0, 11)),
            m.op("MUL", [half, half, m.const("INT8", [0])], "INT32", shape),
            m.op("TABLE", [narrow, m.const("INT8", random(256, "INT8"))], "INT8", shape),
            m.op("TABLE", [half, m.const("INT16", random(513, "INT16") // 2)], "INT32", shape),
            m.op("CLAMP", [narrow], "INT8", shape, min_val=raw(-3, "INT8"), max_val=raw(90, "INT8"), **PROPAGATE),
            *(m.op("CAST", [x], type, shape) for type in ("INT8", "BOOL", "FP32")),
        )
    ]


def rescales():
    m, shape = Block(), (40, 3)
    x, narrow, half = m.input("INT32", shape), m.input("INT8", shape), m.input("INT16", shape)
    wide = m.const("INT32", [1 << 30, 1234567890, 2147483647]), m.const("INT8", [44, 32, 46])
    short = m.const("INT16", [20000]), m.const("INT8", [15])

    def rescale(source, scale, zero_points, type, rounding="SINGLE_ROUND", **flags):
        operands = source, *scale, *(m.const(kind, [value]) for kind, value in zero_points)
        flags |= {"scale32": scale is wide, "per_channel": scale is wide, "rounding_mode": rounding}
        return m.op("RESCALE", operands, type, shape, **flags)

    return [
        m.returning(
            rescale(x, wide, [("INT32", 0), ("INT8", -3)], "INT8"),
            rescale(x, wide, [("INT32", 0), ("INT32", 0)], "INT32", "DOUBLE_ROUND"),
            rescale(narrow, short, [("INT8", -56), ("INT8", 5)], "INT8", input_unsigned=True),
            rescale(narrow, short, [("INT8", 9), ("INT8", -100)], "INT8", output_unsigned=True),
            rescale(half, short, [("INT16", -32768), ("INT16", 0)], "INT16", input_unsigned=True),
        )
    ]


def float_arithmetic():
    m, shape = Block(), (2, 3)
    x, y = m.input("FP32", shape, [[0.5, -2.5, 300.0], [1.5, -0.25, 2.0]]), m.input("FP32", (2, 1))
    holed = m.input("FP32", shape, [[1, np.nan, 3], [np.nan, -4, -5]])
    positive, (p, q) = m.op("ABS", [x], "FP32", shape), (m.input("BOOL", shape) for _ in "pq")
    bounds = {"min_val": raw(-1, "FP32"), "max_val": raw(np.inf, "FP32")}
    outputs = [m.op(op, [x], "FP32", shape) for op in ("CEIL", "FLOOR", "SIGMOID", "TANH", "ERF", "SIN", "COS")]
    outputs += [m.op(op, [positive], "FP32", shape) for op in ("LOG", "RSQRT", "RECIPROCAL")]
    outputs += [m.op("POW", [positive, y], "FP32", shape), m.op("EXP", [y], "FP32", (2, 1))]
    outputs += [m.op(op, [x, y], "BOOL", shape) for op in ("EQUAL", "GREATER", "GREATER_EQUAL")]
    outputs += [m.op(op, [p, q], "BOOL", shape) for op in ("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR")]
    outputs += [m.op("SELECT", [m.op("LOGICAL_NOT", [p], "BOOL", shape), x, y], "FP32", shape)]
    outputs += [m.op(op, [p], "BOOL", (1, 3), axis=0) for op in ("REDUCE_ALL", "REDUCE_ANY")]
    outputs += [m.op(op, [x], "FP32", (2, 1), axis=1) for op in ("REDUCE_SUM", "REDUCE_PRODUCT")]
    outputs += [m.op("CAST", [x], type, shape) for type in ("INT8", "FP16", "BF16", "FP8E4M3", "FP8E5M2")]
    for mode in ("PROPAGATE", "IGNORE"):
        outputs += [m.op(op, [holed, y], "FP32", shape, nan_mode=mode) for op in ("MAXIMUM", "MINIMUM")]
        outputs += [m.op(op, [holed], "FP32", (2, 1), axis=1, nan_mode=mode) for op in ("REDUCE_MAX", "REDUCE_MIN")]
        outputs += [m.op("ARGMAX", [holed], "INT32", (2,), axis=1, nan_mode=mode)]
        outputs += [m.op("CLAMP", [holed], "FP32", shape, nan_mode=mode, **bounds)]
    return [m.returning(*outputs)]


def movements():
    m = Block()
    x, indices = m.input("INT32", (2, 3, 4)), m.input("INT32", (2, 2), [[2, 0], [1, 2]])
    rows = m.op("GATHER", [x, indices], "INT32", (2, 2, 4))
    return [
        m.returning(
            m.op("SCATTER", [x, indices, m.op("REVERSE", [rows], "INT32", (2, 2, 4), axis=2)], "INT32", (2, 3, 4)),
            m.op("CONCAT", [x, rows], "INT32", (2, 5, 4), axis=1),
            m.op("PAD", [x, m.shape([0, 1, 2, 0, 1, 1]), m.const("INT32", [-9])], "INT32", (3, 5, 6)),
            m.op("RESHAPE", [x, m.shape([6, 4])], "INT32", (6, 4)),
            m.op("SLICE", [x, m.shape([1, 0, 2]), m.shape([1, 2, 2])], "INT32", (1, 2, 2)),
            m.op("TILE", [x, m.shape([1, 2, 1])], "INT32", (2, 6, 4)),
            m.op("TRANSPOSE", [x], "INT32", (4, 2, 3), perms=[2, 0, 1]),
        )
    ]


def control_flow():
    """Three turns, each of which doubles x if the counter is above 1, and otherwise takes its magnitude."""
    m, test, body, then, otherwise = map(Block, ("main", "test", "body", "then", "otherwise"))
    (start, x), (i, _), (j, y) = ((g.input("INT32", (), 0), g.input("FP32", (3,))) for g in (m, test, body))
    test.returning(test.op("GREATER", [test.const("INT32", 3), i], "BOOL", ()))
    then.returning(then.op("ADD", [then.input("FP32", (3,))] * 2, "FP32", (3,)))
    otherwise.returning(otherwise.op("ABS", [otherwise.input("FP32", (3,))], "FP32", (3,)))
    one = body.const("INT32", 1)
    is_late = body.op("GREATER", [j, one], "BOOL", ())
    chosen = body.op("COND_IF", [is_late, y], "FP32", (3,), then_graph="then", else_graph="otherwise")
    body.returning(body.op("ADD", [j, one], "INT32", ()), chosen)
    results = [m.tensor("INT32", ()), m.tensor("FP32", (3,))]
    m.returning(*m.emit("WHILE_LOOP", [start, x], results, cond_graph="test", body_graph="body"))
    return [m, test, body, then, otherwise]


def accumulator():
    m = Block()
    total = m.variable("total", "FP32", [10.0, 20.0])
    old = m.op("IDENTITY", [total], "FP32", (2,), tag="VariableReadAttribute")
    new = m.op("ADD", [old, m.input("FP32", (2,), [1, 2])], "FP32", (2,))
    m.emit("IDENTITY", [new], [total], tag="VariableWriteAttribute")
    return [m.returning(new)]


RELEASED = (
    convolutions,
    pools_products_and_resizes,
    integer_arithmetic,
    rescales,
    float_arithmetic,
    movements,
    control_flow,
    accumulator,
)


def dynamic_shapes():
    """Of the 1.1 draft: [n, 3, 4] to [ceil(n * 3 / 3) * 3, 4]."""
    m = Block()
    x = m.input("FP32", (-1, 3, 4), np.arange(24).reshape(2, 3, 4))
    batch, three = m.shape(1, "DIM", [x], axis=0), m.shape(1, "DIM", [x], axis=1)
    again = m.shape(1, "DIV_CEIL_SHAPE", [m.shape(1, "MUL_SHAPE", [batch, three]), three])
    m.emit("ASSERT_EQUAL_SHAPE", [again, batch], [])
    rows, four = m.shape(1, "MUL_SHAPE", [again, three]), m.shape(1, "EXP2_SHAPE", [m.shape([2])])
    return [m.returning(m.op("RESHAPE", [x, m.shape(2, "CONCAT_SHAPE", [rows, four])], "FP32", (-1, 4)))]


class VersionedBlock(Block):
    """Puts each parameter where a schema has it: in the attribute table if it has the field, or else as an operand."""

    def __init__(self, schema):
        self.schema, self.is_released = schema, "shapes" in schema.tables["Block"]
        super().__init__(tables=None if self.is_released else schema.attribute_table)

    def shape(self, values):
        if self.is_released:
            return super().shape(values)
        return self.emit("CONST_SHAPE", [], [self.tensor("SHAPE", [len(values)], data=raw(values, "SHAPE"))])

    def versioned(self, op, inputs, type, shape, parameters, **attributes):
        """`parameters` has (type, values) by field name. An attribute that the schema lacks is left out."""
        table = self.schema.attribute_table[op]
        fields = self.schema.tables[table] if table in self.schema.enums["AttributeType"] else {}
        for name, (kind, values) in parameters.items():
            if name in fields:
                attributes.setdefault(name, values if fields[name].is_vector else values[0])
            elif name != "pad_const" or not fields:
                inputs = [*inputs, self.shape(values) if kind == "SHAPE" else self.const(kind, values)]
        for name in [name for name in fields if fields[name].kind == "real" and name in attributes]:
            attributes[name] = raw(attributes[name], "FP32")
        return self.op(op, inputs, type, shape, **{name: item for name, item in attributes.items() if name in fields})


def network(schema):
    """One network in the form of any version. It uses what versions differ in."""
    m = VersionedBlock(schema)
    x, weight = m.input("INT8", (1, 6, 5, 3), random((1, 6, 5, 3), "INT8")), random((2, 3, 2, 3), "INT8")
    operands = [x, m.const("INT8", weight), m.const("INT32", [100, -3000])]
    zero_points = {"input_zp": ("INT8", [-41]), "weight_zp": ("INT8", [3])}
    y = m.versioned("CONV2D", operands, "INT32", (1, 3, 4, 2), zero_points, acc_type="INT32", **WINDOW)
    scale = {"multiplier": ("INT32", [1 << 30, 1234567890]), "shift": ("INT8", [38, 39])}
    flags = {"scale32": True, "per_channel": True, "double_round": True, "rounding_mode": "DOUBLE_ROUND"}
    scale |= {"input_zp": ("INT32", [0]), "output_zp": ("INT8", [-2])}
    y = m.versioned("RESCALE", [y], "INT8", (1, 3, 4, 2), scale, **flags)
    zero_points = {"input_zp": ("INT8", [-2]), "output_zp": ("INT8", [5])}
    window = {"kernel": [2, 3], "stride": [1, 1], "pad": [0, 0, 1, 0], "acc_type": "INT32"}
    y = m.versioned("AVG_POOL2D", [y], "INT8", (1, 2, 3, 2), zero_points, **window)
    y = m.versioned(
        "SLICE", [y], "INT8", (1, 2, 2, 2), {"start": ("SHAPE", [0, 0, 1, 0]), "size": ("SHAPE", [1, 2, 2, 2])}
    )
    y = m.versioned(
        "RESHAPE", [m.op("CAST", [y], "FP32", (1, 2, 2, 2))], "FP32", (2, 4), {"new_shape": ("SHAPE", [2, 4])}
    )
    fill = {"padding": ("SHAPE", [0, 1, 1, 0]), "pad_const": ("FP32", [1.5])}
    y = m.versioned("PAD", [y], "FP32", (3, 5), fill, pad_const_fp=1.5, pad_const=raw(1.5, "FP32"))
    bounds = {"min_fp": -20.5, "max_fp": 30.0, "min_val": raw(-20.5, "FP32"), "max_val": raw(30, "FP32")}
    y = m.versioned("CLAMP", [y], "FP32", (3, 5), {}, **bounds, **PROPAGATE)
    is_large = m.op("GREATER", [y, m.const("FP32", [[2.0]])], "BOOL", (3, 5))
    return m.returning(y, m.versioned("REDUCE_ANY", [is_large], "BOOL", (1, 5), {}, axis=0))


VERSIONS = {
    "0.50": (history.V0_50, ()),
    "0.60": (history.V0_60, ()),
    "0.80": (history.V0_80, (0, 80, 1, False)),
    "0.100 of early February": (history.V0_80, (0, 100, 0, True)),
    "0.100 of late February": (history.FEBRUARY_2024, (0, 100, 0, True)),
    "0.100 of March": (history.MARCH_2024, (0, 100, 0, True)),
    "April 2024": (history.APRIL_2024, (1, 1, 0, True)),
    "December 2024": (history.DECEMBER_2024, (1, 0, 0, True)),
    "January 2025": (history.JANUARY_2025, (1, 1, 0, True)),
}


def network_in(version):
    """The graph, and its feeds."""
    schema, stamp = VERSIONS[version]
    block = network(schema)
    content = graph(block, version=stamp)
    if "blocks" in schema.tables["Graph"]:
        content["blocks"] = content.pop("regions")[0]["blocks"]
    return content, block.feeds
