"""Which stored results are current."""

import shutil
from pathlib import Path

import pytest

from naaf_spec.cli import main
from naaf_spec.models.naaf import NaafConfig
from naaf_spec.pipeline import results
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.runtime import files
from tests.pipeline.conftest import ROOT
from tests.pipeline.result_helpers import write_results


def read_rows_by_key(dataset="toy"):
    return {row.key: row for row in results.read_rows(ExperimentPlan.read(dataset))}


@pytest.mark.parametrize(
    ("changes", "current_keys"),
    [
        ({"datasets.toy.settings.epochs": 99}, set()),
        ({"datasets.toy.features.main.command": "toy --seed 9 --out {out}"}, set()),
        ({"datasets.toy.tests.toy.split": "dev"}, set()),
        ({"experiments.naaf.train.lr": 0.5}, {"paper"}),
        ({"experiments.ensemble.members": [{}, {}]}, {"naaf", "paper"}),
        ({"datasets.toy.seeds": [1, 3]}, {"naaf", "paper"}),
        ({"datasets.coco.settings.epochs": 1}, {"naaf", "paper", "ensemble"}),
        ({"datasets.toy.settings.bank_images": 7}, {"naaf", "paper", "ensemble"}),
    ],
)
def test_a_result_of_other_settings_stays_on_disk_but_is_not_shown(project, changes, current_keys):
    keys = {"naaf", "paper", "ensemble"}
    paths = [path for key in keys for path in write_results("toy", key, [50])]
    project.set_params(changes)
    rows = read_rows_by_key()

    assert {key for key, row in rows.items() if row.results} == current_keys
    assert all("made with other commands" in rows[key].note for key in keys - current_keys)
    assert all(map(Path.exists, paths))


@pytest.mark.parametrize(
    ("stored_settings", "is_current"),
    [
        ({}, True),
        ({"epochs": 8, "seed": 1, "removed_setting": 1}, True),
        ({"bank_images": 7}, True),  # The recipe has no bank.
        ({"margin": 0.3}, False),
        ({"propagation_lambda": 20}, False),
        ({"model": "removed-model"}, False),
    ],
)
def test_a_result_is_stale_once_its_recipe_changes(project, stored_settings, is_current):
    settings = NaafConfig.of_recipe("naaf", "released", {}).as_json() | stored_settings
    del settings["warmup"]
    write_results("toy", "naaf", [50], {"members": [{"settings": settings}]})

    assert bool(read_rows_by_key()["naaf"].results) == is_current


def test_a_stored_command_may_pass_a_default_without_effect(project):
    (path,) = write_results("flickr8k", "best-hinge", [50])
    result = files.read_json(path)
    result["commands"][-2] = result["commands"][-2].replace("--set", "--set decay_every=4 --set", 1)
    files.write_json(path, result)

    assert read_rows_by_key("flickr8k")["best-hinge"].get_values("rsum") == [300]


def test_a_result_is_stale_once_the_training_version_changes(project, monkeypatch):
    write_results("toy", "naaf", [50], training_version=results.TRAINING_VERSION)
    assert read_rows_by_key()["naaf"].results

    monkeypatch.setattr(results, "TRAINING_VERSION", results.TRAINING_VERSION + 1)
    assert "other code (TRAINING_VERSION)" in read_rows_by_key()["naaf"].note


def test_a_damaged_result_is_named(project, capsys):
    write_results("toy", "naaf", [50])[0].write_text('{"seed": 1}')

    assert main(["tables", "toy"]) == 1
    assert "toy.seed-1.json is not a result" in capsys.readouterr().err


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(
    "dataset", [path.parent.name for path in ROOT.glob("results/*/tables.csv")]
)
def test_every_committed_result_is_current_and_gives_the_committed_tables(project, dataset):
    committed, rebuilt = ROOT / "results" / dataset, Path("results", dataset)
    if (committed / "rows").exists():
        shutil.copytree(committed / "rows", rebuilt / "rows")
    assert main(["tables", dataset]) == 0

    seed_count = sum(int(record["seeds"]) for record in project.read_records(dataset))
    records = project.read_records(dataset, "benchmarks.csv")
    seed_count += sum({(x["benchmark"], x["row"]): int(x["seeds"]) for x in records}.values())
    assert seed_count == len(list(rebuilt.glob("rows/*/*.json")))
    for path in [*rebuilt.glob("*.*"), *rebuilt.glob("metrics/*")]:
        expected = (ROOT / path).read_text(encoding="utf-8")
        assert path.read_text(encoding="utf-8") == expected, f"Run: naaf tables {dataset}"
