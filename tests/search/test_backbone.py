"""Indexes whose extractor is a tiny, untrained network."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from naaf_spec.errors import NaafError
from naaf_spec.search import Index, Matcher, build_index
from naaf_spec.train import train
from tests.helpers import assert_close
from tests.photo_helpers import save_backbone
from tests.search.fixtures import PHOTO_NAMES, SETTINGS, create_photo, edit_json
from tests.tolerances import ATTENTION


@pytest.fixture
def extractor():
    """Override the fixture that replaces `load_extractor`."""


@pytest.fixture
def dinov2(workspace, naaf, tmp_path):
    """A backbone, the features that it extracts from the workspace, and a run trained on them."""
    captions = tmp_path / "captions.txt"
    captions.write_text("".join(f"{name}#0\ta {name[:3]}\n" for name in PHOTO_NAMES))
    data, backbone = tmp_path / "data", tmp_path / "backbone"
    save_backbone(backbone, "dinov2")
    naaf("extract", workspace.photos, "--captions", captions, "--backbone", backbone, "--out", data)
    run = train(data, tmp_path / "run", settings=SETTINGS).directory
    return SimpleNamespace(backbone=backbone, data=data, run=run)


def perturb_weights(backbone):
    weights = safetensors.torch.load((path := backbone / "model.safetensors").read_bytes())
    generator = torch.Generator().manual_seed(0)
    noise = {name: torch.randn(x.shape, generator=generator) for name, x in weights.items()}
    safetensors.torch.save_file(
        {name: weights[name] + 0.01 * noise[name] for name in weights}, path
    )


def test_photos_are_encoded_as_in_extraction(dinov2, workspace, tmp_path):
    build_index(workspace.photos, dinov2.run, workspace.index)
    build_index(dinov2.data, dinov2.run, tmp_path / "features", splits=["train", "dev", "test"])
    expected = Index(tmp_path / "features").scores(["a red"])
    assert_close("N9", Index(workspace.index).scores(["a red"]), expected, ATTENTION)
    explanation = Matcher(dinov2.run).explain(workspace.photos / PHOTO_NAMES[0], "a red")
    assert_close("N9", np.float32([explanation.score]), expected[0], ATTENTION)


@pytest.mark.parametrize("recorded_in", ["run", "index", "neither"])
def test_rows_of_two_backbones_are_never_mixed(dinov2, workspace, tmp_path, recorded_in):
    """Runs and indexes of earlier releases record no weights."""
    if recorded_in != "run":
        with edit_json(dinov2.run / "run.json") as metadata:
            del metadata["extractor"]["weights"]
    build_index(workspace.photos, dinov2.run, workspace.index)
    if recorded_in == "neither":
        with edit_json(workspace.index / "index.json") as manifest:
            del manifest["extractor"]
    original_backbone = shutil.copytree(dinov2.backbone, tmp_path / "original")
    perturb_weights(dinov2.backbone)
    create_photo("pink", "pink").save(workspace.photos / "new.png")

    with pytest.raises(NaafError, match="weights"):
        build_index(workspace.photos, dinov2.run, workspace.index)
    assert Index(workspace.index).files == PHOTO_NAMES

    shutil.copytree(original_backbone, dinov2.backbone, dirs_exist_ok=True)
    assert build_index(workspace.photos, dinov2.run, workspace.index).encoded == 1
    assert json.loads((workspace.index / "index.json").read_text())["extractor"]["weights"]
