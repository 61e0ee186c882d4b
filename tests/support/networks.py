"""Small seeded networks in ONNX, with the structure of real ones."""

import numpy as np
from onnx.helper import make_node

from tests.support.onnx_runtime import make_model


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def residual_network(blocks=2, channels=8, batch=1, size=8):
    """Returns (model, feeds). Its nodes are called conv0, norm0, relu0, add0 and so on."""
    constants = {"stem": normal(channels, 3, 3, 3, scale=0.3), "head": normal(5, channels), "offset": normal(5)}
    nodes = [make_node("Conv", ["image", "stem"], ["x0"], "stem", pads=[1] * 4)]
    for i in range(blocks):
        constants[f"w{i}"] = normal(channels, channels, 3, 3, seed=i, scale=0.15)
        names = [f"{part}{i}" for part in ("scale", "bias", "mean", "variance")]
        constants |= {name: np.abs(normal(channels, seed=10 * i + k)) / 2 + 0.5 for k, name in enumerate(names)}
        nodes += [
            make_node("Conv", [f"x{i}", f"w{i}"], [f"c{i}"], f"conv{i}", pads=[1] * 4),
            make_node("BatchNormalization", [f"c{i}", *names], [f"n{i}"], f"norm{i}"),
            make_node("Relu", [f"n{i}"], [f"r{i}"], f"relu{i}"),
            make_node("Add", [f"r{i}", f"x{i}"], [f"x{i + 1}"], f"add{i}"),
        ]
    nodes += [
        make_node("GlobalAveragePool", [f"x{blocks}"], ["pooled"], "pool"),
        make_node("Flatten", ["pooled"], ["features"], "flatten"),
        make_node("Gemm", ["features", "head", "offset"], ["logits"], "classify", transB=1),
    ]
    model = make_model(nodes, {"image": (np.float32, [batch, 3, size, size])}, ["logits"], constants)
    return model, {"image": normal(batch if isinstance(batch, int) else 2, 3, size, size)}


def attention_network(vocabulary=96, width=16, length=6, gain=1.0):
    """Returns (model, feeds): a tied embedding, a spelled-out RMS norm, and attention under a float32 mask."""
    constants = {
        "table": normal(vocabulary, width, scale=gain),
        "gamma": normal(width, scale=0.1) + 1,
        "epsilon": np.float32(1e-12),
        "lowest": np.finfo(np.float32).min,
        **{name: np.float32(number) for name, number in {"one": 1, "two": 2, "root": width**0.5}.items()},
        **{name: normal(width, width, seed=seed, scale=0.3) for seed, name in enumerate(["wq", "wk", "wv"])},
        "last": np.array([-1]),
        "middle": np.array([1]),
    }
    steps = [
        ("Gather", "table ids", "x", {}),
        ("Pow", "x two", "squares", {}),
        ("ReduceMean", "squares last", "power", {}),
        ("Add", "power epsilon", "padded", {}),
        ("Sqrt", "padded", "size", {}),
        ("Div", "x size", "unit", {}),
        ("Mul", "unit gamma", "h", {}),
        *(("MatMul", f"h w{name}", name, {}) for name in "qkv"),
        ("Transpose", "k", "kt", {"perm": [0, 2, 1]}),
        ("MatMul", "q kt", "products", {}),
        ("Div", "products root", "scores", {}),
        ("Cast", "mask", "kept", {"to": 1}),
        ("Sub", "one kept", "hidden", {}),
        ("Mul", "hidden lowest", "penalty", {}),
        ("Unsqueeze", "penalty middle", "bias", {}),
        ("Add", "scores bias", "masked", {}),
        ("Softmax", "masked", "weights", {}),
        ("MatMul", "weights v", "mixed", {}),
        ("Transpose", "table", "untable", {}),
        ("MatMul", "mixed untable", "logits", {}),
    ]
    nodes = [make_node(op, inputs.split(), [output], f"/{output}", **more) for op, inputs, output, more in steps]
    mask = np.ones((2, length), np.int64)
    mask[1, -2:] = 0
    feeds = {"ids": np.random.default_rng(0).integers(0, vocabulary, (2, length)), "mask": mask}
    return make_model(nodes, feeds, ["logits"], constants), feeds
