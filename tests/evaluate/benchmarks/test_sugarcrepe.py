"""SugarCrepe's arithmetic with a model of known scores, and the command with a tiny backbone."""

import json
import re

import numpy as np
import pytest
import torch

from naaf_spec.cli import main
from naaf_spec.data.batch import Batch, Tokens
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.evaluate.benchmarks import photos
from naaf_spec.evaluate.benchmarks.sugarcrepe import PARTS, SugarCrepe
from naaf_spec.models.assessment import CaptionAssessment, WordAssessment
from naaf_spec.runs.run import Run
from tests import coco_helpers
from tests.coco_helpers import write_sugarcrepe_part
from tests.photo_helpers import save_backbone

WORDS = ["a", "dog", "cat", "bus", "car"]
EVIDENCE = torch.tensor([[0.0, 4, 1, 0, 0], [0, 3, 2, 0, 0], [0, 0, 0, 1, 1], [0, 0, 1, 5, 0]])
"""The score of each word with the photos 1 to 4. The unrelated photo of k is k ± 2."""


class KnownModel:
    """A caption scores the sum of its words' evidence, and a noun's log-odds is its negation."""

    device = torch.device("cpu")

    def __init__(self, can_assess):
        self.can_assess, self.embedded_count = can_assess, 0

    def tokenize_caption(self, caption):
        return Tokens([WORDS.index(word) for word in caption.text.lower().split()])

    def read_images(self, split, index):
        return Batch.from_vectors(EVIDENCE[index])

    def embed_images(self, images):
        return images

    def embed_captions(self, captions):
        self.embedded_count += len(captions)
        return captions

    def score(self, images, captions):
        return images.values[:, 0][:, captions.values].sum(-1)

    def assess_pairs(self, images, texts):
        assessments = []
        for evidence, text in zip(images.values[:, 0].tolist(), texts, strict=True):
            words = [
                WordAssessment(*x.span(), -evidence[WORDS.index(x[0])], 0)
                for x in re.finditer(r"\w\w+", text)
            ]
            assessments.append(CaptionAssessment(max(x.log_odds for x in words), words))
        return assessments


class FourImages:
    image_count = 4


@pytest.fixture
def benchmark(tmp_path):
    for part in PARTS:
        write_sugarcrepe_part(tmp_path / f"data/{part}.json", [(1, "a dog", "a dog cat")])
    pairs = [(1, "dog cat", "dog bus"), (2, "a cat", "a dog"), (3, "bus car", "bus dog")]
    write_sugarcrepe_part(tmp_path / "data/replace_obj.json", [*pairs, (4, "a bus", "cat car")])
    write_sugarcrepe_part(tmp_path / "data/swap_obj.json", [(3, "a bus", "a car")])
    return SugarCrepe(tmp_path)


def test_accuracies_and_controls_of_the_score(benchmark):
    report = benchmark.evaluate_model(model := KnownModel(can_assess=False), FourImages)
    own, unrelated = report["metrics"]["score"].values()

    # replace_obj has 5 > 4, 2 < 3, 2 > 1 and 5 > 1. swap_obj ties, and an added word never lowers.
    assert own == dict.fromkeys(PARTS, 0) | {"replace_obj": 75, "mean": pytest.approx(75 / 7)}
    # With unrelated photos it has 0 < 1, 1 > 0, 0 < 4 and 0 < 2.
    assert unrelated["replace_obj"] == 25
    assert (report["pairs"], report["one_word_pairs"], model.embedded_count) == (10, 3, 10)
    # The true scores 5, 2, 2 beat the false 4, 3, 1 in five combinations of nine.
    assert report["metrics"]["one_word"]["own"] == {"auc": pytest.approx(5 / 9)}
    assert "log_odds" not in report["metrics"]


def test_a_model_that_assesses_is_also_judged_by_its_log_odds(benchmark):
    metrics = benchmark.evaluate_model(KnownModel(can_assess=True), FourImages)["metrics"]

    assert (metrics["score"]["own"]["add_obj"], metrics["log_odds"]["own"]["add_obj"]) == (0, 100)
    assert metrics["log_odds"]["unrelated"]["add_obj"] == 0
    # The false log-odds are 0, -3, 0, and the true ones -1, -2, -1.
    expected = {"auc": 6 / 9, "located": 100, "chance": 100 * (1 / 2 + 1 + 1 / 2) / 3}
    assert metrics["one_word"]["own"] == pytest.approx(expected)
    assert metrics["one_word"]["unrelated"]["located"] == pytest.approx(100 / 3)


def test_captions_with_equal_tokens_tie_despite_rounding(tmp_path):
    class NoisyModel(KnownModel):
        def score(self, images, captions):
            return super().score(images, captions) - 1e-6 * torch.arange(len(captions))

    pairs = [(coco_id, "a dog", "A dog") for coco_id in range(1, 5)]
    benchmark = SugarCrepe(write_sugarcrepe_part(tmp_path / "mine.json", pairs))

    metrics = benchmark.evaluate_model(NoisyModel(can_assess=False), FourImages)["metrics"]
    assert metrics["score"]["own"] == {"mine": 0, "mean": 0}


def test_a_missing_part_or_a_foreign_file_is_refused(benchmark, tmp_path):
    (tmp_path / "data/add_att.json").write_text('{"0": {"filename": "dog.jpg"}}')
    with pytest.raises(NaafError, match=r"add_att\.json is not a file of SugarCrepe: 0\.caption"):
        SugarCrepe(tmp_path)
    (tmp_path / "data/add_att.json").unlink()
    with pytest.raises(NaafError, match=r"lacks add_att\.json\. See data/ in https:"):
        SugarCrepe(tmp_path)


def test_photos_give_the_results_of_their_features_and_are_extracted_once(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NAAF_CACHE", "cache")
    coco_helpers.write_copy_2014(tmp_path / "coco")
    coco_helpers.write_karpathy_file(tmp_path / "coco/dataset_coco.json")
    coco_helpers.write_eccv_caption(tmp_path / "eccv")
    coco_helpers.write_sugarcrepe(tmp_path / "sugarcrepe", coco_helpers.TEST_IDS)
    (tmp_path / "backbone").mkdir()
    save_backbone(tmp_path / "backbone", "dinov2")

    def run_command(command, status=0):
        capsys.readouterr()
        assert main(command.split()) == status
        return capsys.readouterr()[status]

    run_command("coco coco --karpathy coco/dataset_coco.json --backbone backbone --out data")
    settings = "--set width=8 --set embedding_width=4 --set epochs=1 --set min_count=1"
    run_command(f"train data --out run --recipe best {settings}")
    sugarcrepe = "benchmark sugarcrepe run --annotations sugarcrepe --photos"
    expected = json.loads(run_command(f"{sugarcrepe} data --json"))
    assert json.loads(run_command(f"{sugarcrepe} coco --json")) == expected
    assert json.loads(run_command(f"{sugarcrepe} coco --json --set hubs=0")) == expected

    monkeypatch.setattr(photos, "load_extractor", None)
    split = photos.load_photos(Run("run"), tmp_path / "coco", coco_helpers.TEST_IDS, "", None)
    stored = Dataset("data")["test"]
    np.testing.assert_allclose(split.boxes, stored.boxes, atol=1e-6)
    np.testing.assert_allclose(
        split.read_features(slice(9)), stored.read_features(slice(9)), atol=1e-5
    )
    output = run_command("benchmark eccv-caption run --annotations eccv --photos coco")
    assert output.startswith("ECCV Caption: 10 photos and 50 captions\n")
    assert "unrelated photo" in run_command(f"{sugarcrepe} coco")

    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    coco_helpers.write_sugarcrepe(tmp_path / "sugarcrepe", [10, 40, 41])
    assert "2 of the 3 images" in run_command(f"{sugarcrepe} coco", 1)
    assert "has more than 2 of the 3 photos" in run_command(f"{sugarcrepe} data", 1)
    coco_helpers.write_sugarcrepe(tmp_path / "sugarcrepe", [10, 99])
    assert "lacks 1 of the 2 photos of sugarcrepe" in run_command(f"{sugarcrepe} coco", 1)
