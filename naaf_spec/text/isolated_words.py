"""A caption's words, for a text tower that encodes each word without its sentence."""

import unicodedata
from typing import NamedTuple

lazy import regex

PROMPT = "a photo of {}"

_WORD_PATTERN = r"[\p{L}\p{M}\p{N}]+(?:['’][\p{L}\p{M}\p{N}]+)*"


class WordSpan(NamedTuple):
    """The characters `start` to `end` of a text."""

    start: int
    end: int
    word: str
    """Those characters in lower case, without a possessive ending or apostrophes."""


def split_isolated_words(text: str) -> list[WordSpan]:
    """Return the runs of letters and digits in `text`.

    Examples:
        >>> [span.word for span in split_isolated_words("A man's snow-covered hat.")]
        ['a', 'man', 'snow', 'covered', 'hat']
    """
    matches = regex.finditer(_WORD_PATTERN, text)
    return [WordSpan(*match.span(), _normalize_word(match[0])) for match in matches]


def _normalize_word(word: str) -> str:
    lower_word = unicodedata.normalize("NFC", word.lower()).replace("’", "'")
    return lower_word.removesuffix("'s").replace("'", "")
