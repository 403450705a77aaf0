"""The time and memory of a run's parts, from a few training steps and one block of scores."""

import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from time import perf_counter

import psutil
import torch

from naaf_spec.config import Config
from naaf_spec.data.precomp import Dataset, Split
from naaf_spec.evaluate.scoring import CPU_IMAGE_BATCH_SIZE
from naaf_spec.models import get_model_type
from naaf_spec.models.encoding import encode_image_batch, encode_in_buckets
from naaf_spec.train.loop import Trainer

WARMUP_STEP_COUNT, TIMED_STEP_COUNT = 2, 5
TIMED_CAPTION_COUNT = 256
MEMORY_SAMPLE_SECONDS = 0.01


@dataclass
class Profile:
    """Seconds for one unit of each kind of work, and peak memory in bytes."""

    startup_seconds: float = 0.0
    """Reading the word vectors and tokenizing the captions."""
    step_seconds: float = 0.0
    image_seconds: float = 0.0
    caption_seconds: float = 0.0
    pair_seconds: float = 0.0
    host_bytes: int = 0
    gpu_bytes: int = 0

    def predict_scoring_seconds(self, split: Split) -> float:
        """Predict the time to encode and score all images and captions of `split`."""
        image_count, caption_count = split.image_count, len(split.captions)
        return (
            image_count * self.image_seconds
            + caption_count * self.caption_seconds
            + image_count * caption_count * self.pair_seconds
        )


def profile_run(config: Config, dataset: Dataset, device: torch.device) -> Profile:
    """Train and score briefly with a temporary model. No file is written."""
    profile, gpus = Profile(), [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus), _record_peak_memory(profile, device):
        torch.manual_seed(config.seed)
        trainer, profile.startup_seconds = _time_call(
            lambda: Trainer(
                get_model_type(config.model).create(config, dataset).to(device), dataset
            ),
            device,
        )
        profile.step_seconds = _time_steps(trainer)
        untimed_bytes = _time_scoring(trainer, profile)
    if gpus:
        profile.gpu_bytes += untimed_bytes
        # The loader keeps the features on the GPU only if enough of its memory is free.
        trainer.loader.resident_images = None
        torch.cuda.empty_cache()
    else:
        profile.host_bytes += untimed_bytes
    return profile


def _time_steps(trainer: Trainer) -> float:
    """Return the median seconds of a training step, including any wait for its batch."""
    loader, model = trainer.loader, trainer.model.train()
    indices = [*islice(cycle(loader.get_batch_indices(0)), WARMUP_STEP_COUNT + TIMED_STEP_COUNT)]
    with closing(loader.prefetch_batches(indices)) as batches:
        timings = [_time_call(lambda: trainer.step(next(batches)), model.device) for _ in indices]
    return statistics.median(seconds for _, seconds in timings[WARMUP_STEP_COUNT:])


@torch.no_grad()
def _time_scoring(trainer: Trainer, profile: Profile) -> int:
    """Time a block of dev into `profile`. Return the bytes of dev's other encoded captions."""
    model, tokens = trainer.model.eval(), trainer.dev_tokens
    captions = tokens[:: -(-len(tokens) // TIMED_CAPTION_COUNT)]

    def time_block(image_count: int, caption_count: int) -> int:
        images, seconds = _time_call(
            lambda: encode_image_batch(model, model.read_images(trainer.dev, slice(image_count))),
            model.device,
        )
        profile.image_seconds = seconds / len(images)
        buckets, seconds = _time_call(
            lambda: encode_in_buckets(model, captions[:caption_count]), model.device
        )
        profile.caption_seconds = seconds / caption_count
        _, seconds = _time_call(lambda: [model.score(images, x) for _, x in buckets], model.device)
        profile.pair_seconds = seconds / (len(images) * caption_count)
        return sum(words.values.nbytes for _, words in buckets)

    time_block(1, 1)  # This compiles the kernels.
    encoded_bytes = time_block(CPU_IMAGE_BATCH_SIZE, len(captions))
    return encoded_bytes * (len(tokens) - len(captions)) // len(captions)


def _time_call[T](function: Callable[[], T], device: torch.device) -> tuple[T, float]:
    """Return the result of `function`, and the seconds until `device` has finished its work."""
    start = perf_counter()
    result = function()
    torch.get_device_module(device).synchronize(device)
    return result, perf_counter() - start


@contextmanager
def _record_peak_memory(profile: Profile, device: torch.device) -> Iterator[None]:
    """Sample the resident memory in a thread, because no portable call gives its peak."""
    process, is_finished = psutil.Process(), threading.Event()

    def sample_memory() -> None:
        while True:
            profile.host_bytes = max(profile.host_bytes, process.memory_info().rss)
            if is_finished.wait(MEMORY_SAMPLE_SECONDS):
                return

    (thread := threading.Thread(target=sample_memory)).start()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()
    if device.type == "cuda":
        profile.gpu_bytes = torch.cuda.max_memory_reserved(device)
