"""SigLIP as both encoders, with a tiny random model. Only the slow test downloads the real one."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from PIL import Image

import naaf_spec
from naaf_reference import matching
from naaf_reference.improvements import add_global_score, soft_hinge_loss
from naaf_spec.data.layout import SplitFile
from naaf_spec.data.precomp import Dataset
from naaf_spec.evaluate import evaluate
from naaf_spec.extract.extraction import extract_features
from naaf_spec.models.encoding import embed_tokens, tokenize_captions
from naaf_spec.search import Index, build_index, point
from naaf_spec.text.subwords import get_subword_strings
from naaf_spec.train import train
from tests.helpers import as_array, assert_close
from tests.photo_helpers import save_backbone, write_captioned_photos
from tests.run_helpers import read_log
from tests.tolerances import NETWORK

SHORT_TRAINING = {"epochs": 3, "batch_size": 8}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("siglip")
    backbone = save_backbone(tmp_path_factory.mktemp("backbone"), "siglip")
    photos, captions = write_captioned_photos(root, [f"{letter}.png" for letter in "abcdefghijkl"])
    extract_features([photos], root / "data", captions=[captions], backbone=backbone)
    settings = SHORT_TRAINING | {"width": 8}
    run = train(root / "data", root / "run", model="siglip-naaf", settings=settings).directory
    return SimpleNamespace(backbone=backbone, photos=photos, data=root / "data", run=run)


def compute_global_vectors(workspace, split):
    """Return the stored image vectors of `split`, and its caption vectors from transformers."""
    pretrained = transformers.AutoModel.from_pretrained(workspace.backbone).requires_grad_(False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=f"{workspace.backbone}/tokenizer.json", pad_token="</s>"
    )
    ids = tokenizer(split.captions, padding="max_length", max_length=8, return_tensors="pt")
    texts = pretrained.text_model(ids["input_ids"]).pooler_output
    return split.read_images(slice(None)).values[:, 0].double().numpy(), texts.double().numpy()


@pytest.mark.equation("O5")
def test_zero_shot_is_siglips_cosine(workspace, tmp_path, device):
    train(workspace.data, tmp_path, model="siglip", recipe="zero-shot", device=device)

    scores = evaluate(tmp_path, workspace.data, split="train", device=device).scores

    images, texts = compute_global_vectors(workspace, Dataset(workspace.data)["train"])
    weight = naaf_spec.load(tmp_path).config.own_weight
    assert_close("O5", scores, weight * matching.similarity(images, texts), NETWORK)


@pytest.mark.equation("O5")
def test_naafs_score_is_added_to_siglips(workspace, device):
    model, split = naaf_spec.load(workspace.run, device, hubs=0), Dataset(workspace.data)["train"]
    images = model.encode_images(split.read_images(slice(None)).values)
    captions = model.encode_captions(split.captions)
    changes = [as_array(side.change.weight) for side in (model.whole_image, model.text.whole)]
    vectors = compute_global_vectors(workspace, split)

    def compute_reference(i, c):
        u, v = as_array(captions.values[c, : captions.lengths[c]]), as_array(images.values[i])
        naaf = matching.score(u.astype(float), v.astype(float), model.inference_boundary)
        return add_global_score(
            naaf, vectors[0][i], vectors[1][c], changes, model.config.own_weight
        )

    assert all(change.any() for change in changes), "training must have moved the adapters"
    assert images.values.shape[1] == 49
    expected = [[compute_reference(i, c) for c in range(4)] for i in range(3)]
    assert_close("O5", model.score(images, captions)[:3, :4], expected, NETWORK)


def test_the_text_tower_takes_the_precision_of_the_features(workspace, tmp_path):
    data, embeddings = shutil.copytree(workspace.data, tmp_path / "data"), []
    for precision in "float32", "bfloat16":
        record = json.loads((data / "extraction.json").read_text())
        record["extractor"]["precision"] = precision
        (data / "extraction.json").write_text(json.dumps(record))
        run = train(data, tmp_path / precision, model="siglip", recipe="zero-shot")
        embeddings.append(as_array(run.load().encode_captions("view of a").values).ravel())

    assert not np.array_equal(*embeddings)
    assert matching.similarity(*(x[None] for x in embeddings)) > 0.999


def test_training_lowers_the_loss_and_saves_no_copy_of_the_tower(workspace, tmp_path):
    run = train(
        workspace.data, tmp_path, model="siglip", settings=SHORT_TRAINING | {"batch_size": 64}
    )

    assert read_log(tmp_path)[-1]["loss"] < read_log(tmp_path)[0]["loss"]
    assert run.load_best_checkpoint()[0].keys() == {
        "whole_image.change.weight",
        "whole_text.change.weight",
    }


@pytest.mark.equation("O5")
@pytest.mark.parametrize("name", ["siglip", "siglip-naaf"])
def test_the_loss_is_the_references_on_the_whole_score(workspace, tmp_path, name):
    settings = {"epochs": 0, "hubs": 0, "sample_negatives": False, "negatives": 2, "own_weight": 30}
    model = train(workspace.data, tmp_path, model=name, settings=settings).load("cpu")
    if name == "siglip-naaf":
        model.config = replace(model.config, propagation=False)  # As in training.
    split = Dataset(workspace.data)["train"]
    image_ids = split.image_of_caption[:10]
    images = model.embed_images(model.read_images(split, image_ids))
    captions = model.encode_captions(split.captions[:10])
    scores = as_array(model.score(images, captions)).astype(float)

    loss = model.loss(images, captions, torch.from_numpy(image_ids), 0.0)

    assert len(set(image_ids)) < len(image_ids)
    settings = {"margin": 0, "temperature": model.config.temperature, "count": 2}
    assert_close("O5", loss, soft_hinge_loss(scores, **settings, image_ids=image_ids), NETWORK)


def test_training_applies_dropout_to_token_vectors(workspace):
    model = naaf_spec.load(workspace.run)
    tokens = tokenize_captions(model, ["view of a"])

    clean, noisy = (embed_tokens(model.train(mode), tokens) for mode in (False, True))

    assert torch.equal(clean.pooled, noisy.pooled)
    assert not torch.equal(clean.values, noisy.values)


def test_a_run_that_starts_from_zero_shot_is_trained(workspace, tmp_path):
    train(workspace.data, tmp_path / "zero", model="siglip", recipe="zero-shot")

    run = train(workspace.data, tmp_path / "tuned", init=tmp_path / "zero")

    assert len(read_log(run.directory)) == 2


def test_init_from_a_gru_run_is_refused(workspace, refused, trained, tmp_path):
    options = "--model", "siglip-naaf", "--init", trained, "--out", tmp_path
    assert "cannot start from" in refused("train", workspace.data, *options)


def test_a_lone_word_boundary_is_not_shown_as_a_word():
    model = tokenizers.models.Unigram([("?", 0.0), ("▁", -1.0), ("a", -1.0), ("▁dog", -1.0)], 0)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()

    assert get_subword_strings(tokenizer, "a dog a") == ["<space>", "a", "dog", "<space>", "a"]


def test_search_explains_each_token_and_the_terms_add_up(workspace, tmp_path):
    build_index(workspace.photos, workspace.run, tmp_path)
    index, query = Index(tmp_path), point("view of a", {"view": (0, 0, 0.5, 0.5)})

    hit = index.search(query, 1)[0]
    explanation = index.explain(hit.file, query)

    assert [word.text for word in explanation.words] == ["view", "of", "a", "</s>"]
    assert (len(explanation.boxes), len(explanation.others)) == (49, 3)
    parts = np.mean([word.total for word in explanation.words]) + sum(explanation.others.values())
    assert_close("O5", np.float32([parts, explanation.score]), [hit.score] * 2, NETWORK)


def test_features_are_indexed_with_no_run_by_the_siglip_that_made_them(workspace, tmp_path, caplog):
    build_index(workspace.data, None, tmp_path, splits=["train"])

    split = Dataset(workspace.data)["train"]
    best = Index(tmp_path).search(split.captions[0], 1)[0]
    cosines = matching.similarity(*compute_global_vectors(workspace, split))[:, 0]
    assert (
        best.file == json.loads(split.get_path(SplitFile.FILE_NAMES).read_text())[cosines.argmax()]
    )
    Index(tmp_path).search("view " * 20)
    assert "first 7 tokens" in caplog.text


def test_other_features_are_refused(refused, data, tmp_path):
    assert "Pass --run" in refused("index", data, "--out", tmp_path)
    assert "--backbone google/siglip" in refused(
        "train", data, "--model", "siglip", "--out", tmp_path
    )


@pytest.mark.slow
def test_the_published_siglip_tells_colors_apart_untrained(tmp_path):
    (tmp_path / "photos").mkdir()
    for color in "red", "green", "blue":
        Image.new("RGB", (64, 48), color).save(tmp_path / "photos" / f"{color}.png")

    build_index(tmp_path / "photos", None, tmp_path / "index")

    index = Index(tmp_path / "index")
    for color in "red", "green", "blue":
        assert index.search(f"A plain {color} picture.", 1)[0].file == f"{color}.png"
