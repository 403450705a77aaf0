"""An index that is built without a run."""

import json

import pytest

from naaf_spec.data.backbones import infer_extractor_settings
from naaf_spec.errors import NaafError
from naaf_spec.models import word_boundaries
from naaf_spec.search import Index, build_index, draw, point
from tests.photo_helpers import save_backbone
from tests.search.default_model import boundaries_path, build_earlier_default_index, extractor
from tests.search.fixtures import LEFT, RIGHT, create_photo

__all__ = ["boundaries_path", "extractor"]


def test_default_index_explains_and_points(workspace, tmp_path):
    build_index(workspace.photos, None, workspace.index)
    index = Index(workspace.index)

    explanation = index.explain("red-blue.png", "dog and cat zebra")

    assert [(word.status, word.against) for word in explanation.words] == [
        ("matched", False),
        ("neutral", False),
        ("mismatched", True),
        ("unknown", False),
    ]
    assert explanation.words[1].negative < 0
    draw(explanation, tmp_path / "figure.svg")
    assert "and (neutral)" in (tmp_path / "figure.svg").read_text()
    left, right = (
        index.explain("red-blue.png", point("dog", {"dog": box})).score for box in (LEFT, RIGHT)
    )
    assert left != right
    manifest = json.loads((workspace.index / "index.json").read_text())
    assert manifest["extractor"]["precision"] == "int16"
    assert build_index(workspace.photos, None, workspace.index).encoded == 0


def test_earlier_default_index_is_updated_with_its_own_model(
    workspace, tmp_path, naaf, refused, caplog
):
    build_earlier_default_index(workspace.photos, workspace.index)
    create_photo("pink", "pink").save(workspace.photos / "new.png")
    build_earlier_default_index(workspace.photos, tmp_path / "expected")

    naaf("index", workspace.photos, "--out", workspace.index)

    assert "1 added, 0 changed, 0 removed; 1 encoded" in caplog.text
    actual, expected = (Index(x).scores(["view"]) for x in (workspace.index, tmp_path / "expected"))
    assert actual.numpy() == pytest.approx(expected.numpy(), abs=1e-5)
    remedy = "naaf index PHOTOS --out NEW_INDEX"
    assert remedy in refused("explain", workspace.index, "new.png", "view")
    assert remedy in refused("search", workspace.index, "view", "--box", "view=0,0,1,1")


def test_index_is_stale_once_the_default_has_other_weights(workspace, tmp_path, monkeypatch):
    build_index(workspace.photos, None, workspace.index)
    (backbone := tmp_path / "backbone").mkdir()
    boundaries = word_boundaries.load_shipped_boundaries()
    boundaries.extractor = infer_extractor_settings(save_backbone(backbone, "siglip", seed=1))
    boundaries.save(path := tmp_path / "boundaries.safetensors")
    monkeypatch.setattr(word_boundaries, "SHIPPED_PATH", path)

    with pytest.raises(NaafError, match=r"weights.*--replace-stale"):
        build_index(workspace.photos, None, workspace.index)
    assert build_index(workspace.photos, None, workspace.index, replace_stale=True).encoded == 20
