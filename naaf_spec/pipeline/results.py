"""The files under `results/DATASET/rows`, whether each is current, and the rows that they form."""

import re
import shlex
import statistics
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from naaf_spec.data.layout import SplitFile
from naaf_spec.errors import NaafError
from naaf_spec.evaluate.metrics import RECALL_NAMES, get_metric
from naaf_spec.evaluate.summary import compute_sd
from naaf_spec.pipeline.commands import Job, build_jobs, find_unused_defaults, get_model_name
from naaf_spec.pipeline.data_facts import CocoPhotos
from naaf_spec.pipeline.params import Experiment
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.pipeline.resources import ResourceUsage
from naaf_spec.runtime import files, outputs
from naaf_spec.runtime.training_version import TRAINING_VERSION
lazy from naaf_spec.config import Config
lazy from naaf_spec.models import get_model_type, hash_model_source

METRIC_NAMES = (*RECALL_NAMES, "rsum", "map")
NOT_RUN = "not run"
_BENCHMARK_METRICS = TypeAdapter(dict[str, dict[str, dict[str, float]]])


class Result(BaseModel):
    """One evaluation. The defaults describe a file that was written before its key existed."""

    format: int = 1
    seed: int
    commands: list[str]
    inputs: str = ""
    """The digest of the files of the runs and of the test split."""
    training_version: int = 1
    model_sources: dict[str, str] = {}
    """The digest of the source of each outside model in `commands`."""
    caption_digests: dict[str, str] = {}
    """The digest of each caption file behind the result. Unlike features, they are the same on
    every machine."""
    near_miss_rule: int | None = None
    train_caption_count: int | None = None
    feature_dimension: int | None = None
    coco_photos: CocoPhotos | None = None
    images_without_features: dict[str, int] = {}
    """For each split of Localized Narratives, the number of images that were left out."""
    resources: ResourceUsage | None = None
    """The cost of the last of `commands`."""
    report: dict[str, Any]
    """The file that `--report` writes, of `naaf evaluate` or `naaf benchmark`."""
    log: dict[str, list[float | None]] = {}
    """The training log, by column."""

    def get_metric(self, name: str) -> float:
        return get_metric(self.report["metrics"], name)

    def parse_configs(self) -> list[Config]:
        """Parse the stored settings of each member, ignoring any that its model no longer has."""
        configs = []
        for stored in (member["settings"] for member in self.report["members"]):
            config_type = get_model_type(stored["model"]).config_type
            names = stored.keys() & config_type.get_setting_names()
            configs.append(config_type.parse({name: stored[name] for name in names}))
        return configs


@dataclass(frozen=True)
class Row:
    """One experiment under one protocol, with its current results in the order of its seeds."""

    key: str
    experiment: Experiment
    test: str
    """The key of the protocol, or the name of a benchmark."""
    results: list[Result]
    note: str
    lineage: list[str]
    """The experiments whose runs it needs, as `ExperimentPlan.get_lineage` lists them."""

    @property
    def name(self) -> str:
        return self.experiment.row

    @property
    def label(self) -> str:
        """The name, for a table or plot that does not show `note`."""
        return f"{self.name} (simulated)" if "simulated" in self.note else self.name

    def get_values(self, metric: str) -> list[float]:
        return [result.get_metric(metric) for result in self.results]

    def get_mean(self, metric: str) -> float | None:
        return statistics.fmean(self.get_values(metric)) if self.results else None

    def get_sd(self, metric: str) -> float | None:
        return compute_sd(self.get_values(metric))


def read_result(path: Path) -> Result:
    try:
        result = Result.model_validate(files.read_json(path))
        if "benchmark" in result.report:
            _BENCHMARK_METRICS.validate_python(result.report["metrics"])
        else:
            for name in METRIC_NAMES:
                result.get_metric(name)
    except ValidationError, KeyError, TypeError:
        raise NaafError(f"{path} is not a result. Delete it, and run its row again.") from None
    return result


def hash_model_sources(plan: ExperimentPlan, key: str) -> dict[str, str]:
    """Hash the source of each outside model in the lineage of `key`."""
    names = (get_model_name(plan, ancestor) for ancestor in plan.get_lineage(key))
    return {name: digest for name in names if (digest := hash_model_source(get_model_type(name)))}


def hash_caption_files(plan: ExperimentPlan, job: Job) -> dict[str, str]:
    """Hash the existing caption files that the runs of `job` are trained and tested on."""
    splits = [(job.key, plan.get_test_split(job.key, job.protocol))]
    for key in plan.get_lineage(job.key):
        if plan.get_experiment(key).train is not None:
            splits += (key, "train"), (key, "dev")
    directories = {
        key: plan.get_feature_inputs(plan.get_experiment(key).features)[0] for key, _ in splits
    }
    paths = {SplitFile.CAPTIONS.get_path(directories[key], split) for key, split in splits}
    if inputs := plan.get_benchmarks(job.key).get(job.protocol):
        paths |= {*(plan.raw_directory / inputs.annotations).glob("[!.]*.json")}
    return {path.as_posix(): files.hash_path(path) for path in sorted(paths) if path.exists()}


def describe_result_changes(
    plan: ExperimentPlan, job: Job, result: Result, data: dict[str, Any] | None = None
) -> str:
    """Describe why `result` is stale for `job`, or return "" if it is current.

    `data` maps fields of `Result` to the values that today's files give. The tables omit it,
    because they are built without the runs and the features. Caption files are compared only if
    they exist.
    """
    caption_digests = result.caption_digests and hash_caption_files(plan, job)
    caption_paths = sorted(caption_digests.keys() & result.caption_digests.keys())
    stored_settings, requested_settings = _resolve_settings(result)
    stored: outputs.Fingerprint = {
        "commands": _index_commands(plan, job, result.commands),
        "settings": stored_settings,
        "code": {"TRAINING_VERSION": result.training_version, **result.model_sources},
        "captions": {path: result.caption_digests[path] for path in caption_paths},
        "data": {name: getattr(result, name) for name in data or {}},
    }
    requested: outputs.Fingerprint = {
        "commands": _index_commands(plan, job, job.history),
        "settings": requested_settings,
        "code": {"TRAINING_VERSION": TRAINING_VERSION, **hash_model_sources(plan, job.key)},
        "captions": {path: caption_digests[path] for path in caption_paths},
        "data": data or {},
    }
    return outputs.describe_changes(stored, requested)


def read_rows(plan: ExperimentPlan) -> list[Row]:
    """Read every row of the tables. A row without a current result says why in its note."""
    keys_by_protocol = plan.get_keys_by_protocol()
    return [_read_row(plan, key, name) for name, keys in keys_by_protocol.items() for key in keys]


def read_benchmark_rows(plan: ExperimentPlan, benchmark: str) -> list[Row]:
    """Read the row of each experiment that lists `benchmark`."""
    keys = filter(plan.is_listed, plan.params.experiments)
    return [
        _read_row(plan, key, benchmark) for key in keys if benchmark in plan.get_benchmarks(key)
    ]


def find_row(rows: list[Row], key: str | None) -> Row | None:
    """Find the row of the experiment `key`, if it has results, among the rows of one protocol."""
    return next((row for row in rows if row.key == key and row.results), None)


def _read_row(plan: ExperimentPlan, key: str, protocol: str) -> Row:
    experiment = plan.get_experiment(key)
    results, reason = _read_current_results(plan, key, protocol)
    notes = [experiment.note, *(config.note for config in plan.get_feature_configs(key))]
    if not results:
        skip_reason = plan.get_skip_reason(key) or plan.get_benchmark_skip_reason(key, protocol)
        notes.insert(0, ": ".join(filter(None, [NOT_RUN, reason or skip_reason])))
    note = "; ".join(filter(None, notes))
    return Row(key, experiment, protocol, results, note, plan.get_lineage(key))


def _read_current_results(
    plan: ExperimentPlan, key: str, protocol: str
) -> tuple[list[Result], str]:
    """Return the current results of one row, and the reason for omitting any other."""
    paths = (plan.get_result_path(key, protocol, seed) for seed in plan.get_seeds(key))
    stored = {path: read_result(path) for path in paths if path.exists()}
    results, reason = [], ""
    try:
        for job in build_jobs(plan, key) if stored else ():
            if result := stored.get(job.result_path):
                if changes := describe_result_changes(plan, job, result):
                    reason = f"its results were made with {changes}"
                else:
                    results.append(result)
    except NaafError as error:
        # An outside model that is absent from this machine must not block the other rows.
        return [], str(error).rstrip(".")
    return results, reason


def _index_commands(plan: ExperimentPlan, job: Job, commands: list[str]) -> dict[str, list[str]]:
    """Map the name and output of each command to its arguments, without the unused defaults.

    A stored command may pass a default that had no effect, which does not make its result stale.
    """
    unused_defaults = {
        plan.runs_directory / key: find_unused_defaults(plan, key)
        for key in plan.get_lineage(job.key)
    }
    index = {}
    for command in commands:
        _, name, *arguments = shlex.split(command)
        output = dict(pairwise(arguments)).get("--out", "")
        unused = {"--set", *unused_defaults.get(Path(output).parent, ())}
        index[f"{name} {output}".strip()] = [
            argument for argument in arguments if argument.partition("=")[0] not in unused
        ]
    return index


def _resolve_settings(result: Result) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the effective settings of `result`, as stored and as today's recipes give them."""
    stored: dict[str, Any] = {}
    requested: dict[str, Any] = {}
    commands = "\n".join(result.commands)
    if not re.search("^naaf train ", commands, re.MULTILINE):
        return stored, requested
    assigned_names = set(re.findall(r"--set '?(?:\d+:)?(\w+)=", commands))
    for number, config in enumerate(result.parse_configs(), start=1):
        has_recipe = re.search("--recipe |--init ", commands)
        recipe = config.recipe if has_recipe else next(iter(config.RECIPES))
        names = assigned_names | (config.ARCHITECTURE if "--init " in commands else set())
        assigned = {name: value for name, value in config.as_json().items() if name in names}
        current = config.parse(
            {**config.RECIPES.get(recipe, {}), **assigned, "model": config.model, "recipe": recipe}
        )
        prefix = f"{number}:" if number > 1 else ""
        for target, source in (stored, config), (requested, current):
            target |= {prefix + name: x for name, x in source.get_effective_settings().items()}
    return stored, requested
