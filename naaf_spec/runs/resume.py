"""Whether the run in an output directory is the requested one, and can be reused."""

import math
from pathlib import Path
from typing import Any

from naaf_spec.config import Config
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.models import get_model_type, hash_model_source
from naaf_spec.runs.hub import is_hub_url
from naaf_spec.runs.run import BEST_CHECKPOINT, LAST_CHECKPOINT, LOG_FILE, METADATA_FILE, Run
from naaf_spec.runs.tensor_files import load_header, load_tensors
from naaf_spec.runtime import files
from naaf_spec.runtime.outputs import Fingerprint, OutputDirectory, OutputKind, describe_changes
from naaf_spec.runtime.training_version import TRAINING_VERSION

RUN_KIND = OutputKind("a run", (METADATA_FILE, BEST_CHECKPOINT, LAST_CHECKPOINT))
IMPLICIT_TRAINING_VERSION = 1
"""The version of a run whose `run.json` has digests of our source in place of the number."""


def open_run_directory(path: Path, *, replace_stale: bool) -> OutputDirectory:
    """Return the context manager that locks `path`, which must be absent, empty or a run."""
    if is_hub_url(path):
        raise NaafError("--out must be a local directory. `naaf push` uploads a run to the Hub.")
    return OutputDirectory(path, RUN_KIND, replace_stale=replace_stale)


def has_results(directory: Path) -> bool:
    """Return whether `directory` holds a model, a log entry or a completed training step."""
    last_path, log_path = directory / LAST_CHECKPOINT, directory / LOG_FILE
    if (directory / BEST_CHECKPOINT).exists() or (log_path.exists() and log_path.stat().st_size):
        return True
    try:
        return last_path.exists() and load_header(last_path).get("step") != 0
    except NaafError:
        return True


def compute_identity(config: Config, dataset: Dataset, parent: Run | None) -> Fingerprint:
    """Return what determines a run besides its settings: the sections `data` and `code`."""
    model_type = get_model_type(config.model)
    needs_boxes = model_type.needs_boxes(config)
    data = dataset["train"].hash_files(boxes=needs_boxes)
    data |= dataset["dev"].hash_files(boxes=needs_boxes)
    inherited = parent.config.ARCHITECTURE if parent else frozenset()
    for key, path in config.get_input_files().items():
        if key not in inherited:
            data[key] = files.hash_path(path)
    if parent:
        data["--init"] = files.hash_path(parent.directory / BEST_CHECKPOINT)
    else:
        data |= {path.name: files.hash_path(path) for path in config.get_package_files()}
    code: dict[str, Any] = {"training_version": TRAINING_VERSION}
    if source_digest := hash_model_source(model_type):
        code["model_source"] = source_digest
    return {"data": data, "code": code}


def find_reusable_run(
    output: OutputDirectory, config: Config, identity: Fingerprint, dataset: Dataset
) -> Run | None:
    """Return the run in `output` if it is the requested one, or can continue to become it.

    None means that a new run may start. A stale or damaged run raises `NaafError` unless `output`
    allows its replacement. Nothing is written.
    """
    if not has_results(output.path):
        return None
    try:
        run = Run(output.path)
        _check_current(run, config, identity)
        if run.config.epochs != config.epochs:
            _check_epochs_change(run, config, len(dataset["train"].captions))
        _check_files(run, will_train=run.config.epochs != config.epochs or not run.is_finished())
    except NaafError as error:
        output.report_stale(str(error))
        return None
    return run


def _check_current(run: Run, config: Config, identity: Fingerprint) -> None:
    """Raise `NaafError` unless `run` has the requested data, code and settings except `epochs`."""
    stored = {**run.metadata["identity"], "settings": _select_settings(run.config)}
    requested = {"settings": _select_settings(config), "data": identity["data"]}
    if changes := describe_changes(stored, requested):
        raise NaafError(f"{run.name} holds a run with {changes}.")
    version = run.code_fingerprint.get("training_version", IMPLICIT_TRAINING_VERSION)
    if version != TRAINING_VERSION:
        raise NaafError(
            f"{run.name} holds a run of training version {version}, "
            f"but this release has version {TRAINING_VERSION}."
        )
    if run.is_model_edited():
        raise NaafError(
            f"The source of {config.model} was edited after the run in {run.name} was trained."
        )


def _select_settings(config: Config) -> dict[str, Any]:
    """Return the effective settings, except `epochs` and the paths of input files."""
    excluded = {"epochs", *config.get_input_files()}
    effective = config.get_effective_settings()
    return {key: value for key, value in effective.items() if key not in excluded}


def _check_epochs_change(run: Run, config: Config, pair_count: int) -> None:
    """Raise `NaafError` unless a run of `config.epochs` would have made the same steps so far."""
    summary = f"{run.name} holds a run with epochs={run.config.epochs}, not {config.epochs}"
    init_hint = f"To train its weights further in a new run, pass --init {run.name}."
    try:
        state = run.load_train_state()
    except NaafError as error:
        raise NaafError(f"{summary}, and cannot continue: {error} {init_hint}") from None
    if config.epochs <= len(state.epochs):
        raise NaafError(f"{summary}.")
    if not state.step:
        return
    if not run.model_type.can_extend_epochs:
        cause = f"the loss of {config.model} may depend on `progress`"
    elif not run.config.has_same_schedule(
        config, state.step, math.ceil(pair_count / config.batch_size)
    ):
        cause = "its learning rate or its boundary rule follows a schedule over `epochs`"
    else:
        return
    raise NaafError(f"{summary}. Continuing would not equal an unbroken run: {cause}. {init_hint}")


def _check_files(run: Run, *, will_train: bool) -> None:
    """Raise `NaafError` if a file that the request needs is missing or damaged."""
    entries = run.read_log()
    if entries or run.is_finished():
        run.load_best_model()
    else:
        run.build_model()
    if will_train:
        try:
            run.load_train_state()
            load_tensors(run.directory / LAST_CHECKPOINT)
        except NaafError as error:
            status = f"has no readable {LOG_FILE}" if entries is None else "is unfinished"
            raise NaafError(f"{run.name} {status}, and cannot be resumed: {error}") from None
