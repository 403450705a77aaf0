"""One training loop for every model, on one process or many.

No random state is carried between steps: an epoch's order and a step's draws follow from the seed
and their index. So on the CPU a resumed run equals an unbroken one, bit for bit.

Each rank encodes its part of a batch. Every rank then computes the loss of the whole batch, so
negatives and boundary samples are those of a single process, and the gradients are averaged.
"""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from naaf_spec.data.precomp import Dataset, Indices
from naaf_spec.errors import NaafError
from naaf_spec.evaluate.metrics import RECALL_NAMES, get_metric
from naaf_spec.evaluate.scoring import compute_split_metrics
from naaf_spec.models.base import Model, describe_shape
from naaf_spec.models.encoding import tokenize_split
from naaf_spec.models.hubness import build_hubness_bank
from naaf_spec.runs.run import Run
from naaf_spec.runs.train_state import TrainState, find_best_entry, is_training_complete
from naaf_spec.runtime.device import disable_cudnn_tf32
from naaf_spec.runtime.distributed import SINGLE_PROCESS, DistributedContext
from naaf_spec.train.callbacks import Callback
from naaf_spec.train.gather import all_gather_batch, all_gather_captions
from naaf_spec.train.loader import TrainBatch, TrainLoader

SAVE_INTERVAL_SECONDS = 120.0
"""The time between checkpoints inside an epoch."""
CPU_STEPS_PER_READ, GPU_STEPS_PER_READ = 1, 16
"""The number of steps whose losses are read at once. Each read waits for the GPU."""

log = logging.getLogger(__name__)


class Trainer:
    """A model with its data, optimizer and training state."""

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        distributed: DistributedContext = SINGLE_PROCESS,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.model, self.config = model, model.config
        self.distributed, self.callbacks = distributed, callbacks
        self.dev = dataset["dev"].take_first_captions(self.config.dev_captions)
        for split in dataset["train"], self.dev:
            model.read_images(split, slice(1))  # Bad input fails now, not after the first epoch.
        self.loader = TrainLoader(model, dataset["train"], distributed)
        self.dev_tokens = tokenize_split(model, self.dev)
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.parameters, self.config.lr, weight_decay=self.config.weight_decay, fused=True
        )
        self.state = TrainState()

    def resume(self, run: Run) -> None:
        """Restore the weights, the optimizer and the position from the last checkpoint of `run`."""
        self.state = run.load_last(self.model, self.optimizer)
        epoch, step = divmod(self.state.step, self.loader.steps_per_epoch)
        log.info("Resuming %s at epoch %d, step %d.", run.name, epoch + 1, step + 1)

    def fit(self, run: Run) -> None:
        """Train until the last epoch or early stopping, and save checkpoints into `run`."""
        if not self.config.epochs:
            self._save_best(run)
            log.info("%s is finished. With epochs=0 it made no training step.", run.name)
            return
        with ExitStack() as stack:
            for callback in self.callbacks:
                callback.on_train_start(run, self.model)
                stack.callback(callback.on_train_end)
            while not is_training_complete(self.config, self.state.epochs):
                self._train_epoch(run)
        if len(self.state.epochs) < self.config.epochs:
            epoch_count = self.config.early_stopping_epochs
            log.info("Stopped early: no higher dev rSum in early_stopping_epochs=%d.", epoch_count)
        best = find_best_entry(self.state.epochs)
        rsum = f"{best['dev_rsum']:.1f}{' before the hubness correction' * bool(self.config.hubs)}"
        log.info("Best: epoch %d, dev rSum %s, in %s.", best["epoch"], rsum, run.name)

    def step(self, batch: TrainBatch) -> Tensor:
        """Update the weights from one batch. Return its loss and gradient norm, on the device."""
        model, config, distributed = self.model, self.config, self.distributed
        step, steps_per_epoch = self.state.step, self.loader.steps_per_epoch
        self._set_seed(int(np.random.default_rng([config.seed, step, 1]).integers(1 << 63)))
        images = model.embed_images(batch.images.to(model.device))
        captions = model.embed_captions(batch.captions.to(model.device))
        loss = model.loss(
            all_gather_batch(images, len(batch.image_ids), distributed),
            all_gather_captions(captions, len(batch.image_ids), distributed),
            batch.image_ids,
            step / (steps_per_epoch * config.epochs),
        )
        _check_loss(loss, config.model)
        self.optimizer.zero_grad()
        with disable_cudnn_tf32():
            (loss / distributed.world_size).backward()
        distributed.all_reduce_sum(p.grad for p in self.parameters if p.grad is not None)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, config.clip)
        for group in self.optimizer.param_groups:
            group["lr"] = config.get_learning_rate(step, steps_per_epoch)
        self.optimizer.step()
        self.state.step += 1
        return torch.stack([loss.detach().reshape(()), norm])

    def _record_steps(self, outputs: Sequence[Tensor]) -> None:
        """Read the `outputs` of the latest steps from the device, check them and report them."""
        state, steps_per_epoch = self.state, self.loader.steps_per_epoch
        for step, (loss, norm) in enumerate(
            torch.stack([*outputs]).tolist(), state.step - len(outputs)
        ):
            if not math.isfinite(loss + norm):
                raise NaafError(
                    f"The loss or its gradient became NaN or infinite in epoch "
                    f"{len(state.epochs) + 1}, at step {step % steps_per_epoch + 1}. "
                    "The run keeps its last checkpoint. Try a lower `lr` in a new run."
                )
            state.loss += loss
            for callback in self.callbacks:
                metrics = {"loss": loss, "lr": self.config.get_learning_rate(step, steps_per_epoch)}
                callback.on_step_end(step + 1, metrics)

    def _set_seed(self, seed: int) -> None:
        """Seed the CPU and the model's GPU. `torch.manual_seed` would seed every other GPU too."""
        torch.default_generator.manual_seed(seed)
        if (device := self.model.device).type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)

    def _train_epoch(self, run: Run) -> None:
        """Run the remaining steps of the current epoch, and then finish it."""
        state, is_main_process = self.state, self.distributed.is_main_process
        batch_indices = self.loader.get_batch_indices(len(state.epochs))
        completed_count = state.step - len(state.epochs) * len(batch_indices)
        save_time = time.monotonic()
        start_time = save_time - state.seconds

        self.model.train()
        steps_per_read = GPU_STEPS_PER_READ if self.loader.uses_gpu else CPU_STEPS_PER_READ
        with closing(self.loader.prefetch_batches(batch_indices[completed_count:])) as batches:
            progress_bar = tqdm(
                batches,
                f"epoch {len(state.epochs) + 1}/{self.config.epochs}",
                total=len(batch_indices),
                initial=completed_count,
                leave=False,
                disable=self.distributed.disable_progress_bar,
            )
            for outputs in batched(map(self.step, progress_bar), steps_per_read, strict=False):
                self._record_steps(outputs)
                now = time.monotonic()
                is_save_due = is_main_process and now - save_time >= SAVE_INTERVAL_SECONDS
                if is_save_due and all(p.isfinite().all() for p in self.parameters):
                    state.seconds, save_time = now - start_time, now
                    run.save_last(self.model, self.optimizer, state)
        self._finish_epoch(run, start_time)
        self._warn_if_collapsed(state.loss, batch_indices)

    def _finish_epoch(self, run: Run, start_time: float) -> None:
        """Evaluate on dev, save the checkpoints, and report the epoch."""
        model, state = self.model.eval(), self.state
        metrics = compute_split_metrics(model, self.dev, self.dev_tokens, self.distributed)
        if all(metrics["rsum"] > entry["dev_rsum"] for entry in state.epochs):
            self._save_best(run)
        entry = {
            "epoch": len(state.epochs) + 1,
            "loss": state.loss / self.loader.steps_per_epoch,
            "lr": self.config.get_learning_rate(state.step - 1, self.loader.steps_per_epoch),
            **model.get_log_metrics(),
            "seconds": round(time.monotonic() - start_time, 2),
            **{f"dev_{name}": get_metric(metrics, name) for name in RECALL_NAMES},
            "dev_rsum": metrics["rsum"],
        }
        self.state = TrainState(state.step, epochs=[*state.epochs, entry])
        if self.distributed.is_main_process:
            run.save_last(model, self.optimizer, self.state)
        message = (
            "epoch {epoch}/{epochs}: loss {loss:.3f}, lr {lr:.2g}, dev rSum {dev_rsum:.1f} "
            "(R@1 i2t {dev_i2t_r1:.1f}, t2i {dev_t2i_r1:.1f}), {seconds:.0f} s"
        )
        log.info("%s", message.format_map(entry | {"epochs": self.config.epochs}))
        for callback in self.callbacks:
            callback.on_epoch_end(state.step, dict(entry))

    def _warn_if_collapsed(self, loss_sum: float, batch_indices: Sequence[Indices]) -> None:
        collapsed = sum(self.model.get_collapsed_loss(len(pairs)) or 0 for pairs in batch_indices)
        if collapsed and math.isclose(loss_sum, collapsed, rel_tol=0.01):
            log.warning(
                "Warning: that is the loss of a collapsed model, which scores all pairs equally. "
                "If it stays there, lower `lr` or `batch_size`."
            )

    def _save_best(self, run: Run) -> None:
        """Save the weights and the hubness bank. Dev omits the bank, which would cost an epoch."""
        if self.distributed.is_main_process:
            model, loader = self.model.eval(), self.loader
            has_bank = bool(self.config.hubs)
            bank = build_hubness_bank(model, loader.split, loader.tokens) if has_bank else None
            run.save_best(model, bank)


def _check_loss(loss: object, model_name: str) -> None:
    """Refuse a loss that cannot be minimized, as a user's model may return."""
    if not (isinstance(loss, Tensor) and loss.numel() == 1):
        raise NaafError(
            f"The loss of {model_name} must be a scalar tensor, but is {describe_shape(loss)}."
        )
    if not loss.requires_grad:
        raise NaafError(
            f"The loss of {model_name} has no gradient. Check its score and its loss for an "
            "operation that is not differentiable, such as a comparison, `argmax` or `detach`."
        )
