"""Defines the op that selects an object detector's final boxes."""

from __future__ import annotations

import numpy as np

from irbridge.ir.dtypes import Array
from irbridge.ir.types import TensorType, dims_fit, require
from irbridge.ops.sizes import DataDependent, NonMaxSuppression


class PickDetections(DataDependent):
    """Takes (scores [N, classes], boxes [N, 4], overlap, least score), and keeps `size` rows of both, best first.

    A box is (x, y, width, height) about its centre, and counts for its best class alone. It survives if its score
    is at least the last scalar, and it overlaps no better survivor (of its class, with `per_class`) by more than the
    other, clipped to 0..1. At most `most` are kept, and rows of zeros make up `least`.
    `usual_thresholds` are for a target that has this op, and do not change the meaning.
    """

    least: int
    most: int | None
    per_class: bool
    usual_thresholds: tuple[float, float]
    is_discontinuous = True

    def infer(self, scores: TensorType, boxes: TensorType, *thresholds: TensorType) -> tuple[TensorType, ...]:
        fits = scores.rank == boxes.rank == 2 and boxes.shape[1] == 4 and dims_fit(scores.shape[0], boxes.shape[0])
        require(fits and scores.shape[1] != 0, f"needs scores [N, classes] and boxes [N, 4], not {scores} and {boxes}")
        require(scores.dtype.is_float and boxes.dtype is scores.dtype, "the scores and the boxes must be floats")
        require(thresholds == ((scores.dtype, ()),) * 2, "the thresholds must be two scalars")
        return scores.with_shape((self.size, scores.shape[1])), boxes.with_shape((self.size, 4))

    def evaluate(self, scores: Array, boxes: Array, overlap: Array, least_score: Array) -> tuple[Array, ...]:
        best, classes = scores.max(1), scores.argmax(1) * self.per_class
        corners = np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
        competes = (classes == np.unique(classes)[:, None]) & (best >= least_score)
        suppression = NonMaxSuppression(0, len(best), float(np.clip(overlap, 0, 1)), -np.inf)
        kept = suppression.evaluate(corners[None], np.where(competes, best, -np.inf)[None])[:, 2].astype(np.intp)
        kept = kept[np.argsort(-best[kept], kind="stable")][: self.most]
        return tuple(np.pad(x[kept], ((0, max(self.least - len(kept), 0)), (0, 0))) for x in (scores, boxes))
