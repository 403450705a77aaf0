"""The stages that make features, runs and results. Each runs `naaf` commands in one process.

DVC decides when a stage starts. The stage reuses every output that is finished and current, so it
is cheap to start again after an interruption or after a change to one row.
"""

import hashlib
import json
import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from naaf_spec.errors import NaafError
from naaf_spec.pipeline import commands, data_facts, links
from naaf_spec.pipeline.commands import Command, Job
from naaf_spec.pipeline.fetch import fetch_inputs
from naaf_spec.pipeline.plan import MAIN_FEATURES, ExperimentPlan
from naaf_spec.pipeline.resources import measure_resources
from naaf_spec.runtime import files
from naaf_spec.runtime.training_version import TRAINING_VERSION
lazy from naaf_spec.data.precomp import Dataset
lazy from naaf_spec.data.scan import scan_directory
lazy from naaf_spec.evaluate.near_misses import RULE_VERSION
lazy from naaf_spec.extract.check import check_dataset
lazy from naaf_spec.extract.coco import index_coco_photos, read_named_ids
lazy from naaf_spec.models import find_model_sources, get_model_type
lazy from naaf_spec.pipeline import results
lazy from naaf_spec.runs.run import LOG_FILE, Run

log = logging.getLogger(__name__)

type CommandRunner = Callable[[Command], None]


def reproduce_rows(
    plan: ExperimentPlan, keys: Sequence[str], run_command: CommandRunner, only: Sequence[str] = ()
) -> None:
    """Evaluate the experiments `keys`, after making only the features and runs that they need.

    `only` limits the protocols and benchmarks, as in `evaluate_rows`.
    """
    trained_keys = list(dict.fromkeys(name for key in keys for name in plan.get_lineage(key)))
    fetch_inputs(plan)
    for key in keys:
        if reason := plan.get_skip_reason(key):
            raise NaafError(f"The row {key} cannot run on {plan.name}: it {reason}.")
    _check_evaluation_names(plan, keys, only)
    arguments = " ".join(
        word for key in trained_keys for word in commands.build_train_command(plan, key, 0)
    )
    needs_vocabulary = plan.vocabulary_path.as_posix() in arguments
    needs_main = needs_vocabulary or (plan.data_directory / MAIN_FEATURES).as_posix() in arguments
    kinds = [MAIN_FEATURES] * needs_main
    kinds += [plan.get_experiment(key).features for key in (*trained_keys, *keys)]
    lineages = (name for kind in kinds for name in plan.get_feature_lineage(kind))
    make_features(plan, list(dict.fromkeys(lineages)), run_command)
    if needs_vocabulary:
        run_command(commands.build_vocabulary_command(plan))
    train_rows(plan, trained_keys, run_command)
    evaluate_rows(plan, keys, run_command, only)


def make_features(plan: ExperimentPlan, kinds: Sequence[str], run_command: CommandRunner) -> None:
    """Make the features of `kinds`, or if that is empty, every kind that the dataset can make."""
    for kind in kinds or [name for name in plan.params.features if name in plan.dataset.features]:
        if reason := plan.get_feature_skip_reason(kind):
            log.info("Skipping the features %s: that kind %s.", kind, reason)
            continue
        config, directory = plan.dataset.features[kind], plan.data_directory / kind
        # An earlier release left this marker for a skipped kind.
        (directory / "skipped.txt").unlink(missing_ok=True)
        if config.command:
            run_command(commands.build_features_command(plan, kind))
            continue
        sources = [plan.raw_directory / name for name in config.link]
        if config.within:
            sources = [plan.data_directory / plan.params.features[kind].parent / config.within]
        paths = (path for source in sources for path in files.list_visible_files(source))
        links.update_links(directory, {directory / path.name: path for path in paths})
        if commands.build_features_command(plan, kind):
            _check_linked_features(directory)


def train_rows(plan: ExperimentPlan, keys: Sequence[str], run_command: CommandRunner) -> None:
    """Train each seed of the experiments `keys`, or if that is empty, of all that can run."""
    selected_keys = _select_runnable(plan, keys)
    if not keys:
        _watch_row_inputs(plan, selected_keys)
    for key in selected_keys:
        if plan.get_experiment(key).has_runs:
            for seed in plan.get_seeds(key):
                run_command(commands.build_train_command(plan, key, seed))


def evaluate_rows(
    plan: ExperimentPlan, keys: Sequence[str], run_command: CommandRunner, only: Sequence[str] = ()
) -> None:
    """Write each result of `keys` that is not current.

    `only` names the protocols and benchmarks to run. If it is empty, all of them run.
    """
    selected_keys = _select_runnable(plan, keys)
    _check_evaluation_names(plan, selected_keys, only)
    (plan.results_directory / "rows").mkdir(parents=True, exist_ok=True)
    hash_path = cache(files.hash_path)
    for key in selected_keys:
        for job in commands.build_jobs(plan, key):
            if only and job.protocol not in only:
                continue
            if reason := plan.get_benchmark_skip_reason(key, job.protocol):
                log.info("Skipping %s for the row %s: it %s.", job.protocol, key, reason)
                continue
            digests = " ".join(map(hash_path, _list_job_inputs(plan, job)))
            data = {
                "inputs": hashlib.sha256(digests.encode()).hexdigest()[:16],
                "near_miss_rule": RULE_VERSION if _has_near_misses(plan, job) else None,
            }
            if _has_current_result(plan, job, data):
                log.info("%s is up to date.", job.result_path)
            else:
                _write_result(plan, job, data, run_command)


def _select_runnable(plan: ExperimentPlan, keys: Sequence[str]) -> list[str]:
    for key in keys:
        if reason := plan.get_skip_reason(key):
            log.info("Skipping the row %s: it %s.", key, reason)
    return [key for key in plan.get_runnable_keys() if key in keys or not keys]


def _check_evaluation_names(plan: ExperimentPlan, keys: Sequence[str], only: Sequence[str]) -> None:
    """Refuse a name in `only` that none of the rows `keys` can run."""
    reasons = {
        name: plan.get_benchmark_skip_reason(key, name)
        for key in keys
        for name in (*plan.get_protocols(key), *plan.get_benchmarks(key))
    }
    for name in only:
        if name not in reasons:
            raise NaafError(f"--only {name}: the selected rows have {', '.join(reasons)}.")
        if reasons[name]:
            raise NaafError(f"{name} cannot run on {plan.name}: it {reasons[name]}.")


def _has_near_misses(plan: ExperimentPlan, job: Job) -> bool:
    return plan.has_near_misses(job.key) and job.protocol in plan.get_protocols(job.key)


def _check_linked_features(directory: Path) -> None:
    """Run `naaf check`, but only report an image in two splits: published splits are fixed."""
    report = check_dataset(directory)
    log.info("%s", report)
    if problems := [problem for problem in report.problems if problem not in report.overlaps]:
        raise NaafError(problems[0])


def _watch_row_inputs(plan: ExperimentPlan, keys: list[str]) -> None:
    """Make DVC watch the source of each outside model, and each path that a setting names."""
    arguments, source_paths = [], set()
    for key in keys:
        model_type = get_model_type(commands.get_model_name(plan, key))
        source_paths.update(find_model_sources(model_type))
        if plan.get_experiment(key).has_runs:
            arguments += commands.build_train_command(plan, key, plan.get_seeds(key)[0])[1:]
        arguments += [word for job in commands.build_jobs(plan, key) for word in job.command[1:]]
    paths = [*sorted(source_paths), *links.find_external_paths(plan, arguments)]
    links.watch_files(plan.runs_directory / links.WATCHED_FILES, paths)


def _list_job_inputs(plan: ExperimentPlan, job: Job) -> list[Path]:
    """List the files of the job's runs, those of its split, and a benchmark's inputs."""
    experiment = plan.get_experiment(job.key)
    data_directory, feature_settings = plan.get_feature_inputs(experiment.features)
    directories = [data_directory, *(Path(str(value)) for value in feature_settings.values())]
    pattern = f"{plan.get_test_split(job.key, job.protocol)}_*"
    run_paths = (path for run in job.run_directories for path in files.list_visible_files(run))
    split_paths = (path for directory in directories for path in sorted(directory.glob(pattern)))
    paths = [*filter(Path.is_file, run_paths), *split_paths]
    if inputs := plan.get_benchmarks(job.key).get(job.protocol):
        annotations = plan.raw_directory / inputs.annotations
        paths += [annotations, *([plan.raw_directory / inputs.captions] if inputs.captions else [])]
        if inputs.photos:
            directory = plan.raw_directory / inputs.photos
            names = index_coco_photos(scan_directory(directory).photos)
            # A copy may have 123,000 photos, and SugarCrepe's files name the few that they need.
            ids = read_named_ids([annotations]) if job.protocol == "sugarcrepe" else names.keys()
            paths += [directory / name for coco_id, name in names.items() if coco_id in ids]
    return paths


def _has_current_result(plan: ExperimentPlan, job: Job, data: dict[str, Any]) -> bool:
    try:
        result = results.read_result(job.result_path)
        return not results.describe_result_changes(plan, job, result, data)
    except FileNotFoundError, NaafError:
        return False


def _write_result(
    plan: ExperimentPlan, job: Job, data: dict[str, Any], run_command: CommandRunner
) -> None:
    experiment, run = plan.get_experiment(job.key), Run(job.run_directories[0])
    coco_photos = data_facts.audit_coco_photos(plan, job)
    with tempfile.TemporaryDirectory() as temporary_directory:
        report_path = Path(temporary_directory, "report.json")
        options = ["--report", str(report_path), *["--near-misses"] * _has_near_misses(plan, job)]
        resources = measure_resources(lambda: run_command([*job.command, *options]))
        report = files.read_json(report_path)
    result = results.Result(
        seed=job.seed,
        commands=job.history,
        training_version=TRAINING_VERSION,
        model_sources=results.hash_model_sources(plan, job.key),
        caption_digests=results.hash_caption_files(plan, job),
        feature_dimension=run.metadata["feature_width"],
        coco_photos=coco_photos,
        images_without_features=data_facts.count_images_without_features(plan, job),
        resources=resources,
        report=report,
        log={} if experiment.train is None else _read_log_columns(run.directory / LOG_FILE),
        **data,
    )
    trained_experiment = plan.get_experiment(plan.get_lineage(job.key)[-1])
    if trained_experiment.train is not None:
        train_directory, _ = plan.get_feature_inputs(trained_experiment.features)
        result.train_caption_count = len(Dataset(train_directory).read_captions("train"))
    files.write_json(job.result_path, result.model_dump())


def _read_log_columns(path: Path) -> dict[str, list[float | None]]:
    """Read a training log by column, so that the plots need no run directory."""
    epochs = [json.loads(line) for line in files.read_text(path).splitlines()]
    names = dict.fromkeys(name for epoch in epochs for name in epoch if name != "seconds")
    return {name: [epoch.get(name) for epoch in epochs] for name in names}
