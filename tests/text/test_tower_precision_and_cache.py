"""Tiny random SigLIP towers in int16, and the text tower's cache on disk."""

import pytest
import torch
import transformers

from naaf_spec.data import pretrained
from naaf_spec.data.backbones import infer_extractor_settings, load_extractor
from naaf_spec.data.batch import Batch, Caption
from naaf_spec.ops.kernels import int16
from naaf_spec.text.siglip import FrozenSiglipTextTower
from tests.helpers import assert_close
from tests.photo_helpers import make_noise_image, save_backbone
from tests.tolerances import NETWORK

TEXTS = ["view of a", "b", "view of a b c d e f g h i"]
MAX_INT16_ERROR = 3e-4
"""Relative to a vector's norm. A layer of dimension 16 adds 5e-5, and a tower has up to eight."""

needs_int16 = pytest.mark.skipif(
    not int16.can_pack(torch.ones(1, 16)), reason="needs an x86 processor"
)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return infer_extractor_settings(save_backbone(tmp_path_factory.mktemp("siglip"), "siglip"))


@pytest.fixture(autouse=True)
def disable_cache(monkeypatch):
    monkeypatch.delenv("NAAF_CACHE", raising=False)


def encode_texts(settings, texts=TEXTS):
    """Return the vectors from a new tower, which has no cache in memory."""
    tower = FrozenSiglipTextTower.from_extractor(settings)
    captions = Batch.from_tokens([tower.tokenize_caption(Caption(text)) for text in texts])
    pooled, tokens = tower(captions)
    return torch.cat([pooled, tokens[captions.valid_mask]])


def encode_photos(settings):
    features, _ = load_extractor(settings, "cpu")([make_noise_image(seed) for seed in range(2)])
    return torch.from_numpy(features)


@needs_int16
@pytest.mark.parametrize("encode", [encode_texts, encode_photos])
def test_int16_is_close_to_float32(settings, encode):
    expected, actual = encode(settings), encode(settings | {"precision": "int16"})
    errors = (actual - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert 1e-6 < errors.max() < MAX_INT16_ERROR


@pytest.mark.parametrize("encode", [encode_texts, encode_photos])
def test_int16_is_float32_on_another_processor(settings, monkeypatch, encode):
    expected = encode(settings)
    monkeypatch.setattr(int16, "can_pack", lambda _: False)
    assert torch.equal(encode(settings | {"precision": "int16"}), expected)


@torch.no_grad()
def test_a_layer_of_an_unsupported_shape_or_device_stays_float32(device):
    layer = pretrained._FastLinear(12 if device.type == "cpu" else 16, 5, device=device)
    inputs = torch.rand(3, layer.in_features, device=device)
    expected = layer(inputs)
    pretrained.cast_linear_layers(layer, "int16")
    assert torch.equal(layer(inputs), expected)


@torch.no_grad()
def test_the_gelu_kernel_replaces_the_activation_of_transformers(settings, monkeypatch):
    calls, gelu_tanh_ = [], pretrained.gelu_tanh_
    monkeypatch.setattr(pretrained, "gelu_tanh_", lambda x: calls.append(x) or gelu_tanh_(x))
    model_type, token_ids = transformers.SiglipTextModel, torch.arange(8)[None]
    network = pretrained.load_pretrained_model(model_type, settings["backbone"], None)

    actual = network(token_ids).pooler_output

    expected = model_type.from_pretrained(settings["backbone"])(token_ids).pooler_output
    assert_close("pooled", actual, expected, NETWORK)
    assert len(calls) == 1


def test_a_second_tower_computes_only_the_texts_that_the_cache_lacks(
    settings, monkeypatch, tmp_path
):
    expected = encode_texts(settings)
    monkeypatch.setenv("NAAF_CACHE", str(tmp_path))
    batch_sizes, run_network = [], FrozenSiglipTextTower._run_network
    monkeypatch.setattr(
        FrozenSiglipTextTower,
        "_run_network",
        lambda tower, texts, device: (
            batch_sizes.append(len(texts)) or run_network(tower, texts, device)
        ),
    )

    encode_texts(settings, TEXTS[1:2])
    partly_cached, cached = encode_texts(settings), encode_texts(settings)

    assert batch_sizes == [1, 2]
    assert torch.equal(cached, partly_cached)
    assert_close("vectors", cached, expected, NETWORK)


def test_other_weights_or_precisions_share_no_outputs(settings, monkeypatch, tmp_path):
    other_weights = infer_extractor_settings(save_backbone(tmp_path, "siglip", seed=1))
    variants = [settings, settings | {"precision": "int16"}, other_weights]
    expected = [encode_texts(variant) for variant in variants]
    monkeypatch.setenv("NAAF_CACHE", str(tmp_path / "cache"))

    assert all(map(torch.equal, map(encode_texts, variants), expected, strict=True))
    assert len(list((tmp_path / "cache").iterdir())) == len(variants)
