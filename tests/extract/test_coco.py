"""Karpathy's splits of a synthetic copy of COCO."""

import pytest

from naaf_spec.cli import main
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.extract import coco
from tests import coco_helpers
from tests.coco_helpers import TEST_IDS, get_caption
from tests.photo_helpers import read_photo_names_by_split, save_backbone


@pytest.fixture
def karpathy_file(tmp_path):
    return coco_helpers.write_karpathy_file(tmp_path / "dataset_coco.json")


@pytest.fixture
def copy(tmp_path):
    return coco_helpers.write_copy_2014(tmp_path / "coco")


def select_ids(*arguments):
    splits = coco.select_coco_splits(*arguments)
    return {split: [photo.id for photo in photos] for split, photos in splits.items()}


def test_a_whole_copy_trains_on_train_and_restval(copy, karpathy_file):
    assert select_ids(copy, karpathy_file) == {
        "train": [30, 31, 32, *range(40, 46)],
        "dev": [20, 21, 22],
        "test": TEST_IDS,
    }


def test_a_benchmarks_photos_leave_train_and_dev_but_not_test(copy, karpathy_file, tmp_path):
    sugarcrepe = coco_helpers.write_sugarcrepe(tmp_path / "sugarcrepe", [10, 22, 31])
    expected = {"train": [30, 32, *range(40, 46)], "dev": [20, 21], "test": TEST_IDS}

    assert select_ids(copy, karpathy_file, [sugarcrepe]) == expected
    assert select_ids(copy, karpathy_file, [sugarcrepe / "add_att.json"]) == expected
    (tmp_path / "empty").mkdir()
    with pytest.raises(NaafError, match="names no COCO photo"):
        select_ids(copy, karpathy_file, [tmp_path / "empty"])


def test_photos_of_2017_outside_karpathys_file_take_cocos_captions(tmp_path):
    karpathy_file = coco_helpers.write_karpathy_file(tmp_path / "test.json", {"test": [11, 10]})
    for coco_id in 10, 11, *range(50, 56):
        coco_helpers.write_photo(tmp_path / f"coco/val2017/{coco_id:012}.jpg", coco_id)
    coco_helpers.write_photo(tmp_path / "coco/val2014/COCO_val2014_000000000010.jpg", 10)
    captions_path = tmp_path / "coco/annotations/captions_val2017.json"
    coco_helpers.write_coco_captions(captions_path, [10, *range(50, 55)])

    assert select_ids(tmp_path / "coco", karpathy_file) == {
        "train": [51, 52, 53, 54],
        "dev": [50],
        "test": [11, 10],
    }
    (photo,) = coco.select_coco_splits(tmp_path / "coco", karpathy_file)["dev"]
    assert photo == (50, "val2017/000000000050.jpg", [get_caption(50, n) for n in range(5)])


def test_a_missing_test_photo_or_another_json_file_is_refused(copy, karpathy_file, tmp_path):
    (copy / "val2014/COCO_val2014_000000000017.jpg").unlink()

    with pytest.raises(NaafError, match=r"lacks 1 of the 10 test photos, such as .*0017\.jpg"):
        select_ids(copy, karpathy_file)
    with pytest.raises(NaafError, match="is not Karpathy's"):
        select_ids(copy, coco_helpers.write_coco_captions(tmp_path / "other.json", [10]))


def test_the_test_split_has_five_captions_for_each_photo_in_the_order_of_the_folds(
    copy, karpathy_file, tmp_path, capsys
):
    (tmp_path / "backbone").mkdir()
    arguments = [copy, "--karpathy", karpathy_file, "--out", tmp_path / "data"]
    arguments = [
        "coco",
        *map(str, arguments),
        "--backbone",
        save_backbone(tmp_path / "backbone", "dinov2"),
    ]
    assert main(arguments) == 0

    names = read_photo_names_by_split(tmp_path / "data")["test"]
    assert list(map(coco.parse_coco_id, names)) == TEST_IDS
    expected = [get_caption(coco_id, n) for coco_id in TEST_IDS for n in range(5)]
    assert Dataset(tmp_path / "data")["test"].captions == expected

    # An unreadable test photo would shift the folds, and shrink the gallery.
    (copy / names[0]).write_bytes(b"not a photo")
    capsys.readouterr()
    assert main([*arguments, "--replace-stale"]) == 1
    assert "1 of the 10 test photos" in capsys.readouterr().err


def test_caption_ids_are_found_in_either_kind_of_file(karpathy_file, tmp_path):
    coco_helpers.write_coco_captions(tmp_path / "annotations/captions_val2014.json", [10, 50])

    assert coco.read_caption_texts(karpathy_file, [115, 100]) == [
        get_caption(11, 5),
        get_caption(10, 0),
    ]
    assert coco.read_caption_texts(tmp_path, [501, 110]) == [get_caption(50, 1), get_caption(11, 0)]
    with pytest.raises(NaafError, match="lacks the text of 1 of 2 captions"):
        coco.read_caption_texts(tmp_path / "annotations", [501, 110])
