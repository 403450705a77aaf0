"""NAAF (Zhang et al., CVPR 2022)."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from naaf_reference.options import VARIANTS, Options
from naaf_reference.updates import ALPHA_STAR_START_FRACTION, GaussianFit
from naaf_spec.config import Fraction, NotNegative, Positive, Section, Settings, Usage
from naaf_spec.data.batch import Batch, Caption, bucket_by_token_budget
from naaf_spec.data.precomp import Split
from naaf_spec.models.assessment import CaptionAssessment, WordAssessment
from naaf_spec.models.base import compute_pair_terms
from naaf_spec.models.encoders import ProjectionSettings, RegionWordModel, TextEncoderSettings
from naaf_spec.models.encoding import embed_tokens, tokenize_captions
from naaf_spec.models.operands import prepare_operands
from naaf_spec.models.ranking import RankingConfig, compute_ranking_loss
from naaf_spec.models.traces import TraceSection
from naaf_spec.nn.loss import NaafLoss
from naaf_spec.ops.explain import ScoreDecomposition, decompose_score
from naaf_spec.ops.loss import gather_scores
from naaf_spec.ops.matching import mask_padding
from naaf_spec.ops.operands import NormalizedRegions, NormalizedWords
from naaf_spec.ops.pairs import pair_similarity
from naaf_spec.ops.precision import Precision
from naaf_spec.ops.scoring import score_all, score_pairs
from naaf_spec.text.base import TextEncoder
from naaf_spec.traces.narratives import read_traced_captions

BEST_RECIPE: Settings = frozendict(
    schedule="cosine",
    lr=1.5e-3,
    warmup=0.3,
    margin=0.0,
    temperature=0.035,
    negatives=4,
    sample_negatives=True,
    word_pieces=True,
    dropout=0.2,
    word_dropout=0.1,
    hubs=0.75,
)
"""The changes to `paper`, selected on Flickr8k's dev split."""
PROPAGATION_SETTINGS = ("propagation", "propagation_lambda", "propagated")
DEFAULT_LOG_ODDS_SLOPE = 40.0
"""The log-odds per unit of similarity without N10's Gaussians. Flickr8k's runs fit about this."""


@dataclass(frozen=True, kw_only=True)
class NaafSettings(Options, Section):
    """NAAF's score and boundary: the reference's `Options`, with ranges for a user's values."""

    INFERENCE = frozenset(
        {"negative_branch", "masks", "relevance_slope", "alpha_adjustment", "pointing_beta"}
    ) | {"precision", *PROPAGATION_SETTINGS}

    alpha: Positive = Options.alpha
    propagation_lambda: NotNegative = Options.propagation_lambda
    relevance_slope: Fraction = Options.relevance_slope
    pointing_beta: NotNegative = Options.pointing_beta
    precision: Precision = "float32"
    """The precision of the product of all words with all regions. `tf32` and `bfloat16` are faster
    and less accurate."""

    def find_ineffective_settings(self, usage: Usage = "train") -> dict[str, str]:
        conditions = super().find_ineffective_settings(usage)
        if not self.negative_branch:
            conditions |= dict.fromkeys(PROPAGATION_SETTINGS, "with negative_branch=false")
        elif not self.propagation:
            conditions |= dict.fromkeys(PROPAGATION_SETTINGS[1:], "with propagation=false")
        elif self.propagated == "mask" and not self.masks:
            conditions["propagation_lambda"] = "with propagated=mask and masks=false"
        if usage != "train" and self.boundary_rule == "step":
            conditions["alpha_adjustment"] = "after training with boundary_rule=step"
        return conditions


@dataclass(frozen=True, kw_only=True)
class NaafScoreConfig(TraceSection, NaafSettings, ProjectionSettings, RankingConfig):
    """The settings that `Naaf` reads, whichever text encoder it has."""

    def find_ineffective_settings(self, usage: Usage = "train") -> dict[str, str]:
        conditions = super().find_ineffective_settings(usage)
        if usage == "evaluate" and self.traces is None:
            conditions["pointing_beta"] = "without traces"
        return conditions

    def get_schedule(self, step: int, steps_per_epoch: int) -> dict[str, float]:
        schedule = super().get_schedule(step, steps_per_epoch)
        if self.boundary_rule == "step" and self.alpha_adjustment:
            progress = step / (steps_per_epoch * self.epochs)
            schedule["uses_alpha_star"] = progress >= ALPHA_STAR_START_FRACTION
        return schedule


@dataclass(frozen=True, kw_only=True)
class NaafConfig(TextEncoderSettings, NaafScoreConfig):
    RECIPES: ClassVar[Mapping[str, Settings]] = {
        "best": BEST_RECIPE,
        **{name: asdict(VARIANTS[name]) for name in ("released", "paper")},
    }
    STORED_ONLY = frozenset({"context_width"})


class Naaf(RegionWordModel):
    """NAAF's score and learned boundary on region and word vectors."""

    config_type: ClassVar[type[NaafScoreConfig]] = NaafConfig
    config: NaafScoreConfig
    can_explain = can_assess = can_index_compactly = can_use_traces = can_extend_epochs = True
    _has_sparse_score = True

    def __init__(self, config: NaafScoreConfig, feature_width: int, text: TextEncoder) -> None:
        super().__init__(config, feature_width, text)
        # The attribute's name is a key of stored weights. The trainer gathers the batch itself.
        self.boundary = NaafLoss(config, gather=False)

    @classmethod
    def needs_boxes(cls, config: NaafScoreConfig) -> bool:
        return config.traces is not None

    def read_captions(self, split: Split) -> list[Caption]:
        return read_traced_captions(split, self.config)

    def get_pointing_error(self) -> str | None:
        if not self.can_use_traces:
            return f"The model {self.config.model} changes the score and lacks can_use_traces."
        if not self.config.pointing_beta:
            return "The setting pointing_beta is 0, so the model ignores pointing."
        return None

    def prepare_inputs(
        self, images: Batch, captions: Batch
    ) -> tuple[NormalizedRegions, NormalizedWords]:
        """Normalize the embedded `images` and `captions` for the functions in `naaf_spec.ops`."""
        return prepare_operands(images, captions, self.config.precision)

    @property
    def inference_boundary(self) -> float:
        return self.boundary.boundary

    @property
    def training_boundary(self) -> float:
        return self.boundary.state.t

    def match(self, images: Batch, captions: Batch) -> Tensor:
        regions, words = self.prepare_inputs(images, captions)
        return score_all(regions, words, self.inference_boundary, self.config, training=False)

    @torch.no_grad()
    def explain(self, images: Batch, captions: Batch) -> ScoreDecomposition:
        """Decompose `match` into the terms of each word."""
        regions, words = self.prepare_inputs(images, captions)
        return decompose_score(regions, words, self.inference_boundary, self.config)

    @torch.no_grad()
    def assess_pairs(self, images: Batch, texts: Sequence[str]) -> list[CaptionAssessment]:
        """Assess each word by its best similarity, averaged over its tokens.

        A caption's odds are the mean of its known words' odds: the likelihood ratio of one word
        of unknown position being mismatched. Neither is calibrated.
        """
        tokens, assessments = tokenize_captions(self, texts), {}
        center, slope = self._get_log_odds_line()
        for indices in bucket_by_token_budget([len(x.ids) for x in tokens]):
            captions = embed_tokens(self, [tokens[index] for index in indices])
            regions, words = self.prepare_inputs(images[torch.from_numpy(indices)], captions)
            pairs = torch.arange(len(indices), device=self.device)
            similarity = pair_similarity(regions.vectors, words.vectors, pairs, pairs)
            best = mask_padding(similarity, regions.padding_mask)[..., 0].max(1)
            rows = (slope * (center - best.values)).tolist(), best.indices.tolist()
            for index, log_odds, best_regions in zip(indices, *rows, strict=True):
                assessments[index] = self._assess_caption(texts[index], log_odds, best_regions)
        return [assessments[index] for index in range(len(texts))]

    def _get_log_odds_line(self) -> tuple[float, float]:
        """Return the similarity at which a word's log-odds are 0, and their negated slope.

        N10's Gaussians are given their mean variance, so that their ratio is monotone.
        """
        fit = self.boundary.state.fit
        if fit is None or fit.mean_pos <= fit.mean_neg:
            return self.inference_boundary, DEFAULT_LOG_ODDS_SLOPE
        variance = (fit.std_neg**2 + fit.std_pos**2) / 2
        return (fit.mean_neg + fit.mean_pos) / 2, (fit.mean_pos - fit.mean_neg) / variance

    def _assess_caption(
        self, text: str, token_log_odds: list[float], token_regions: list[int]
    ) -> CaptionAssessment:
        words = []
        for start, end, indices, is_known in self.text.group_tokens_by_word(text):
            log_odds = region = None
            if is_known:
                log_odds = statistics.fmean(token_log_odds[index] for index in indices)
                region = token_regions[min(indices, key=token_log_odds.__getitem__)]
            words.append(WordAssessment(start, end, log_odds, region))
        values = [word.log_odds for word in words if word.log_odds is not None] or [0.0]
        return CaptionAssessment(float(np.logaddexp.reduce(values) - np.log(len(values))), words)

    def loss(self, images: Batch, captions: Batch, image_ids: Tensor, progress: float) -> Tensor:
        config = self.config
        regions, words = self.prepare_inputs(images, captions)
        dense_scores = None if self._has_sparse_score else self.score(images, captions)
        draws = torch.rand(len(regions), dtype=torch.float64)
        scores, positive_mask, boundary = self.boundary.score_batch(
            regions, words, image_ids, progress, draws
        )
        if dense_scores is not None:
            return self.compute_loss(dense_scores, positive_mask)

        pair_terms = compute_pair_terms(images, captions).values()
        if not self._has_ranking_loss:
            scores = score_all(regions, words, boundary, config, training=True)
            return self.compute_loss(sum(pair_terms, scores), positive_mask)

        def rescore(image: Tensor, caption: Tensor) -> Tensor:
            terms = (gather_scores(term.expand_as(scores), image, caption) for term in pair_terms)
            pair_scores = score_pairs(regions, words, boundary, config, image, caption)
            return sum(terms, pair_scores)

        return compute_ranking_loss(config, sum(pair_terms, scores), positive_mask, rescore)

    def get_log_metrics(self) -> dict[str, float | None]:
        state = self.boundary.state
        fit = state.fit._asdict() if state.fit else dict.fromkeys(GaussianFit._fields)
        return {"boundary": state.t, "safe_boundary": state.safe, **fit}
