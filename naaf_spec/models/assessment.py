"""A model's judgment of whether a caption, and each of its words, mismatches an image."""

from typing import NamedTuple


class WordAssessment(NamedTuple):
    """One word, at the characters `start` to `end` of its caption."""

    start: int
    end: int
    log_odds: float | None
    """The log-odds of a mismatch, or None for a word that the model cannot read."""
    region: int | None
    """The index of the word's most similar region, or None with `log_odds`."""


class CaptionAssessment(NamedTuple):
    """One caption of one image."""

    log_odds: float
    """The log-odds that the caption mismatches the image."""
    words: list[WordAssessment]
