"""Finding a user's copy of the raw files."""

from pathlib import Path

import pytest

from naaf_spec.pipeline.links import MAX_WATCHED_DIRECTORIES
from naaf_spec.pipeline.sources import SOURCES

FLICKR8K_TEXT_FILES = [item.name for item in SOURCES["flickr8k"][1:]]
FLICKR30K_FILES = [item.name for item in SOURCES["flickr30k"]]


def write_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{directory.name}/{name}")
    return str(directory)


def read_linked_files(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_symlink()]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def list_watched_directories():
    return [
        path.resolve() for path in sorted(Path("data/toy.watched").iterdir()) if path.is_symlink()
    ]


def test_missing_files_are_named_with_size_and_origin_and_nothing_is_written(project, capsys):
    assert project.run_stage("fetch", "coco") == 1

    message = capsys.readouterr().err
    assert "train_ims.npy (about 33.4GB): data/data/coco_precomp/train_ims.npy in" in message
    assert "testall_ims.npy (about 7.37GB)" in message
    assert "kaggle.com/datasets/kuanghueilee/scan-features" in message
    assert "glove.840B.300d.zip (about 2.20GB)" in message
    assert "In params.yaml, set copies.coco" in message
    assert "`download: true`" in message
    assert not Path("data").exists()


def test_flickr8k_is_never_offered_as_a_download(project, capsys):
    project.set_params({"download": True})

    assert project.run_stage("fetch", "flickr8k") == 1
    assert "download" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("photo_directory", "text_prefix"),
    [
        ("images", ""),
        ("Images", "text/"),
        ("Flickr8k_Dataset/Flicker8k_Dataset", "Flickr8k_text/"),
        ("images/images", ""),
    ],
)
def test_flickr8k_is_found_in_each_common_layout(project, tmp_path, photo_directory, text_prefix):
    names = [f"{photo_directory}/{name}" for name in ("a.jpg", ".DS_Store")]
    names += [f"__MACOSX/{photo_directory}/a.jpg", *(text_prefix + x for x in FLICKR8K_TEXT_FILES)]
    project.set_params({"copies.flickr8k": write_files(tmp_path / "my photos", names)})

    assert project.run_stage("fetch", "flickr8k") == 0
    linked_files = read_linked_files("data/flickr8k/raw/flickr8k")
    assert linked_files.keys() == {"images/a.jpg", *FLICKR8K_TEXT_FILES}


def test_another_copy_replaces_the_links_and_an_incomplete_one_does_not(project, tmp_path, capsys):
    for name in "ab":
        copy = write_files(tmp_path / name, [f"images/{name}.jpg", *FLICKR8K_TEXT_FILES])
        project.set_params({"copies.flickr8k": copy})
        assert project.run_stage("fetch", "flickr8k") == 0
    expected = {name: f"b/{name}" for name in ["images/b.jpg", *FLICKR8K_TEXT_FILES]}
    assert read_linked_files("data/flickr8k/raw/flickr8k") == expected
    assert (tmp_path / "a/images/a.jpg").exists()

    copy = write_files(tmp_path / "c", ["images/c.jpg", *FLICKR8K_TEXT_FILES[1:]])
    project.set_params({"copies.flickr8k": copy})
    assert project.run_stage("fetch", "flickr8k") == 1
    assert "Flickr8k.token.txt" in capsys.readouterr().err
    assert read_linked_files("data/flickr8k/raw/flickr8k") == expected


def test_real_files_in_the_raw_directory_are_used_and_never_replaced(project, tmp_path, capsys):
    names = ["images/a.jpg", *FLICKR8K_TEXT_FILES]
    write_files(Path("data/flickr8k/raw/flickr8k"), names)
    assert project.run_stage("fetch", "flickr8k") == 0

    project.set_params({"copies.flickr8k": write_files(tmp_path / "b", names)})
    assert project.run_stage("fetch", "flickr8k") == 1
    assert "in the way" in capsys.readouterr().err
    assert Path("data/flickr8k/raw/flickr8k/images/a.jpg").read_text() == "flickr8k/images/a.jpg"


def test_the_features_of_another_dataset_are_ignored(project, tmp_path, capsys):
    scan = tmp_path / "scan"
    write_files(scan / "data/data/coco_precomp", FLICKR30K_FILES)
    glove = write_files(tmp_path / "glove", ["glove.840B.300d.txt"])
    project.set_params({"copies.flickr30k": str(scan), "copies.glove": glove})
    assert project.run_stage("fetch", "flickr30k") == 1
    assert "f30k_precomp/train_ims.npy" in capsys.readouterr().err

    write_files(scan / "data/data/f30k_precomp", FLICKR30K_FILES)
    assert project.run_stage("fetch", "flickr30k") == 0
    expected = {name: f"f30k_precomp/{name}" for name in FLICKR30K_FILES}
    assert read_linked_files("data/flickr30k/raw/flickr30k") == expected


def test_two_candidates_are_refused(project, tmp_path, capsys):
    for name in ("one", "two"):
        write_files(tmp_path / "both" / name, FLICKR30K_FILES)
    project.set_params({"copies.flickr30k": str(tmp_path / "both")})

    assert project.run_stage("fetch", "flickr30k") == 1
    assert "one/train_ims.npy and" in capsys.readouterr().err


def test_a_copy_that_does_not_exist_is_named(project, capsys):
    project.set_params({"copies.flickr8k": "nowhere"})

    assert project.run_stage("fetch", "flickr8k") == 1
    assert "copies.flickr8k is nowhere, which does not exist" in capsys.readouterr().err


def test_an_input_that_only_params_declares_is_linked_and_watched(project, tmp_path, capsys):
    project.set_params({"datasets.toy.inputs": ["birds"]})
    assert project.run_stage("fetch", "toy") == 1
    assert "Set copies.birds in params.yaml" in capsys.readouterr().err

    for name in "ab":
        project.set_params({"copies.birds": write_files(tmp_path / name, ["captions.csv"])})
        assert project.run_stage("fetch", "toy") == 0
    assert Path("data/toy/raw/birds/captions.csv").read_text() == "b/captions.csv"
    assert list_watched_directories() == [tmp_path / "b"]

    project.set_params({"datasets.toy.inputs": []})
    assert project.run_stage("fetch", "toy") == 0
    assert list_watched_directories() == []
    assert (tmp_path / "a/captions.csv").exists()
    assert (tmp_path / "b/captions.csv").exists()


def test_paths_in_a_features_command_are_watched(project, tmp_path):
    root = write_files(tmp_path / "birds", ["photos/a.jpg", "captions.csv", "test.txt"])
    command = f"extract {root}/photos --captions {root}/captions.csv --split test={root}/test.txt"
    project.set_params({"datasets.toy.features.main.command": command + " --out {out}"})

    assert project.run_stage("fetch", "toy") == 0
    assert list_watched_directories() == [tmp_path / "birds/photos"]
    assert {*read_linked_files("data/toy").values()} == {"birds/captions.csv", "birds/test.txt"}


def test_directories_that_dvc_cannot_watch_are_refused(project, tmp_path, capsys):
    names = [f"input-{index}" for index in range(MAX_WATCHED_DIRECTORIES + 1)]
    copies = {name: write_files(tmp_path / name, ["a.txt"]) for name in names}
    project.set_params({"copies": copies, "datasets.toy.inputs": names})
    assert project.run_stage("fetch", "toy") == 1
    assert "reads 5 separate directories" in capsys.readouterr().err

    project.set_params({"copies.input-0": str(tmp_path)})
    assert project.run_stage("fetch", "toy") == 1
    assert "contains this clone" in capsys.readouterr().err


@pytest.fixture
def regions_copy(project, tmp_path):
    """The user's empty copy of `flickr30k_regions`, beside complete narratives."""
    names = [item.name for item in SOURCES["flickr30k_narratives"]]
    (copy := tmp_path / "regions").mkdir()
    copies = {"flickr30k_narratives": write_files(tmp_path / "narratives", names)}
    project.set_params({"copies": copies | {"flickr30k_regions": str(copy)}})
    return copy


@pytest.mark.parametrize("subdirectory", [".", "a", "a/b/c/d", "data/data/f30k_precomp"])
def test_region_features_are_found_as_deep_as_other_files(project, regions_copy, subdirectory):
    names = ["train_ims.npy", "id_mapping.json"]
    write_files(regions_copy / subdirectory, names)
    if subdirectory != ".":
        other_names = ["coco_precomp/train_ims.npy", "__MACOSX/a/train_ims.npy", "._dev_ims.npy"]
        write_files(regions_copy, other_names)

    assert project.run_stage("fetch", "narratives") == 0
    expected = {name: f"{(regions_copy / subdirectory).name}/{name}" for name in names}
    assert read_linked_files("data/narratives/raw/flickr30k_regions") == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/train_ims.npy", "b/c/dev_ims.npy"], "a/*_ims.npy and "),
        (["a/b/c/d/e/train_ims.npy"], "a directory with *_ims.npy"),
    ],
)
def test_ambiguous_or_missing_region_features_are_refused(
    project, regions_copy, refused, names, message
):
    write_files(regions_copy, names)

    assert message in refused("stage", "fetch", "narratives")
    assert not Path("data").exists()


def test_a_clone_of_sugarcrepe_gives_its_refined_files_and_hides_no_other_input(project, tmp_path):
    names = [item.name for item in SOURCES["sugarcrepe"]]
    write_files(tmp_path / "clone/data_unrefined", names)
    write_files(tmp_path / "clone/data", [*names, "glove.840B.300d.zip"])
    copies = dict.fromkeys(("sugarcrepe", "glove"), str(tmp_path / "clone"))
    project.set_params({"copies": copies, "datasets.toy.inputs": [*copies]})

    assert project.run_stage("fetch", "toy") == 0
    expected = {f"sugarcrepe/{name}": f"data/{name}" for name in names}
    assert read_linked_files("data/toy/raw") == expected | {
        "glove/vectors": "data/glove.840B.300d.zip"
    }
