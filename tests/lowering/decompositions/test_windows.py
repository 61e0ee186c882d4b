"""Convolutions, pools and resizes with random attributes."""

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir import dims
from irbridge.ops.windows import Layout
from tests.lowering.decompositions.bare_target import check, normal

seeds = pytest.mark.parametrize("seed", range(24))
COORDINATES = ["half_pixel", "half_pixel_or_origin", "half_pixel_symmetric", "align_corners", "asymmetric"]


def random_window(seed, least_pad=0):
    """(rng, attributes, kernel, input of 4 channels, symbolic sizes)"""
    rng, rank = np.random.default_rng(seed), seed % 3 + 1

    def draw(low, high):
        return tuple(rng.integers(low, high + 1, rank).tolist())

    layout, spatial = [Layout.CHANNELS_FIRST, Layout.CHANNELS_LAST][seed % 2], (7, 8, 9)[:rank]
    pads = tuple(zip(draw(least_pad, 2), draw(least_pad, 2)))
    x = normal(rng, 5, 4, *spatial) if layout is Layout.CHANNELS_FIRST else normal(rng, 5, *spatial, 4)
    return rng, (draw(1, 3), draw(1, 2), pads, layout), draw(1, 3), x, {5: "n", 7: "h"} if seed % 4 == 0 else None


@seeds
def test_pools(seed):
    _, window, kernel, x, symbolic = random_window(seed)
    check(ops.MaxPool(*window, kernel), x, symbolic=symbolic)
    check(ops.MaxPool(*window, kernel), (x * 30).astype(np.int8), symbolic=symbolic)
    check(ops.MaxPool(*window, kernel, ignore_nan=True), np.where(x > 0, np.nan, x), symbolic=symbolic)
    for count_pads in (False, True):
        check(ops.AvgPool(*window, kernel, count_pads), x, symbolic=symbolic)


@seeds
@pytest.mark.parametrize("kind", [ops.Conv, ops.ConvTranspose])
def test_convolutions(kind, seed):
    rng, window, kernel, x, symbolic = random_window(seed, -2 if kind is ops.ConvTranspose else 0)
    op = kind(*window, groups=int(rng.choice([1, 2, 4])))
    first = (4, 8 // op.groups) if kind is ops.ConvTranspose else (8, 4 // op.groups)
    weight = normal(rng, 8, *kernel, 4 // op.groups) if op.channels_last else normal(rng, *first, *kernel)
    bias = normal(rng, 8 if seed % 5 else 1)
    check(op, x, weight, bias, symbolic=symbolic, atol=1e-5)
    check(lambda b, x: b.apply(op, x, b.constant(weight)), x, symbolic=symbolic, atol=1e-5)


@pytest.mark.parametrize("seed", [1, 3, 5])
def test_the_depthwise_layout(seed):
    rng, window, kernel, x, _ = random_window(seed)
    check(ops.Conv(*window[:3], Layout.DEPTHWISE_LAST, 4), x, normal(rng, *kernel, 4, 2), normal(rng, 8), atol=1e-5)


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizes(mode, coordinates):
    rng, n = np.random.default_rng(0), dims.symbol("n")
    x = normal(rng, 2, 7, 6)
    for rounding, flag in zip(["floor", "ceil", "half_down", "half_up"], [False, True] * 2):
        op = ops.Resize((2, 3, 12), mode, coordinates, rounding, exclude_outside=flag)
        check(op.replace(antialias=rounding.startswith("half")), x)
        check(op.replace(shape=(1, 2 * n, 4)), x, symbolic={7: "n"}, has=ops.Div, atol=1e-5)
        scaled = op.replace(shape=(2, n // 2, 9), scales=(None, 0.5, 1.5), antialias=not flag)
        check(scaled, x, symbolic={7: "n"}, has=ops.Div, atol=1e-5)


@pytest.mark.parametrize("bilinear", [False, True])
def test_rational_resize(bilinear):
    check(ops.RationalResize((4, 2), (2, 3), (-1, 0), (1, 0), bilinear), normal(np.random.default_rng(0), 2, 5, 7, 3))
