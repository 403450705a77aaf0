"""`naaf replicate`, on small synthetic directories in the published layout."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from naaf_spec.cli import build_parser, main
from naaf_spec.pipeline import clone, estimate, profiling
from naaf_spec.text.vocabulary import Vocabulary
from naaf_spec.train.loop import Trainer
from tests.helpers import RELEASED_FILES
from tests.pipeline.test_stages import (
    get_modification_times,
    use_tiny_model,
    write_glove,
    write_precomp,
)

pytestmark = pytest.mark.usefixtures("no_plots")

STEPS_PER_EPOCH, EPOCH_COUNT = 3, 2
COUNT_NAMES = ("run_count", "epoch_count", "step_count", "evaluation_count")


@pytest.fixture
def command(project, tmp_path):
    """The command for a copy with 60 training captions, which params.yaml does not name."""
    write_precomp(tmp_path / "scan/data/f30k_precomp", {"train": 12, "dev": 4, "test": 6})
    write_glove(glove_path := tmp_path / "glove.840B.300d.zip")
    use_tiny_model(project, "flickr30k", [1, 2])
    settings = {"epochs": EPOCH_COUNT, "batch_size": 25}
    project.set_params({f"datasets.flickr30k.settings.{key}": x for key, x in settings.items()})
    return ["replicate", "--features", str(tmp_path / "scan"), "--glove", str(glove_path)]


def read_remaining_counts(naaf, *command):
    summary = json.loads(naaf(*command, "--estimate", "--json"))
    return tuple(summary[name] for name in COUNT_NAMES)


def test_the_pipeline_reuses_its_runs_and_results(project, command, capsys):
    params_text = Path("params.yaml").read_text()
    assert main([*command, "--device", "cpu"]) == 0

    stdout, stderr = capsys.readouterr()
    assert stderr.index("gets no verdict") < stderr.index("  time ") < stderr.index("> naaf train")
    assert "No verdict: this is stand-in data (test images 6, not 1,000;" in stdout
    [record] = (x for x in project.read_records("flickr30k") if x["row"] == "NAAF")
    assert f"507.6 {float(record['rsum']):.1f} ±" in " ".join(stdout.split())
    assert Path("params.yaml").read_text() == params_text

    modification_times = get_modification_times()
    for step in ["fetch"], ["features"], ["vocabulary"], ["train", "naaf"], ["evaluate", "naaf"]:
        assert project.run_stage(step[0], "flickr30k", *step[1:]) == 0
    assert get_modification_times() == modification_times


def test_the_estimate_subtracts_finished_work(project, command, naaf, monkeypatch):
    assert read_remaining_counts(naaf, *command) == (2, 4, 12, 2)
    assert not Path("runs/flickr30k/naaf").exists()

    def interrupt_second_run(trainer, run, train_epoch=Trainer._train_epoch):
        if trainer.config.seed == 2 and trainer.state.epochs:
            raise KeyboardInterrupt
        train_epoch(trainer, run)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_epoch", interrupt_second_run)
        assert main(command) == 130
    assert read_remaining_counts(naaf, *command) == (1, 1, 3, 2)

    assert json.loads(naaf(*command, "--json"))["seeds"] == [1, 2]
    assert naaf("replicate", "--estimate") == "Every run and its result are finished.\n"
    assert read_remaining_counts(naaf, *command, "--seeds", 1, 2, 7) == (1, 2, 6, 1)
    project.set_params({"datasets.flickr30k.settings.lr": 0.1})
    assert read_remaining_counts(naaf, *command) == (2, 4, 12, 2)


def test_time_is_scaled_from_the_timed_calls(command, naaf, monkeypatch):
    monkeypatch.setattr(profiling, "perf_counter", itertools.count().__next__)
    monkeypatch.setattr(profiling, "TIMED_CAPTION_COUNT", 10)

    summary = json.loads(naaf(*command, "--estimate", "--json"))

    # Each timed call takes 1 s. The block has 4 images and 10 captions.
    dev_seconds, test_seconds = 4 / 4 + 20 / 10 + 80 / 40, 6 / 4 + 30 / 10 + 180 / 40
    run_seconds = 1 + EPOCH_COUNT * (STEPS_PER_EPOCH + dev_seconds) + test_seconds
    assert summary["seconds"] == pytest.approx(2 * run_seconds)


def test_the_disk_estimate_is_the_checkpoints_and_one_temporary_copy(
    project, command, naaf, monkeypatch
):
    project.set_params({"datasets.flickr30k.settings.width": 128})
    monkeypatch.setattr(estimate, "OTHER_BYTES_PER_RUN", 0)
    summary = json.loads(naaf(*command, "--seeds", 1, "--estimate", "--json"))

    naaf(*command, "--seeds", 1)

    paths = (Path(f"runs/flickr30k/naaf/seed-1/{x}.safetensors") for x in ("best", "last", "last"))
    assert summary["disk_bytes"] == pytest.approx(sum(x.stat().st_size for x in paths), rel=0.01)


def test_a_small_disk_is_refused_before_any_step(command, refused, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.delattr(Trainer, "step")

    assert "the disk of runs/flickr30k has 1.00kB free" in refused(*command)


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--features replaces copies.flickr30k"),
        (["--glove", "absent.zip"], "absent.zip, which does not exist"),
        (["--seeds", 1, 1], "lists a seed twice"),
        (["--device", "gpu"], "There is no device gpu"),
    ],
)
def test_a_mistake_is_one_message(refused, options, message):
    assert message in refused("replicate", *options)
    assert not Path("data").exists()


def test_an_installed_copy_passes_every_option_to_the_clone(monkeypatch):
    calls = []
    monkeypatch.setattr(clone, "is_installed_copy", lambda: True)
    monkeypatch.setattr(clone, "run_in_clone", calls.append)
    arguments = ["replicate", "--features", "a b", "--glove", "c", "--seeds", "4", "5"]
    arguments += ["--estimate", "--json", "--device", "cpu"]

    main(arguments)

    assert build_parser().parse_args(calls[0]) == build_parser().parse_args(arguments)


def test_the_authors_vocabulary_is_a_setting_of_the_row(project, command, naaf):
    path = RELEASED_FILES / "glove/vocab.json"
    project.set_params({"experiments.naaf.train_on": {"flickr30k": {"vocabulary": str(path)}}})

    naaf(*command, "--seeds", 1)

    stored_path = Path("runs/flickr30k/naaf/seed-1/vocabulary.json")
    assert Vocabulary.read(stored_path).ids == Vocabulary.read(path).ids
