"""The paper's Flickr30K result through the pipeline's stages, with paths from the command line."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.pipeline import stages
from naaf_spec.pipeline.commands import Command, build_vocabulary_command
from naaf_spec.pipeline.estimate import Estimate, estimate_resources
from naaf_spec.pipeline.fetch import fetch_inputs
from naaf_spec.pipeline.plan import MAIN_FEATURES, ExperimentPlan
from naaf_spec.pipeline.published import PUBLISHED_SIZES, DataSize
from naaf_spec.pipeline.published_comparison import (
    MIN_SEED_COUNT,
    PublishedComparison,
    compare_with_published,
)
from naaf_spec.pipeline.report import write_report
from naaf_spec.pipeline.results import read_rows

DATASET = PROTOCOL = "flickr30k"
ROW_KEY = "naaf"

log = logging.getLogger(__name__)


def read_plan(
    features: Path | None = None, glove: Path | None = None, seeds: Sequence[int] | None = None
) -> ExperimentPlan:
    """Read Flickr30K's plan from `params.yaml`. Each given argument replaces its value there."""
    plan = ExperimentPlan.read(DATASET)
    params, experiment = plan.params, plan.get_experiment(ROW_KEY)
    if PROTOCOL not in plan.get_protocols(ROW_KEY):
        raise NaafError(f"params.yaml has no protocol {PROTOCOL!r} in datasets.{DATASET}.tests.")
    if seeds:
        if len(set(seeds)) < len(seeds):
            raise NaafError("--seeds lists a seed twice.")
        experiment = experiment.model_copy(update={"seeds_on": {DATASET: list(seeds)}})
    copies = {name: path for name, path in ((DATASET, features), ("glove", glove)) if path}
    changes = {
        "copies": params.copies | copies,
        "experiments": params.experiments | {ROW_KEY: experiment},
    }
    return ExperimentPlan(params.model_copy(update=changes), DATASET)


def prepare_replication(
    plan: ExperimentPlan, device: torch.device, run_command: stages.CommandRunner
) -> Estimate:
    """Link and check the inputs, build the vocabulary, and estimate the remaining work."""
    try:
        fetch_inputs(plan)
    except NaafError as error:
        hint = f"--features replaces copies.{DATASET}, and --glove replaces copies.glove."
        raise NaafError(f"{error}\n{hint}") from None
    if reason := plan.get_skip_reason(ROW_KEY):
        raise NaafError(f"The row {ROW_KEY} cannot run on {DATASET}: it {reason}.")
    stages.make_features(plan, [MAIN_FEATURES], run_command)
    run_command(build_vocabulary_command(plan))
    dataset = Dataset(plan.get_feature_inputs(MAIN_FEATURES)[0])
    estimate = estimate_resources(plan, ROW_KEY, PROTOCOL, dataset, device)

    train, test = dataset["train"], dataset["test"]
    size = DataSize(test.image_count, len(test.captions), 1, len(train.captions), train.shape[2])
    if size != PUBLISHED_SIZES[PROTOCOL]:
        log.warning("Warning: the data differs from Flickr30K in size, so it gets no verdict.")
    if len(plan.get_seeds(ROW_KEY)) < MIN_SEED_COUNT:
        log.warning("Warning: a verdict needs at least %d seeds.", MIN_SEED_COUNT)
    return estimate


def run_replication(
    plan: ExperimentPlan, device: torch.device, run_command: stages.CommandRunner
) -> PublishedComparison:
    """After `prepare_replication`, train and evaluate each seed, and rebuild the tables."""

    def run_on_device(command: Command) -> None:
        # Results record the commands without the device, so `dvc repro` finds them current.
        run_command([*command, "--device", str(device)])

    stages.train_rows(plan, [ROW_KEY], run_on_device)
    stages.evaluate_rows(plan, [ROW_KEY], run_on_device, [PROTOCOL])
    write_report(ExperimentPlan.read(DATASET))
    return read_comparison(plan)


def read_comparison(plan: ExperimentPlan) -> PublishedComparison:
    """Compare the row's current results with the published ones."""
    [row] = (row for row in read_rows(plan) if (row.key, row.test) == (ROW_KEY, PROTOCOL))
    return compare_with_published(row, plan.dataset.note)
