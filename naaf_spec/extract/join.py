"""The join of captions with photos, which extraction and audits share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from naaf_spec.data.names import format_file_name, match_names
from naaf_spec.data.scan import DirectoryScan
from naaf_spec.errors import NaafError
from naaf_spec.extract.captions import CaptionRecord
from naaf_spec.extract.skipped import SkippedItems


def describe_record(record: CaptionRecord) -> str:
    """Return the entry of a skipped caption."""
    return f"{record.photo} ({record.location})"


def match_caption_names(
    records: Sequence[CaptionRecord], photos: Sequence[str], root: str
) -> dict[str, str]:
    """Return the photo for each name in `records` that has one. `root` is the photos' directory."""
    locations = {record.photo: record.location for record in reversed(records)}
    return match_names(locations, photos, root)


def join_captions(
    records: Sequence[CaptionRecord],
    photo_of_name: Mapping[str, str],
    photos: Sequence[str],
    scan: DirectoryScan,
) -> tuple[list[CaptionRecord], SkippedItems]:
    """Return the records that have a text and one of `photos`, and everything that does not join.

    Raises:
        NaafError: If no record joins. The paths that `scan` skipped are logged first.
    """
    joined_records = []
    skipped_items: SkippedItems = defaultdict(list)
    for record in records:
        if (photo := photo_of_name.get(record.photo)) and record.text:
            joined_records.append(record._replace(photo=photo))
        else:
            reason = "empty captions" if photo else "captions without a photo"
            skipped_items[reason].append(describe_record(record))
    if not joined_records:
        scan.log_skipped()
        first = records[0] if records else CaptionRecord("nothing", "", "The captions")
        raise NaafError(
            format_file_name(
                f"No photo has a caption. {first.location} refers to {first.photo}, and the "
                f"photos have names such as {photos[0]}."
            )
        )
    captioned_photos = {record.photo for record in joined_records}
    skipped_items["photos without a caption"] = [x for x in photos if x not in captioned_photos]
    return joined_records, skipped_items
