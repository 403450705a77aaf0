"""The dataset coco-photos and its benchmarks, end to end on a synthetic copy of COCO."""

import os
import sys
from pathlib import Path

import pytest

from naaf_spec.cli import main
from naaf_spec.cli._pipeline import run_command
from naaf_spec.errors import NaafError
from naaf_spec.pipeline import stages
from naaf_spec.pipeline.commands import build_jobs
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.pipeline.resources import measure_resources
from naaf_spec.runtime import files
from tests import coco_helpers
from tests.photo_helpers import save_backbone
from tests.pipeline.result_helpers import write_results
from tests.pipeline.test_tables import read_markdown

pytestmark = pytest.mark.usefixtures("no_plots")

DATASET = "coco-photos"
ROWS_DIRECTORY = Path("results", DATASET, "rows")


@pytest.fixture
def coco_project(project, tmp_path, monkeypatch):
    monkeypatch.delenv("NAAF_CACHE", raising=False)
    changes = {
        "copies.coco_photos": coco_helpers.write_copy_2014(tmp_path / "coco"),
        "copies.karpathy": coco_helpers.write_karpathy_file(tmp_path / "dataset_coco.json"),
        "copies.sugarcrepe": coco_helpers.write_sugarcrepe(tmp_path / "sugarcrepe"),
    }
    features = project.params["datasets"][DATASET]["features"]
    for kind, backbone, name in [
        ("main", "dinov2", "facebook/dinov2-small"),
        ("siglip", "siglip", "google/siglip-base-patch16-224 --precision int16"),
    ]:
        (directory := tmp_path / "coco" / backbone).mkdir()
        command = features[kind]["command"].replace(name, save_backbone(directory, backbone))
        changes[f"datasets.{DATASET}.features.{kind}.command"] = command
    settings = {f"datasets.{DATASET}.settings": {"width": 8, "embedding_width": 4, "epochs": 1}}
    project.set_params({key: str(value) for key, value in changes.items()} | settings)
    return project


def reproduce_row(key, *only):
    stages.reproduce_rows(ExperimentPlan.read(DATASET), [key], run_command, only)


def list_results(key):
    return sorted(path.name.partition(".")[0] for path in (ROWS_DIRECTORY / key).iterdir())


def test_a_siglip_row_runs_one_evaluation_at_a_time_without_other_features(coco_project, tmp_path):
    reproduce_row("siglip", "coco-photos-5k")
    assert list_results("siglip") == ["coco-photos-5k"]
    assert not Path("data", DATASET, "main").exists()
    assert not ExperimentPlan.read(DATASET).vocabulary_path.exists()
    assert list(Path("data/.cache").glob("siglip-text-*"))
    assert "NAAF_CACHE" not in os.environ
    with pytest.raises(NaafError, match="eccv-caption cannot run on coco-photos: it needs ECCV"):
        reproduce_row("siglip", "eccv-caption")
    with pytest.raises(NaafError, match="--only 5k: the selected rows have coco-photos-1k"):
        reproduce_row("siglip", "5k")

    eccv_directory = coco_helpers.write_eccv_caption(tmp_path / "eccv")
    coco_project.set_params({"copies.eccv_caption": str(eccv_directory)})
    reproduce_row("siglip")
    assert list_results("siglip") == [
        "coco-photos-1k",
        "coco-photos-5k",
        "eccv-caption",
        "sugarcrepe",
    ]
    reports = {
        name: files.read_json(ROWS_DIRECTORY / f"siglip/{name}.seed-1.json")["report"]["metrics"]
        for name in ("coco-photos-5k", "eccv-caption")
    }
    for direction, recalls in reports["eccv-caption"]["coco"].items():
        assert recalls == {name: reports["coco-photos-5k"][direction][name] for name in recalls}

    coco_project.build_table(DATASET)
    text, _ = read_markdown(DATASET)
    assert (
        "Training photos: train has 1 from val2014 and 6 from train2014; dev has 2 from val2014. "
        "By COCO id, none is in the test split or SugarCrepe."
    ) in text
    assert "Evaluation of SigLIP zero-shot: " in text
    assert "Test set: 4 photos and 28 pairs." in text
    assert "| difference" not in text

    # Other annotations make the result of that benchmark stale, and no other.
    coco_helpers.write_sugarcrepe(tmp_path / "sugarcrepe", coco_helpers.SUGARCREPE_IDS[::-1])
    assert coco_project.build_table(DATASET, "coco-photos-5k")["SigLIP zero-shot"]["seeds"] == "1"
    records = coco_project.read_records(DATASET, "benchmarks.csv")
    notes = {x["benchmark"]: x["note"] for x in records if x["row"] == "SigLIP zero-shot"}
    assert notes["sugarcrepe"].startswith("not run: its results were made with other captions")
    assert notes["eccv-caption"] == ""


def test_a_trained_row_is_refused_if_its_photos_are_in_sugarcrepe(coco_project):
    assert main(["reproduce", "naaf", "--dataset", DATASET]) == 0
    assert list_results("naaf") == ["coco-photos-1k", "coco-photos-5k", "sugarcrepe"]
    text, _ = read_markdown(DATASET)
    assert "Zhang 2022" not in text
    assert "near misses" not in text

    key = f"datasets.{DATASET}.features.main.command"
    command = coco_project.params["datasets"][DATASET]["features"]["main"]["command"]
    coco_project.set_params({key: command.replace("--exclude {raw}/sugarcrepe", "")})
    with pytest.raises(NaafError, match=r"2 photos of the split train .* are in SugarCrepe"):
        reproduce_row("naaf", "coco-photos-1k")


def test_the_message_for_missing_sugarcrepe_files_names_their_origin(project, tmp_path, capsys):
    (tmp_path / "coco").mkdir()
    project.set_params({"copies.coco_photos": str(tmp_path / "coco")})

    assert project.run_stage("fetch", DATASET) == 1
    assert "swap_obj.json: data/ in https://github.com/RAIVNLab/" in capsys.readouterr().err


def test_the_dataset_lists_only_its_rows(project):
    plan = ExperimentPlan.read(DATASET)
    keys = plan.get_keys_by_protocol()["coco-photos-5k"]

    assert [key for key in keys if not key.startswith("siglip")] == ["naaf", "best", "no-negative"]
    assert plan.get_runnable_keys() == keys
    project.set_params({f"datasets.{DATASET}.rows.main": ["no-masks"]})
    with pytest.raises(NaafError, match="the table main has no no-masks"):
        ExperimentPlan.read(DATASET)


def test_zero_shot_siglip_is_compared_with_its_published_figures(project):
    size = {"images": 5000, "captions": 25_000}
    write_results(DATASET, "siglip", [50, 66], size)
    job = next(
        x for x in build_jobs(ExperimentPlan.read(DATASET), "siglip") if "benchmark" in x.command
    )
    accuracies = dict.fromkeys([*coco_helpers.PARTS, "mean"], 80)
    metrics = {"score": {"own": accuracies, "unrelated": dict.fromkeys(accuracies, 51)}}
    report = {"benchmark": "sugarcrepe", "images": 1560, "pairs": 7511, "members": []}
    result = {"seed": 1, "commands": job.history, "report": report | {"metrics": metrics}}
    files.write_json(job.result_path, result)
    project.build_table(DATASET)

    _, lines = read_markdown(DATASET)
    assert [
        "",
        "difference",
        "+0.3",
        "-19.4",
        "-25.3",
        "+18.2",
        "-6.4",
        "-15.0",
        "-47.6",
        "",
    ] in lines
    differences = ["-15.3", "-6.7", "+9.6", "+20.4", "+8.5", "-9.1", "-3.8", "+0.5"]
    assert ["", "difference", *differences, ""] in lines
    assert ["", "unrelated photo", *["51.0"] * 8, "1"] in lines
    assert " & difference & $-$15.3 & " in Path("results", DATASET, "tables.tex").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_peak_memory_includes_a_freed_allocation_but_not_that_of_an_earlier_call():
    size = 100_000_000
    large = measure_resources(lambda: len(b"x" * size))
    small = measure_resources(lambda: None)

    assert large.peak_bytes - large.start_bytes > 0.9 * size
    assert small.peak_bytes - small.start_bytes < 0.1 * size
