"""A stand-in for the default model: a tiny random SigLIP, and synthetic word boundaries."""

import pytest
import torch

from naaf_spec.data.backbones import infer_extractor_settings
from naaf_spec.models import word_boundaries
from naaf_spec.search import Index, build_index, zero_shot
from tests.photo_helpers import save_backbone

GAUSSIANS = {"dog": (-2, 1, 2), "ball": (-2, 1, 2), "cat": (0, 1, 2), "and": (1, 1, 0.1)}
"""μ, σ and d. Every photo matches "dog" and "ball", none matches "cat", and "and" is neutral."""


@pytest.fixture(scope="session")
def boundaries_path(tmp_path_factory):
    """The file of the boundaries, which names the backbone's directory."""
    backbone = save_backbone(tmp_path_factory.mktemp("siglip"), "siglip")
    generator = torch.Generator().manual_seed(0)
    tensors = {
        "projection": torch.eye(16),
        "centers": torch.zeros(4, 16),
        "codes": torch.randint(-127, 128, (len(GAUSSIANS), 16), generator=generator).char(),
        "gaussians": torch.tensor(list(GAUSSIANS.values())),
        "region_covariance": torch.eye(16),
        "gaussian_regression": torch.zeros(18, 3),
        "odds_weights": torch.tensor([1.0, 0, 0, 0, 0, -2]),
        "pooled_weights": torch.zeros(2, 16),
    }
    path = tmp_path_factory.mktemp("boundaries") / word_boundaries.BOUNDARIES_FILE
    extractor = infer_extractor_settings(backbone, "int16")
    word_boundaries.WordBoundaries(list(GAUSSIANS), extractor, tensors).save(path)
    return path


@pytest.fixture
def extractor(boundaries_path, monkeypatch):
    """Install the stand-in, in place of the fixture that replaces `load_extractor`."""
    monkeypatch.setattr(word_boundaries, "SHIPPED_PATH", boundaries_path)


def build_earlier_default_index(photos, index):
    """Index as release 0.1.0 did without a run: with the model `siglip` and other preprocessing."""
    boundaries = word_boundaries.load_shipped_boundaries()
    boundaries.extractor |= {"precision": "float32", "resample": "box"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zero_shot, "load_shipped_boundaries", lambda: boundaries)
        build_index(photos, None, index)
    assert Index(index).model.config.model == "siglip"
