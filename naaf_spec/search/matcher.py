"""Apply a run to single photos: rank captions for one, or explain its score."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
lazy from PIL import Image

from naaf_spec.config import NO_OVERRIDES, Settings
from naaf_spec.data.batch import Batch, Caption
from naaf_spec.data.photos import open_preview
from naaf_spec.data.precomp import Indices
from naaf_spec.errors import NaafError
from naaf_spec.extract.sources import RegionFeatures
from naaf_spec.models.encoding import encode_in_buckets, tokenize_captions
from naaf_spec.runs.run import Run
from naaf_spec.search.evidence import Explanation, build_explanation
from naaf_spec.search.query import Query, validate_query
from naaf_spec.search.scorers import check_finite, create_scorer
from naaf_spec.search.sources import encode_regions, get_extractor_settings
from naaf_spec.search.store import Texts
from naaf_spec.search.zero_shot import is_zero_shot_run
lazy from naaf_spec.data.backbones import Extractor, load_extractor

type Photo = str | PathLike[str] | Image.Image

MAX_PICTURE_SIDE = 2048
"""The longest side of `Explanation.photo`, in pixels."""
UPGRADE_HINT = (
    "To point and explain, index the photos again into a new directory: "
    "naaf index PHOTOS --out NEW_INDEX"
)


class CaptionHit(NamedTuple):
    """One caption in the ranking for a photo."""

    caption: str
    score: float
    file: str | None
    """The indexed photo that the caption was written for, if any."""


class Matcher:
    """A run's model on the CPU. Its backbone is loaded when a photo first needs it.

    Args:
        run: The run directory.
        settings: Inference settings to change, such as `pointing_beta`.
    """

    def __init__(self, run: str | PathLike[str], *, settings: Settings = NO_OVERRIDES) -> None:
        self._run = Run(run)
        self._run.config.with_overrides(settings, "search")  # Refuses settings with no effect.
        self.model = self._run.load("cpu", settings)
        self._scorer = create_scorer(self.model)
        self._cached_texts: list[str] = []
        self._cached_buckets: list[tuple[Indices, Batch]] = []

    @property
    def pointing_error(self) -> str | None:
        """The reason why a query cannot point, or None if it can."""
        error = self.model.get_pointing_error()
        return error and f"{error} {self._upgrade_hint}".rstrip()

    @property
    def explain_error(self) -> str | None:
        """The reason why a score cannot be explained, or None if it can."""
        if self.model.can_explain:
            return None
        name, remedy = self.model.config.model, self._upgrade_hint or "NAAF models have."
        return f"The model {name!r} has no word-by-word evidence. {remedy}"

    @property
    def _upgrade_hint(self) -> str:
        return UPGRADE_HINT if is_zero_shot_run(self._run) and not self.model.can_explain else ""

    def describe(self, photo: Photo, captions: Sequence[str], top: int = 10) -> list[CaptionHit]:
        """Return the `top` best of `captions` for a photo, best first."""
        return self._rank_captions(photo, [(text, None) for text in captions], top)

    def explain(self, photo: Photo, query: Query, *, picture: bool = True) -> Explanation:
        """Return each word's contribution to a photo's score. `draw` makes a figure of it.

        Args:
            photo: A file or an image.
            query: A text, or the result of `point` or `read_trace`.
            picture: Whether to decode the photo for the figure.
        """
        if error := self.explain_error:
            raise NaafError(error)
        caption = self._validate_query(query)
        explanation = build_explanation(self.model, self._encode_photo(photo), caption)
        return replace(explanation, photo=self._open_picture(photo)) if picture else explanation

    def _validate_query(self, query: Query) -> Caption:
        caption = validate_query(query)
        if caption.phrases and self.pointing_error:
            raise NaafError(f"This query cannot point. {self.pointing_error}")
        return caption

    def _rank_captions(self, photo: Photo, texts: Texts, top: int) -> list[CaptionHit]:
        check_top(top)
        if not texts:
            raise NaafError("There are no captions to rank. Pass a file with --captions.")
        image, scores = self._encode_photo(photo), torch.empty(len(texts))
        with torch.no_grad():
            for indices, captions in self._encode_texts([text for text, _ in texts]):
                scores[indices] = self.model.score(image, captions)[0]
        ranking = check_finite(scores).argsort(descending=True, stable=True)[:top].tolist()
        return [CaptionHit(texts[i][0], scores[i].item(), texts[i][1]) for i in ranking]

    def _encode_texts(self, texts: list[str]) -> list[tuple[Indices, Batch]]:
        """Encode `texts`, and cache the result, because encoding is nearly all of the work."""
        if texts != self._cached_texts:
            tokens = tokenize_captions(self.model, texts)
            self._cached_texts, self._cached_buckets = texts, encode_in_buckets(self.model, tokens)
        return self._cached_buckets

    def _get_extractor_settings(self) -> dict[str, Any]:
        return get_extractor_settings(self._run)

    @functools.cached_property
    def _extractor(self) -> Extractor:
        return load_extractor(self._get_extractor_settings(), "cpu")

    def _encode_photo(self, photo: Photo) -> Batch:
        """Encode `photo` exactly as `naaf index` does."""
        extractor = self._extractor
        image = extractor.read_photo(Path(photo)) if isinstance(photo, str | PathLike) else photo
        features, boxes = extractor([image])
        return encode_regions(self.model, [RegionFeatures(features[0], boxes[0], image.size)])

    def _open_picture(self, photo: Photo) -> Image.Image | None:
        if isinstance(photo, str | PathLike):
            return open_preview(Path(photo), MAX_PICTURE_SIDE)
        return photo


def check_top(top: int) -> None:
    if top < 1:
        raise NaafError(f"top must be at least 1, not {top}.")
