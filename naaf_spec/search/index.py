"""An index that is open for queries."""

import logging
import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import torch
from torch import Tensor
lazy from PIL import Image

from naaf_spec.config import NO_OVERRIDES, Settings
from naaf_spec.data.batch import Batch
from naaf_spec.data.names import find_photo, format_file_name
from naaf_spec.data.photos import hash_photo, is_photo
from naaf_spec.errors import NaafError
from naaf_spec.models.encoding import encode_in_buckets, tokenize_captions
from naaf_spec.search.matcher import CaptionHit, Matcher, Photo, check_top
from naaf_spec.search.query import Query
from naaf_spec.search.run_copy import check_intact, check_model_source
from naaf_spec.search.scorers import check_finite
from naaf_spec.search.shortlist import score_candidates
from naaf_spec.search.sources import get_stat_signature
from naaf_spec.search.store import (
    REBUILD_HINT,
    Columns,
    Snapshot,
    Texts,
    is_index_directory,
    read_manifest,
    select_columns,
)

POINTING_SETTINGS = {"pointing_beta", "time_padding", "space_padding"}

log = logging.getLogger(__name__)


class Hit(NamedTuple):
    """One photo in the ranking for a query."""

    file: str
    """The photo's path, relative to the indexed directory."""
    score: float


class Index(Matcher):
    """The photos that `build_index` encoded, with their model. It needs no other directory.

    A method that takes a photo also takes the name of an indexed one, which needs no backbone.

    Args:
        directory: The index directory.
        photos: The present photo directory, if it has moved. Photos are only displayed.
        settings: Inference settings to change, such as `pointing_beta`.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        photos: str | PathLike[str] | None = None,
        *,
        settings: Settings = NO_OVERRIDES,
    ) -> None:
        self.directory, self._photos_argument, self._settings = Path(directory), photos, settings
        snapshot = Snapshot.read(self.directory)
        self._manifest, self._entries = snapshot.manifest, snapshot.entries
        self._columns, self._captions = snapshot.columns, snapshot.captions
        self._damage = snapshot.damage
        for message in self._damage.values():
            log.warning("%s", message)
        if not self._entries:
            raise NaafError(f"{directory} holds no photos yet. Run its `naaf index` again.")
        if not self._manifest.finished:
            log.warning("%s is unfinished: it has %d photos so far.", directory, len(self))
        # Loading comes first, because its errors name the damaged file.
        super().__init__(self.directory / self._manifest.run, settings=settings)
        check_intact(self.directory / self._manifest.run)
        check_model_source(self.directory, self._manifest, self._run.model_type)
        self._check_hubness_settings(settings)
        self._names_by_row = {entry.row: name for name, entry in self._entries.items()}
        self._deleted_mask = torch.ones(self._manifest.rows, dtype=torch.bool)
        self._deleted_mask.numpy()[list(self._names_by_row)] = False
        if photos and not Path(photos).is_dir():
            raise NaafError(f"There is no directory {photos}.")
        uri = self._manifest.origin.photos
        self.photos = Path(photos) if photos else Path.from_uri(uri) if uri else None
        """The photo directory, or None for features that were indexed without one."""

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def files(self) -> list[str]:
        """The sorted names of the indexed photos."""
        return sorted(self._entries)

    @property
    def model_fingerprint(self) -> str:
        """A string that changes with the model's weights, settings or outside source code."""
        return f"{self._manifest.run}-{self._manifest.model_source}-{dict(self._settings)}"

    @property
    def captions(self) -> Texts:
        """The stored captions, each with the name of its photo if that is indexed."""
        if error := self._damage.get("captions"):
            raise NaafError(f"{error} `naaf index --captions` replaces it.")
        return [(text, name if name in self._entries else None) for text, name in self._captions]

    @property
    def pointing_error(self) -> str | None:
        """The reason why a query cannot point, or None if it can."""
        if error := super().pointing_error or self._damage.get("boxes"):
            return error
        # A model of single vectors has already consumed any boxes when it encoded the photos.
        has_regions = self.model.can_explain or self._manifest.columns["values"].shape[0] > 1
        if has_regions and "boxes" not in self._columns:
            return "Boxes are needed, and the indexed features have none."
        return None

    def search(self, query: Query, top: int = 10, *, exact: bool = False) -> list[Hit]:
        """Return the best photos for a query, best first. Equal scores are ordered by name.

        Args:
            query: A text, or the result of `point` or `read_trace`.
            top: The number of hits.
            exact: Score every photo, even where a large index would use a shortlist.
        """
        check_top(top)
        columns = self._get_columns()
        encoded_query = self._scorer.encode_query(self._validate_query(query))

        def score_rows(rows: Tensor | None) -> Tensor:
            return check_finite(self._scorer.compute_scores(columns, encoded_query, rows)[:, 0])

        estimates = (
            None if exact else self._scorer.compute_approximate_scores(columns, encoded_query)
        )
        candidates = None
        if estimates is not None:
            estimates = check_finite(estimates).masked_fill(self._deleted_mask, -math.inf)
            candidates = score_candidates(estimates, score_rows, top)
        valid_mask = ~self._deleted_mask
        rows, scores = candidates or (valid_mask.nonzero()[:, 0], score_rows(None)[valid_mask])
        top_mask = scores >= scores.topk(min(top, len(scores))).values[-1]
        names = (self._names_by_row[row] for row in rows[top_mask].tolist())
        hits = map(Hit, names, scores[top_mask].tolist(), strict=True)
        return sorted(hits, key=lambda hit: (-hit.score, hit.file))[:top]

    def scores(self, queries: Sequence[Query]) -> Tensor:
        """Return exact scores, [photos, queries], in the order of `files`."""
        if not queries:
            raise NaafError("There are no queries to score.")
        tokens = tokenize_captions(self.model, list(map(self._validate_query, queries)))
        scores = torch.empty(self._manifest.rows, len(queries))
        for indices, captions in encode_in_buckets(self.model, tokens):
            scores[:, indices] = self._scorer.compute_scores(self._get_columns(), captions).float()
        return check_finite(scores[[self._entries[name].row for name in self.files]])

    def describe(
        self, photo: Photo, captions: Sequence[str] | None = None, top: int = 10
    ) -> list[CaptionHit]:
        """Return the best of `captions` for a photo, by default of the stored captions."""
        if captions is not None:
            return super().describe(photo, captions, top)
        return self._rank_captions(photo, self.captions, top)

    def get_path(self, name: str) -> Path | None:
        """Return an indexed photo's file, or None if it is missing or has changed since."""
        entry, relative_path = self._entries.get(name), PurePath(name)
        if not (entry and self.photos) or relative_path.anchor or ".." in relative_path.parts:
            return None
        if not (path := self.photos / name).is_file():
            return None
        if self._manifest.origin.kind == "features":
            return path if entry.stat_signature or is_photo(name) else None
        if entry.stat_signature == get_stat_signature(path):
            return path
        return path if hash_photo(path) == entry.digest else None

    def get_images(self, names: Sequence[str]) -> Batch:
        """Return the indexed photos `names`, encoded as the model's methods take them."""
        rows = [self._entries[name].row for name in names]
        return self._scorer.build_images(select_columns(self._get_columns(), rows))

    def get_digest(self, name: str) -> str | None:
        """Return the digest of what is indexed under `name`, or None if nothing is."""
        return self._entries[name].digest if name in self._entries else None

    def find_name(self, photo: Photo) -> str | None:
        """Return the indexed name that `photo` refers to, or None for an image or another file.

        A `str` that equals an indexed name is that photo. Otherwise an existing file comes first,
        and then the rules by which caption files name photos apply.
        """
        if not isinstance(photo, str | PathLike):
            return None
        if isinstance(photo, str) and photo in self._entries:
            return photo
        if (path := Path(photo)).is_file():
            return None
        root = self.photos.resolve().as_posix() if self.photos else ""
        if (name := find_photo(path.as_posix(), self._entries, root)) is None:
            raise NaafError(
                f"{format_file_name(str(photo))} is neither a file nor a photo of {self.directory}."
            )
        return name

    def reload_if_changed(self) -> Index:
        """Return this index, or a newly opened one if `naaf index` has changed the directory."""
        if read_manifest(self.directory) == self._manifest:
            return self
        return Index(self.directory, self._photos_argument, settings=self._settings)

    def _check_hubness_settings(self, settings: Settings) -> None:
        """Refuse `settings` that would invalidate the stored hubness of the photos."""
        if not self.model.config.hubs:
            self._columns.pop("hubness", None)
            self._damage.pop("hubness", None)
            return
        for key in sorted(settings.keys() - POINTING_SETTINGS):
            if getattr(self._run.config, key) != getattr(self.model.config, key):
                raise NaafError(
                    f"{key} would change each photo's hubness, which {self.directory} has stored. "
                    "Set hubs=0 to search without it."
                )

    def _get_columns(self) -> Columns:
        """Return the intact columns. Raise `NaafError` if scoring needs a damaged one."""
        for name, error in self._damage.items():
            if name != "captions" and name not in self._scorer.OPTIONAL_COLUMNS:
                raise NaafError(f"{error} {REBUILD_HINT}")
        return self._columns

    def _get_extractor_settings(self) -> dict[str, Any]:
        return self._manifest.extractor or super()._get_extractor_settings()

    def _encode_photo(self, photo: Photo) -> Batch:
        if (name := self.find_name(photo)) is None:
            return super()._encode_photo(photo)
        return self.get_images([name])

    def _open_picture(self, photo: Photo) -> Image.Image | None:
        if (name := self.find_name(photo)) is None:
            return super()._open_picture(photo)
        return super()._open_picture(path) if (path := self.get_path(name)) else None


def open_run_or_index(directory: Path, settings: Settings) -> Matcher:
    return (Index if is_index_directory(directory) else Matcher)(directory, settings=settings)
