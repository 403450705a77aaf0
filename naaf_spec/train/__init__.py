"""`train`: start a run, resume it, continue it for more epochs, or find it finished."""

import logging
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from naaf_spec.config import NO_OVERRIDES, Config, Settings
from naaf_spec.data.digests import DIGEST_LENGTH, compute_image_digests
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.evaluate.checks import check_extractor, check_overlap
from naaf_spec.models import get_model_type
from naaf_spec.models.base import Model
from naaf_spec.runs import resume
from naaf_spec.runs.run import BEST_CHECKPOINT, LOG_FILE, Run
from naaf_spec.runs.tensor_files import load_weights
from naaf_spec.runs.train_state import write_log_file
from naaf_spec.runtime import provenance
from naaf_spec.runtime.device import TRAINING_DEVICE, select_device
from naaf_spec.runtime.distributed import SINGLE_PROCESS, DistributedContext
from naaf_spec.train.callbacks import Callback, create_reporter
from naaf_spec.train.loop import Trainer
from naaf_spec.train.settings import log_changes_from_parent, read_config_file, resolve_config

log = logging.getLogger(__name__)


def train(
    data: str | PathLike[str],
    out: str | PathLike[str],
    *,
    model: str | None = None,
    recipe: str | None = None,
    settings: Settings = NO_OVERRIDES,
    config_file: str | PathLike[str] | None = None,
    init: str | PathLike[str] | None = None,
    replace_stale: bool = False,
    report_to: str | Sequence[str] = (),
    callbacks: Sequence[Callback] = (),
    device: str | torch.device | None = None,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> Run:
    """Train a model, resume it, or continue it to a larger `epochs`. A finished run is unchanged.

    Args:
        data: A feature directory with the splits `train` and `dev`.
        out: The run directory.
        model: A built-in name or `package.module:Class`. By default `naaf`, or the model of `init`.
        recipe: By default the model's first recipe, or the recipe of `init`.
        settings: Changes to the recipe.
        config_file: A YAML file of flat settings, with `model` and `recipe` if needed. The three
            arguments above override it.
        init: A run whose architecture, weights, vocabulary and boundaries to start from.
        replace_stale: If `out` holds a stale or damaged run, rename it aside and start again.
        report_to: `tensorboard`, `dvclive` or both, to write live curves into `out`.
        callbacks: Instances of `naaf_spec.train.callbacks.Callback`.
        device: By default CUDA if it is available, and otherwise the CPU.
        distributed: The context from `init_distributed`. Every process makes this same call.
    """
    directory, target_device = Path(out), select_device(device)
    parent = None if init is None else Run(init)
    if parent and parent.directory.resolve().is_relative_to(directory.resolve()):
        raise NaafError(f"{directory} cannot start from itself. Choose another --out.")
    from_file = {} if config_file is None else read_config_file(Path(config_file))
    file_model, file_recipe = from_file.pop("model", None), from_file.pop("recipe", None)
    settings = {**from_file, **settings}
    config = resolve_config(model or file_model, recipe or file_recipe, settings, parent)
    reporter_names = [report_to] if isinstance(report_to, str) else dict.fromkeys(report_to)
    callbacks = [*map(create_reporter, reporter_names), *callbacks]
    dataset = Dataset(data)

    with torch.random.fork_rng(devices=[target_device] if target_device.type == "cuda" else []):
        if not distributed.is_main_process:
            return _join_training(directory, dataset, target_device, distributed)
        output = resume.open_run_directory(directory, replace_stale=replace_stale)
        identity = resume.compute_identity(config, dataset, parent)
        with output:
            run = resume.find_reusable_run(output, config, identity, dataset)
            if run and run.config.epochs == config.epochs and run.is_finished():
                _restore_derived_files(run, dataset, parent)
                log.info("%s is finished.", run.name)
                distributed.barrier()
                return run

            # Nothing is written or renamed until all the inputs have been read and checked.
            if not run:
                config.check_features(settings, dataset.extractor)
            with TRAINING_DEVICE.set(target_device):
                module = run.build_model(config) if run else _create_model(config, dataset, parent)
            trainer = Trainer(module.to(target_device), dataset, distributed, callbacks)
            digests = _compute_training_digests(config, dataset, parent)
            if config.epochs:
                check_overlap(digests, trainer.dev, "this run")
            if run:
                trainer.resume(run)
                if run.config.epochs != config.epochs:
                    run.set_epochs(config.epochs)
            else:
                if parent:
                    log_changes_from_parent(config, settings, parent)
                if resume.has_results(directory):
                    output.rename_aside()
                run = Run.create(
                    directory,
                    module,
                    extractor=dataset.extractor,
                    environment=provenance.describe_environment(target_device),
                    identity=identity,
                )
            run.save_training_digests(digests)
            run.save_last(module, trainer.optimizer, trainer.state)
            distributed.barrier()
            trainer.fit(run)
            return run


def _join_training(
    directory: Path, dataset: Dataset, device: torch.device, distributed: DistributedContext
) -> Run:
    """Train on a rank above 0, from the checkpoint that the main process saves first."""
    distributed.barrier()
    run = Run(directory)
    if not run.is_finished():
        trainer = Trainer(run.build_model().to(device), dataset, distributed)
        trainer.resume(run)
        trainer.fit(run)
    return run


def _create_model(config: Config, dataset: Dataset, parent: Run | None) -> Model:
    torch.manual_seed(config.seed)
    if parent is None:
        return get_model_type(config.model).create(config, dataset)
    check_extractor(parent, dataset)
    parent.log_warnings()
    model, (weights, _) = parent.build_model(config), parent.load_best_checkpoint()
    load_weights(model, weights, parent.directory / BEST_CHECKPOINT, strict=config == parent.config)
    if new_keys := model.state_dict().keys() - weights.keys():
        log.info(
            "%s lacks %d of the tensors, which are newly initialized.", parent.name, len(new_keys)
        )
    return model


def _compute_training_digests(
    config: Config, dataset: Dataset, parent: Run | None
) -> NDArray[np.float32]:
    """Return the digests of the images that reach the weights or the hubness bank."""
    parts = [np.empty((0, DIGEST_LENGTH), np.float32)]
    if parent and (inherited := parent.load_training_digests()) is not None:
        parts.append(inherited)
    if config.uses_training_images:
        parts.append(compute_image_digests(dataset["train"]))
    return np.unique(np.concatenate(parts), axis=0)


def _restore_derived_files(run: Run, dataset: Dataset, parent: Run | None) -> None:
    """Report the damaged files of a finished run, and rewrite those that can be derived."""
    run.log_warnings()
    if (entries := run.read_log()) is not None:
        write_log_file(run.directory / LOG_FILE, entries)
    if "training_version" in run.code_fingerprint and run.load_training_digests() is None:
        digests = _compute_training_digests(run.config, dataset, parent)
        if len(digests):
            run.save_training_digests(digests)
