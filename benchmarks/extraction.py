"""Time feature extraction beside a plain transformers loop, on synthetic JPEG files.

Both sides decode the same files, and run the same pretrained network at the same input size. The
plain loop runs in float32.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
lazy import transformers
lazy from PIL import Image

from benchmarks.timing import format_milliseconds, measure_medians
from naaf_spec.data.backbones import infer_extractor_settings, load_extractor
from naaf_spec.extract.sources import DEFAULT_BACKBONE, EXTRACTION_BATCH_SIZE, extract_batches

SIGLIP = "google/siglip-base-patch16-224"
PHOTO_SIZES = [(640, 480), (4000, 3000)]
PHOTO_COUNT = 2 * EXTRACTION_BATCH_SIZE
ROUNDS = 3


def write_photos(directory: Path, size: tuple[int, int]) -> list[str]:
    """Write smooth random images, which compress as photos do. Return their file names."""
    rng, names = np.random.default_rng(0), [f"{index}.jpg" for index in range(PHOTO_COUNT)]
    for name in names:
        noise = Image.fromarray(rng.integers(256, size=(120, 160, 3), dtype=np.uint8))
        noise.resize(size).save(directory / name, quality=90)
    return names


def measure_backbone(
    backbone: str, precision: str, sizes: list[tuple[int, int]], device: torch.device
) -> Iterator[str]:
    """Yield a line of the table for each photo size in `sizes`."""
    settings = infer_extractor_settings(backbone, precision)
    extractor = load_extractor(settings, str(device))
    model = transformers.AutoModel.from_pretrained(backbone)
    network = getattr(model, "vision_model", model).to(device)
    processor = transformers.AutoImageProcessor.from_pretrained(
        backbone,
        size=dict.fromkeys(("height", "width"), settings["size"]),
        do_center_crop=False,
    )

    @torch.inference_mode()
    def run_plain_loop(directory: Path, names: list[str]) -> None:
        for start in range(0, len(names), EXTRACTION_BATCH_SIZE):
            paths = [directory / name for name in names[start : start + EXTRACTION_BATCH_SIZE]]
            inputs = processor([Image.open(x).convert("RGB") for x in paths], return_tensors="pt")
            network(**inputs.to(device)).last_hidden_state.cpu()

    def measure_size(directory: Path, size: tuple[int, int]) -> str:
        names = write_photos(directory, size)
        functions = {
            "ours": lambda: list(extract_batches(extractor, directory, names)),
            "plain": lambda: run_plain_loop(directory, names),
        }
        fast, slow = measure_medians(functions, ROUNDS, device).values()
        times = " | ".join(format_milliseconds(seconds / len(names)) for seconds in (fast, slow))
        label = f"`{backbone}`" if precision == "float32" else f"`{backbone}`, {precision}"
        return f"| {label} | {size[0]} × {size[1]} | {times} | {slow / fast:.1f} |"

    with tempfile.TemporaryDirectory() as temporary_directory:
        yield from (measure_size(Path(temporary_directory), size) for size in sizes)


def iter_table_lines(device: torch.device) -> Iterator[str]:
    yield "| backbone | pixels | ours, ms a photo | plain loop, ms a photo | plain loop ÷ ours |"
    yield "|---|--:|--:|--:|--:|"
    yield from measure_backbone(DEFAULT_BACKBONE, "float32", PHOTO_SIZES, device)
    for precision in ("float32", "int16") if device.type == "cpu" else ("float32",):
        yield from measure_backbone(SIGLIP, precision, PHOTO_SIZES[:1], device)
