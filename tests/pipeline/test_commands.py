"""The commands that the experiments of params.yaml lead to."""

import pytest

from naaf_spec.errors import NaafError
from naaf_spec.pipeline.commands import build_jobs, build_train_command, format_command
from naaf_spec.pipeline.plan import ExperimentPlan


def make_entry(row, parent, **keys):
    return {"row": row, "table": "main", "features": "main", "from": parent} | keys


def format_train_command(dataset, key, seed=1):
    return format_command(build_train_command(ExperimentPlan.read(dataset), key, seed))


def test_coco_has_the_papers_settings_and_both_protocols(project):
    assert format_train_command("coco", "naaf", 2) == (
        "naaf train data/coco/main --out runs/coco/naaf/seed-2 --recipe released"
        " --set batch_size=256 --set decay_every=10 --set dev_captions=5000 --set epochs=20"
        " --set glove=data/coco/raw/glove/vectors --set seed=2"
        " --set vocabulary=runs/coco/vocabulary/vocabulary.json --set width=1024 --replace-stale"
    )
    prefix = "naaf evaluate runs/coco/naaf/seed-1 --data data/coco/main --split testall"
    jobs = build_jobs(ExperimentPlan.read("coco"), "naaf")
    commands = {job.protocol: format_command(job.command) for job in jobs if job.seed == 1}
    assert commands == {"coco-1k": f"{prefix} --folds 5", "coco-5k": prefix}


def test_the_settings_of_a_row_override_those_of_the_dataset(project):
    assert "batch_size=32" in format_train_command("flickr30k", "batch-32")
    assert "batch_size=128" not in format_train_command("flickr30k", "batch-32")
    assert "glove=" not in format_train_command("flickr30k", "no-glove")


def test_a_default_without_effect_is_omitted_but_a_setting_of_the_row_is_not(project):
    project.set_params({"experiments.best-hardest.train.decay_every": 3})

    assert "decay_every" not in format_train_command("flickr8k", "best-hinge")
    assert "decay_every=4" in format_train_command("flickr8k", "best-steps")
    assert "decay_every=3" in format_train_command("flickr8k", "best-hardest")


def test_a_misspelled_default_is_refused(project):
    project.set_params({"datasets.toy.settings.epoch": 3})

    with pytest.raises(NaafError, match=r"the row \S+: .* 'epoch'\. Did you mean epochs"):
        format_train_command("toy", "naaf")


@pytest.mark.parametrize("section", ["datasets.toy.settings", "experiments.naaf.train"])
def test_min_count_replaces_the_shared_vocabulary(project, section):
    project.set_params({f"{section}.min_count": 1})

    command = format_train_command("toy", "naaf")
    assert "min_count=1" in command
    assert "vocabulary=" not in command


def test_a_datasets_own_vocabulary_replaces_the_shared_one(project):
    project.set_params({"datasets.toy.settings.vocabulary": "mine.json"})

    assert "--set vocabulary=mine.json " in format_train_command("toy", "naaf")


def test_a_model_that_is_listed_under_models_takes_no_shared_settings(project):
    assert ExperimentPlan.read("toy").get_seeds("text") == [1]
    assert format_train_command("flickr8k", "text") == (
        "naaf train data/flickr8k/main --out runs/flickr8k/text/seed-1"
        " --model pointing --recipe small --set seed=1 --replace-stale"
    )


def test_an_ensemble_pairs_each_seed_with_the_next_without_propagation(project):
    jobs = list(build_jobs(ExperimentPlan.read("flickr8k"), "ensemble"))

    seeds = ["".join(directory.name[-1] for directory in job.run_directories) for job in jobs]
    assert seeds == ["12", "23", "31"]
    assert all(job.command[-2:] == ["--set", "2:propagation=false"] for job in jobs)


def test_fine_tuning_starts_from_the_parents_run_and_inherits_its_history(project):
    entry = make_entry("tuned", "paper", train={"epochs": 1}, train_on={"coco": {"epochs": 30}})
    project.set_params({"experiments.tuned": entry})

    command = format_train_command("coco", "tuned", 2)
    assert "--init runs/coco/paper/seed-2 " in command
    assert "epochs=30" in command
    assert "vocabulary=" not in command
    job = next(build_jobs(ExperimentPlan.read("coco"), "tuned"))
    assert format_train_command("coco", "paper") in job.history


def test_traces_are_passed_with_the_features_that_they_were_made_from(project):
    project.set_params(
        {
            "datasets.toy.features.traces": {"command": "simulate {data}/main --out {out}"},
            "experiments.scored": make_entry("scored", "naaf", features="traces"),
        }
    )

    command = format_train_command("toy", "trace")
    assert command.startswith("naaf train data/toy/main ")
    assert "traces=data/toy/traces" in command
    assert next(build_jobs(ExperimentPlan.read("toy"), "scored")).history[-2:] == [
        "naaf simulate data/toy/main --out data/toy/traces",
        "naaf evaluate runs/toy/naaf/seed-1 --data data/toy/main --split test"
        " --set traces=data/toy/traces",
    ]


def test_a_run_that_a_command_writes_has_one_seed(project):
    entry = make_entry("imported", "vocabulary", command="import {raw}/best.tar --out {out}")
    project.set_params({"experiments.imported": entry})

    (job,) = build_jobs(ExperimentPlan.read("toy"), "imported")
    assert "naaf import data/toy/raw/best.tar --out runs/toy/imported/seed-1" in job.history
