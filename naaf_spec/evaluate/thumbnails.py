"""The names of a split's images, and their thumbnails as data URLs."""

import base64
import io
import logging
from pathlib import Path

from naaf_spec.data.image_names import read_file_names, read_image_ids
from naaf_spec.data.names import format_file_name, match_names
from naaf_spec.data.photos import open_preview
from naaf_spec.data.precomp import Split
from naaf_spec.data.scan import scan_directory
from naaf_spec.errors import NaafError

THUMBNAIL_SIZE = 180

log = logging.getLogger(__name__)


class SplitImages:
    """The images of `split`. Their photos, if `photo_directory` is given, are found by name."""

    def __init__(self, split: Split, photo_directory: Path | None) -> None:
        file_names = read_file_names(split)
        self.names = [
            format_file_name(name)
            for name in file_names
            or [f"id {image_id}" for image_id in read_image_ids(split) or ()]
            or [f"row {row}" for row in split.rows]
        ]
        self._paths = _find_photos(split, file_names, photo_directory) if photo_directory else {}
        self._thumbnails: dict[int, str | None] = {}

    def get_thumbnail(self, image: int) -> str | None:
        """Return the JPEG data URL of image number `image`, or None if it has no readable photo."""
        if image in self._paths and image not in self._thumbnails:
            self._thumbnails[image] = encode_thumbnail(self._paths[image])
        return self._thumbnails.get(image)


def _find_photos(split: Split, file_names: list[str] | None, directory: Path) -> dict[int, Path]:
    if file_names is None:
        raise NaafError(
            f"{split.directory} records no file names for split {split.name!r}, so its photos "
            f"cannot be found in {directory}. `naaf extract` records them; for published features, "
            "add id_mapping.json."
        )
    locations = dict.fromkeys(file_names, f"Split {split.name!r}")
    photos = match_names(
        locations, scan_directory(directory).photos, directory.resolve().as_posix()
    )
    if not photos:
        raise NaafError(
            f"No image of split {split.name!r}, such as {file_names[0]!r}, is in {directory}."
        )
    if missing_count := len(locations) - len(photos):
        log.warning(
            "%d of %d images have no photo in %s.", missing_count, len(locations), directory
        )
    return {i: directory / photos[name] for i, name in enumerate(file_names) if name in photos}


def encode_thumbnail(path: Path, max_side: int = THUMBNAIL_SIZE) -> str | None:
    """Return a JPEG data URL of the photo, or log why it is unreadable and return None."""
    try:
        preview = open_preview(path, max_side)
    except NaafError as error:
        log.warning("%s", error)
        return None
    preview.save(buffer := io.BytesIO(), "JPEG", quality=70, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
