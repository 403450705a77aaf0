"""Encoding for every model: long captions, device synchronization and invalid inputs."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from naaf_spec.data.batch import Batch, Caption, Phrase
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.models import get_model_type
from naaf_spec.models.encoding import embed_tokens, tokenize_captions, tokenize_split
from naaf_spec.models.hubness import build_hubness_bank
from tests.helpers import assert_close
from tests.tolerances import NETWORK

SHORT_CAPTIONS = ["a red dog", "a blue car near a ball"] * 20
LONG_CAPTION = "a red dog near " * 50
TRACED_CAPTION = Caption("a red dog", (Phrase(2, 9, (0.1, 0.1, 0.4, 0.4)),))


class LargestTensor(TorchFunctionMode):
    """Records the largest number of elements in the result of any torch function."""

    element_count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.element_count = max(self.element_count, result.numel())
        return result


def create_model(name, data, recipe=None, **settings):
    torch.manual_seed(0)
    model_type = get_model_type(name)
    config = model_type.config_type.of_recipe(name, recipe, {"width": 64} | settings)
    return model_type.create(config, Dataset(data)).eval()


@pytest.mark.parametrize("name", ["naaf", "vsepp", "pointing"])
def test_long_caption_pads_no_other_and_changes_no_score(data, name):
    model, split = create_model(name, data, hubs=0.5, bank_images=2), Dataset(data)["train"]
    model.bank = build_hubness_bank(model, split, tokenize_split(model, split)[:4])
    images = model.embed_images(model.read_images(split, slice(2)))
    texts = [*SHORT_CAPTIONS[:3], LONG_CAPTION, *SHORT_CAPTIONS]

    with LargestTensor() as largest:
        scores = model.score(images, model.encode_captions(texts))

    assert largest.element_count < len(texts) * 200 * model.config.width / 2
    expected = [model.score(images, model.encode_captions(text)) for text in texts[:6]]
    assert_close("scores", scores[:, :6], torch.cat(expected, 1), NETWORK)


@pytest.mark.parametrize(("name", "settings"), [("vsepp", {}), ("pointing", {"traces": "traces"})])
def test_long_caption_pads_no_other_in_training(data, name, settings):
    model = create_model(name, data, **settings).train()
    tokens = tokenize_captions(model, [TRACED_CAPTION, LONG_CAPTION, *SHORT_CAPTIONS])

    with LargestTensor() as largest:
        vectors = embed_tokens(model, tokens).values

    assert vectors.requires_grad
    assert largest.element_count < len(tokens) * 200 * model.config.width / 2
    expected = torch.cat([embed_tokens(model, [caption]).values for caption in tokens[:4]])
    assert_close("vectors", vectors[:4], expected, NETWORK)


@pytest.mark.parametrize(
    ("name", "recipe"), [("naaf", "best"), ("naaf", "released"), ("scan", "released")]
)
def test_long_caption_pads_no_other_in_the_loss_and_changes_no_gradient(data, name, recipe):
    model = create_model(name, data, recipe, embedding_width=8).train().double()
    tokens = tokenize_captions(model, [TRACED_CAPTION, LONG_CAPTION, *SHORT_CAPTIONS])
    features = torch.randn(len(tokens), 2, model.feature_width, dtype=torch.float64)
    images = Batch(features, torch.full((len(tokens),), 2), torch.rand(len(tokens), 2, 4))

    def compute_gradients(convert):
        torch.manual_seed(0)
        clone = copy.deepcopy(model)
        captions = convert(embed_tokens(clone, tokens))
        loss = clone.loss(clone.embed_images(images), captions, torch.arange(len(tokens)), 0.0)
        return loss, *torch.autograd.grad(loss, list(clone.parameters()))

    with LargestTensor() as largest:
        actual = compute_gradients(lambda captions: captions)

    assert largest.element_count < len(tokens) * 200 * model.config.width / 2
    for value, expected in zip(actual, compute_gradients(dataclasses.replace), strict=True):
        assert_close("gradient", value, expected, NETWORK)


def test_long_caption_pads_no_other_in_the_bank(data):
    model = create_model("naaf", data)
    tokens = tokenize_captions(model, [*SHORT_CAPTIONS, LONG_CAPTION])

    bank = build_hubness_bank(model, Dataset(data)["train"], tokens)

    assert [batch.values.shape[:2] for batch in bank.captions] == [(1, 202), (40, 8)]


# A tensor on the meta device has no values, so it raises wherever a GPU would be synchronized.
@pytest.mark.parametrize("name", ["naaf", "position", "vsepp", "pointing"])
def test_image_encoder_reads_no_value_from_the_device(data, name):
    model = create_model(name, data).train().to("meta")
    images = Batch(torch.ones(2, 3, model.feature_width), torch.tensor([3, 2]), torch.ones(2, 3, 4))

    assert model.embed_images(images.to(model.device)).values.shape[::2] == (2, 64)


@pytest.mark.parametrize("query", ["text+trace", "trace"])
def test_pointing_queries_and_loss_read_no_value_from_the_device(data, query):
    model = create_model("pointing", data, traces="traces", query=query).train().to("meta")
    tokens = tokenize_captions(model, [TRACED_CAPTION, LONG_CAPTION, *SHORT_CAPTIONS[:2]])

    queries = embed_tokens(model, tokens)

    assert model.loss(queries, queries, torch.arange(4), 0.0).shape == ()


@pytest.mark.parametrize("counts", [[0, 3], [3, 4], [3]])
def test_invalid_region_counts_are_refused(data, counts):
    model = create_model("vsepp", data)

    with pytest.raises(NaafError, match="counts must be 2 integers from 1 to 3"):
        model.encode_images(np.ones((2, 3, model.feature_width)), counts=counts)


def test_text_inspection_reports_unknown_words(data):
    info = create_model("naaf", data).inspect_text("a zebra dog zebra")

    assert info == (["<start>", "a", "zebra", "dog", "zebra", "<end>"], ["zebra"], False, ())
