"""SigLIP's text tower, on a tiny random model."""

import json

import pytest
import tokenizers
import torch
import transformers

from naaf_spec.data.backbones import infer_extractor_settings
from naaf_spec.data.batch import Batch, Caption
from naaf_spec.errors import NaafError
from naaf_spec.text.siglip import SIGLIP_FILE, FrozenSiglipTextTower
from tests.helpers import assert_close
from tests.photo_helpers import save_backbone
from tests.tolerances import NETWORK

TEXTS = ["View of A", "b", "view of a b c d e f g h i"]


@pytest.fixture
def settings(tmp_path):
    """Return the settings of a backbone that, like SigLIP 2, lower-cases and has a pad token."""
    (directory := tmp_path / "backbone").mkdir()
    options = {"do_lower_case": True, "pad_token": "l"}
    (directory / "tokenizer_config.json").write_text(json.dumps(options))
    return infer_extractor_settings(save_backbone(directory, "siglip"))


def tokenize_texts(tower, texts=TEXTS):
    return Batch.from_tokens([tower.tokenize_caption(Caption(text)) for text in texts])


def encode_with_transformers(backbone, texts, pad_token):
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=f"{backbone}/tokenizer.json", pad_token=pad_token
    )
    ids = tokenizer(texts, padding="max_length", truncation=True, max_length=8)["input_ids"]
    network = transformers.SiglipTextModel.from_pretrained(backbone).requires_grad_(False)
    output = network(torch.tensor(ids))
    return output.pooler_output, network.head(output.last_hidden_state)


def test_texts_are_lower_cased_and_padded_as_the_tokenizer_is_configured(settings, tmp_path):
    FrozenSiglipTextTower.from_extractor(settings).save(tmp_path)
    tower = FrozenSiglipTextTower.restore(tmp_path)
    tower.cache_enabled, captions = True, tokenize_texts(tower)
    tower(captions[1:2])

    pooled, tokens = tower(captions)

    expected = encode_with_transformers(settings["backbone"], [x.lower() for x in TEXTS], "l")
    assert_close("pooled", pooled, expected[0], NETWORK)
    assert_close("tokens", tokens, expected[1] * captions.valid_mask[..., None], NETWORK)


def test_a_run_of_version_0_1_keeps_its_padding_and_letter_case(settings, tmp_path):
    backbone = settings["backbone"]
    tokenizer = json.loads((tmp_path / "backbone/tokenizer.json").read_text())
    content = {"name": backbone, "length": 8, "precision": "float32", "tokenizer": tokenizer}
    (tmp_path / SIGLIP_FILE).write_text(json.dumps(content))
    tower = FrozenSiglipTextTower.restore(tmp_path)

    pooled, _ = tower(tokenize_texts(tower))

    assert_close("pooled", pooled, encode_with_transformers(backbone, TEXTS, "</s>")[0], NETWORK)


def test_changed_weights_are_refused(settings, tmp_path):
    FrozenSiglipTextTower.from_extractor(settings).save(tmp_path)
    save_backbone(tmp_path / "backbone", "siglip", seed=1)
    tower = FrozenSiglipTextTower.restore(tmp_path)

    with pytest.raises(NaafError, match="have changed"):
        tower(tokenize_texts(tower))
    with pytest.raises(NaafError, match="have changed"):
        FrozenSiglipTextTower.from_extractor(settings)


def test_truncation_and_unknown_words_are_reported(settings):
    tower = FrozenSiglipTextTower.from_extractor(settings)

    assert [tower.is_truncated("a " * count) for count in (7, 8)] == [False, True]
    assert tower.find_unknown_words("View of Zebras") == ["Zebras"]


def test_a_script_of_byte_tokens_is_unreadable_but_an_accented_word_is_not(settings):
    tokens = ["a", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = tokenizers.models.BPE({x: i for i, x in enumerate(tokens)}, [], byte_fallback=True)
    config = FrozenSiglipTextTower.from_extractor(settings).config
    tower = FrozenSiglipTextTower(config, tokenizers.Tokenizer(model))

    assert [tower.can_read_word(word) for word in ("a", "aña", "犬")] == [True, True, False]


def test_cached_texts_need_no_value_from_the_device(settings):
    """The meta device has no values, so reading one raises."""
    tower = FrozenSiglipTextTower.from_extractor(settings)
    tower.cache_enabled, captions = True, tokenize_texts(tower)
    tower(captions)

    pooled, tokens = tower(captions.to(torch.device("meta")))

    assert (pooled.shape, tokens.shape, tokens.is_meta) == ((3, 16), (3, 8, 16), True)
