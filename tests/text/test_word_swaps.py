"""The words of a caption, and the synthetic swaps that calibrate their odds."""

import pytest

from naaf_spec.text.isolated_words import split_isolated_words
from naaf_spec.text.word_swaps import WordSwap, generate_word_swaps


@pytest.mark.parametrize("text", ["Café", "CAFE\u0301", "café’s", "“café”,"])
def test_case_composition_and_possessives_give_one_word(text):
    assert [span.word for span in split_isolated_words(text)] == ["café"]


def test_spans_index_the_original_text():
    text = "İki  dogs,cats"

    assert [text[x.start : x.end] for x in split_isolated_words(text)] == ["İki", "dogs", "cats"]


def test_a_word_is_replaced_by_one_of_the_same_context():
    captions = ["A dog runs.", "A cat runs", "the cow sleeps"]

    swaps = generate_word_swaps(captions, [0, 1, 2], {"dog", "cat", "cow"})

    assert sorted(swaps) == [WordSwap(0, 1, "A cat runs."), WordSwap(1, 1, "A dog runs")]


def test_a_form_of_a_word_in_another_caption_of_the_image_is_no_replacement():
    captions = ["a dog runs", "two horses", "a horse runs"]

    swaps = generate_word_swaps(captions, [0, 0, 1], {"dog", "horse"})

    assert list(swaps) == [WordSwap(2, 1, "a dog runs")]


def test_words_that_share_their_images_never_replace_each_other():
    captions = ["a sofa here", "a couch here", "a sofa here", "a couch here"]

    assert not list(generate_word_swaps(captions, [0, 0, 1, 2], {"sofa", "couch"}))
