"""The interface that every text encoder implements."""

from abc import ABC, abstractmethod
from bisect import bisect
from pathlib import Path
from typing import NamedTuple

from torch import nn
lazy import regex

from naaf_spec.data.batch import Caption, Tokens
from naaf_spec.text.words import find_word_spans


class TokenizedWord(NamedTuple):
    """The word at the characters `start` to `end` of a text."""

    start: int
    end: int
    token_indices: list[int]
    is_known: bool
    """Whether all of its tokens are in the vocabulary."""


class TextEncoder(nn.Module, ABC):
    """A text encoder. Its `forward` maps a `Batch` of token ids to a `Batch` of word vectors."""

    @abstractmethod
    def save_assets(self, directory: Path) -> None:
        """Write to the run `directory` what is needed to rebuild the encoder, except weights."""

    @abstractmethod
    def tokenize_caption(self, caption: Caption) -> Tokens:
        """Return the token ids of `caption`, and their boxes if it has phrases."""

    @abstractmethod
    def get_token_strings(self, text: str) -> list[str]:
        """Return a display string for each token of `text`."""

    def get_token_spans(self, text: str) -> list[tuple[int, int]]:
        """Return each token's start and end offsets in `text`. They are equal for a marker.

        By default, the token strings are searched for in order.
        """
        return find_word_spans(text, [token.lower() for token in self.get_token_strings(text)])

    def group_tokens_by_word(self, text: str) -> list[TokenizedWord]:
        """Return the words of `text`, without markers and punctuation.

        Tokens are merged unless one of Unicode's word boundaries (UAX #29) lies between them.
        """
        boundaries = [match.start() for match in regex.finditer(r"(?w)\b", text)]
        unknown_tokens = set(self.find_unknown_words(text))
        tokens = zip(self.get_token_strings(text), self.get_token_spans(text), strict=True)
        words: list[TokenizedWord] = []
        for index, (token, (start, end)) in enumerate(tokens):
            if not any(map(str.isalnum, text[start:end])):
                continue
            word = TokenizedWord(start, end, [index], token not in unknown_tokens)
            if words and bisect(boundaries, words[-1].end - 1) >= bisect(boundaries, start):
                head = words.pop()
                indices = [*head.token_indices, index]
                word = TokenizedWord(head.start, end, indices, head.is_known and word.is_known)
            words.append(word)
        return words

    def find_unknown_words(self, text: str) -> list[str]:
        """Return the distinct token strings of `text` that are outside the vocabulary, in order."""
        return []

    def is_truncated(self, text: str) -> bool:
        """Return whether `tokens` drops the end of `text`."""
        return False
