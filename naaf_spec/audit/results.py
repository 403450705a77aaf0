"""The result of an audit. Every probability is that of a mismatch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

DEFAULT_THRESHOLD = 0.5


class AuditedWord(NamedTuple):
    """One word of a caption."""

    text: str
    probability: float | None
    """None for a word that the model cannot read."""
    start: int
    """The offset of its first character in the caption."""


class AuditedCaption(NamedTuple):
    """One caption of one photo."""

    file: str
    """The photo's path, relative to the photo directory."""
    caption: str
    probability: float
    words: list[AuditedWord]
    location: str
    """The file and the line or record that the caption was read from."""

    @property
    def suspect_word(self) -> AuditedWord | None:
        """The word with the highest probability, or None if the model can read no word."""
        known_words = (word for word in self.words if word.probability is not None)
        return max(known_words, key=lambda word: word.probability or 0.0, default=None)

    def as_json(self) -> dict[str, Any]:
        """Return the entry that `naaf audit --json` prints."""
        return {
            "file": self.file,
            "caption": self.caption,
            "probability": self.probability,
            "words": [{"text": word.text, "probability": word.probability} for word in self.words],
        }


@dataclass(frozen=True)
class Audit:
    """The audited captions, and everything that could not be audited."""

    captions: list[AuditedCaption]
    """The most suspect caption is first."""
    threshold: float
    skipped: dict[str, list[str]]
    """A description of each skipped caption or photo, by reason."""
    model: str
    """The name of the model, such as `naaf`."""
    encoded_count: int
    """The number of photos that this call encoded."""
    assessed_count: int
    """The number of pairs that this call assessed. The others were stored or are duplicates."""

    @property
    def flagged(self) -> list[AuditedCaption]:
        """The captions whose probability is at least `threshold`."""
        return [caption for caption in self.captions if caption.probability >= self.threshold]

    @property
    def summary(self) -> str:
        """A sentence with the counts."""
        photo_count = len({caption.file for caption in self.captions})
        return (
            f"{len(self.flagged):,} of {len(self.captions):,} captions of {photo_count:,} photos "
            f"have a mismatch probability of at least {self.threshold:g}."
        )

    def as_json(self) -> list[dict[str, Any]]:
        """Return the list that `naaf audit --json` prints."""
        return [caption.as_json() for caption in self.captions]
