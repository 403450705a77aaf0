"""Metrics of an assessment of captions that have one false word: location and detection."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

from naaf_spec.models.assessment import CaptionAssessment


def is_word_located(assessment: CaptionAssessment, start: int, end: int) -> bool:
    """Return whether the word at the characters `start` to `end` has the highest log-odds.

    A tie with another word does not count, and neither does a word that the model cannot read.
    """
    words = [(x.log_odds, x) for x in assessment.words if x.log_odds is not None]
    highest = max((log_odds for log_odds, _ in words), default=None)
    return bool(words) and all(
        word.start < end and start < word.end for log_odds, word in words if log_odds == highest
    )


def compute_location_chance(assessments: Sequence[CaptionAssessment]) -> float:
    """Return the fraction of false words that a uniform choice of one word would locate."""
    return statistics.fmean(1 / len(x.words) if x.words else 0 for x in assessments)


def compute_auc(false_values: ArrayLike, true_values: ArrayLike) -> float:
    """Return the probability that a false caption has a higher value than a true one.

    This is the area under the ROC curve, over all combinations of the two. A tie counts as half.

    Examples:
        >>> compute_auc([2.0, 1.0], [1.0, 0.0])
        0.875
    """
    false_array, true_array = np.asarray(false_values, float), np.asarray(true_values, float)
    higher_count = stats.mannwhitneyu(false_array, true_array).statistic
    return float(higher_count / (false_array.size * true_array.size))
