"""Outside benchmarks on COCO's photos, read from their authors' own files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from naaf_spec.errors import NaafError
lazy from naaf_spec.config import Settings
lazy from naaf_spec.evaluate.benchmarks import eccv_caption, sugarcrepe
lazy from naaf_spec.evaluate.benchmarks.photos import load_photos
lazy from naaf_spec.evaluate.checks import check_overlap
lazy from naaf_spec.runs.run import Run
lazy from naaf_spec.runtime import provenance
lazy from naaf_spec.runtime.device import select_device

type BenchmarkName = Literal["sugarcrepe", "eccv-caption"]

BENCHMARK_NAMES: Sequence[BenchmarkName] = ("sugarcrepe", "eccv-caption")


def run_benchmark(
    name: BenchmarkName,
    run_location: str | Path,
    annotations: Path,
    photos: Path,
    *,
    captions: Path | None = None,
    settings: Settings = frozendict(),
    device: str | None = None,
) -> dict[str, Any]:
    """Return the report of one run. Its `metrics` are nested as group, line and metric.

    Args:
        name: The benchmark.
        run_location: A run directory.
        annotations: The directory of the benchmark's JSON files, or one of them.
        photos: A directory with COCO's photos at any depth, or a feature directory.
        captions: For `eccv-caption`: a caption file, or a directory with one. By default `photos`.
        settings: Inference settings to change.
        device: By default CUDA if it is available, else the CPU.
    """
    benchmark: sugarcrepe.SugarCrepe | eccv_caption.EccvCaption
    if name == "eccv-caption":
        benchmark = eccv_caption.EccvCaption(annotations, captions or photos)
    elif captions:
        raise NaafError("--captions has no effect on sugarcrepe, whose files hold their captions.")
    else:
        benchmark = sugarcrepe.SugarCrepe(annotations)
    run = Run(run_location)
    run.config.with_overrides(settings, "evaluate")  # Refuses a setting that has no effect.
    model = run.load(select_device(device), settings)
    split = load_photos(run, photos, benchmark.photo_ids, name, device)
    if (training_digests := run.load_training_digests()) is not None:
        check_overlap(training_digests, split, run.name)
    member = {"settings": model.config.as_json(), **run.metadata.get("environment", {})}
    return {
        "benchmark": name,
        "images": split.image_count,
        **benchmark.evaluate_model(model, split),
        "members": [member],
        "evaluated": provenance.describe_environment(model.device),
    }
