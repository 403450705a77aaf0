"""`siglip-words` with a tiny random tower, on synthetic regions that show known words."""

import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import expit

import naaf_spec
from naaf_reference import matching
from naaf_reference import word_boundaries as reference
from naaf_reference.arrays import l2_normalize
from naaf_spec.data.backbones import infer_extractor_settings
from naaf_spec.data.batch import Caption, Phrase
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.evaluate import evaluate
from naaf_spec.evaluate.word_location import compute_auc
from naaf_spec.models import word_boundaries
from naaf_spec.models.word_boundaries import BOUNDARIES_FILE, load_shipped_boundaries
from naaf_spec.runtime import files
from naaf_spec.text.isolated_words import PROMPT
from naaf_spec.text.siglip import FrozenSiglipTextTower
from naaf_spec.train import train
from tests.helpers import as_array, assert_close
from tests.photo_helpers import save_backbone
from tests.tolerances import ATTENTION, EXACT, NETWORK
from tests.word_helpers import write_random_boundaries

OBJECTS = "bcdefghijk"
"""The tower also reads "l", which no training caption has."""


def write_dataset(directory, extractor, image_counts):
    """Each image shows two of `OBJECTS` in its regions 0 and 2."""
    tower, rng = FrozenSiglipTextTower.from_extractor(extractor), np.random.default_rng(0)
    prompts = tower.encode_texts([PROMPT.format(word) for word in OBJECTS], torch.device("cpu"))
    vectors = l2_normalize(as_array(prompts))
    vectors = l2_normalize(vectors - vectors.mean(0))
    directory.mkdir()
    for split, count in image_counts.items():
        objects = np.array([rng.choice(len(OBJECTS), 2, replace=False) for _ in range(count)])
        features = 0.05 * rng.normal(size=(count, 4, vectors.shape[1]))
        features[:, [1, 3]] += vectors[objects]
        features[:, 0] += vectors[objects].sum(1)
        features[:, 2] += vectors[objects[:, 0]]
        np.save(directory / f"{split}_ims.npy", features.astype(np.float32))
        lines = (f"view {OBJECTS[first]} of {OBJECTS[second]} a\n" for first, second in objects)
        (directory / f"{split}_caps.txt").write_text("".join(lines))
    files.write_json(directory / "extraction.json", {"format": 1, "extractor": extractor})
    return directory


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("words")
    extractor = infer_extractor_settings(save_backbone(tmp_path_factory.mktemp("tower"), "siglip"))
    data = write_dataset(root / "data", extractor, {"train": 200, "dev": 10, "test": 40})
    run = train(data, root / "run", model="siglip-words", recipe="fit").directory
    return SimpleNamespace(extractor=extractor, data=data, run=run, test=Dataset(data)["test"])


def embed_test_images(model, workspace, count=40):
    return model.embed_images(model.read_images(workspace.test, slice(count)))


def test_fitted_boundaries_locate_a_false_word_on_new_images(workspace, device):
    model, captions = naaf_spec.load(workspace.run, device), workspace.test.captions
    false_words = [
        next(word for word in OBJECTS[index % 8 :] if word not in text.split())
        for index, text in enumerate(captions)
    ]
    swapped = [f"view {word}{text[6:]}" for word, text in zip(false_words, captions, strict=True)]

    true, false = (
        model.assess_pairs(embed_test_images(model, workspace), x) for x in (captions, swapped)
    )

    assert np.mean([np.argmax([w.log_odds for w in x.words]) == 1 for x in false]) > 0.9
    assert compute_auc([x.log_odds for x in false], [x.log_odds for x in true]) > 0.9
    probabilities = [expit([x.log_odds for x in side]).mean() for side in (true, false)]
    assert probabilities[0] < 0.3 < 0.7 < probabilities[1]
    assert {x.words[3].region for x in true} == {2}


def test_words_of_every_caption_are_neutral_and_unreadable_ones_are_unknown(workspace):
    model, text = naaf_spec.load(workspace.run), "View b, of zebra."

    info = model.inspect_text(text)
    [assessment] = model.assess_pairs(embed_test_images(model, workspace, 1), [text])

    assert info.tokens == ["View", "b", "of", "zebra"]
    assert (info.unknown_words, info.neutral_words) == (["zebra"], ["View", "of", "zebra"])
    assert [text[word.start : word.end] for word in assessment.words] == info.tokens
    assert [word.log_odds is None for word in assessment.words] == [False, False, False, True]


@pytest.mark.parametrize("text", ["", "?!", "zebra"])
def test_a_text_without_a_readable_word_has_the_prior_odds_and_a_finite_score(workspace, text):
    model = naaf_spec.load(workspace.run, mismatch_rate=0.2)
    images = embed_test_images(model, workspace, 1)

    assert model.assess_pairs(images, [text])[0].log_odds == pytest.approx(math.log(0.25))
    assert model.score(images, model.encode_captions([text])).isfinite().all()


@pytest.mark.equation("O10", "O11")
def test_score_and_odds_are_those_of_the_reference(workspace, tmp_path, device):
    run = shutil.copytree(workspace.run, tmp_path / "run")
    write_random_boundaries(run / BOUNDARIES_FILE, workspace.extractor, 16, ["c"], ["view"])
    model, text = naaf_spec.load(run, device, mismatch_rate=0.1), "view c l"
    fitted, images = model.text.boundaries, embed_test_images(model, workspace, 1)

    def project(x, kind):
        centered = l2_normalize(x) - as_array(fitted.centers[word_boundaries.CENTERS.index(kind)])
        return l2_normalize(centered @ as_array(fitted.projection).T)

    features = as_array(workspace.test.read_images(slice(1)).values[0])
    q, unseen = as_array(model.text.tower.encode_texts([text, PROMPT.format("l")], device))
    rows = [fitted.row_of_word[word] for word in ("view", "c")]
    u = np.array([*l2_normalize(as_array(fitted.codes[rows].double())), project(unseen, "word")])
    predicted = fitted.predict_gaussians(torch.tensor(u[2:], dtype=torch.float32, device=device))
    gaussians = as_array(torch.cat([fitted.gaussians[rows], torch.stack(predicted, 1)]))
    v, (p, q) = project(features[1:], "region"), l2_normalize(np.array([features[0], q]))
    folded_u = [reference.fold_boundary(x, v[0], *g)[0] for x, g in zip(u, gaussians, strict=True)]
    folded_v = [reference.fold_boundary(u[0], x, *gaussians[0])[1] for x in v]
    naaf = matching.score(np.array(folded_u), np.array(folded_v), 0.0, model.config)
    evidence = np.array(
        list(map(reference.word_evidence, (u @ v.T).max(1), *gaussians.T, strict=True))
    )
    weights = as_array(fitted.odds_weights), *as_array(fitted.pooled_weights)
    projected = project(p, "image"), project(q, "caption")
    words, caption = reference.mismatch_log_odds(
        u, evidence, gaussians[:, 2], (p, q), projected, weights
    )

    score = model.score(images, model.encode_captions([text]))
    [assessment] = model.assess_pairs(images, [text])

    assert_close("O10", score[0, 0], naaf + model.config.own_weight * p @ q, ATTENTION)
    actual = torch.tensor([assessment.log_odds, *(word.log_odds for word in assessment.words)])
    assert_close("O11", actual, np.array([caption, *words]) + math.log(1 / 9), NETWORK)


def test_a_word_does_not_depend_on_its_sentence_and_words_past_the_towers_length_count(workspace):
    model = naaf_spec.load(workspace.run)

    captions = model.encode_captions(["b", "view of c l " * 5 + "b"])

    assert captions.lengths.tolist() == [1, 21]
    assert_close("word vector", captions.values[1, 20], captions.values[0, 0], EXACT)


def test_a_box_stays_with_its_word_after_a_word_of_several_tokens(workspace):
    box = 0.0, 0.0, 0.5, 0.25

    captions = naaf_spec.load(workspace.run).encode_captions(
        [Caption("l b c", (Phrase(2, 3, box),))]
    )

    assert captions.boxes[0, 1].tolist() == list(box)
    assert captions.boxes[0, [0, 2]].isnan().all()


def test_zero_shot_stores_the_shipped_numbers_in_its_run(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(word_boundaries, "SHIPPED_PATH", workspace.run / BOUNDARIES_FILE)
    train(workspace.data, tmp_path, model="siglip-words")
    monkeypatch.undo()

    actual, expected = (evaluate(run, workspace.data).scores for run in (tmp_path, workspace.run))

    assert_close("scores", actual, expected, EXACT)


def test_a_zero_shot_run_is_stale_after_the_shipped_numbers_change(
    workspace, tmp_path, monkeypatch
):
    boundaries = word_boundaries.WordBoundaries.load(workspace.run / BOUNDARIES_FILE)
    boundaries.save(shipped_path := tmp_path / BOUNDARIES_FILE)
    monkeypatch.setattr(word_boundaries, "SHIPPED_PATH", shipped_path)
    for _ in range(2):
        train(workspace.data, tmp_path / "run", model="siglip-words")
    boundaries.odds_weights += 1
    boundaries.save(shipped_path)

    with pytest.raises(NaafError, match=f"holds a run with .*{BOUNDARIES_FILE}"):
        train(workspace.data, tmp_path / "run", model="siglip-words")


def test_a_fit_on_the_cpu_does_not_use_an_available_gpu(workspace, tmp_path, monkeypatch):
    device_types, run_network = set(), FrozenSiglipTextTower._run_network

    def record_device(tower, texts, device):
        device_types.add(device.type)
        return run_network(tower, texts, torch.device("cpu"))

    monkeypatch.setattr(FrozenSiglipTextTower, "_run_network", record_device)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)

    train(workspace.data, tmp_path, model="siglip-words", recipe="fit", device="cpu")

    assert device_types == {"cpu"}


def test_scoring_and_then_assessing_encodes_each_text_once(workspace, monkeypatch):
    model, texts = naaf_spec.load(workspace.run), ["view b of c", "view d of c"]
    encoded_texts, run_network = [], FrozenSiglipTextTower._run_network

    def record_texts(tower, token_ids, device):
        encoded_texts.extend(token_ids)
        return run_network(tower, token_ids, device)

    monkeypatch.setattr(FrozenSiglipTextTower, "_run_network", record_texts)

    model.encode_captions(texts)
    model.assess_pairs(embed_test_images(model, workspace, 4), texts * 2)

    assert len(encoded_texts) == len(texts)


def test_shipped_numbers_are_refused_for_another_backbone(workspace, tmp_path):
    with pytest.raises(NaafError, match="--recipe fit"):
        train(workspace.data, tmp_path, model="siglip-words")


def test_a_fitted_run_refuses_its_training_images_as_a_test(workspace, tmp_path):
    data = shutil.copytree(workspace.data, tmp_path / "data")
    for name in "ims.npy", "caps.txt":
        shutil.copy(data / f"train_{name}", data / f"test_{name}")

    with pytest.raises(NaafError, match="train"):
        evaluate(workspace.run, data)


def test_too_few_images_are_refused(workspace, tmp_path):
    data = write_dataset(tmp_path / "data", workspace.extractor, {"train": 49, "dev": 5})

    with pytest.raises(NaafError, match="needs 50 training images, not 49"):
        train(data, tmp_path / "run", model="siglip-words", recipe="fit")


@pytest.mark.parametrize("setting", [{"epochs": 1}, {"lr": 0.1}, {"width": 8}])
def test_settings_of_gradient_training_are_refused(workspace, tmp_path, setting):
    with pytest.raises(NaafError, match=next(iter(setting))):
        train(workspace.data, tmp_path, model="siglip-words", recipe="fit", settings=setting)


def test_a_truncated_file_is_named(workspace, tmp_path):
    path = shutil.copytree(workspace.run, tmp_path / "run") / BOUNDARIES_FILE
    path.write_bytes(path.read_bytes()[:-9])

    with pytest.raises(NaafError, match=f"{BOUNDARIES_FILE} is truncated or damaged"):
        naaf_spec.load(path.parent)


def test_shipped_numbers_are_small_and_separate_only_visible_words():
    shipped = load_shipped_boundaries()
    separations = {word: shipped.gaussians[row, 2] for word, row in shipped.row_of_word.items()}

    assert word_boundaries.SHIPPED_PATH.stat().st_size < 2_000_000
    assert max(separations[word] for word in ("a", "the", "of", "is", "near")) < 1
    assert min(separations[word] for word in ("dog", "pizza", "woman", "umbrella")) > 2
    assert shipped.fits_extractor(shipped.extractor | {"precision": "float32"})
    assert not shipped.fits_extractor(shipped.extractor | {"weights": "other"})
