"""Retrieval metrics in both directions. They are written once, and checked against brute force.

Tied items count as their expected result under a random order, so item order never matters.
"""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from naaf_reference.arrays import Array

type Integers = NDArray[np.intp]
type Matrix = NDArray[Any]
type Metrics = dict[str, Any]

DEFAULT_KS = (1, 5, 10)

_BLOCK_SIZE = 1 << 18
"""The number of scores that are compared at a time, so that ranking needs no second matrix."""


class QueryResults(NamedTuple):
    """The results of the queries of one direction. Each array has one entry for each query."""

    query_indices: Integers
    """The row of an image query, or the column of a text query."""
    higher_counts: Integers
    """The number of items that score above the query's best positive."""
    tied_counts: Integers
    """The number of items with the score of the best positive, including that positive."""
    tied_positive_counts: Integers
    """The number of positives among the tied items."""
    average_precisions: Array
    """The expected average precision, from 0 to 1."""

    @property
    def ranks(self) -> Array:
        """The expected rank of the first positive, counted from 1."""
        return self.higher_counts + (self.tied_counts + 1) / (self.tied_positive_counts + 1)

    def compute_hit_probabilities(self, k: int) -> Array:
        """Return each query's probability of a positive in the top `k`."""
        tied_negative_counts = self.tied_counts - self.tied_positive_counts
        miss = np.ones(len(self.query_indices))
        for position in range(min(k, int(self.tied_counts.max()))):
            is_in_top_k = self.higher_counts < k - position
            remaining_negatives = np.maximum(tied_negative_counts - position, 0)
            negative_probability = remaining_negatives / np.maximum(self.tied_counts - position, 1)
            miss *= np.where(is_in_top_k, negative_probability, 1.0)
        return 1 - miss


type Ranking = dict[str, QueryResults]
"""The results of the directions `i2t` and `t2i`."""


def recall(
    scores: ArrayLike,
    image_of_caption: ArrayLike,
    folds: int = 1,
    *,
    ks: Sequence[int] = DEFAULT_KS,
    positives: ArrayLike | None = None,
) -> Metrics:
    """Compute recall at K, ranks and mean average precision in both directions.

    Args:
        scores: Images × captions, where higher is better. A tensor may have any device or real
            dtype, and may require gradients.
        image_of_caption: Each caption's row. An image may have any number of captions. An image
            with none is a distractor for text queries, and is not a query itself.
        folds: Rank this many consecutive, equal parts of the images separately, and average.
        ks: The cutoffs, each at least 1.
        positives: A Boolean images × captions mask of additional positive pairs, which lets a
            caption match several images.

    Returns:
        `i2t` and `t2i`, each with `r1`, `r5` and `r10` (the percentage of queries with a positive
        in the top K), `median_rank` and `mean_rank` (of the first positive, counted from 1) and
        `map` (in percent); `rsum`, the sum of the recalls; and `map`, which is that of `t2i`.

    Examples:
        >>> metrics = recall([[0.9, 0.1], [0.2, 0.8]], [0, 1])
        >>> metrics["rsum"], metrics["t2i"]["median_rank"]
        (600.0, 1.0)
    """
    if not len(ks) or not all(isinstance(k, Integral) and k >= 1 for k in ks):
        raise ValueError(f"ks must hold integers of at least 1, not {list(ks)}.")
    matrix, caption_rows, mask = _validate_inputs(scores, image_of_caption, positives)
    rankings = (
        rank_queries(
            select_fold(matrix, images, captions),
            caption_rows[captions] - images[0],
            None if mask is None else select_fold(mask, images, captions),
        )
        for images, captions in split_into_folds(caption_rows, len(matrix), folds)
    )
    return mean_over_folds([compute_metrics(ranking, ks) for ranking in rankings])


def rank_queries(
    scores: Matrix, image_of_caption: Integers, positives: Matrix | None = None
) -> Ranking:
    """Rank every query of one fold. The arguments are those of `recall`, already validated."""
    images, captions = image_of_caption, np.arange(len(image_of_caption))
    if positives is not None:
        flat_indices = np.union1d(images * len(captions) + captions, np.flatnonzero(positives))
        images, captions = np.divmod(flat_indices, len(captions))
    return {
        "i2t": rank_rows(scores, images, captions),
        "t2i": rank_rows(scores.T, captions, images),
    }


def compute_metrics(ranking: Ranking, ks: Sequence[int] = DEFAULT_KS) -> Metrics:
    """Average the query results of one fold into the dictionary that `recall` returns."""
    metrics: Metrics = {
        direction: {f"r{k}": float(100 * results.compute_hit_probabilities(k).mean()) for k in ks}
        for direction, results in ranking.items()
    }
    rsum = sum(value for recalls in metrics.values() for value in recalls.values())
    for direction, results in ranking.items():
        metrics[direction] |= {
            "median_rank": float(np.median(results.ranks)),
            "mean_rank": float(results.ranks.mean()),
            "map": float(100 * results.average_precisions.mean()),
        }
    return metrics | {"rsum": rsum, "map": metrics["t2i"]["map"]}


def split_into_folds(
    image_of_caption: Integers, image_count: int, folds: int
) -> list[tuple[Integers, Integers]]:
    """Return the image indices and the caption indices of each of `folds` consecutive parts."""
    if not isinstance(folds, Integral) or folds < 1:
        raise ValueError(f"folds must be an integer of at least 1, not {folds}.")
    if image_count % folds:
        raise ValueError(f"{image_count} images do not divide into {folds} folds.")
    fold_of_caption = image_of_caption // (image_count // folds)
    if not (caption_counts := np.bincount(fold_of_caption, minlength=folds)).all():
        raise ValueError(f"Fold {caption_counts.argmin() + 1} of {folds} has no captions.")
    return [
        (images, np.flatnonzero(fold_of_caption == fold))
        for fold, images in enumerate(np.split(np.arange(image_count), folds))
    ]


def select_fold(matrix: Matrix, images: Integers, captions: Integers) -> Matrix:
    """Return one fold of an images × captions matrix, as a view if `captions` are consecutive."""
    window = matrix[images[0] : images[-1] + 1, captions[0] : captions[-1] + 1]
    return window if window.shape[1] == len(captions) else window[:, captions - captions[0]]


def mean_over_folds(folds: Sequence[Metrics]) -> Metrics:
    """Average every metric over `folds`, as the COCO 1K protocol does."""
    return {
        key: mean_over_folds([fold[key] for fold in folds])
        if isinstance(value, dict)
        else sum(fold[key] for fold in folds) / len(folds)
        for key, value in folds[0].items()
    }


def check_no_nan(scores: Matrix) -> None:
    """Raise `ValueError` with the position of the first NaN in `scores`, if there is one."""
    if (has_nan := np.isnan(scores.min(axis=1))).any():
        image = has_nan.argmax()
        caption = np.isnan(scores[image]).argmax()
        raise ValueError(f"The score of image {image} and caption {caption} is NaN.")


def rank_rows(scores: Matrix, rows: Integers, columns: Integers) -> QueryResults:
    """Rank each row of `scores` that has a positive. `rows` and `columns` list the positives."""
    # Sort the positives by query, and a query's positives by descending score.
    thresholds = scores[rows, columns]
    order = np.lexsort((thresholds, -rows))[::-1]
    rows, thresholds = rows[order], thresholds[order]
    queries, starts, positive_counts = np.unique(rows, return_index=True, return_counts=True)
    if len(rows) == len(queries) == len(scores) and scores.strides[0] < scores.strides[1]:
        higher, tied = _count_by_comparison(scores.T, thresholds)
    else:
        higher, tied = _count_by_sorting(scores, thresholds, np.bincount(rows))

    # A group is the positives of one query that have equal scores.
    is_group_start = np.r_[True, (rows[1:] != rows[:-1]) | (thresholds[1:] != thresholds[:-1])]
    group_starts, groups = np.flatnonzero(is_group_start), is_group_start.cumsum() - 1
    tied_positives = np.bincount(groups)[groups]
    higher_positives = group_starts[groups] - starts.repeat(positive_counts)

    # A positive is at position j = 1..tied of its tie with equal probability, and then follows
    # (j - 1) * density other tied positives on average. This is its precision, averaged over j.
    density = (tied_positives - 1) / np.maximum(tied - 1, 1)
    harmonic = np.r_[0.0, np.cumsum(1 / np.arange(1, scores.shape[1] + 1))]
    reciprocal_ranks = (harmonic[higher + tied] - harmonic[higher]) / tied
    precisions = density + (higher_positives + 1 - density * (higher + 1)) * reciprocal_ranks
    average_precisions = np.add.reduceat(precisions, starts) / positive_counts
    return QueryResults(
        queries, higher[starts], tied[starts], tied_positives[starts], average_precisions
    )


def _count_by_comparison(scores: Matrix, thresholds: Matrix) -> tuple[Integers, Integers]:
    """Count the scores above, and equal to, the one threshold of each column."""
    higher, tied = np.zeros((2, len(thresholds)), np.intp)
    # Sums in one byte are several times as fast, and hold up to 255 rows.
    for block in _iter_row_blocks(scores, min(255, _BLOCK_SIZE // len(thresholds) + 1)):
        higher += (block > thresholds).view(np.uint8).sum(axis=0, dtype=np.uint8)
        tied += (block == thresholds).view(np.uint8).sum(axis=0, dtype=np.uint8)
    return higher, tied


def _count_by_sorting(
    scores: Matrix, thresholds: Matrix, threshold_counts: Integers
) -> tuple[Integers, Integers]:
    """Count the scores above, and equal to, each of a row's descending thresholds."""
    higher, tied = np.zeros((2, len(thresholds)), np.intp)
    rows = (row for block in _iter_row_blocks(scores, 64) for row in block)
    start = 0
    for row, stop in zip(rows, threshold_counts.cumsum().tolist(), strict=False):
        if start < stop:
            row_thresholds = thresholds[start:stop]
            candidates = np.sort(row.compress(row >= row_thresholds[-1]))
            upper = candidates.searchsorted(row_thresholds, "right")
            higher[start:stop] = len(candidates) - upper
            tied[start:stop] = upper - candidates.searchsorted(row_thresholds, "left")
        start = stop
    return higher, tied


def _iter_row_blocks(matrix: Matrix, row_count: int) -> Iterator[Matrix]:
    for start in range(0, len(matrix), row_count):
        yield np.ascontiguousarray(matrix[start : start + row_count])


def convert_to_array(values: Any) -> Matrix:
    """Return `values` as an array. A tensor is recognized by its methods, without torch."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16 or float8, and float32 holds both exactly.
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
    return np.asarray(values)


def _validate_inputs(
    scores: ArrayLike, image_of_caption: ArrayLike, positives: ArrayLike | None
) -> tuple[Matrix, Integers, Matrix | None]:
    matrix, caption_rows = convert_to_array(scores), convert_to_array(image_of_caption)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"Scores must be images × captions, not of shape {matrix.shape}.")
    if matrix.dtype.kind not in "fiub":
        raise ValueError(f"Scores must be real numbers, not {matrix.dtype}.")
    if caption_rows.shape != matrix.shape[1:]:
        raise ValueError(
            f"The scores have {matrix.shape[1]} captions, but image_of_caption has shape "
            f"{caption_rows.shape}. Scores are images × captions."
        )
    last_row = len(matrix) - 1
    if (
        caption_rows.dtype.kind not in "iu"
        or caption_rows.min() < 0
        or caption_rows.max() > last_row
    ):
        raise ValueError(f"image_of_caption must hold row numbers from 0 to {last_row}.")
    mask = None if positives is None else convert_to_array(positives)
    if mask is not None and (mask.shape != matrix.shape or mask.dtype != bool):
        raise ValueError(
            f"positives must be a Boolean mask of shape {matrix.shape}, "
            f"not {mask.dtype} of shape {mask.shape}."
        )
    check_no_nan(matrix)
    return matrix, caption_rows.astype(np.intp), mask
