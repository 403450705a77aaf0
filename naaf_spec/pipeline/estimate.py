"""The disk space, memory and time that the unfinished work of one row needs."""

import logging
import math
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from tqdm import tqdm

from naaf_spec.config import Config
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.models import get_model_type
from naaf_spec.pipeline.commands import TRAIN_FLAGS, build_train_settings
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.pipeline.profiling import profile_run
from naaf_spec.pipeline.results import read_rows
from naaf_spec.runs import resume
from naaf_spec.runs.run import BEST_CHECKPOINT, LAST_CHECKPOINT, Run
from naaf_spec.runs.train_state import TrainState
from naaf_spec.runtime.provenance import describe_hardware
from naaf_spec.train.settings import resolve_config

WEIGHT_COPY_COUNTS = frozendict({BEST_CHECKPOINT: 1, LAST_CHECKPOINT: 3})
"""The size of each checkpoint, in copies of the weights. Adam's two moments are in the last."""
OTHER_BYTES_PER_RUN = 4_000_000
"""An allowance for the image digests, the vocabulary, the log, the result and the plots."""

log = logging.getLogger(__name__)


@dataclass
class Estimate:
    """The remaining work of a row, and the resources that it needs."""

    hardware: str
    free_disk_bytes: int
    available_memory_bytes: int
    run_count: int = 0
    """The number of unfinished runs."""
    epoch_count: int = 0
    step_count: int = 0
    evaluation_count: int = 0
    disk_bytes: int = 0
    memory_bytes: int = 0
    gpu_memory_bytes: int = 0
    step_seconds: float = 0.0
    seconds: float = 0.0

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        if not self.evaluation_count:
            return "Every run and its result are finished."
        gpu = f", and {_format_size(self.gpu_memory_bytes)} on the GPU"
        return (
            f"Remaining: runs {self.run_count}, epochs {self.epoch_count}, "
            f"steps {self.step_count:,}, test evaluations {self.evaluation_count}.\n"
            f"Expected on {self.hardware}:\n"
            f"  disk    {_format_size(self.disk_bytes)} "
            f"({_format_size(self.free_disk_bytes)} free)\n"
            f"  memory  at least {_format_size(self.memory_bytes)} "
            f"({_format_size(self.available_memory_bytes)} available)"
            f"{gpu if self.gpu_memory_bytes else ''}\n"
            f"  time    about {_format_duration(self.seconds)}, at {self.step_seconds:.3g} s a step"
        )


def estimate_resources(
    plan: ExperimentPlan, key: str, protocol: str, dataset: Dataset, device: torch.device
) -> Estimate:
    """Estimate the remaining work to train `key` on `dataset`, and test it under `protocol`.

    Raises:
        NaafError: Before anything is timed, if the disk of the runs is too small.
    """
    free_bytes = shutil.disk_usage(plan.runs_directory).free
    estimate = Estimate(describe_hardware(device), free_bytes, psutil.virtual_memory().available)
    configs = {seed: _resolve_row_config(plan, key, seed) for seed in plan.get_seeds(key)}
    config = next(iter(configs.values()))
    runs = _find_reusable_runs(plan, key, configs, dataset)
    finished_seeds = {
        seed
        for seed, run in runs.items()
        if run.config.epochs == config.epochs and run.is_finished()
    }
    unfinished_runs = [runs.get(seed) for seed in configs if seed not in finished_seeds]
    rows = (row for row in read_rows(plan) if (row.key, row.test) == (key, protocol))
    evaluated_seeds = finished_seeds & {result.seed for row in rows for result in row.results}
    estimate.run_count = len(unfinished_runs)
    estimate.evaluation_count = len(configs) - len(evaluated_seeds)
    if not estimate.evaluation_count:
        return estimate

    steps_per_epoch = math.ceil(len(dataset["train"].captions) / config.batch_size)
    for run in unfinished_runs:
        state = run.load_train_state() if run else TrainState()
        estimate.step_count += config.epochs * steps_per_epoch - state.step
        estimate.epoch_count += config.epochs - len(state.epochs)
    estimate.disk_bytes = _predict_disk_bytes(config, dataset, unfinished_runs)
    if estimate.disk_bytes > free_bytes:
        raise NaafError(
            f"The runs need {_format_size(estimate.disk_bytes)}, but the disk of "
            f"{plan.runs_directory} has {_format_size(free_bytes)} free."
        )

    log.info("Timing a few training steps and a block of scores.")
    profile = profile_run(config, dataset, device)
    dev = dataset["dev"].take_first_captions(config.dev_captions)
    test = dataset[plan.get_protocols(key)[protocol].split]
    estimate.seconds = (
        estimate.run_count * profile.startup_seconds
        + estimate.step_count * profile.step_seconds
        + estimate.epoch_count * profile.predict_scoring_seconds(dev)
        + estimate.evaluation_count * profile.predict_scoring_seconds(test)
    )
    estimate.step_seconds = profile.step_seconds
    estimate.memory_bytes, estimate.gpu_memory_bytes = profile.host_bytes, profile.gpu_bytes
    return estimate


def _resolve_row_config(plan: ExperimentPlan, key: str, seed: int) -> Config:
    """Return the settings that the row's `naaf train` command gives."""
    settings: dict[str, Any] = build_train_settings(plan, key, seed)
    model, recipe, _ = (settings.pop(flag, None) for flag in TRAIN_FLAGS)
    return resolve_config(model, recipe, settings, None)


def _find_reusable_runs(
    plan: ExperimentPlan, key: str, configs: dict[int, Config], dataset: Dataset
) -> dict[int, Run]:
    """Find the run of each seed that `naaf train` would keep or resume."""
    runs, identity = {}, None
    for seed, config in configs.items():
        directory = plan.get_run_directory(key, seed)
        output = resume.open_run_directory(directory, replace_stale=True)
        if resume.has_results(directory):
            # The identity hashes the features, and is the same for every seed.
            identity = identity or resume.compute_identity(config, dataset, None)
            if run := resume.find_reusable_run(output, config, identity, dataset):
                runs[seed] = run
    return runs


def _predict_disk_bytes(config: Config, dataset: Dataset, runs: list[Run | None]) -> int:
    """Predict the bytes that finishing `runs` adds. None stands for a run that is not started."""
    if not runs:
        return 0
    # GloVe does not change the size of the weights, and takes long to read.
    settings = {name: value for name, value in config.as_json().items() if name != "glove"}
    with torch.random.fork_rng(devices=[]):
        model = get_model_type(config.model).create(config.parse(settings), dataset)
    weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
    # A checkpoint is replaced atomically, so two copies of it exist for a moment.
    total = weight_bytes * max(WEIGHT_COPY_COUNTS.values())
    for run in runs:
        total += OTHER_BYTES_PER_RUN
        for name, copy_count in WEIGHT_COPY_COUNTS.items():
            total += copy_count * weight_bytes - (_get_size(run.directory / name) if run else 0)
    return total


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _format_size(byte_count: int) -> str:
    return str(tqdm.format_sizeof(byte_count, "B"))


def _format_duration(seconds: float) -> str:
    """Format `seconds` in a unit that suits its size.

    Examples:
        >>> [_format_duration(seconds) for seconds in (45, 600, 90_000)]
        ['45 s', '10 min', '25.0 h']
    """
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
