"""Contrib layers, recurrent layers, losses and Einsum."""

import numpy as np
import pytest

import irbridge
from tests.frontends.onnx.operators.single_node import MICROSOFT, Fixed, check, node_model, normal
from tests.support.onnx_runtime import run_onnx

NAMED = {3: "batch", 5: "length"}
CONTRIB = {"domain": MICROSOFT, "named": NAMED}
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_gelus(rng):
    x, bias = normal(rng, 3, 5, 8) * 3, normal(rng, 8)
    for operator, operands in (("Gelu", [x]), ("FastGelu", [x]), ("FastGelu", [x, bias]), ("BiasGelu", [x, bias])):
        check(operator, operands, **CONTRIB)
    for options in ({}, {"alpha": 1.0}):
        check("QuickGelu", [x], **options, **CONTRIB)


def test_norms(rng):
    (x, skip), vectors = normal(rng, 2, 3, 5, 8) + 1, normal(rng, 3, 8)
    check("SimplifiedLayerNormalization", [x, vectors[0]], 2, named=NAMED, epsilon=0.1)
    check("SimplifiedLayerNormalization", [x, skip[0]], named=NAMED, axis=1)
    for operator, most in (("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)):
        for count in range(1, most + 1):
            check(operator, [x, skip, *vectors[:count]], ["y", "", "", "sum"], **CONTRIB)
        check(operator, [x, skip[0], vectors[0]], 3, epsilon=0.1, **CONTRIB)


def test_embedding_norm(rng):
    tokens, segments, positions = (rng.integers(0, count, (3, 5), np.int32) for count in (9, 2, 7))
    words, places, kinds, scale, bias = (Fixed(normal(rng, *n, 8)) for n in ((9,), (7,), (2,), (), ()))
    mask = np.int32(np.arange(5) < [[5], [1], [3]] * np.ones(1))
    check("EmbedLayerNormalization", [tokens, None, words, places, None, scale, bias], 2, **CONTRIB)
    operands = [tokens, segments, words, places, kinds, scale, bias, mask]
    for extra in ([], [positions], [positions[:1]]):
        check("EmbedLayerNormalization", [*operands, *extra], 3, **CONTRIB)


@pytest.mark.parametrize("flags", list(np.ndindex(2, 2, 2, 2)))
def test_fused_products(rng, flags):
    options = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags))
    check("FusedMatMul", list(normal(rng, 2, 3, 3, 3, 3)), alpha=0.5, **options, **CONTRIB)


def test_fused_activations(rng):
    operands = [normal(rng, 3, 2, 5, 6), normal(rng, 4, 2, 2, 2), normal(rng, 4), normal(rng, 3, 4, 5, 5)]
    check("FusedConv", operands, pads=[1, 0, 0, 0], activation="Clip", activation_params=[-1.0, 2.0], **CONTRIB)
    operands = [normal(rng, 3, 6), normal(rng, 4, 6), normal(rng, 4)]
    check("FusedGemm", operands, transB=1, beta=2.0, activation="LeakyRelu", activation_alpha=0.3, **CONTRIB)


def recurrent_operands(rng, operator, ways, lengths=None):
    rows = 4 * GATES[operator]
    weights = [Fixed(normal(rng, ways, *shape) / 2) for shape in ((rows, 2), (rows, 4), (2 * rows,))]
    return [normal(rng, 5, 3, 2), *weights, lengths, *normal(rng, 1 + (operator == "LSTM"), ways, 3, 4)]


@pytest.mark.parametrize("lengths", [None, np.int32([5, 2, 0])], ids=["whole", "ragged"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "options"),
    [
        *((operator, options) for operator in GATES for options in ({}, {"clip": 0.7})),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
    ],
    ids=str,
)
def test_recurrent_layers(rng, operator, options, direction, lengths):
    ways = 1 + (direction == "bidirectional")
    operands, options = recurrent_operands(rng, operator, ways, lengths), options | {"direction": direction}
    check(operator, operands, len(operands) - 4, hidden_size=4, named=NAMED, **options)
    if operator == "LSTM":
        check(operator, [*operands, normal(rng, ways, 12)], 3, hidden_size=4, **options)


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "Relu", "Softsign"], [0.3], [0.4]),
        (["Sigmoid", "LeakyRelu", "Elu"], [0.2, 0.6], [1.0]),
        (["Affine", "ScaledTanh", "ThresholdedRelu"], [0.2, 0.6, 0.1], [0.3, 2.0]),
    ],
)
def test_recurrent_activations(rng, activations, alphas, betas):
    options = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
    check("LSTM", recurrent_operands(rng, "LSTM", 1), 3, hidden_size=4, **options)


@pytest.mark.parametrize("operator", GATES)
def test_batch_first_layout(rng, operator):
    """ONNX Runtime lacks this layout, so it runs the other one."""
    operands, options = recurrent_operands(rng, operator, 2), {"hidden_size": 4, "direction": "bidirectional"}
    count = len(operands) - 4
    expected = {
        name: np.moveaxis(y, -2, 0) for name, y in run_onnx(*node_model(operator, operands, count, **options)).items()
    }
    swapped = [x.swapaxes(0, 1) if isinstance(x, np.ndarray) else x for x in operands]
    check(operator, swapped, count, layout=1, reference=lambda *_: expected, **options)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("options", [{}, {"ignore_index": 2}, {"ignore_index": -100}], ids=str)
def test_losses(rng, reduction, options):
    labels = rng.choice([0, 1, 3, options.get("ignore_index", 2)], (3, 5))
    for weights in ([], [abs(normal(rng, 4))]):
        operands = [normal(rng, 3, 4, 5), labels, *weights]
        check("NegativeLogLikelihoodLoss", operands, reduction=reduction, named=NAMED, **options)
        check("SoftmaxCrossEntropyLoss", operands, 2, reduction=reduction, named=NAMED, **options)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(3, 2, 5, 4), (3, 2, 6, 4)]),
        ("ij,jk,kl", [(3, 2), (2, 5), (5, 4)]),
        ("i,j->ji", [(3,), (5,)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("iji,j", [(3, 5, 3), (5,)]),
        ("...ab, ...b -> a...", [(3, 1, 2, 4), (1, 5, 4)]),
        ("ab,cb->", [(3, 2), (5, 1)]),
        ("bA", [(3, 5)]),
        (",i", [(), (3,)]),
    ],
)
def test_einsum(rng, equation, shapes):
    def reference(_, feeds):
        return {"out0": np.einsum(equation, *feeds.values())}

    check("Einsum", [normal(rng, *shape) for shape in shapes], equation=equation, named=NAMED, reference=reference)


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ij->k", "ij->ii", "i1", "i..j"])
def test_a_bad_equation_is_invalid(rng, equation):
    model, _ = node_model("Einsum", [normal(rng, 3, 5)], equation="ij")
    model.graph.node[0].attribute[0].s = equation.encode()
    with pytest.raises(irbridge.InvalidModelError):
        irbridge.load(model)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 1, 2), (1, 3, 0), (2, 3, 4)])
def test_ngram_counts(rng, mode, shortest, longest, skips):
    pool = {"pool_int64s": [0, 2, 0, 1, 1, 1, 2, 0, 1], "ngram_counts": [0, 2, 6], "ngram_indexes": [3, 0, 4, 1, 2]}
    options = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips, "mode": mode}
    for shape in ((3, 9), (5,)):
        check(
            "TfIdfVectorizer",
            [rng.integers(0, 3, shape)],
            weights=[0.5, 2.0, 3.0, 4.0, 5.0],
            named=NAMED,
            **pool,
            **options,
        )


@pytest.mark.parametrize("columns", [(), (16,)])
def test_dynamically_quantised_lstm(rng, columns):
    matrices = [Fixed(rng.integers(-60, 60, (2, rows, 16)), np.int8) for rows in (6, 4)]
    parameters = [Fixed(rng.uniform(0.01, 0.02, (2, *columns)), np.float32), Fixed(np.zeros((2, *columns)), np.int8)]
    operands = [normal(rng, 5, 3, 6), *matrices, Fixed(normal(rng, 2, 32)), None, *normal(rng, 2, 2, 3, 4), None]
    check("DynamicQuantizeLSTM", operands + parameters * 2, 3, direction="bidirectional", hidden_size=4, **CONTRIB)


@pytest.mark.parametrize(("columns", "unidirectional"), [((), 0), ((24,), 1)])
def test_quantised_attention(rng, columns, unidirectional):
    x, weight = rng.integers(0, 256, (3, 5, 8), np.uint8), Fixed(rng.integers(-60, 60, (8, 24)), np.int8)
    scales = np.array(0.02, np.float32), Fixed(rng.uniform(0.005, 0.01, columns), np.float32)
    zero_points = np.array(120, np.uint8), Fixed(np.zeros(columns), np.int8)
    operands = [x, weight, Fixed(normal(rng, 24)), *scales, np.array([5, 3, 4], np.int32), *zero_points]
    check("QAttention", operands, num_heads=2, unidirectional=unidirectional, **CONTRIB)
