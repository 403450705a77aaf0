"""The features of a benchmark's photos: read from a feature directory, or extracted and cached."""

import functools
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from naaf_spec.data.image_names import read_file_names, read_image_ids
from naaf_spec.data.layout import SplitFile
from naaf_spec.data.photos import hash_photo
from naaf_spec.data.precomp import Dataset, Indices, Split
from naaf_spec.data.scan import scan_directory
from naaf_spec.errors import NaafError
from naaf_spec.evaluate.checks import check_extractor
from naaf_spec.extract.coco import index_coco_photos, parse_coco_id
from naaf_spec.extract.sources import extract_batches
from naaf_spec.runs.run import Run
from naaf_spec.runtime.cache import get_cache_path, read_cached_outputs, write_cached_outputs
lazy from naaf_spec.data.backbones import load_extractor, pin_extractor_settings

BOX_WIDTH = 4

type Regions = NDArray[np.float32]
"""For each region, its features and then its box as fractions of the photo."""


@dataclass(frozen=True)
class _ExtractedSplit(Split):
    """A split whose features are in memory."""

    regions: Regions

    @functools.cached_property
    def boxes(self) -> NDArray[np.float32]:
        return self.regions[..., -BOX_WIDTH:]

    def read_features(
        self, index: Indices | slice, out: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        return np.positive(self.regions[self.rows[index], :, :-BOX_WIDTH], out=out)


def load_photos(
    run: Run, directory: Path, photo_ids: Sequence[int], name: str, device: str | None
) -> Split:
    """Return a split without captions, whose image k is the COCO photo `photo_ids[k]`."""
    no_indices = np.empty(0, np.intp)
    if SplitFile.FEATURES.list_splits(directory):
        check_extractor(run, dataset := Dataset(directory))
        split, indices = _find_split(dataset, photo_ids, name)
        return replace(split, captions=[], image_of_caption=no_indices, rows=split.rows[indices])
    if not (settings := run.metadata["extractor"]):
        raise NaafError(
            f"{run.name} was trained on features that `naaf extract` did not make, so it cannot "
            "read a photo. Give --photos a feature directory that holds the benchmark's photos."
        )
    file_of_id = index_coco_photos(scan_directory(directory).photos)
    if missing_ids := [coco_id for coco_id in photo_ids if coco_id not in file_of_id]:
        raise NaafError(
            f"{directory} lacks {len(missing_ids):,} of the {len(photo_ids):,} photos of {name}, "
            f"such as {missing_ids[0]:012}.jpg (or COCO_val2014_{missing_ids[0]:012}.jpg)."
        )
    regions = _load_regions(settings, directory, [file_of_id[x] for x in photo_ids], device)
    photo_count, region_count, width = regions.shape
    shape, counts = (photo_count, region_count, width - BOX_WIDTH), [region_count] * photo_count
    rows = np.arange(photo_count)
    return _ExtractedSplit(directory, name, [], no_indices, rows, shape, np.array(counts), regions)


def _find_split(dataset: Dataset, photo_ids: Sequence[int], name: str) -> tuple[Split, list[int]]:
    """Return the first split that has every photo, and the photos' indices in it."""
    max_count = 0
    for split_name in dataset.splits:
        split = dataset[split_name]
        if file_names := read_file_names(split):
            ids = list(map(parse_coco_id, file_names))
        else:
            ids = [int(x) if x.isdecimal() else None for x in read_image_ids(split) or ()]
        index_of_id = {coco_id: index for index, coco_id in enumerate(ids)}
        indices = [index_of_id[x] for x in photo_ids if x in index_of_id]
        if len(indices) == len(photo_ids):
            return split, indices
        max_count = max(max_count, len(indices))
    raise NaafError(
        f"No split of {dataset.directory} has more than {max_count:,} of the {len(photo_ids):,} "
        f"photos of {name}, by its file names or ids. Give --photos a directory of COCO's photos."
    )


def _load_regions(
    settings: dict[str, Any], directory: Path, names: Sequence[str], device: str | None
) -> Regions:
    """Stack the regions of the photos `names`, extracting only those that the cache lacks."""
    settings = pin_extractor_settings(settings)
    settings_digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    cache_path = get_cache_path(f"photos-{settings_digest[:16]}")
    digests = {name: hash_photo(directory / name) for name in names}
    outputs = read_cached_outputs(cache_path, digests.values()) if cache_path else {}
    uncached = {digest: name for name, digest in digests.items() if digest not in outputs}
    for batch in _extract_regions(settings, directory, list(uncached.values()), device):
        new_outputs = {digests[name]: torch.from_numpy(x) for name, x in batch.items()}
        if cache_path:
            write_cached_outputs(cache_path, new_outputs)
        outputs |= new_outputs
    return np.stack([outputs[digests[name]].numpy() for name in names])


def _extract_regions(
    settings: dict[str, Any], directory: Path, names: Sequence[str], device: str | None
) -> Iterator[dict[str, Regions]]:
    if not names:
        return
    with tqdm(total=len(names), desc="photos", unit="photo", leave=False, disable=None) as bar:
        for batch in extract_batches(load_extractor(settings, device), directory, names):
            regions = {}
            for name, result in batch.items():
                if isinstance(result, NaafError):
                    raise result
                boxes = result.boxes / (result.size * 2)
                regions[name] = np.concatenate([result.features, boxes], 1, dtype=np.float32)
            yield regions
            bar.update(len(batch))
