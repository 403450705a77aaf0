"""Synthetic near misses: captions in which one word is replaced by rule, to make them false."""

import random
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

RULE_VERSION = 2
"""Incremented whenever the pairs change, so that no table mixes the results of two rules."""

# Each entry lists the forms of one meaning and, after `|`, synonyms that also make it true.
# A person swap changes only the gender, because a "young man" may be a boy.
# The keys are stored in reports.
KINDS = {
    "colour": [
        *("black", "white", "red", "green", "blue", "yellow", "pink", "purple", "orange"),
        *("brown | tan", "grey | gray silver"),
    ],
    "number": ["two | 2 couple pair both", "three | 3", "four | 4", "five | 5", "six | 6"],
    "animal": [
        *("dog dogs | puppy puppies", "cat cats | kitten kittens", "horse horses | pony"),
        *("bird birds | duck ducks", "cow cows | bull", "goat goats"),
    ],
    "person": ["man men boy boys | guy guys male", "woman women girl girls | lady ladies female"],
}
_PRONOUNS = {"he", "him", "his", "himself", "she", "her", "hers", "herself"}
_MEANINGS = {
    kind: [(meaning.partition("|")[0].split(), set(meaning.split())) for meaning in meanings]
    for kind, meanings in KINDS.items()
}
_SWAPPABLE_WORDS = {
    word: (kind, form_index)
    for kind, meanings in _MEANINGS.items()
    for forms, _ in meanings
    for form_index, word in enumerate(forms)
}
_PERSON_WORDS = {word for _, words in _MEANINGS["person"] for word in words}
_WORD_PATTERN = re.compile(r"\w+")
_ARTICLE_PATTERN = re.compile(r"\b(a)n?(\s+)$", re.IGNORECASE)


class Swap(NamedTuple):
    """The replacement of one word in one caption."""

    caption_index: int
    kind: str
    old: re.Match[str]
    new: str

    @property
    def text(self) -> str:
        """The caption after the swap, with the same capitalization and the right "a" or "an"."""
        old, article = self.old, r"\1n\2" if self.new[0] in "aeiou" else r"\1\2"
        new = self.new.capitalize() if old[0][0].isupper() else self.new
        prefix = _ARTICLE_PATTERN.sub(article, old.string[: old.start()])
        return prefix + new + old.string[old.end() :]

    @property
    def span(self) -> tuple[int, int]:
        """The start and end offsets of the new word in `text`."""
        end = len(self.text) - len(self.old.string) + self.old.end()
        return end - len(self.new), end


def generate_near_misses(captions: Sequence[str], image_of_caption: Sequence[int]) -> list[Swap]:
    """Select at most one swap for each caption, deterministically.

    Each swap comes with its reverse in another caption. Otherwise "dog" would become "goat" far
    more often than the reverse, and a model could win from word frequencies alone.
    """
    candidates: dict[tuple[str, str], list[Swap]] = defaultdict(list)
    for swap in iter_swaps(captions, image_of_caption):
        candidates[swap.old[0].lower(), swap.new].append(swap)
    rng = random.Random(0)
    for swaps in candidates.values():
        rng.shuffle(swaps)
    selected: dict[int, Swap] = {}
    # Round-robin over the word pairs, so that a frequent pair leaves captions for the others.
    queue = deque(
        (iter(candidates[a, b]), iter(candidates[b, a])) for a, b in sorted(candidates) if a < b
    )
    while queue:
        directions = queue.popleft()
        forward, reverse = (
            next((swap for swap in direction if swap.caption_index not in selected), None)
            for direction in directions
        )
        if forward and reverse:
            selected |= {forward.caption_index: forward, reverse.caption_index: reverse}
            queue.append(directions)
    return [selected[index] for index in sorted(selected)]


def iter_swaps(captions: Sequence[str], image_of_caption: Sequence[int]) -> Iterator[Swap]:
    """Yield each swap to a word of the same kind and form that no caption of the image means."""
    words_by_image: dict[int, set[str]] = defaultdict(set)
    for text, image in zip(captions, image_of_caption, strict=True):
        words_by_image[image].update(_WORD_PATTERN.findall(text.lower()))
    for index, (text, image) in enumerate(zip(captions, image_of_caption, strict=True)):
        matches = list(_WORD_PATTERN.finditer(text))
        words = [match[0].lower() for match in matches]
        for match, (word, next_word) in zip(matches, pairwise([*words, ""]), strict=True):
            if word not in _SWAPPABLE_WORDS:
                continue
            kind, form_index = _SWAPPABLE_WORDS[word]
            # "A woman on his bike" and "a purple man" are detectable without the image.
            if kind == "person" and not _PRONOUNS.isdisjoint(words):
                continue
            if kind == "colour" and next_word in _PERSON_WORDS:
                continue
            for forms, synonyms in _MEANINGS[kind]:
                if words_by_image[image].isdisjoint(synonyms):
                    yield Swap(index, kind, match, forms[form_index])
