"""The interface between a model and training, evaluation and search."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from naaf_spec.config import Config
from naaf_spec.data.batch import Batch, BucketedBatch, Caption, Tokens
from naaf_spec.data.layout import SplitFile
from naaf_spec.data.precomp import Dataset, Split
from naaf_spec.errors import NaafError
from naaf_spec.models import encoding
from naaf_spec.models.assessment import CaptionAssessment
from naaf_spec.models.hubness import HubnessBank
from naaf_spec.ops.kernels.linear import linear
from naaf_spec.ops.operands import select_rows

_SCORE_METHODS = frozenset({"score", "match", "prepare_inputs"})
_METHODS_OF_FLAG = frozendict(
    can_explain=_SCORE_METHODS | {"tokenize_caption"},
    can_assess=_SCORE_METHODS | {"tokenize_caption"},
    can_index_compactly=_SCORE_METHODS,
    can_use_traces=_SCORE_METHODS,
    can_extend_epochs=frozenset({"loss"}),
    _has_sparse_score=_SCORE_METHODS,
    _has_ranking_loss=frozenset({"compute_loss"}),
)
"""For each class flag, the methods whose behavior it describes."""


class TextInfo(NamedTuple):
    """A description of how a model tokenizes a text."""

    tokens: Sequence[str] = ()
    """The string of each token, for a model that can explain."""
    unknown_words: Sequence[str] = ()
    """The distinct words that are not in the vocabulary."""
    is_truncated: bool = False
    """Whether the model ignores the end of the text."""
    neutral_words: Sequence[str] = ()
    """The distinct tokens that are no evidence for or against any image, such as "the"."""


class Model(nn.Module, ABC):
    """Two encoders, a score between their outputs, and a loss.

    The `can_` attributes declare capabilities. A subclass that overrides a method on which a
    capability depends loses that capability, unless it declares it again.
    """

    config_type: ClassVar[type[Config]]
    """The class of the model's settings."""
    can_explain: ClassVar[bool] = False
    """Whether the model has a method `explain` that decomposes `match` by word, as NAAF does."""
    can_assess: ClassVar[bool] = False
    """Whether the model implements `assess_pairs`."""
    can_index_compactly: ClassVar[bool] = False
    """Whether `match` is exactly NAAF's score, which an index can precompute and approximate."""
    can_use_traces: ClassVar[bool] = False
    """Whether `match` can depend on the trace boxes of a caption."""
    can_extend_epochs: ClassVar[bool] = False
    """Whether `loss` depends on `progress` only as `config.get_schedule` reports."""
    _declared_flags: ClassVar[dict[str, bool]]
    """The flags that the class body sets, as opposed to those that `__init_subclass__` derives."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Set each flag from the first base that declares it or overrides one of its methods."""
        super().__init_subclass__(**kwargs)
        declared = {flag: vars(cls)[flag] for flag in _METHODS_OF_FLAG if flag in vars(cls)}
        cls._declared_flags = declared
        for flag, methods in _METHODS_OF_FLAG.items():
            for base in cls.__mro__:
                declared = vars(base).get("_declared_flags", vars(base))
                if flag in declared or methods & vars(base).keys():
                    setattr(cls, flag, declared.get(flag, False))
                    break

    def __init__(self, config: Config, feature_width: int) -> None:
        super().__init__()
        self.config = config
        self.feature_width = feature_width
        self.bank: HubnessBank | None = None

    @classmethod
    @abstractmethod
    def create(cls, config: Any, data: Dataset) -> Self:
        """Create an untrained model, with a vocabulary for `data`."""

    @classmethod
    @abstractmethod
    def restore(cls, config: Any, feature_width: int, directory: Path) -> Self:
        """Rebuild the model whose assets are in `directory`. The caller loads its weights."""

    @abstractmethod
    def save_assets(self, directory: Path) -> None:
        """Write what `restore` needs besides settings and weights, such as the vocabulary."""

    @abstractmethod
    def tokenize_caption(self, caption: Caption) -> Tokens:
        """Return the token ids of `caption`, and their trace boxes if the model uses them."""

    @abstractmethod
    def embed_images(self, images: Batch) -> Batch:
        """Map region features to the joint space, with gradients."""

    @abstractmethod
    def embed_captions(self, captions: Batch) -> Batch:
        """Map token ids to the joint space, with gradients."""

    @abstractmethod
    def match(self, images: Batch, captions: Batch) -> Tensor:
        """Return the model's inference score of embedded items. [images, captions]"""

    @abstractmethod
    def loss(self, images: Batch, captions: Batch, image_ids: Tensor, progress: float) -> Tensor:
        """Return the loss of a batch of embedded pairs.

        Args:
            images: Pair k is item k of `images` and of `captions`.
            captions: The captions.
            image_ids: Integers on the CPU that are equal for pairs that share an image.
            progress: The fraction of the run's steps that precede this one.
        """

    @classmethod
    def needs_boxes(cls, config: Any) -> bool:
        """Return whether images must have their regions' boxes."""
        return False

    def read_captions(self, split: Split) -> Sequence[Caption]:
        """Return the captions of `split`, with their trace boxes if the model uses them."""
        return [Caption(text) for text in split.captions]

    def get_log_metrics(self) -> dict[str, float | None]:
        """Return the values to add to the training log after each epoch."""
        return {"boundary": None, "safe_boundary": None}

    def get_collapsed_loss(self, pair_count: int) -> float | None:
        """Return the loss of a batch whose scores are all equal, or None if it is not known."""
        return None

    def get_pointing_error(self) -> str | None:
        """Return why the model would ignore a query's trace boxes, or None if it uses them."""
        if self.can_use_traces:
            return None
        return f"The model {self.config.model} reads text alone."

    def inspect_text(self, text: str) -> TextInfo:
        """Report how the model tokenizes `text`. By default nothing is reported."""
        return TextInfo()

    def assess_pairs(self, images: Batch, texts: Sequence[str]) -> list[CaptionAssessment]:
        """Assess text k against the embedded image k, whose vectors may be normalized already."""
        raise NaafError(f"The model {self.config.model!r} has no word-by-word evidence.")

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(self.parameters()).device

    def read_images(self, split: Split, index: Any) -> Batch:
        """Read the images of `split` at `index`, a slice or indices, onto the model's device."""
        encoding.check_feature_width(self, split.shape[2], str(split.get_path(SplitFile.FEATURES)))
        boxes, pinned = self.needs_boxes(self.config), self.device.type == "cuda"
        return split.read_images(index, boxes=boxes, pinned=pinned).to(self.device)

    def encode_images(
        self,
        features: ArrayLike | Tensor,
        boxes: ArrayLike | Tensor | None = None,
        counts: ArrayLike | Tensor | None = None,
    ) -> Batch:
        """Encode images for `score`.

        Args:
            features: [images, regions, feature dimension].
            boxes: [images, regions, 4], as fractions of the image, for a model that uses them.
            counts: The number of valid regions of each image, if that varies.
        """
        images = encoding.build_image_batch(self, features, boxes, counts)
        return encoding.encode_image_batch(self, images.to(self.device))

    def encode_captions(self, captions: str | Sequence[str | Caption]) -> Batch:
        """Encode texts for `score`."""
        texts = [captions] if isinstance(captions, str) else captions
        if not (tokens := encoding.tokenize_captions(self, texts)):
            raise NaafError("There are no captions to encode.")
        return encoding.encode_token_batch(self, tokens)

    def score(self, images: Batch, captions: Batch) -> Tensor:
        """Score encoded images against encoded captions. [images, captions]"""
        if isinstance(captions, BucketedBatch):
            # Not `self.score`: an override that called this method must apply only once.
            columns = torch.cat([Model.score(self, images, b).T for _, b in captions.buckets])
            order = torch.cat([indices for indices, _ in captions.buckets]).argsort()
            return select_rows(columns, order).T.contiguous()
        scores = self.match(images, captions)
        check_scores(scores, len(images), len(captions), f"{type(self).__name__}.match")
        return sum(compute_pair_terms(images, captions).values(), scores)


def check_scores(scores: object, image_count: int, caption_count: int, method_name: str) -> None:
    """Refuse the result of the method `method_name` unless it has a score for each pair."""
    if not (isinstance(scores, Tensor) and scores.shape == (image_count, caption_count)):
        raise NaafError(
            f"{method_name} must return [images, captions] = {[image_count, caption_count]}, "
            f"but returned {describe_shape(scores)}."
        )


def describe_shape(value: object) -> str:
    """Return the shape of a tensor, or the type of any other `value`, for an error message."""
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)}"
    return f"a value of type {type(value).__name__}"


def compute_pair_terms(images: Batch, captions: Batch) -> dict[str, Tensor]:
    """Return the terms that `score` adds to `match`. Each broadcasts to [images, captions]."""
    terms = {}
    if images.pooled is not None and captions.pooled is not None:
        terms["whole photo and text"] = linear(images.pooled, captions.pooled)
    if images.hubness is not None:
        terms["photo's hubness"] = -images.hubness[:, None]
    if captions.hubness is not None:
        terms["text's hubness"] = -captions.hubness[None]
    return terms
