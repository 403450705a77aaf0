"""The join of images, captions and splits, with a record of everything that does not join."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from naaf_spec.data.names import format_file_name, match_names
from naaf_spec.data.scan import list_ancestors
from naaf_spec.errors import NaafError
from naaf_spec.extract.captions import CaptionRecord
from naaf_spec.extract.join import join_captions
from naaf_spec.extract.skipped import SkippedItems
from naaf_spec.extract.sources import FeatureSource
from naaf_spec.extract.splits import (
    SPLIT_OF_ALIAS,
    SplitAssignment,
    Splits,
    draw_held_out_splits,
    find_directory_split,
    group_by_split,
    infer_file_splits,
    infer_sibling_splits,
    parse_split_name,
    read_split_list,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExtractionPlan:
    """The photos to extract, with their captions and splits."""

    source: FeatureSource
    captions: dict[str, list[str]]
    """The captions of each photo."""
    digests: dict[str, str]
    """The content digest of each photo that is in a split, or "" if it is in `hash_errors`."""
    hash_errors: dict[str, NaafError]
    assigned_splits: Splits
    """The splits that the inputs assign."""
    held_out_splits: list[str]
    """The splits that are still to be drawn from train."""
    seed: int | None
    """The seed of that draw, or None if there is none."""
    skipped_items: SkippedItems

    def hash_inputs(self) -> dict[str, str]:
        """Return settings and digests that depend on neither the inputs' paths nor formats."""
        inputs = {
            "photos": sorted(self.digests.items()),
            "captions": [(photo, self.captions[photo]) for photo in sorted(self.digests)],
            "splits": [self.assigned_splits, self.held_out_splits, self.seed],
        }
        return self.source.settings | {name: _hash_json(value) for name, value in inputs.items()}

    def hash_photo_inputs(self) -> dict[str, str]:
        """Return a digest of the content, captions and assigned split of each hashed photo."""
        return {
            photo: _hash_json([self.digests[photo], self.captions[photo], split])
            for split, photos in self.assigned_splits.items()
            for photo in photos
            if self.digests[photo]
        }

    def is_offline(self, photo: str) -> bool:
        """Return whether `photo` may exist although it cannot be read now."""
        return photo in self.hash_errors or self.source.scan.is_offline(photo)

    def draw_splits(self) -> Splits:
        """Return `assigned_splits`, with `held_out_splits` drawn from train."""
        if self.seed is None:
            return self.assigned_splits
        names = " and ".join(self.held_out_splits)
        log.info("Drawing %s from the photos, with seed %d.", names, self.seed)
        return self.assigned_splits | draw_held_out_splits(
            {photo: self.digests[photo] for photo in self.assigned_splits["train"]},
            self.held_out_splits,
            lambda photo: self.source.find_read_error(photo) is None,
            self.seed,
        )

    def iter_copies_across_splits(self, splits: Splits) -> Iterator[tuple[str, str]]:
        """Yield pairs of photos that have equal content and are in different `splits`."""
        previous: dict[str, str] = {}
        for photos in splits.values():
            current = {self.digests[photo]: photo for photo in photos if self.digests.get(photo)}
            for digest, photo in current.items():
                if digest in previous:
                    yield previous[digest], photo
            previous |= current


def make_plan(
    source: FeatureSource,
    captions_by_file: Mapping[Path, Sequence[CaptionRecord]],
    split_lists: Sequence[tuple[str, Path]],
    seed: int,
) -> ExtractionPlan:
    """Join the inputs.

    Splits come from the first of these that has any: `split_lists`, the caption files' split
    columns and names, the photos' directory names, and a draw with `seed`.
    """
    captions = [caption for records in captions_by_file.values() for caption in records]
    photo_of_name = source.match_captions(captions)
    joined, skipped_items = join_captions(captions, photo_of_name, source.photos, source.scan)
    texts = defaultdict(list)
    for caption in joined:
        texts[caption.photo].append(caption.text)

    is_complete = True
    if split_lists:
        assignments = _read_split_lists(source, captions, photo_of_name, split_lists, skipped_items)
    else:
        assignments, is_complete = _assign_by_caption_file(captions_by_file, photo_of_name)
        if not assignments:
            assignments, is_complete = _assign_by_directory(sorted(texts)), False
    splits = {
        name: [photo for photo in photos if photo in texts]
        for name, photos in group_by_split(assignments).items()
    }
    if empty_splits := [name for name, photos in splits.items() if not photos]:
        raise NaafError(f"None of the photos listed for {empty_splits[0]} has a caption.")
    can_draw = not is_complete and "train" in splits
    held_out_splits = [name for name in ("dev", "test") if can_draw and name not in splits]

    digests, hash_errors = {}, {}
    for photo in (photo for photos in splits.values() for photo in photos):
        try:
            digests[photo] = source.hash_image(photo)
        except NaafError as error:
            digests[photo], hash_errors[photo] = "", error
    skipped_items["photos in no split"] = [photo for photo in texts if photo not in digests]
    return ExtractionPlan(
        source=source,
        captions=dict(texts),
        digests=digests,
        hash_errors=hash_errors,
        assigned_splits=splits,
        held_out_splits=held_out_splits,
        seed=seed if held_out_splits else None,
        skipped_items=skipped_items,
    )


def _read_split_lists(
    source: FeatureSource,
    captions: Sequence[CaptionRecord],
    photo_of_name: Mapping[str, str],
    split_lists: Sequence[tuple[str, Path]],
    skipped_items: SkippedItems,
) -> list[SplitAssignment]:
    """Resolve each list, which may contain file names or the caption file's image ids."""
    photo_of_id = {
        caption.image_id: photo_of_name[caption.photo]
        for caption in captions
        if caption.image_id and caption.photo in photo_of_name
    }
    assignments = []
    for split, path in split_lists:
        entries = read_split_list(path, parse_split_name(split, f"--split {split}={path}"))
        locations = {entry.photo: entry.location for entry in entries}
        matches_by_name = match_names(locations, source.photos, source.root)
        matches_by_id = {name: photo_of_id[name] for name in locations if name in photo_of_id}
        if not (matches := max(matches_by_name, matches_by_id, key=len)):
            raise NaafError(f"{path} lists none of the photos. Its first is {entries[0].photo}.")
        assignments += [
            entry._replace(photo=matches[entry.photo])
            for entry in entries
            if entry.photo in matches
        ]
        skipped_items["listed names without a photo"] += [
            f"{name} ({location})" for name, location in locations.items() if name not in matches
        ]
    return assignments


def _assign_by_caption_file(
    captions_by_file: Mapping[Path, Sequence[CaptionRecord]], photo_of_name: Mapping[str, str]
) -> tuple[list[SplitAssignment], bool]:
    """Return the assignments, and whether split columns gave them all, so that none is drawn."""
    unlabeled_paths = [
        path for path, records in captions_by_file.items() if not any(r.split for r in records)
    ]
    file_splits = infer_file_splits(list(captions_by_file)) if unlabeled_paths else {}
    file_splits = {path: file_splits[path] for path in unlabeled_paths if path in file_splits}
    if len(unlabeled_paths) == len(captions_by_file) and {*file_splits.values()} <= {"train"}:
        return [], False
    for path, split in file_splits.items():
        log.info("%s is read as the %s split, by its name.", path, split)

    assignments, unassigned = [], []
    for path, records in captions_by_file.items():
        for record in records:
            if (photo := photo_of_name.get(record.photo)) and record.text:
                if split := record.split or file_splits.get(path, ""):
                    assignments.append(SplitAssignment(photo, split, record.location))
                elif file_splits and path in unlabeled_paths:
                    unassigned.append(SplitAssignment(photo, "train", record.location))
    # Beside files that are named for splits, another file adds captions and training photos.
    assigned_photos = {assignment.photo for assignment in assignments}
    assignments += [entry for entry in unassigned if entry.photo not in assigned_photos]
    return assignments, not file_splits


def _assign_by_directory(photos: list[str]) -> list[SplitAssignment]:
    """Use directories named for splits if they hold all photos or are siblings. Else use train."""
    splits = [find_directory_split(photo.split("/")[:-1]) for photo in photos]
    # By itself, val2017/ is a collection to divide, whereas test/ is a split.
    has_plain_names = all(photo.partition("/")[0].lower() in SPLIT_OF_ALIAS for photo in photos)
    if None in splits or (len({*splits}) == 1 and not has_plain_names):
        split_of_directory = infer_sibling_splits(
            sorted({directory for photo in photos for directory in list_ancestors(photo)})
        )
        for directory, split in split_of_directory.items():
            log.info("%s is read as the %s split, by its name.", format_file_name(directory), split)
        splits = [
            next(filter(None, map(split_of_directory.get, list_ancestors(photo))), None)
            for photo in photos
        ]
    return [
        SplitAssignment(photo, split or "train", photo)
        for photo, split in zip(photos, splits, strict=True)
    ]


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
