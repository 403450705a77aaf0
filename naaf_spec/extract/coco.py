"""Karpathy's splits of COCO, limited to the photos that a copy of COCO has."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pydantic

from naaf_spec.data.layout import SplitFile
from naaf_spec.data.scan import DirectoryScan, scan_directory
from naaf_spec.errors import NaafError, format_validation_error
from naaf_spec.extract.captions import read_captions
from naaf_spec.extract.extraction import extract_features
from naaf_spec.runtime import files

CAPTIONS_PER_PHOTO = 5
"""The standard protocol drops the sixth and seventh caption that a few photos have."""
MIN_DEV_PHOTOS = 500
"""If the copy has fewer of Karpathy's `val` photos, training photos are moved to dev."""
MAX_DEV_FRACTION = 0.2

_PHOTO_NAME = re.compile(r"(?:COCO_[a-z]+2014_)?(\d{12})\.\w+", re.IGNORECASE)
_CAPTION_FILE_NAME = re.compile(r"captions_[a-z]+201[47]\.json", re.IGNORECASE)
KARPATHY_FILE_NAME = "dataset_coco.json"

log = logging.getLogger(__name__)


class _Sentence(pydantic.BaseModel):
    raw: str
    sentid: int | None = None


class _KarpathyImage(pydantic.BaseModel):
    cocoid: int
    imgid: int
    split: str
    sentences: list[_Sentence]


class _KarpathyFile(pydantic.BaseModel):
    images: list[_KarpathyImage]


class _Annotation(pydantic.BaseModel):
    id: int
    caption: str


class _CaptionFile(pydantic.BaseModel):
    annotations: list[_Annotation]


class CocoPhoto(NamedTuple):
    """One photo of a split."""

    id: int
    file: str
    """The path relative to the copy."""
    captions: list[str]


def parse_coco_id(name: str) -> int | None:
    """Return the image id in a COCO file name of 2014 or 2017, or None for any other name.

    Examples:
        >>> parse_coco_id("val2014/COCO_val2014_000000000042.jpg"), parse_coco_id("dog.jpg")
        (42, None)
    """
    match = _PHOTO_NAME.fullmatch(PurePosixPath(name).name)
    return int(match[1]) if match else None


def index_coco_photos(names: Iterable[str]) -> dict[int, str]:
    """Map each COCO id to its file among `names`. Of two copies, the first is used."""
    photos: dict[int, str] = {}
    for name in names:
        if (coco_id := parse_coco_id(name)) is not None:
            photos.setdefault(coco_id, name)
    return photos


def extract_coco(
    copy: Path,
    karpathy_file: Path,
    output_directory: Path,
    *,
    excluded_paths: Sequence[Path] = (),
    backbone: str | None = None,
    precision: str | None = None,
    device: str | None = None,
    replace_stale: bool = False,
) -> None:
    """Write a precomp directory for the splits of `select_coco_splits`."""
    splits = select_coco_splits(copy, karpathy_file, excluded_paths)
    log.info("Photos: %s.", ", ".join(f"{len(x):,} {name}" for name, x in splits.items()))
    images = [
        {"filename": photo.file, "split": split, "sentences": photo.captions}
        for split, photos in splits.items()
        for photo in photos
    ]
    with TemporaryDirectory(prefix="naaf-coco-") as directory:
        files.write_json(captions_path := Path(directory, "captions.json"), {"images": images})
        extract_features(
            [copy],
            output_directory,
            captions=[captions_path],
            backbone=backbone,
            precision=precision,
            device=device,
            replace_stale=replace_stale,
        )
    # The extraction skips an unreadable photo, which would change the gallery and the folds.
    names_path = SplitFile.FILE_NAMES.get_path(output_directory, "test")
    extracted_ids = set(map(parse_coco_id, files.read_json(names_path)))
    if skipped := [photo.file for photo in splits["test"] if photo.id not in extracted_ids]:
        raise NaafError(
            f"{len(skipped):,} of the {len(splits['test']):,} test photos, such as "
            f"{copy / skipped[0]}, were skipped. Replace them, and run the command again."
        )


def select_coco_splits(
    copy: Path, karpathy_file: Path, excluded_paths: Sequence[Path] = ()
) -> dict[str, list[CocoPhoto]]:
    """Return train, dev and test. Test is whole, and in the order that defines the 1K folds.

    Args:
        copy: A directory with COCO's photos at any depth. A photo that `karpathy_file` lacks is a
            training photo, if one of COCO's caption files in `copy` has it.
        karpathy_file: Karpathy's dataset_coco.json.
        excluded_paths: JSON files or directories of them, such as a benchmark's. No photo that
            they name is in train or dev.
    """
    scan = scan_directory(copy)
    file_of_id = index_coco_photos(scan.photos)
    images = sorted(_read_karpathy_file(karpathy_file), key=lambda image: image.imgid)
    test_ids = [image.cocoid for image in images if image.split == "test"]
    if not test_ids:
        raise NaafError(f"{karpathy_file} has no photo of the split test.")
    if missing_ids := [coco_id for coco_id in test_ids if coco_id not in file_of_id]:
        raise NaafError(
            f"{copy} lacks {len(missing_ids):,} of the {len(test_ids):,} test photos, such as "
            f"COCO_val2014_{missing_ids[0]:012}.jpg. Recalls on a part of the test split are not "
            "comparable: add val2014, or both train2017 and val2017."
        )
    captions = {image.cocoid: [x.raw for x in image.sentences] for image in images}
    if file_of_id.keys() - captions.keys():
        captions = _read_coco_captions(scan) | captions
    candidates = (file_of_id.keys() & captions.keys()) - {
        *test_ids,
        *read_named_ids(excluded_paths),
    }
    dev_ids = [x.cocoid for x in images if x.split == "val" and x.cocoid in candidates]
    train_ids = sorted(candidates - {*dev_ids})
    dev_count = min(MIN_DEV_PHOTOS, round(MAX_DEV_FRACTION * len(candidates)))
    moved_count = max(0, dev_count - len(dev_ids))
    ids = {
        "train": train_ids[moved_count:],
        "dev": dev_ids + train_ids[:moved_count],
        "test": test_ids,
    }
    return {
        split: [CocoPhoto(x, file_of_id[x], captions[x][:CAPTIONS_PER_PHOTO]) for x in split_ids]
        for split, split_ids in ids.items()
        if split_ids
    }


def read_caption_texts(path: Path, caption_ids: Sequence[int]) -> list[str]:
    """Look up COCO's `caption_ids` in Karpathy's file or COCO's own, at or under `path`."""
    paths = [path]
    if not path.is_file():
        # In this order, the large files of the training photos come last.
        paths = sorted((path / name for name in scan_directory(path).files), key=lambda x: x.name)
        paths = [
            x
            for x in reversed(paths)
            if x.name.lower() == KARPATHY_FILE_NAME or _CAPTION_FILE_NAME.fullmatch(x.name)
        ]
    texts: dict[int | None, str] = {}
    for caption_path in paths:
        content = files.read_json(caption_path)
        try:
            if isinstance(content, dict) and "annotations" in content:
                texts |= {x.id: x.caption for x in _CaptionFile(**content).annotations}
            else:
                images = _KarpathyFile.model_validate(content).images
                texts |= {x.sentid: x.raw for image in images for x in image.sentences}
        except pydantic.ValidationError as error:
            cause = format_validation_error(error)
            raise NaafError(f"{caption_path} is not a caption file of COCO: {cause}") from None
        if texts.keys() >= {*caption_ids}:
            return [" ".join(texts[caption_id].split()) for caption_id in caption_ids]
    raise NaafError(
        f"{path} lacks the text of {len({*caption_ids} - texts.keys()):,} of {len(caption_ids):,} "
        f"captions. Give --captions Karpathy's {KARPATHY_FILE_NAME} or captions_val2014.json."
    )


def _read_karpathy_file(path: Path) -> list[_KarpathyImage]:
    try:
        return _KarpathyFile.model_validate_json(files.read_text(path)).images
    except pydantic.ValidationError as error:
        cause = format_validation_error(error)
        raise NaafError(f"{path} is not Karpathy's dataset_coco.json: {cause}") from None


def _read_coco_captions(scan: DirectoryScan) -> dict[int, list[str]]:
    """Read COCO's own caption files. The editions of 2014 and 2017 have the same captions."""
    captions: dict[int, list[str]] = {}
    for name in scan.files:
        if _CAPTION_FILE_NAME.fullmatch(PurePosixPath(name).name):
            file_captions = defaultdict(list)
            for record in read_captions(scan.directory / name):
                if (coco_id := parse_coco_id(record.photo)) is not None and record.text:
                    file_captions[coco_id].append(record.text)
            captions |= file_captions
    return captions


def read_named_ids(paths: Sequence[Path]) -> set[int]:
    """Return the ids of the COCO file names in the JSON files at or under `paths`."""
    ids = set()
    for path in paths:
        json_paths = path.rglob("[!.]*.json", case_sensitive=False) if path.is_dir() else [path]
        names = (
            x for json_path in json_paths for x in _PHOTO_NAME.findall(files.read_text(json_path))
        )
        if not (path_ids := set(map(int, names))):
            raise NaafError(f"{path} names no COCO photo to exclude.")
        ids |= path_ids
    return ids
