"""Synthetic false captions: one word is replaced by another that fits between its neighbors."""

import random
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from naaf_spec.text.isolated_words import split_isolated_words

STEM_LENGTH = 4
"""Words that share this many initial letters count as forms of one word."""
MAX_SHARED_FRACTION = 0.25
"""Words that share more of the rarer one's images may be synonyms, and never replace each other."""


class WordSwap(NamedTuple):
    """The caption `caption_index`, whose word number `word_index` is replaced in `text`."""

    caption_index: int
    word_index: int
    text: str


def generate_word_swaps(
    captions: Sequence[str], image_of_caption: Sequence[int], eligible_words: Container[str]
) -> Iterator[WordSwap]:
    """Yield at most one swap for each caption, in a fixed random order.

    Both words are in `eligible_words`, and no caption of the image has the new one.
    """
    caption_words = [[span.word for span in split_isolated_words(text)] for text in captions]
    context_words: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    word_images, image_stems = defaultdict(set), defaultdict(set)
    for words, image in zip(caption_words, image_of_caption, strict=True):
        for index, word in enumerate(words):
            word_images[word].add(image)
            image_stems[image].add(word[:STEM_LENGTH])
            if word in eligible_words:
                context_words[_get_context(words, index)][word] += 1

    def can_replace(word: str, new_word: str, image: int) -> bool:
        old_images, new_images = word_images[word], word_images[new_word]
        max_shared_count = MAX_SHARED_FRACTION * min(len(old_images), len(new_images))
        is_new_stem = new_word[:STEM_LENGTH] not in image_stems[image]
        return is_new_stem and len(old_images & new_images) <= max_shared_count

    for caption_index in random.Random(0).sample(range(len(captions)), len(captions)):
        rng = random.Random(caption_index)
        words, image = caption_words[caption_index], image_of_caption[caption_index]
        indices = [index for index, word in enumerate(words) if word in eligible_words]
        for index in rng.sample(indices, len(indices)):
            counts = context_words[_get_context(words, index)]
            if new_words := [word for word in counts if can_replace(words[index], word, image)]:
                [new_word] = rng.choices(new_words, [counts[word] ** 0.5 for word in new_words])
                start, end, _ = split_isolated_words(text := captions[caption_index])[index]
                yield WordSwap(caption_index, index, text[:start] + new_word + text[end:])
                break


def _get_context(words: list[str], index: int) -> tuple[str, str]:
    padded = ["", *words, ""]
    return padded[index], padded[index + 2]
