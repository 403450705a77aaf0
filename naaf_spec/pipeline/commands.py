"""The `naaf` commands that make the features, runs and results of a plan."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from naaf_spec.errors import NaafError
from naaf_spec.pipeline.params import VOCABULARY, Settings
from naaf_spec.pipeline.plan import MAIN_FEATURES, ExperimentPlan
lazy from naaf_spec.models import get_model_type

type Command = list[str]

DEFAULT_MODEL = "naaf"
TRAIN_FLAGS = ("model", "recipe", "init")
"""The keys of `train` in `params.yaml` that are options of `naaf train`, and not `--set` keys."""


@dataclass(frozen=True)
class Job:
    """The evaluation of the experiment `key` under one protocol, for one seed."""

    key: str
    protocol: str
    """The key of the protocol, or the name of a benchmark."""
    seed: int
    run_directories: list[Path]
    command: Command
    history: list[str]
    """Every command behind the result, from the features to `command`."""
    result_path: Path


def format_command(command: Command) -> str:
    return shlex.join(["naaf", *command])


def build_features_command(plan: ExperimentPlan, kind: str) -> Command:
    """Build the command that makes the features of `kind`, or that checks a linked directory."""
    check_template = "" if plan.params.features[kind].setting else "check {out}"
    template = plan.dataset.features[kind].command or check_template
    return _expand_placeholders(plan, shlex.split(template), plan.data_directory / kind)


def build_vocabulary_command(plan: ExperimentPlan) -> Command:
    directory = plan.data_directory / MAIN_FEATURES
    return ["vocabulary", directory.as_posix(), "--out", plan.vocabulary_path.as_posix()]


def build_train_command(plan: ExperimentPlan, key: str, seed: int) -> Command:
    experiment, run_directory = plan.get_experiment(key), plan.get_run_directory(key, seed)
    if experiment.command:
        return _expand_placeholders(plan, shlex.split(experiment.command), run_directory)
    settings = build_train_settings(plan, key, seed)
    data_directory, _ = plan.get_feature_inputs(experiment.features)
    arguments = ["train", data_directory.as_posix(), "--out", run_directory.as_posix()]
    for flag in TRAIN_FLAGS:
        if value := settings.pop(flag, None):
            arguments += [f"--{flag}", str(value)]
    return [*arguments, *_format_assignments(settings), "--replace-stale"]


def build_train_settings(plan: ExperimentPlan, key: str, seed: int) -> Settings:
    """Return the `TRAIN_FLAGS` and `--set` values of one run, with their placeholders expanded."""
    unused, run_directory = find_unused_defaults(plan, key), plan.get_run_directory(key, seed)
    settings: Settings = {
        name: _expand_placeholders(plan, [value], run_directory)[0]
        if isinstance(value, str)
        else value
        for name, value in _merge_settings(plan, key).items()
        if value is not None and name not in unused
    }
    settings["seed"] = seed
    if parent_run := _get_parent_run(plan, key, seed):
        settings["init"] = plan.get_run_directory(*parent_run).as_posix()
    return settings


def get_model_name(plan: ExperimentPlan, key: str) -> str:
    """Return the model of the experiment `key`, which defaults to that of its parent."""
    return _get_inherited_flag(plan, key, "model") or DEFAULT_MODEL


@cache
def find_unused_defaults(plan: ExperimentPlan, key: str) -> frozenset[str]:
    """Find the settings of the dataset that would have no effect on the runs of `key`.

    `naaf train` refuses such a setting, so the command leaves it out. A setting of the row itself
    stays in the command, and a misspelled one raises `NaafError`.
    """
    config_type = get_model_type(get_model_name(plan, key)).config_type
    settings = {
        name: value
        for name, value in _merge_settings(plan, key).items()
        if value is not None and name not in TRAIN_FLAGS
    }
    names_of_other_models = {*get_model_type(DEFAULT_MODEL).config_type.get_setting_names()}
    names_of_other_models -= {*config_type.get_setting_names()}
    try:
        effective_settings = config_type.select_effective(
            _get_inherited_flag(plan, key, "recipe"),
            {name: value for name, value in settings.items() if name not in names_of_other_models},
        )
    except NaafError as error:
        raise NaafError(f"params.yaml, the row {key}: {error}") from None
    return frozenset(settings.keys() - {*effective_settings, *plan.get_row_settings(key)})


def build_jobs(plan: ExperimentPlan, key: str) -> Iterator[Job]:
    """Build a job for each seed, and each protocol and benchmark.

    An ensemble takes consecutive seeds, cyclically.
    """
    experiment, seeds = plan.get_experiment(key), plan.get_seeds(key)
    trained_key, member_count = plan.get_lineage(key)[-1], len(experiment.members)
    if member_count > len(seeds):
        return
    data_directory, feature_settings = plan.get_feature_inputs(experiment.features)
    options: list[str] = []
    for number, member in enumerate(experiment.members, start=1):
        prefix = f"{number}:" if member_count > 1 else ""
        options += _format_assignments(feature_settings | member, prefix)
    for index, seed in enumerate(seeds):
        member_seeds = (seeds * 2)[index : index + member_count]
        run_directories = [plan.get_run_directory(trained_key, x) for x in member_seeds]
        commands = [line for x in member_seeds for line in _get_run_history(plan, trained_key, x)]
        commands += _get_feature_history(plan, experiment.features)
        evaluations = _list_evaluations(plan, key, run_directories, data_directory)
        for name, arguments in evaluations.items():
            result_path = plan.get_result_path(key, name, seed)
            command = _expand_placeholders(plan, [*arguments, *options], result_path)
            history = list(dict.fromkeys(map(format_command, [*commands, command])))
            yield Job(key, name, seed, run_directories, command, history, result_path)


def _list_evaluations(
    plan: ExperimentPlan, key: str, run_directories: list[Path], data_directory: Path
) -> dict[str, list[str | Path]]:
    """Return the command of each protocol and benchmark of `key`, without its settings."""
    commands: dict[str, list[str | Path]] = {}
    for name, protocol in plan.get_protocols(key).items():
        commands[name] = ["evaluate", *run_directories, "--data", data_directory]
        commands[name] += ["--split", protocol.split]
        commands[name] += ["--folds", str(protocol.folds)] if protocol.folds > 1 else []
    for name, inputs in plan.get_benchmarks(key).items():
        paths = {option: plan.raw_directory / x for option, x in inputs.get_options().items()}
        commands[name] = ["benchmark", name, *run_directories]
        for option, path in sorted(({"photos": data_directory} | paths).items()):
            commands[name] += [f"--{option}", path]
    return commands


def _merge_settings(plan: ExperimentPlan, key: str) -> Settings:
    """Merge the settings of the dataset, the features and the row, in increasing precedence."""
    experiment, row_settings = plan.get_experiment(key), plan.get_row_settings(key)
    defaults = plan.dataset.models.get(str(row_settings.get("model")))
    if defaults is None:
        defaults = dict(plan.dataset.settings)
        # A run with `min_count` counts its words itself.
        if (defaults | row_settings).get("min_count") is None:
            defaults.setdefault("vocabulary", plan.vocabulary_path.as_posix())
    if experiment.parent != VOCABULARY:
        # The word embedding comes from the parent's run.
        defaults = defaults | {"vocabulary": None, "glove": None, "min_count": None}
    return defaults | plan.get_feature_inputs(experiment.features)[1] | row_settings


def _get_inherited_flag(plan: ExperimentPlan, key: str, flag: str) -> str | None:
    values = (_merge_settings(plan, name).get(flag) for name in reversed(plan.get_lineage(key)))
    return next((str(value) for value in values if value), None)


def _get_parent_run(plan: ExperimentPlan, key: str, seed: int) -> tuple[str, int] | None:
    parent = plan.get_experiment(key).parent
    if parent == VOCABULARY:
        return None
    parent_seeds = plan.get_seeds(parent)
    return parent, seed if seed in parent_seeds else parent_seeds[0]


def _get_run_history(plan: ExperimentPlan, key: str, seed: int) -> list[Command]:
    if parent_run := _get_parent_run(plan, key, seed):
        history = _get_run_history(plan, *parent_run)
    else:
        history = [*_get_feature_history(plan, MAIN_FEATURES), build_vocabulary_command(plan)]
    history += _get_feature_history(plan, plan.get_experiment(key).features)
    return [*history, build_train_command(plan, key, seed)]


def _get_feature_history(plan: ExperimentPlan, kind: str) -> list[Command]:
    kinds = (name for name in plan.get_feature_lineage(kind) if name in plan.dataset.features)
    return [command for name in kinds if (command := build_features_command(plan, name))]


def _expand_placeholders(
    plan: ExperimentPlan, arguments: Sequence[str | Path], output_path: Path
) -> Command:
    paths = {"{out}": output_path, "{raw}": plan.raw_directory, "{data}": plan.data_directory}
    command = [value.as_posix() if isinstance(value, Path) else value for value in arguments]
    for placeholder, path in paths.items():
        command = [argument.replace(placeholder, path.as_posix()) for argument in command]
    return command


def _format_assignments(settings: Settings, prefix: str = "") -> Iterator[str]:
    """Yield sorted `--set` arguments, so that key order changes no result. None unsets a key."""
    for name, value in sorted(settings.items()):
        if value is not None:
            yield "--set"
            yield f"{prefix}{name}={value if isinstance(value, str) else json.dumps(value)}"
