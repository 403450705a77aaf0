"""Read the captions of an audit, and join them with their photos as `naaf extract` does."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from naaf_spec.data.scan import DirectoryScan, scan_directory
from naaf_spec.errors import NaafError
from naaf_spec.extract.captions import (
    CaptionRecord,
    find_captions,
    read_captions,
    resolve_relative_names,
)
from naaf_spec.extract.captions.parquet import is_parquet
from naaf_spec.extract.embedded_photos import unpack_photos
from naaf_spec.extract.join import join_captions, match_caption_names
from naaf_spec.extract.skipped import SkippedItems


class AuditInputs(NamedTuple):
    scan: DirectoryScan
    records: list[CaptionRecord]
    """The captions that have a text and a photo. Each `photo` is one of `scan.photos`."""
    skipped_items: SkippedItems


def read_inputs(
    photo_paths: Sequence[Path], caption_paths: Sequence[Path], unpack_directory: Path
) -> AuditInputs:
    """Read a photo directory, or Parquet files, whose photos are written to `unpack_directory`."""
    if len(photo_paths) == 1 and not photo_paths[0].is_file():
        scan = scan_directory(photo_paths[0])
        if not scan.photos:
            scan.log_skipped()
            raise NaafError(f"There are no photos in {scan.directory}.")
        records = [
            record
            for path in dict.fromkeys(caption_paths)
            for record in resolve_relative_names(
                read_captions(path), path, scan.directory, scan.photos
            )
        ]
        return _join_captions(scan, records or find_captions(scan))
    if not (photo_paths and all(map(is_parquet, photo_paths))):
        raise NaafError("PHOTOS must be one directory of photos, or Parquet files with photos.")
    if caption_paths:
        raise NaafError(f"{photo_paths[0]} is read with its captions: drop --captions.")
    unpack_directory.mkdir()
    records_by_file = unpack_photos(photo_paths, unpack_directory)
    records = [record for file_records in records_by_file.values() for record in file_records]
    return _join_captions(scan_directory(unpack_directory), records)


def _join_captions(scan: DirectoryScan, records: Sequence[CaptionRecord]) -> AuditInputs:
    photo_of_name = match_caption_names(records, scan.photos, scan.directory.resolve().as_posix())
    return AuditInputs(scan, *join_captions(records, photo_of_name, scan.photos, scan))
