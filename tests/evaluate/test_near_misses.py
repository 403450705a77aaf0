"""Captions with one word replaced, and how often a model prefers the true one."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import naaf_spec
from naaf_spec.data.precomp import Dataset
from naaf_spec.data.writer import write_split
from naaf_spec.evaluate.near_miss_accuracy import compute_near_miss_accuracy
from naaf_spec.evaluate.near_misses import generate_near_misses, iter_swaps
from naaf_spec.evaluate.word_location import compute_auc, is_word_located
from naaf_spec.models.assessment import CaptionAssessment, WordAssessment
from naaf_spec.train import train
from tests.run_helpers import SMALL_SETTINGS

OTHER_COLORS = "black white green blue yellow pink purple tan gray"


def list_near_misses(*captions):
    """Return the near misses of the first caption, given all the captions of its image."""
    return [
        swap.text for swap in iter_swaps(captions, [0] * len(captions)) if swap.caption_index == 0
    ]


@pytest.mark.parametrize(
    ("captions", "expected"),
    [
        (["Men sit ."], "Women sit ."),
        (["a little girl"], "a little boy"),
        (["two sit", "3 , four or five"], "six sit"),
        (["a Dog", "a kitten , a pony , ducks and cows"], "a Goat"),
        (["A red hat", OTHER_COLORS], "An orange hat"),
        (["an orange hat", OTHER_COLORS], "a red hat"),
    ],
)
def test_the_new_word_keeps_the_grammar_and_no_caption_of_the_image_means_it(captions, expected):
    assert list_near_misses(*captions) == [expected]


@pytest.mark.parametrize(
    "captions",
    [["a redwood | a doghouse", ""], ["a man", "a girl"], ["a man on his bike"], ["a black guy"]],
)
def test_a_swap_that_is_true_or_is_detectable_without_the_image_is_not_generated(captions):
    assert list_near_misses(*captions) == []


def test_captions_of_other_images_exclude_no_swap():
    swaps = generate_near_misses(["a man", "a woman", "a dog"], [0, 1, 2])

    assert [swap.text for swap in swaps] == ["a woman", "a man"]


@given(st.lists(st.lists(st.sampled_from(["red", "Red", "blue", "grey", "dog", "cat", "men"]))))
def test_each_swap_occurs_as_often_as_its_reverse_and_once_in_a_caption(captions):
    captions = [*map(" ".join, captions), "two", "six"]

    swaps = generate_near_misses(captions, range(len(captions)))

    counts = Counter((swap.old[0].lower(), swap.new) for swap in swaps)
    assert counts == {(new, old): count for (old, new), count in counts.items()}
    assert len({swap.caption_index for swap in swaps}) == len(swaps) >= 2


@pytest.mark.parametrize("member_count", [1, 2])
def test_the_report_counts_the_pairs_that_the_true_caption_wins(
    naaf, data, trained, tmp_path, member_count
):
    runs, split = [trained], Dataset(data)["test"]
    if member_count == 2:
        settings = SMALL_SETTINGS | {"seed": 5}
        runs.append(train(data, tmp_path, recipe="released", settings=settings).directory)
    models, image_count, wins = list(map(naaf_spec.load, runs)), split.image_count, []
    for swap in generate_near_misses(split.captions, split.image_of_caption):
        image = split.image_of_caption[swap.caption_index]
        features = split.read_images(
            np.array([image, (image + image_count // 2) % image_count])
        ).values
        texts = [split.captions[swap.caption_index], swap.text]
        caption_scores, near_miss_scores = sum(
            model.score(model.encode_images(features), model.encode_captions(texts))
            for model in models
        ).T
        wins.append((caption_scores > near_miss_scores).tolist())

    metrics = json.loads(naaf("evaluate", *runs, "--data", data, "--near-misses", "--json"))

    percent, unrelated = 100 * np.mean(wins, 0)
    assert 0 < unrelated < percent < 100
    expected = {"pairs": len(wins), "percent": percent, "unrelated": unrelated}
    assert {key: metrics["near_misses"]["all"][key] for key in expected} == pytest.approx(expected)


def test_the_span_of_a_swap_is_its_new_word_after_the_article_changes():
    swap = next(iter_swaps(["A red hat", OTHER_COLORS], [0, 0]))

    assert (swap.text, swap.span) == ("An orange hat", (3, 9))


def test_located_and_auc_come_from_the_assessment_of_each_pair(data, trained):
    model, split = naaf_spec.load(trained), Dataset(data)["test"]
    swaps, expected = generate_near_misses(split.captions, split.image_of_caption), {}
    for suffix, shift in ("", 0), ("_unrelated", split.image_count // 2):
        located, true_values, false_values = [], [], []
        for swap in swaps:
            row = (split.image_of_caption[swap.caption_index] + shift) % split.image_count
            image = model.encode_images(split.read_images(np.array([row])).values)
            [true] = model.assess_pairs(image, [split.captions[swap.caption_index]])
            [false] = model.assess_pairs(image, [swap.text])
            known_words = [word for word in false.words if word.log_odds is not None]
            suspect = max(known_words, key=lambda word: word.log_odds)
            located.append((suspect.start, suspect.end) == swap.span)
            true_values.append(true.log_odds)
            false_values.append(false.log_odds)
        expected["located" + suffix] = 100 * np.mean(located)
        signs = np.sign(np.subtract.outer(false_values, true_values))
        expected["auc" + suffix] = (signs.mean() + 1) / 2
    expected["located_chance"] = np.mean([100 / len(re.findall(r"\w+", x.text)) for x in swaps])

    accuracy = compute_near_miss_accuracy([model], split)["all"]

    assert {key: accuracy[key] for key in expected} == pytest.approx(expected)
    assert expected["located"] != expected["located_unrelated"]


def test_a_model_that_cannot_assess_is_judged_by_its_score_without_hubness(data, tmp_path):
    settings = SMALL_SETTINGS | {"hubs": 1.0, "epochs": 2}
    run, split = train(data, tmp_path, model="maxsim", settings=settings), Dataset(data)["test"]
    corrected, plain = run.load(), run.load(settings={"hubs": 0})
    swaps = generate_near_misses(split.captions, split.image_of_caption)
    rows = split.image_of_caption[[swap.caption_index for swap in swaps]]
    images = plain.encode_images(split.read_images(rows).values)
    true_scores, false_scores = (
        plain.score(images, plain.encode_captions(texts)).diagonal()
        for texts in ([split.captions[x.caption_index] for x in swaps], [x.text for x in swaps])
    )

    accuracy = compute_near_miss_accuracy([corrected], split)

    assert corrected.encode_captions("a dog").hubness is not None
    assert accuracy == compute_near_miss_accuracy([plain], split)
    assert accuracy["all"]["auc"] == pytest.approx(compute_auc(true_scores, false_scores))
    assert accuracy["all"]["located"] is None


@pytest.mark.parametrize(
    ("log_odds", "expected"),
    [([0, 1], True), ([1, 0], False), ([1, 1], False), ([None, -1], True), ([None, None], False)],
)
def test_a_word_is_located_only_with_strictly_the_highest_log_odds(log_odds, expected):
    words = [WordAssessment(0, 3, log_odds[0], 0), WordAssessment(3, 6, log_odds[1], 0)]

    assert is_word_located(CaptionAssessment(0.0, words), 3, 6) is expected


def test_a_model_that_knows_neither_word_ties_and_so_never_wins(naaf, data, trained, tmp_path):
    features = Dataset(data)["test"].read_features(slice(2))
    write_split(tmp_path, "test", features=features, captions=["five", "six"])

    output = naaf("evaluate", trained, "--data", tmp_path, "--near-misses")

    assert "number  0.0% of 2" in output
    assert "colour  no pairs" in output
    assert "number  0.500 (0.500 with an unrelated image)" in output
    assert "number  0.0% (0.0% with an unrelated image, 100.0% by chance)" in output
