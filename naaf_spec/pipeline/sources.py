"""The published inputs that a dataset can name: their files, their sizes and their origins."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from naaf_spec.data.layout import SplitFile
from naaf_spec.pipeline.download import download_hub_file, download_kaggle_file

SCAN_DATASET = "kuanghueilee/scan-features"
GLOVE_REPOSITORY, GLOVE_ARCHIVE = "stanfordnlp/glove", "glove.840B.300d.zip"
AUTHORS_URL = "https://github.com/CrossmodalGroup/NAAF"
KARPATHY_URL = "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"
NARRATIVES_URL = "https://storage.googleapis.com/localized-narratives/annotations/"
SUGARCREPE_URL = "https://github.com/RAIVNLab/sugar-crepe"
ECCV_CAPTION_URL = "https://github.com/naver-ai/eccv-caption"
PRECOMP_DIRECTORY_NAMES = frozenset({"f30k_precomp", "coco_precomp"})
"""A file in one of these belongs only to an `InputFile` with that `directory`."""
WHOLE_DIRECTORY = "."
"""The name of an `InputFile` that matches every file of a precomp directory."""
BYTES_PER_ROW = 36 * 2048 * 4
BYTES_PER_CAPTION = 60
# The numbers of feature rows and of captions in each split.
FLICKR30K_COUNTS = {"train": (29_000, 145_000), "dev": (5_070, 5_070), "test": (5_000, 5_000)}
COCO_COUNTS = {"train": (113_287, 566_435), "dev": (5_000, 5_000), "testall": (25_000, 25_000)}


@dataclass(frozen=True)
class InputFile:
    """A file, or a directory of files.

    Attributes:
        name: Its name in `data/DATASET/raw/INPUT`.
        size: Its approximate size in bytes, or 0 if that is unknown.
        origin: Where a user can get it.
        aliases: Its names in published copies, if they differ from `name`.
        directory: The name of its parent in those copies, if another file there has its name.
        download: Downloads it into the cache of a client, and returns its path there.
    """

    name: str
    size: float
    origin: str
    aliases: tuple[str, ...] = ()
    directory: str | None = None
    download: Callable[[], Path] | None = None


def _list_scan_files(directory: str, counts: Mapping[str, tuple[int, int]]) -> list[InputFile]:
    items = []
    for split, (row_count, caption_count) in counts.items():
        sizes = {
            SplitFile.FEATURES.get_name(split): row_count * BYTES_PER_ROW,
            SplitFile.CAPTIONS.get_name(split): caption_count * BYTES_PER_CAPTION,
        }
        for name, size in sizes.items():
            path = f"data/data/{directory}/{name}"
            origin = f"{path} in https://www.kaggle.com/datasets/{SCAN_DATASET}"
            download = partial(download_kaggle_file, SCAN_DATASET, path)
            items.append(InputFile(name, size, origin, (), directory, download))
    return items


def _list_flickr8k_files() -> list[InputFile]:
    origin = "{} of Flickr8k (Hodosh, Young and Hockenmaier 2013; non-commercial research only)"
    text_origin = origin.format("Flickr8k_text.zip")
    photo_directories = ("Flicker8k_Dataset", "Flickr8k_Dataset", "images")
    return [
        InputFile("images", 1.1e9, origin.format("Flickr8k_Dataset.zip"), photo_directories),
        InputFile("Flickr8k.token.txt", 3.4e6, text_origin),
        InputFile("Flickr_8k.trainImages.txt", 1.5e5, text_origin),
        InputFile("Flickr_8k.devImages.txt", 2.6e4, text_origin),
        InputFile("Flickr_8k.testImages.txt", 2.6e4, text_origin),
    ]


def _list_box_files() -> list[InputFile]:
    """List CAMERA's files. GSMN's work under those names, because the reader checks the content."""
    origin = "https://github.com/LgQu/CAMERA or https://github.com/CrossmodalGroup/GSMN"
    formats = (
        (SplitFile.BOXES, SplitFile.GSMN_BOXES, 36 * 4 * 4),
        (SplitFile.IMAGE_SIZES, SplitFile.GSMN_IMAGE_SIZES, 16),
    )
    items = []
    for split, (row_count, _) in FLICKR30K_COUNTS.items():
        for camera_file, gsmn_file, row_size in formats:
            name = camera_file.get_name(split)
            aliases = gsmn_file.get_name(split), name
            items.append(InputFile(name, row_count * row_size, origin, aliases, "f30k_precomp"))
    return items


def _list_narrative_files(*stems: str) -> list[InputFile]:
    names = [stem.replace("*", "_localized_narratives") + ".jsonl" for stem in stems]
    return [InputFile(name, 0, NARRATIVES_URL + name) for name in names]


def _list_region_files(
    images: str, extra_files: str = "", directory: str | None = None
) -> list[InputFile]:
    origin = f"precomp features of {images} with boxes{extra_files}"
    return [InputFile(WHOLE_DIRECTORY, 0, origin, (), directory)]


SOURCES: dict[str, list[InputFile]] = {
    "flickr8k": _list_flickr8k_files(),
    "flickr30k": _list_scan_files("f30k_precomp", FLICKR30K_COUNTS),
    "boxes": _list_box_files(),
    "coco": _list_scan_files("coco_precomp", COCO_COUNTS),
    "karpathy": [InputFile("dataset_coco.json", 1.4e8, f"dataset_coco.json in {KARPATHY_URL}")],
    "sugarcrepe": [
        # A clone also has data_unrefined/, with the same file names.
        InputFile(f"{stem}.json", 0, f"data/ in {SUGARCREPE_URL}", directory="data")
        for stem in (
            *("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel"),
            *("swap_att", "swap_obj"),
        )
    ],
    "eccv_caption": [
        InputFile(f"{annotation}_{direction}.json", 0, f"eccv_caption/data/ in {ECCV_CAPTION_URL}")
        for annotation in ("original", "eccv", "cxc")
        for direction in ("image_to_caption", "caption_to_image")
    ],
    "entities": [
        InputFile(
            "entities.jsonl", 0, "Flickr30K Entities (Plummer et al. 2015), gathered in one file"
        )
    ],
    "flickr30k_regions": _list_region_files(
        "Flickr30K", ", SCAN's ids and vse_infty's id mapping", "f30k_precomp"
    ),
    "coco_regions": _list_region_files("COCO", " and SCAN's ids", "coco_precomp"),
    "ade20k_regions": _list_region_files("ADE20K"),
    "open_images_regions": _list_region_files("Open Images"),
    "conceptual_captions_regions": _list_region_files("Conceptual Captions"),
    "flickr30k_narratives": _list_narrative_files(
        "flickr30k_train*", "flickr30k_val*", "flickr30k_test*"
    ),
    "coco_narratives": _list_narrative_files("coco_val*"),
    "ade20k_narratives": _list_narrative_files("ade20k_validation*"),
    "open_images_narratives": _list_narrative_files(
        *(f"open_images_train_v6*-{shard:05}-of-00010" for shard in range(10)),
        "open_images_validation*",
    ),
    "checkpoint": [
        InputFile("model_best.pth.tar", 5e7, f"linked from the README of {AUTHORS_URL}")
    ],
    "checkpoint_vocabulary": [
        InputFile(
            "vocab.json",
            4e5,
            f"the checkpoint's vocabulary in {AUTHORS_URL}: f30k_precomp.json for the GloVe model",
        )
    ],
    "glove": [
        InputFile(
            "vectors",
            2.2e9,
            f"{GLOVE_ARCHIVE} in https://huggingface.co/{GLOVE_REPOSITORY}",
            (GLOVE_ARCHIVE, "glove.840B.300d.txt"),
            download=partial(download_hub_file, GLOVE_REPOSITORY, GLOVE_ARCHIVE),
        )
    ],
}
