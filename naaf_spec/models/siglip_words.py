"""NAAF's score on frozen SigLIP, with a fitted boundary for each word (O8 to O11)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field
from torch import nn

from naaf_reference.options import Options
from naaf_spec.config import OptimizerSettings, Settings, Usage
from naaf_spec.data.batch import Batch
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.models import word_boundaries
from naaf_spec.models.assessment import CaptionAssessment, WordAssessment
from naaf_spec.models.base import TextInfo
from naaf_spec.models.encoding import tokenize_captions
from naaf_spec.models.naaf import Naaf, NaafScoreConfig, NaafSettings
from naaf_spec.models.ranking import RankingSettings
from naaf_spec.models.siglip import SiglipSettings
from naaf_spec.models.word_boundaries import (
    BOUNDARIES_FILE,
    WordBoundaries,
    load_shipped_boundaries,
)
from naaf_spec.models.word_encoder import IsolatedWordEncoder
from naaf_spec.models.word_fit import fit_word_boundaries
from naaf_spec.ops.normalize import l2_normalize
from naaf_spec.ops.word_boundaries import (
    build_mismatch_features,
    compute_mismatch_log_odds,
    compute_word_evidence,
    fold_regions,
    unfold_regions,
)
from naaf_spec.runtime.device import TRAINING_DEVICE, select_device
from naaf_spec.text.isolated_words import split_isolated_words
from naaf_spec.text.siglip import FrozenSiglipTextTower

_RECIPE: Settings = frozendict(epochs=0, propagation=False, own_weight=2.0, pointing_beta=0.2)
"""The weights were selected on dev."""
_TRAINING_SETTINGS = frozenset(
    {"width", "dropout", "alpha_adjustment"}
    | {field.name for section in (OptimizerSettings, RankingSettings) for field in fields(section)}
    | ({field.name for field in fields(Options)} - NaafSettings.INFERENCE)
) - {"epochs"}


@dataclass(frozen=True, kw_only=True)
class SiglipWordsConfig(SiglipSettings, NaafScoreConfig):
    RECIPES: ClassVar[Mapping[str, Settings]] = {"zero-shot": _RECIPE, "fit": _RECIPE}
    INFERENCE = frozenset({"mismatch_rate"})

    mismatch_rate: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The fraction of captions that are expected to be false. It shifts every log-odds of O11."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs:
            raise ValueError("siglip-words has no epochs. The recipe fit refits its boundaries.")

    @property
    def uses_training_images(self) -> bool:
        return super().uses_training_images or self.recipe == "fit"

    def get_package_files(self) -> list[Path]:
        return [word_boundaries.SHIPPED_PATH] if self.recipe == "zero-shot" else []

    def find_ineffective_settings(self, usage: Usage = "train") -> dict[str, str]:
        conditions = dict.fromkeys(_TRAINING_SETTINGS, "on a model without gradient steps")
        return super().find_ineffective_settings(usage) | conditions


class SiglipWords(Naaf):
    """SigLIP's cells against each word alone, added to SigLIP's global score."""

    config_type = SiglipWordsConfig
    config: SiglipWordsConfig
    text: IsolatedWordEncoder
    can_extend_epochs = False

    def __init__(
        self, config: SiglipWordsConfig, feature_width: int, text: IsolatedWordEncoder
    ) -> None:
        super().__init__(config, feature_width, text)
        del self.image
        # `Model.device` and the trainer need a parameter.
        self.pooled_scale = nn.Parameter(torch.tensor(math.sqrt(config.own_weight)))

    @classmethod
    def create(cls, config: Any, data: Dataset) -> Self:
        tower, split = FrozenSiglipTextTower.from_extractor(data.extractor), data["train"]
        assert data.extractor
        if config.recipe == "fit":
            device = select_device(TRAINING_DEVICE.get())
            boundaries = fit_word_boundaries(split, tower, data.extractor, device)
        elif not (boundaries := load_shipped_boundaries()).fits_extractor(data.extractor):
            raise NaafError(
                f"The shipped word boundaries are for {boundaries.extractor['backbone']}, not for "
                "these features. Fit your own with --recipe fit."
            )
        return cls(config, split.shape[2], IsolatedWordEncoder(tower, boundaries))

    @classmethod
    def create_zero_shot(cls, extractor: Mapping[str, Any]) -> Self | None:
        """Return the model with the shipped boundaries, or None if they do not fit `extractor`."""
        if not (boundaries := load_shipped_boundaries()).fits_extractor(extractor):
            return None
        text = IsolatedWordEncoder(FrozenSiglipTextTower.from_extractor(extractor), boundaries)
        config = SiglipWordsConfig.of_recipe("siglip-words", "zero-shot", {})
        return cls(config, boundaries.projection.shape[1], text)

    @classmethod
    def restore(cls, config: Any, feature_width: int, directory: Path) -> Self:
        boundaries = WordBoundaries.load(directory / BOUNDARIES_FILE)
        text = IsolatedWordEncoder(FrozenSiglipTextTower.restore(directory), boundaries)
        return cls(config, feature_width, text)

    def inspect_text(self, text: str) -> TextInfo:
        return super().inspect_text(text)._replace(neutral_words=self.text.find_neutral_words(text))

    def embed_images(self, images: Batch) -> Batch:
        return Batch(
            fold_regions(self.text.boundaries.project(images.values[:, 1:], "region")),
            images.lengths - 1,
            None if images.boxes is None else images.boxes[:, 1:],
            self.pooled_scale * l2_normalize(images.values[:, 0]),
        )

    def embed_captions(self, captions: Batch) -> Batch:
        words: Batch = self.text(captions)
        assert words.pooled is not None
        return replace(words, pooled=self.pooled_scale * words.pooled)

    @torch.no_grad()
    def assess_pairs(self, images: Batch, texts: Sequence[str]) -> list[CaptionAssessment]:
        assert images.pooled is not None
        boundaries, rate = self.text.boundaries, self.config.mismatch_rate
        token_batch = Batch.from_tokens(tokenize_captions(self, texts)).to(self.device)
        words, gaussians = self.text.encode_words(token_batch)
        assert words.pooled is not None
        similarities = words.values @ unfold_regions(images.values).mT
        best, regions = similarities.where(images.valid_mask[:, None], -math.inf).max(2)
        pooled = l2_normalize(images.pooled), words.pooled
        projected = boundaries.project(pooled[0], "image"), boundaries.project(pooled[1], "caption")
        features = build_mismatch_features(
            words.values,
            compute_word_evidence(best, gaussians),
            gaussians.separation,
            pooled,
            projected,
        )
        image_weights, text_weights = boundaries.pooled_weights
        weights = boundaries.odds_weights, image_weights, text_weights
        is_readable = words.valid_mask & words.values.any(2)
        word_odds, caption_odds = compute_mismatch_log_odds(features, pooled, weights, is_readable)
        prior = math.log(rate / (1 - rate))
        caption_odds = caption_odds.where(is_readable.any(1), 0.0) + prior
        rows = zip(
            texts,
            caption_odds.tolist(),
            (word_odds + prior).tolist(),
            regions.tolist(),
            strict=True,
        )
        return [
            CaptionAssessment(log_odds, _build_word_assessments(text, odds, indices))
            for text, log_odds, odds, indices in rows
        ]


def _build_word_assessments(
    text: str, log_odds: list[float], regions: list[int]
) -> list[WordAssessment]:
    return [
        WordAssessment(start, end, *((None, None) if odds == -math.inf else (odds, region)))
        for (start, end, _), odds, region in zip(
            split_isolated_words(text), log_odds, regions, strict=False
        )
    ]
