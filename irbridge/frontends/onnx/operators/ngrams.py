"""Reads TfIdfVectorizer over integer tokens, by comparing every window of the text with every n-gram."""

from __future__ import annotations

from functools import reduce

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.registry import Floats, Ints, Strings, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import FLOAT32, Array
from irbridge.ir.types import require

_LONGEST_REACH = 64


def _occurrences(b: Builder, rows: Value, grams: Array, step: int) -> Value:
    """Counts in each row the n-grams [grams, n] whose tokens lie `step` apart. The result is [rows, grams]."""
    windows = dims.maximum(rows.shape[1] - (grams.shape[1] - 1) * step, 0)
    if dims.is_less(limits.MAX_TABLE_ELEMENTS, rows.size * len(grams)):
        raise UnsupportedError(f"comparing {rows.size} tokens with {len(grams)} n-grams is beyond the limit")
    hits = (
        b.equal(b.unsqueeze(b.slice(rows, 1, place * step, windows), 2), b.constant(tokens, rows.dtype))
        for place, tokens in enumerate(grams.T)
    )
    return b.sum(b.cast(reduce(b.logical_and, hits), FLOAT32), [1], keep=False)


def _counts(b: Builder, rows: Value, pool: Ints, starts: Ints, lengths: range, most_skipped: int) -> Value:
    """Counts every n-gram of the pool in each row. The pool has those of length 1 first, then 2, and so on."""
    counts = []
    for length, tokens in enumerate(np.split(np.array(pool, np.int64), starts[1:]), 1):
        require(len(tokens) % length == 0, f"the pool's n-grams of length {length} are not whole")
        grams = tokens.reshape(-1, length)
        steps = range(1, 2 + most_skipped * (length > 1)) if length in lengths and len(grams) else ()
        zeros = b.full((rows.shape[0], len(grams)), 0, FLOAT32)
        counts.append(reduce(b.add, (_occurrences(b, rows, grams, step) for step in steps), zeros))
    return b.concat(counts, 1)


@reads("TfIdfVectorizer", since=9)
def term_frequencies(
    b: Builder,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Strings = (),
    weights: Floats = (),
) -> Value:
    if pool_strings or max(len(ngram_counts), max_skip_count) > _LONGEST_REACH:
        raise UnsupportedError(f"n-grams of strings, or that reach over {_LONGEST_REACH} tokens, are not supported")
    require(x.rank in (1, 2) and min(ngram_indexes, default=-1) >= 0, "the input or the n-grams' indexes do not suit")
    lengths, size = range(min_gram_length, max_gram_length + 1), max(ngram_indexes) + 1
    counts = _counts(b, b.with_rank(x, 2), pool_int64s, ngram_counts, lengths, max_skip_count)
    if choice("mode", mode, {"TF": False, "TFIDF": False, "IDF": True}):
        counts = b.clamp(counts, None, 1)
    if weights and mode != "TF":
        counts = b.mul(counts, b.constant(weights, FLOAT32))
    zeros, places = b.full((size, counts.shape[0]), 0, FLOAT32), b.constant(np.array(ngram_indexes)[:, None])
    y = b.move_axis(b.apply(ops.ScatterND("add"), zeros, places, b.move_axis(counts, 1, 0)), 1, 0)
    return b.reshape(y, (*x.shape[:-1], size))
