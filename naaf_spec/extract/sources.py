"""Sources of region features. A photo directory is one, and bottom-up TSV files are another."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

lazy import numpy as np
lazy from numpy.typing import NDArray

from naaf_spec.data.photos import Thumbnail, hash_photo, open_thumbnail
from naaf_spec.data.scan import DirectoryScan, scan_directory
from naaf_spec.errors import NaafError
from naaf_spec.extract.captions import CaptionRecord
from naaf_spec.extract.join import match_caption_names
from naaf_spec.runtime.files import hash_path, list_visible_files
lazy from naaf_spec.data.backbones import Extractor, infer_extractor_settings, load_extractor

DEFAULT_BACKBONE = "facebook/dinov2-small"
EXTRACTION_BATCH_SIZE = 16
MAX_DECODER_THREADS = 8


class RegionFeatures(NamedTuple):
    """One image: features (region, dimension), boxes (region, 4) in pixels, width and height."""

    features: NDArray[np.float32]
    boxes: NDArray[np.float32]
    size: tuple[int, int]


type ExtractedBatch = dict[str, RegionFeatures | NaafError]
"""The regions of each image, or the error that prevented reading it."""


class FeatureSource(Protocol):
    """A collection of named images."""

    root: str
    """The directory to which the names are relative, or ""."""
    settings: dict[str, str]
    """The values that determine the features, apart from the images."""
    scan: DirectoryScan
    """The paths that were skipped while the images were listed."""

    @property
    def photos(self) -> list[str]: ...

    def match_captions(self, captions: Sequence[CaptionRecord]) -> dict[str, str]:
        """Return the image for each name in `captions` that has one."""

    def hash_image(self, photo: str) -> str:
        """Return the content digest of `photo`, or raise `NaafError`."""

    def find_read_error(self, photo: str) -> NaafError | None:
        """Try to decode `photo`, without the backbone."""

    def get_region_count(self, photo: str) -> int | None:
        """Return the number of regions of `photo`, or None if all images have the same number."""

    def infer_extractor(self) -> dict[str, Any] | None:
        """Return the extractor settings for a new extraction, or None if there is no backbone."""

    def load_extractor(self, settings: dict[str, Any] | None) -> None:
        """Prepare for `iter_batches`."""

    def iter_batches(self, photos: Sequence[str]) -> Iterator[ExtractedBatch]: ...


def extract_batches(
    extractor: Extractor, directory: Path, photos: Sequence[str]
) -> Iterator[ExtractedBatch]:
    """Yield the regions of `photos` in order. The next batch is decoded during the current one."""

    def read_thumbnail(photo: str) -> Thumbnail | NaafError:
        try:
            return extractor.read_photo(directory / photo)
        except NaafError as error:
            return error

    with ThreadPoolExecutor(min(MAX_DECODER_THREADS, os.process_cpu_count() or 1)) as pool:
        chunks = [*batched(photos, EXTRACTION_BATCH_SIZE, strict=False), ()]
        jobs = ({photo: pool.submit(read_thumbnail, photo) for photo in chunk} for chunk in chunks)
        for job, _prefetched_job in pairwise(jobs):
            results = {photo: future.result() for photo, future in job.items()}
            thumbnails = [result for result in results.values() if isinstance(result, Thumbnail)]
            features, boxes = extractor(thumbnails) if thumbnails else ((), ())
            sizes = [thumbnail.size for thumbnail in thumbnails]
            regions = map(RegionFeatures, features, boxes, sizes, strict=True)
            yield {
                photo: next(regions) if isinstance(result, Thumbnail) else result
                for photo, result in results.items()
            }


class PhotoDirectory:
    """The photos under a directory, with a backbone that is loaded only if there is work."""

    def __init__(self, directory: Path, backbone: str, precision: str, device: str | None) -> None:
        self.directory, self.root, self.device = directory, directory.resolve().as_posix(), device
        self.scan = scan_directory(directory)
        self.photos = self.scan.photos
        if not self.photos:
            self.scan.log_skipped()
            raise NaafError(f"There are no photos in {directory}.")
        self.settings = {"backbone": backbone, "precision": precision}
        if (backbone_directory := Path(backbone)).is_dir():
            paths = filter(Path.is_file, list_visible_files(backbone_directory))
            weights = " ".join(map(hash_path, paths))
            self.settings |= {"backbone": str(backbone_directory.resolve()), "weights": weights}

    def match_captions(self, captions: Sequence[CaptionRecord]) -> dict[str, str]:
        return match_caption_names(captions, self.photos, self.root)

    def hash_image(self, photo: str) -> str:
        return hash_photo(self.directory / photo)

    def find_read_error(self, photo: str) -> NaafError | None:
        try:
            open_thumbnail(self.directory / photo, 1)
        except NaafError as error:
            return error
        return None

    def get_region_count(self, photo: str) -> None:
        return None

    def infer_extractor(self) -> dict[str, Any]:
        return infer_extractor_settings(self.settings["backbone"], self.settings["precision"])

    def load_extractor(self, settings: dict[str, Any] | None) -> None:
        self.extractor = load_extractor(settings or {}, self.device)

    def iter_batches(self, photos: Sequence[str]) -> Iterator[ExtractedBatch]:
        return extract_batches(self.extractor, self.directory, photos)
