"""The real steps, end to end, on small synthetic directories in the published layouts."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from naaf_spec.cli import main
from naaf_spec.evaluate import evaluate
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.runtime import files
from naaf_spec.train.loop import Trainer
from tests.helpers import RELEASED_FILES
from tests.photo_helpers import save_backbone, write_captioned_photos
from tests.traces.layouts import FILES, write_layout

pytestmark = pytest.mark.usefixtures("no_plots")

TINY_SETTINGS = {"width": 8, "embedding_width": 4, "epochs": 1}
WORDS = ("red", "green", "blue", "ball", "bike", "bird", "boat", "dog")


def write_precomp(directory, image_counts):
    """Write SCAN's layout: one row for each training image, and five for every other image."""
    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for split, count in image_counts.items():
        features = rng.normal(size=(count, 3, 8)).astype(np.float32)
        np.save(directory / f"{split}_ims.npy", features.repeat(1 if split == "train" else 5, 0))
        captions = map(" ".join, rng.choice(WORDS, size=(5 * count, 4)))
        (directory / f"{split}_caps.txt").write_text("\n".join(captions))


def write_glove(path):
    words = (*WORDS, ".\xa0.\xa0.")
    vectors = np.random.default_rng(0).normal(size=(len(words), 4))
    text = "".join(f"{w} {' '.join(map(str, v))}\n" for w, v in zip(words, vectors, strict=True))
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("glove.840B.300d.txt", text)
    else:
        path.write_text(text)


def use_tiny_model(project, dataset, seeds):
    settings = ExperimentPlan.read(dataset).dataset.settings | TINY_SETTINGS
    project.set_params(
        {f"datasets.{dataset}.settings": settings, f"datasets.{dataset}.seeds": seeds}
    )


def reproduce_rows(dataset, *keys):
    assert main(["reproduce", *keys, "--dataset", dataset]) == 0


def run_all_steps(project, dataset):
    for step in "fetch", "features", "vocabulary", "train", "evaluate":
        assert project.run_stage(step, dataset) == 0


def read_report(dataset, key, protocol):
    return files.read_json(Path(f"results/{dataset}/rows/{key}/{protocol}.seed-1.json"))["report"]


def get_modification_times():
    paths = [*Path("runs").glob("*/*/seed-?/[!.]*"), *Path("results").glob("*/rows/*/*.json")]
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.fixture
def scan_directory(project, tmp_path):
    """The user's copy of Kaggle's dataset, which holds both Flickr30K and COCO. Tests fill it."""
    directory = tmp_path / "scan"
    directory.mkdir()
    write_glove(directory / "glove.840B.300d.txt")
    project.set_params(
        {f"copies.{name}": str(directory) for name in ("flickr30k", "coco", "glove")}
    )
    return directory


@pytest.fixture
def toy_project(project):
    use_tiny_model(project, "toy", [1, 2])
    command = "toy --train 8 --dev 4 --test 12 --out {out}"
    project.set_params({"datasets.toy.features.main.command": command})
    return project


@pytest.mark.parametrize(
    "keys", [["naaf", "no-glove"], pytest.param(None, marks=pytest.mark.slow, id="every row")]
)
def test_flickr30k(project, scan_directory, keys):
    write_precomp(scan_directory / "data/data/f30k_precomp", {"train": 12, "dev": 1014, "test": 12})
    use_tiny_model(project, "flickr30k", [1] if keys else [1, 2])
    plan = ExperimentPlan.read("flickr30k")
    keys = keys or plan.get_runnable_keys()
    reproduce_rows("flickr30k", *keys)

    records = {record["row"]: record for record in project.read_records("flickr30k")}
    names = {name for name, record in records.items() if record["rsum"]}
    assert names == {plan.get_experiment(key).row for key in keys} > {"no GloVe"}
    assert "training captions 60, not 145,000; feature dimension 8," in records["NAAF"]["note"]
    report = read_report("flickr30k", "naaf", "flickr30k")
    assert (report["images"], report["captions"]) == (12, 60)
    (member,) = report["members"]
    assert member["settings"]["glove"] == "data/flickr30k/raw/glove/vectors"
    assert {"seed", "commit", "versions", "hardware"} <= member.keys()
    (member,) = read_report("flickr30k", "no-glove", "flickr30k")["members"]
    assert member["settings"]["glove"] is None
    # The first 5,000 of the 5,070 dev captions select the epoch.
    run_directory = plan.get_run_directory("naaf", 1)
    dev = evaluate(run_directory, "data/flickr30k/main", split="dev")
    logged_rsum = json.loads((run_directory / "log.jsonl").read_text())["dev_rsum"]
    assert (dev.about["captions"], dev.metrics["rsum"]) == (5000, logged_rsum)


def test_position_aware_naaf_runs_on_flickr30k_with_valid_boxes(project, scan_directory, capsys):
    copy = scan_directory / "f30k_precomp"
    write_layout("flickr30k", copy, scan_directory / "narratives")
    use_tiny_model(project, "flickr30k", [1])
    project.set_params({"experiments.position.train_on.flickr30k.epochs": 1})
    assert main(["reproduce", "position", "--dataset", "flickr30k"]) == 1
    assert "position cannot run on flickr30k: it needs boxes" in capsys.readouterr().err

    project.set_params({"copies.boxes": str(scan_directory)})
    reproduce_rows("flickr30k", "position")
    assert project.build_table("flickr30k")["position-aware NAAF"]["seeds"] == "1"

    np.save(copy / "dev_boxes.npy", np.ones((30, 6, 30), np.float32))
    assert project.run_stage("features", "flickr30k", "boxed") == 1
    assert "PFAN" in capsys.readouterr().err


def test_the_authors_checkpoint_is_a_row(project, scan_directory):
    released = RELEASED_FILES / "plain"
    shutil.copytree(released / "data", scan_directory / "f30k_precomp")
    project.set_params(
        {
            "copies.checkpoint": str(released / "model_best.pth.tar"),
            "copies.checkpoint_vocabulary": str(released / "vocab.json"),
        }
    )
    reproduce_rows("flickr30k", "checkpoint")

    expected = files.read_json(released / "expected.json")["test"]["rsum"]
    record = project.build_table("flickr30k")["released checkpoint"]
    assert (record["rsum"], record["seeds"]) == (f"{expected:.2f}", "1")


def test_coco_1k_and_5k_with_an_ensemble(project, scan_directory, tmp_path):
    copy = scan_directory / "data/data/coco_precomp"
    write_precomp(copy, {"train": 12, "dev": 4, "test": 12, "testall": 60})
    write_glove(scan_directory / "glove.840B.300d.zip")
    use_tiny_model(project, "coco", [1, 2])
    reproduce_rows("coco", "ensemble")

    runs, settings = (
        ["runs/coco/naaf/seed-1", "runs/coco/naaf/seed-2"],
        [{}, {"propagation": False}],
    )
    for protocol, folds in ("coco-1k", 5), ("coco-5k", 1):
        rsums = [
            evaluate(pair, copy, split="testall", folds=folds, settings=settings).metrics["rsum"]
            for pair in (runs, runs[::-1])
        ]
        record = project.build_table("coco", protocol)["NAAF ensemble"]
        assert record["rsum"] == f"{np.mean(rsums):.2f}"
        assert record["ensemble"] == record["seeds"] == "2"
    for path in Path("results").rglob("*.*"):
        assert str(tmp_path).encode() not in path.read_bytes()


@pytest.mark.slow
def test_every_row_of_the_pointing_papers_tables(project, tmp_path):
    for seed, name in enumerate(FILES):
        regions, narratives = tmp_path / f"{name}_regions", tmp_path / f"{name}_narratives"
        write_layout(name, regions, narratives)
        # Every layout has the same images, which would be a leak from pretraining into a test.
        for path in regions.glob("*_ims.npy"):
            np.save(path, np.random.default_rng(seed).permutation(np.load(path), axis=2))
        project.set_params({f"copies.{path.name}": str(path) for path in (regions, narratives)})
    settings = {"width": 8, "heads": 2, "image_layers": 1, "query_layers": 1, "epochs": 1}
    project.set_params({"datasets.narratives.models.pointing": {"recipe": "paper"} | settings})
    run_all_steps(project, "narratives")
    assert project.run_stage("tables", "narratives") == 0

    records = project.read_records("narratives")
    assert len(records) == 18
    assert all(record["map"] and record["note"].startswith("stand-in") for record in records)
    (member,) = read_report("narratives", "zero-oi-trace", "flickr30k-narratives")["members"]
    assert member["settings"]["traces"] == "data/narratives/traces"
    tables = Path("results/narratives/tables.md").read_text(encoding="utf-8")
    assert "Narrated images without features, left out" in tables
    assert read_report("narratives", "coco-trace", "coco-narratives")["folds"] == 5


def test_a_dataset_that_only_params_declares(project, tmp_path):
    write_precomp(tmp_path / "birds", {"train": 8, "dev": 4, "test": 4})
    dataset = {"inputs": ["birds"], "optional": [], "offers": [], "settings": TINY_SETTINGS}
    dataset["features"] = {"main": {"link": ["birds"]}}
    project.set_params({"copies.birds": str(tmp_path / "birds"), "datasets.birds": dataset})
    run_all_steps(project, "birds")

    records = project.build_table("birds")
    names = {name for name, record in records.items() if record["rsum"]}
    assert names == {"NAAF", "NAAF paper", "NAAF best"}
    # A row that cannot run leaves no directory.
    assert {path.name for path in Path("results/birds/rows").iterdir()} == {"naaf", "paper", "best"}
    assert project.read_records("birds", "comparisons.csv")[0]["evidence"] == "images alone"


@pytest.mark.slow
def test_an_edited_caption_file_gives_new_features_and_runs(project, tmp_path):
    names = [f"{index}.png" for index in range(20)]
    write_captioned_photos(tmp_path / "birds/photos", names)
    save_backbone(tmp_path / "backbone", "dinov2")
    command = "extract {raw}/birds/photos --captions {raw}/birds/captions.csv --out {out}"
    dataset = {"inputs": ["birds"], "optional": [], "offers": [], "settings": TINY_SETTINGS}
    dataset["features"] = {"main": {"command": f"{command} --backbone {tmp_path / 'backbone'}"}}
    project.set_params({"copies.birds": str(tmp_path / "birds"), "datasets.birds": dataset})

    for word in "red", "blue":
        lines = [f"{name},a {word} bird {index}\n" for index, name in enumerate(names)]
        (tmp_path / "birds/captions.csv").write_text("image,caption\n" + "".join(lines))
        reproduce_rows("birds", "naaf")
        assert word in Path("runs/birds/naaf/seed-1/vocabulary.json").read_text()
    assert "red" in Path("runs/birds/naaf/seed-1.stale-1/vocabulary.json").read_text()


def test_a_step_resumes_and_then_redoes_only_what_changed(toy_project, monkeypatch):
    fit = Trainer.fit

    def interrupt_second_seed(self, *arguments):
        if self.config.seed == 2:
            raise KeyboardInterrupt
        return fit(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit", interrupt_second_seed)
        assert main(["reproduce", "naaf"]) == 130
    first_seed_times = {p: t for p, t in get_modification_times().items() if "seed-1" in p.parts}
    reproduce_rows("toy", "naaf", "paper")
    times = get_modification_times()
    assert first_seed_times
    assert first_seed_times.items() <= times.items()

    stale_weights = Path("runs/toy/paper/seed-1/best.safetensors").read_bytes()
    toy_project.set_params({"experiments.paper.train.lr": 0.1})
    reproduce_rows("toy", "naaf", "paper")
    changed = {path for path, time in get_modification_times().items() if time != times[path]}
    assert changed == {path for path in times if "paper" in path.parts}
    assert Path("runs/toy/paper/seed-1.stale-1/best.safetensors").read_bytes() == stale_weights


def test_changed_test_data_is_evaluated_again(toy_project):
    reproduce_rows("toy", "paper")
    old_metrics = read_report("toy", "paper", "toy")["metrics"]
    path = Path("data/toy/main/test_ims.npy")
    np.save(path, np.load(path)[::-1])

    assert toy_project.run_stage("evaluate", "toy", "paper") == 0
    assert read_report("toy", "paper", "toy")["metrics"] != old_metrics


def test_a_row_that_cannot_run_keeps_its_committed_results(toy_project):
    path = Path("results/toy/rows/no-glove/toy.seed-1.json")
    files.write_text(path, "{}")

    assert toy_project.run_stage("evaluate", "toy", "no-glove") == 0
    assert [path.read_text() for path in path.parent.iterdir()] == ["{}"]


def test_an_edit_of_an_outside_model_makes_only_its_row_stale(toy_project, monkeypatch):
    def write_model(source):
        imports = "from naaf_spec.models.naaf import Naaf\n"
        Path("pipeline_idea.py").write_text(f"{imports}class Idea(Naaf):\n    {source}\n")
        sys.modules.pop("pipeline_idea", None)

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    toy_project.set_params({"experiments.paper.train.model": "pipeline_idea:Idea"})
    write_model("SCALE = 1")
    reproduce_rows("toy", "paper", "best")
    write_model("SCALE = 1  # A comment.")
    assert toy_project.build_table("toy")["NAAF paper"]["rsum"]

    write_model("SCALE = 2")
    records = toy_project.build_table("toy")
    assert "made with other code (pipeline_idea:Idea)" in records["NAAF paper"]["note"]
    assert records["NAAF best"]["rsum"]
    reproduce_rows("toy", "paper", "best")
    assert toy_project.build_table("toy")["NAAF paper"]["rsum"]
    assert list(Path("runs").rglob("*.stale-*")) == [Path("runs/toy/paper/seed-1.stale-1")]

    del sys.modules["pipeline_idea"]
    Path("pipeline_idea.py").unlink()
    assert "Cannot import the model" in toy_project.build_table("toy")["NAAF paper"]["note"]


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_result_on_older_captions_is_not_shown_beside_a_new_one(project, tmp_path, split):
    write_precomp(tmp_path / "birds", {"train": 4, "dev": 2, "test": 2})
    dataset = {"inputs": ["birds"], "optional": [], "offers": [], "settings": TINY_SETTINGS}
    dataset["features"] = {"main": {"link": ["birds"]}}
    project.set_params({"copies.birds": str(tmp_path / "birds"), "datasets.birds": dataset})
    reproduce_rows("birds", "naaf")
    with (tmp_path / f"birds/{split}_caps.txt").open("a") as file:
        file.write(" dog")

    reproduce_rows("birds", "paper")

    records = project.build_table("birds")
    assert [bool(records[name]["rsum"]) for name in ("NAAF", "NAAF paper")] == [False, True]
    assert f"other captions (data/birds/main/{split}_caps.txt)" in records["NAAF"]["note"]
    shutil.rmtree("data")
    assert project.build_table("birds")["NAAF paper"]["rsum"]


def test_fine_tuning_and_evaluating_on_other_features(toy_project):
    entry = {"table": "main", "features": "other", "from": "naaf"}
    command = "toy --train 8 --dev 4 --test 7 --out {out}"
    toy_project.set_params(
        {
            "datasets.toy.seeds": [1],
            "features.other": {"from": "main"},
            "datasets.toy.features.other": {"command": command},
            "experiments.zero-shot": entry | {"row": "zero-shot"},
            "experiments.tuned": entry | {"row": "tuned", "train": {"lr": 1e-9}},
        }
    )
    reproduce_rows("toy", "zero-shot", "tuned")
    records = toy_project.build_table("toy")

    assert read_report("toy", "zero-shot", "toy")["images"] == 7
    # At that learning rate the weights stay those of the parent.
    assert records["tuned"]["rsum"] == records["zero-shot"]["rsum"] != ""
    assert not Path("data/toy/traces").exists()


def test_a_truncated_copy_fails_the_check(project, scan_directory, capsys):
    write_precomp(scan_directory / "f30k_precomp", {"train": 4, "dev": 4, "test": 4})
    path = scan_directory / "f30k_precomp/test_ims.npy"
    path.write_bytes(path.read_bytes()[:-100])

    assert project.run_stage("fetch", "flickr30k") == 0
    assert project.run_stage("features", "flickr30k") == 1
    assert "naaf: data/flickr30k/main/test_ims.npy" in capsys.readouterr().err


def test_an_image_in_two_published_splits_is_only_reported(project, scan_directory, capsys):
    copy = scan_directory / "f30k_precomp"
    write_precomp(copy, {"train": 4, "dev": 4, "test": 4})
    shutil.copy(copy / "dev_ims.npy", copy / "test_ims.npy")

    assert project.run_stage("fetch", "flickr30k") == 0
    assert project.run_stage("features", "flickr30k") == 0
    assert "Images in both dev and test: 4" in capsys.readouterr().err


def test_a_misspelled_command_fails_its_step(project, capsys):
    project.set_params({"datasets.toy.features.main.command": "toy --imges 3 --out {out}"})

    with pytest.raises(SystemExit):
        project.run_stage("features", "toy", "main")
    assert "unrecognized arguments: --imges" in capsys.readouterr().err
