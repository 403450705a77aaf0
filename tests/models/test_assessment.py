"""NAAF's log-odds of a mismatch for a caption and its words."""

import math
from types import SimpleNamespace

import pytest
import tokenizers
import torch
from scipy import stats

from naaf_reference.updates import Boundary, GaussianFit
from naaf_spec.data.batch import Batch
from naaf_spec.models.naaf import Naaf, NaafConfig
from naaf_spec.text.base import TextEncoder
from naaf_spec.text.bert import BertTextEncoder
from naaf_spec.text.gru import GruTextEncoder
from naaf_spec.text.vocabulary import Vocabulary

FIT = GaussianFit(mean_neg=0.1, std_neg=0.1, mean_pos=0.5, std_pos=0.7)


@pytest.fixture
def model(device):
    torch.manual_seed(0)
    vocabulary = Vocabulary.from_captions(["a red dog can't run, 犬 猫."], min_count=1)
    config = NaafConfig.of_recipe("naaf", "paper", {"width": 6, "embedding_width": 4})
    model = Naaf(config, 5, GruTextEncoder(vocabulary, 4, 6)).to(device, torch.float64).eval()
    model.boundary.state = Boundary(0.2, 0.2, FIT)
    return model


def embed_random_images(model, counts):
    features = torch.randn(len(counts), max(counts), 5, dtype=torch.float64)
    return model.embed_images(Batch(features, torch.tensor(counts)).to(model.device))


def test_log_odds_are_the_ratio_of_the_gaussians_at_each_words_best_similarity(model):
    texts = ["dog", "a red dog " * 50, "red dog run"]
    images = embed_random_images(model, [1, 4, 2])

    assessments = model.assess_pairs(images, texts)

    for index, (text, assessment) in enumerate(zip(texts, assessments, strict=True)):
        decomposition = model.explain(images[index : index + 1], model.encode_captions(text))
        best, regions = decomposition.similarity[0, :, 1:-1, 0].cpu().max(0)
        # The mean of the variances 0.01 and 0.49 is 0.5².
        expected = stats.norm.logpdf(best, 0.1, 0.5) - stats.norm.logpdf(best, 0.5, 0.5)
        assert [word.log_odds for word in assessment.words] == pytest.approx(expected)
        assert [word.region for word in assessment.words] == regions.tolist()
        assert math.exp(assessment.log_odds) == pytest.approx((math.e**expected).mean())


@pytest.mark.parametrize("fit", [None, GaussianFit(0.5, 0.1, 0.1, 0.1)])
def test_without_usable_gaussians_a_word_is_suspect_below_the_boundary(model, fit):
    model.boundary.state = Boundary(0.2, 0.2, fit)
    images = embed_random_images(model, [3])
    best = model.explain(images, model.encode_captions("red dog")).similarity[0, :, 1:3, 0].amax(0)

    [assessment] = model.assess_pairs(images, ["red dog"])

    assert [x.log_odds for x in assessment.words] == pytest.approx((40 * (0.2 - best)).tolist())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('A "Red" dog, can\'t run.', ["A", "Red", "dog", "can't", "run"]),
        ("a zebra's dog", ["a", None, "dog"]),
        ("犬猫", ["犬", "猫"]),
        ("zebra", [None]),
        ("...", []),
        ("", []),
    ],
)
def test_words_exclude_markers_and_punctuation_and_unknown_ones_have_no_odds(model, text, expected):
    [assessment] = model.assess_pairs(embed_random_images(model, [2]), [text])

    words = [None if x.log_odds is None else text[x.start : x.end] for x in assessment.words]
    assert words == expected
    assert (assessment.log_odds == 0) == (not any(expected))


@pytest.mark.parametrize("span_owner", [BertTextEncoder, TextEncoder])
def test_subwords_are_merged_into_words(span_owner, monkeypatch):
    pieces = ["[UNK]", "sk", "##ate", "##s", "red", "-", "'", "s"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordPiece({x: i for i, x in enumerate(pieces)})
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    bert = torch.nn.Module()
    bert.config = SimpleNamespace(hidden_size=2)
    monkeypatch.setattr(BertTextEncoder, "get_token_spans", span_owner.get_token_spans)

    words = BertTextEncoder(bert, tokenizer, 16, 2, False).group_tokens_by_word("red-skates  ox's")

    assert words == [(0, 3, [0], True), (4, 10, [2, 3, 4], True), (12, 16, [5, 7], False)]
