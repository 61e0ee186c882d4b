"""Graphs of one operator each. The tests compare them with LiteRT, and the fuzzer changes them."""

import numpy as np

from tests.frontends.tflite.models import constant, fed, floats, integers, single, variable

i32, f32 = np.int32, np.float32
IMAGE, MATRIX, OTHER, CUBE = floats(2, 7, 6, 4), floats(3, 5), floats(1, 5, seed=1), floats(3, 4, 5)
POSITIVE, TRUTHS, WHOLE = np.abs(MATRIX) + 0.1, MATRIX > 0, integers(-9, 9, 3, 5)
DIVISORS = i32([[3, -4, 2, -1, 5]])
INT, BOOL, LONG = {"results": ["INT32"]}, {"results": ["BOOL"]}, {"results": ["INT64"]}
RELU, RELU6, TANH = ({"fused_activation_function": name} for name in ("RELU", "RELU6", "TANH"))
STRIDES, WINDOW = {"stride_h": 2, "stride_w": 1}, {"stride_h": 2, "stride_w": 3, "filter_height": 3, "filter_width": 2}
VOLUME = {"stride_d": 1, "stride_h": 2, "stride_w": 2}


def weight(*shape, seed=0):
    return constant(floats(*shape, scale=0.4, seed=seed))


def elementwise():
    unary = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN SIN
               TANH SQUARE ZEROS_LIKE LOG_SOFTMAX L2_NORMALIZATION GELU"""
    yield from (single(code, np.round(MATRIX * 8) / 2) for code in unary.split())
    yield from (single(code, POSITIVE) for code in ("LOG", "SQRT", "RSQRT"))
    binary = "ADD SUB MUL DIV MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE PRELU"
    yield from (single(code, MATRIX, OTHER) for code in binary.split())
    yield from (single(code, WHOLE, DIVISORS, **INT) for code in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR"))
    comparisons = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
    yield from (single(code, WHOLE, DIVISORS, **BOOL) for code in comparisons.split())
    yield from (single(code, TRUTHS, OTHER > 0, **BOOL) for code in ("LOGICAL_AND", "LOGICAL_OR"))
    yield from (single(f"STABLEHLO_{code}", MATRIX, POSITIVE) for code in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"))
    yield single("LOGICAL_NOT", TRUTHS, **BOOL)
    yield single("ADD", MATRIX * 5, OTHER, **RELU6)
    yield single("SUB", WHOLE, DIVISORS, **RELU, **INT)
    yield single("POW", POSITIVE, OTHER)
    yield single("ADD_N", MATRIX, POSITIVE, MATRIX)
    yield single("ATAN2", *(x.copy() for x in np.meshgrid(*[f32([-2, -0.0, 0, 0.5])] * 2)))
    yield single("RIGHT_SHIFT", WHOLE * 99, i32([[0, 1, 3, 40, -2]]), **INT)
    yield single("GELU", MATRIX, approximate=True)
    yield single("LEAKY_RELU", MATRIX, alpha=0.3)
    yield single("SELECT", TRUTHS[:, 0], MATRIX, POSITIVE)
    yield single("SELECT_V2", TRUTHS[0], MATRIX, OTHER)
    yield single("BUCKETIZE", WHOLE, boundaries=(-3.0, 0.5, 4.0), **INT)
    yield single("CAST", MATRIX * 9, **INT)
    yield single("CAST", WHOLE, **BOOL)
    yield single("BITCAST", MATRIX, **INT)
    yield single("FAKE_QUANT", MATRIX, min=-1.1, max=0.8, num_bits=4)
    yield single("DEQUANTIZE", constant(MATRIX.astype(np.float16)))


def layers():
    for padding in ("SAME", "VALID"):
        yield single("CONV_2D", IMAGE, weight(3, 2, 3, 4), weight(3), padding=padding, **STRIDES, **RELU)
        yield single("CONV_2D", IMAGE, weight(6, 2, 2, 2), weight(6), padding=padding, dilation_w_factor=3, **STRIDES)
        yield single(
            "DEPTHWISE_CONV_2D", IMAGE, weight(1, 3, 2, 8), weight(8), padding=padding, depth_multiplier=2, **STRIDES
        )
        yield single("CONV_3D", IMAGE[None], weight(2, 3, 2, 4, 3), weight(3), padding=padding, **VOLUME)
        yield from (single(f"{kind}_POOL_2D", IMAGE, padding=padding, **WINDOW) for kind in ("MAX", "AVERAGE", "L2"))
    yield single("TRANSPOSE_CONV", [2, 14, 6, 3], weight(3, 3, 4, 4), IMAGE, weight(3), **STRIDES, **RELU)
    yield single("TRANSPOSE_CONV", [2, 13, 6, 3], weight(3, 1, 3, 4), IMAGE, **STRIDES)
    yield single("TRANSPOSE_CONV", [2, 16, 7, 3], weight(3, 3, 2, 4), IMAGE, padding="VALID", **STRIDES)
    yield single("CONV_3D_TRANSPOSE", [1, 2, 14, 12, 3], weight(2, 3, 2, 3, 4), IMAGE[None], weight(3), **VOLUME)
    yield single("FULLY_CONNECTED", CUBE, weight(2, 10), weight(2), **RELU)
    yield single("FULLY_CONNECTED", CUBE, weight(2, 5), None, keep_num_dims=True)
    yield single("BATCH_MATMUL", CUBE, floats(2, 4), adj_x=True, adj_y=True)
    yield single("SOFTMAX", CUBE, beta=0.5)
    yield single("LOCAL_RESPONSE_NORMALIZATION", IMAGE, radius=1, bias=2.0, alpha=0.3, beta=0.75)
    for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        yield from (single(f"RESIZE_{kind}", IMAGE, [12, 4], **options) for kind in ("BILINEAR", "NEAREST_NEIGHBOR"))
    yield single("RESIZE_NEAREST_NEIGHBOR", floats(1, 26, 2, 1), [22, 82])  # float32 rounds a position down here.
    yield single("RESIZE_NEAREST_NEIGHBOR", IMAGE, [12, 4], align_corners=True, half_pixel_centers=True)


def movement():
    yield single("RESHAPE", CUBE, [-1, 6])
    yield single("RESHAPE", CUBE, new_shape=(2, -1))
    yield single("RESHAPE", CUBE, i32([5, -1]))
    yield single("RESHAPE", floats(1), [])
    yield single("SQUEEZE", OTHER[..., None])
    yield single("SQUEEZE", OTHER[..., None], squeeze_dims=(-1,))
    yield single("EXPAND_DIMS", MATRIX, i32(-1))
    yield single("TRANSPOSE", CUBE, [-1, 0, 1])
    yield single("CONCATENATION", MATRIX, OTHER, axis=-2)
    yield single("PACK", MATRIX, POSITIVE, axis=-1, values_count=2)
    yield single("UNPACK", CUBE, axis=-2, num=4, results=["FLOAT32"] * 4)
    yield single("SPLIT", i32(1), CUBE, num_splits=2, results=["FLOAT32"] * 2)
    yield single("SPLIT_V", CUBE, [1, -1, 1], i32(2), num_splits=3, results=["FLOAT32"] * 3)
    yield single("REVERSE_V2", CUBE, [-1])
    yield single("REVERSE_SEQUENCE", CUBE, i32([3, 0, 1, 2, 3]), seq_dim=0, batch_dim=2)
    yield single("REVERSE_SEQUENCE", CUBE, i32([5, 2, 1]), seq_dim=2, batch_dim=0)
    yield single("TILE", MATRIX, [2, 3])
    yield single("BROADCAST_TO", OTHER, [2, 3, 5], version=2)
    yield single("PAD", MATRIX, [[1, 0], [2, 3]])
    yield single("PADV2", MATRIX, [[1, 0], [2, 3]], np.array(1.5, f32))
    yield from (single("MIRROR_PAD", MATRIX, [[1, 0], [2, 3]], mode=mode) for mode in ("REFLECT", "SYMMETRIC"))
    yield single("MIRROR_PAD", MATRIX, [[1, 0], [1, 1]], mode="SYMMETRIC")
    yield single("DEPTH_TO_SPACE", floats(1, 2, 3, 8), block_size=2)
    yield single("SPACE_TO_DEPTH", floats(1, 4, 6, 3), block_size=2)
    yield single("SPACE_TO_BATCH_ND", IMAGE, [2, 3], [[1, 0], [2, 1]])
    yield single("SPACE_TO_BATCH_ND", CUBE, [3], [[1, 1]])
    yield single("BATCH_TO_SPACE_ND", floats(12, 2, 3, 2), [2, 3], [[1, 0], [2, 1]])
    yield single("DILATE", MATRIX, [2, 3], f32(7))
    yield single("SLICE", CUBE, [1, 0, 2], [2, -1, -1])
    yield single("SLICE", CUBE, i32([1, 0, 2]), i32([1, -1, 2]))
    yield single("STRIDED_SLICE", CUBE, [-1, 1, 9], [0, 99, -9], [-1, 2, -2])
    yield single("STRIDED_SLICE", CUBE, [1, -1, 3], [2, 0, 3], [1, 1, -1], begin_mask=1, end_mask=4, shrink_axis_mask=2)
    yield single("STRIDED_SLICE", CUBE, [0, 0, 1], [0, 0, 4], [1, 1, 2], new_axis_mask=1, ellipsis_mask=2)
    yield single("STRIDED_SLICE", CUBE, i32([-2, 1]), i32([-1, 3]), [1, 1], shrink_axis_mask=1)
    yield single("STRIDED_SLICE", MATRIX, [1, 2], [1, 2], [1, 1], offset=True)
    yield single("DYNAMIC_UPDATE_SLICE", CUBE, floats(2, 4, 2), i32([5, 0, 1]))


def indexing():
    yield single("GATHER", CUBE, i32([[1, 0], [3, 3]]), axis=-2)
    yield single("GATHER", CUBE, integers(0, 5, 3, 2), axis=2, batch_dims=-1)
    yield single("GATHER_ND", CUBE, i32([[1, 0], [2, 3]]))
    yield single("EMBEDDING_LOOKUP", i32([2, 0]), constant(MATRIX))
    yield single("SCATTER_ND", i32([[1], [3], [1]]), MATRIX, [4, 5])
    yield single("SPARSE_TO_DENSE", i32([[0, 1], [2, 0]]), [3, 2], floats(2), f32(9))
    yield single("SPARSE_TO_DENSE", i32([0, 2]), [4], f32(1), f32(9))
    yield single("SEGMENT_SUM", MATRIX, i32([0, 0, 1]))
    yield from (
        single(f"UNSORTED_SEGMENT_{kind}", MATRIX, i32([2, -1, 2]), i32(4)) for kind in ("SUM", "PROD", "MAX", "MIN")
    )
    yield single("ONE_HOT", i32([[1, 7], [-1, 0]]), i32(3), f32(2), f32(-1), axis=1)
    yield single("WHERE", TRUTHS, **LONG)
    yield single("UNIQUE", i32([5, 2, 5, 7, 2]), results=["INT32", "INT32"])
    yield single("MATRIX_DIAG", MATRIX)
    yield single("MATRIX_SET_DIAG", floats(3, 6, 5), MATRIX)
    yield single("SHAPE", CUBE, out_type="INT64", **LONG)
    yield single("RANK", CUBE, **INT)
    yield single("BROADCAST_ARGS", [3, 1], [2, 1, 4], **INT)
    yield single("FILL", i32([2, 3]), f32(1.5))
    yield single("RANGE", i32(9), np.array(0, i32), i32(-2), **INT)
    for code in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        yield single(code, CUBE, [-1, 0, 2], keep_dims=code == "SUM")
    yield single("MEAN", WHOLE, i32(1), **INT)
    yield single("SUM", MATRIX, [])
    yield from (single(code, TRUTHS, [0], **BOOL) for code in ("REDUCE_ANY", "REDUCE_ALL"))
    yield from (single(code, WHOLE // 4, i32(-1), output_type="INT64", **LONG) for code in ("ARG_MAX", "ARG_MIN"))
    yield single("CUMSUM", MATRIX, i32(-1), exclusive=True, reverse=True)
    yield single("TOPK_V2", WHOLE // 4, i32(3), results=["INT32", "INT32"])


def lstm_operands(*, coupled=False, peepholes=False, projection=False, seed=0):
    """Returns the 17 weights and biases of 4 cells over 5 features, and the two states of a batch of 3."""
    width = 2 if projection else 4

    def gates(*shape, at):
        return [None if coupled and not gate else weight(*shape, seed=seed + at + gate) for gate in range(4)]

    diagonal = gates(4, at=20)[:3] if peepholes else [None] * 3
    projecting = [weight(2, 4), weight(2)] if projection else [None] * 2
    states = [variable(floats(3, size)) for size in (width, 4)]
    return [*gates(4, 5, at=0), *gates(4, width, at=10), *diagonal, *gates(4, at=30), *projecting], states


def recurrent():
    """These have states."""
    for kinds in ({}, {"coupled": True, "peepholes": True}, {"projection": True}):
        weights, states = lstm_operands(**kinds)
        yield single("UNIDIRECTIONAL_SEQUENCE_LSTM", CUBE, *weights, *states, **TANH)
        yield single("LSTM", MATRIX, *weights, *states, cell_clip=0.4, proj_clip=0.3, **TANH)
    (weights, states), (backward, other_states) = lstm_operands(), lstm_operands(seed=50)
    yield single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", floats(20, 3, 5), *weights, *states, time_major=True, cell_clip=0.5, **RELU6
    )
    yield single("LSTM", MATRIX, *weights, *states, *(weight(4, seed=gate) for gate in range(4)), **TANH)
    both = *weights, *backward, *states, *other_states, *[None] * 9
    yield single("BIDIRECTIONAL_SEQUENCE_LSTM", floats(6, 3, 5), *both, merge_outputs=True, **TANH)
    yield single("BIDIRECTIONAL_SEQUENCE_LSTM", CUBE, *both, time_major=False, results=["FLOAT32"] * 2, **TANH)
    cell = weight(2, 5), weight(2, 2), weight(2), variable(floats(3, 2))
    yield single("RNN", MATRIX, *cell, **RELU)
    yield single("UNIDIRECTIONAL_SEQUENCE_RNN", CUBE, *cell, **TANH)
    yield single("BIDIRECTIONAL_SEQUENCE_RNN", CUBE, *cell, *cell, None, None, None, results=["FLOAT32"] * 2, **TANH)
    yield single("SVDF", MATRIX, weight(6, 5), weight(6, 4), weight(3), variable(floats(3, 24)), rank=2, **RELU)


def stored(dtype, *shape, seed=0):
    info = np.iinfo(dtype)
    return integers(info.min + 1, info.max + 1, *shape, dtype=dtype, seed=seed)


def quantized():
    """Their results may be a step off."""
    channels = np.linspace(0.002, 0.004, 8)
    for dtype, bias_dtype, scale, zero_point in (
        (np.int8, i32, 0.02, -9),
        (np.uint8, i32, 0.02, 120),
        (np.int16, np.int64, 1e-4, 0),
    ):
        name = np.dtype(dtype).name.upper()
        x, y = fed(stored(dtype, 1, 7, 6, 4), scale, zero_point), fed(stored(dtype, 4), scale / 2, zero_point)
        same, wider = ({"results": [(name, scale * factor, zero_point)]} for factor in (1, 2.3))

        def layer(*shape, axis=0, dtype=dtype, bias_dtype=bias_dtype, scale=scale):
            scales, centre, kind = (0.003, 131, np.uint8) if dtype is np.uint8 else (channels, 0, np.int8)
            bias = integers(-3000, 3000, 8, dtype=bias_dtype)
            return constant(stored(kind, *shape), scales, centre, axis), constant(bias, f32(scales) * f32(scale))

        yield single("CONV_2D", x, *layer(8, 3, 2, 4), **STRIDES, **RELU6, **wider)
        yield single("DEPTHWISE_CONV_2D", x, *layer(1, 3, 2, 8, axis=3), depth_multiplier=2, **STRIDES, **wider)
        yield single("FULLY_CONNECTED", x, *layer(8, 12), **RELU, **wider)
        filters, bias = layer(8, 3, 2, 4)
        yield single("TRANSPOSE_CONV", [1, 14, 6, 8], filters, x, bias, **STRIDES, **wider)
        yield from (single(code, x, y, **wider) for code in ("ADD", "SUB", "MUL"))
        yield from (single(code, x, **WINDOW, **same) for code in ("AVERAGE_POOL_2D", "MAX_POOL_2D"))
        yield single("MEAN", x, [1, 2], **same)
        yield single("PAD", x, [[0, 0], [1, 2], [0, 1], [0, 0]], **same)
        yield single("RESHAPE", x, [-1, 8], **wider)  # The kernel copies the integers.
        yield single("LEAKY_RELU", x, alpha=0.2, **wider)
        yield single("QUANTIZE", x, **wider)
        yield single("QUANTIZE", MATRIX, **same)
        yield single("DEQUANTIZE", x)
        yield single("CAST", x)
        yield single("GREATER", x, fed(stored(dtype, 4), scale, zero_point), **BOOL)
        yield single("GATHER", constant(stored(dtype, 3, 5), scale, zero_point), i32([2, 0]), **same)
    x, probability = fed(stored(np.int8, 3, 5), 0.03, 5), {"results": [("INT8", 1 / 256, -128)]}
    yield single("SOFTMAX", x, beta=1.0, **probability)
    yield single("LOGISTIC", x, **probability)
    yield single("TANH", x, results=[("INT8", 1 / 128, 0)])
    yield single("BATCH_MATMUL", x, x, adj_y=True, results=[("INT8", 0.4, 3)])
    yield single("ARG_MAX", x, i32(1), output_type="INT32", **INT)
    nibbles = constant(integers(-7, 8, 8, 5, dtype=np.int8), channels * 9, type="INT4")
    yield single("FULLY_CONNECTED", x, nibbles, None, results=[("INT8", 0.02, 3)])
    yield single("DEQUANTIZE", constant(stored(np.int8, 3, 8), channels, 3, 1))
    yield single("EMBEDDING_LOOKUP", i32([2, 0]), constant(stored(np.int8, 8, 5), channels))
    parts = (fed(stored(np.uint8, 2, 3), scale, 100) for scale in (0.1, 0.25))
    yield single("CONCATENATION", *parts, results=[("UINT8", 0.2, 128)])


def integer_recurrent():
    """These have states, and their results may be a few steps off."""
    x, scales = fed(stored(np.int8, 3, 6, 5), 0.03, 5), (0.01, 0.02, 0.005, 0.008)
    weights = [constant(stored(np.int8, 4, width, seed=at), s) for width in (5, 4) for at, s in enumerate(scales)]
    biases = [constant(integers(-3000, 3000, 4, seed=at), 0.03 * s) for at, s in enumerate(scales)]
    hidden = ("INT8", 1 / 128, -3)
    states = variable(stored(np.int8, 3, 4), *hidden[1:]), variable(stored(np.int16, 3, 4), 2.0**-12)
    operands = x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4
    yield single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        *operands,
        cell_clip=10.0,
        results=[hidden],
        intermediates=["FLOAT32"] * 4 + [hidden],
        **TANH,
    )
    filters = constant(stored(np.int8, 6, 5), 0.01), constant(stored(np.int16, 6, 4), 2e-5)
    rest = constant(integers(-(10**7), 10**7, 3), 2e-5 * 5e-4), variable(stored(np.int16, 3, 24), 5e-4)
    yield single(
        "SVDF", fed(stored(np.int8, 3, 5), 0.03, 5), *filters, *rest, rank=2, results=[("INT8", 0.06, -20)], **RELU
    )


def corners(count):
    centres, halves = integers(0, 6, count, 2) / 6, integers(2, 5, count, 2, seed=1) / 10
    return np.concatenate([centres - halves, centres + halves], 1).astype(f32)


def postprocess(*, regular=False, least=0.3, per_box=1, most=6):
    options = {
        "max_detections": most,
        "max_classes_per_detection": per_box,
        "num_classes": 3,
        "detections_per_class": 3,
    }
    options |= {"nms_score_threshold": least, "nms_iou_threshold": 0.3, "use_regular_nms": regular}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    scores = np.random.default_rng(0).permutation(160).reshape(1, 40, 4).astype(f32) / 160
    anchors = constant(np.abs(corners(40)) + 0.1)
    return single(
        "TFLite_Detection_PostProcess", floats(1, 40, 6), scores, anchors, custom=options, results=["FLOAT32"] * 4
    )


def detection():
    yield postprocess()
    yield postprocess(per_box=2)
    yield postprocess(regular=True)
    yield postprocess(regular=True, least=0.975)
    limits = i32(30), f32(0.3), f32(-0.5)
    yield single("NON_MAX_SUPPRESSION_V4", corners(30), floats(30), *limits, results=["INT32"] * 2)
    yield single(
        "NON_MAX_SUPPRESSION_V5", corners(30), floats(30), *limits, f32(0), results=["INT32", "FLOAT32", "INT32"]
    )


def named(*families):
    return {
        f"{family.__name__}-{at}-{net.subgraph.operators[0].name}": net
        for family in families
        for at, net in enumerate(family())
    }


EXACT = named(elementwise, layers, movement, indexing, detection)
QUANTIZED, RECURRENT, INTEGER_RECURRENT = named(quantized), named(recurrent), named(integer_recurrent)
ALL = EXACT | QUANTIZED | RECURRENT | INTEGER_RECURRENT
