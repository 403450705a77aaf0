"""mAP@R and R-precision (Musgrave et al., ECCV 2020), for queries with many positives.

As in `ranking`, tied items count as their expected result under a random order.
"""

from typing import NamedTuple

import numpy as np

from naaf_reference.ranking import Integers, Matrix


class PrecisionAtR(NamedTuple):
    """The results of one query, from 0 to 1."""

    average_precision: float
    """The sum of the precisions at each positive in the top R, divided by R."""
    r_precision: float
    """The fraction of the top R that is positive."""


def compute_precision_at_r(scores: Matrix, positives: Integers, r: int) -> PrecisionAtR:
    """Evaluate the top `r` of one query's `scores`, whose positives are at distinct indices.

    Examples:
        >>> compute_precision_at_r(np.array([3, 2, 1]), np.array([1, 2]), 2)
        PrecisionAtR(average_precision=0.25, r_precision=0.5)
    """
    negated = np.sort(-scores)
    negated_positives, top = np.sort(-scores[positives]), negated[:r]
    higher = negated.searchsorted(top, "left")
    tied = negated.searchsorted(top, "right") - higher
    higher_positives = negated_positives.searchsorted(top, "left")
    tied_positives = negated_positives.searchsorted(top, "right") - higher_positives

    # A rank holds a positive with the probability `is_positive`. If it does, each earlier rank of
    # its tie holds another with the probability `density`.
    ranks = np.arange(1, len(top) + 1)
    is_positive = tied_positives / tied
    density = (tied_positives - 1) / np.maximum(tied - 1, 1)
    precisions = (higher_positives + 1 + (ranks - higher - 1) * density) / ranks
    return PrecisionAtR(float(is_positive @ precisions) / r, float(is_positive.sum()) / r)
