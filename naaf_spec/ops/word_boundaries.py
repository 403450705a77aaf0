"""O8 to O11, batched: each word's Gaussians, its evidence, and the odds of a mismatch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from naaf_reference.catalog import twin
from naaf_reference.word_boundaries import (
    EVIDENCE_SCALE,
    MAX_SLOPE,
    MIN_MISMATCHED_IMAGES,
    PRIOR_IMAGE_COUNT,
    SEPARATION_OFFSET,
)

MAX_BOUNDARY = 0.5
MIN_STD = 1e-4


class WordGaussians(NamedTuple):
    """μ, σ and d of words. The three have one shape."""

    mean: Tensor
    std: Tensor
    separation: Tensor

    @property
    def boundary(self) -> Tensor:
        return self.mean + self.separation * self.std / 2

    @property
    def slope(self) -> Tensor:
        """d / σ, lowered where O10's root would not be real."""
        limit = MAX_SLOPE * math.hypot(1, MAX_BOUNDARY) / (1 + self.boundary**2).sqrt()
        return torch.minimum(self.separation / self.std, limit)


def fit_observed_gaussians(best: Tensor, counts: Tensor) -> WordGaussians:
    """Return μ, σ and d̂ of each word, from its `best` similarities and `counts`. (image, word)"""
    is_mismatched = counts == 0
    weights = (is_mismatched | (is_mismatched.sum(0) < MIN_MISMATCHED_IMAGES)).to(best.dtype)
    weights /= weights.sum(0)
    mean = (best * weights).sum(0)
    std = ((best - mean).square_() * weights).sum(0).sqrt().clamp(min=MIN_STD)
    observed = ((best - mean) * counts).sum(0) / counts.sum(0).clamp(min=1) / std
    return WordGaussians(mean, std, observed)


def compute_observed_weight(image_counts: Tensor) -> Tensor:
    """Return O8's n / (n + k), the weight of a word's own images. `image_counts` are floats."""
    return image_counts / (image_counts + PRIOR_IMAGE_COUNT)


@twin("O8")
def shrink_separation(observed: Tensor, image_counts: Tensor, predicted: Tensor) -> Tensor:
    """Return d, from the d̂ of `fit_observed_gaussians`, n and d₀."""
    weight = compute_observed_weight(image_counts.to(observed.dtype))
    return torch.lerp(predicted, observed, weight).clamp(min=0)


@twin("O9")
def compute_word_evidence(best: Tensor, gaussians: WordGaussians) -> Tensor:
    return gaussians.slope * (gaussians.boundary - best)


@twin("O10")
def fold_words(u: Tensor, gaussians: WordGaussians) -> Tensor:
    """Return u' for unit or zero vectors `u` (..., d). The result is (..., d + 2)."""
    a, t = (
        (math.sqrt(2) * EVIDENCE_SCALE * gaussians.slope)[..., None],
        gaussians.boundary[..., None],
    )
    return torch.cat([a * u, -a * t, (1 - a**2 * (1 + t**2)).sqrt()], -1)


def fold_regions(v: Tensor) -> Tensor:
    """Return O10's v' for unit vectors `v` (..., d)."""
    return F.pad(F.pad(v, (0, 1), value=1.0), (0, 1)) / math.sqrt(2)


def unfold_regions(folded: Tensor) -> Tensor:
    """Invert `fold_regions`."""
    return folded[..., :-2] * math.sqrt(2)


def build_mismatch_features(
    u: Tensor,
    evidence: Tensor,
    separations: Tensor,
    pooled: tuple[Tensor, Tensor],
    projected: tuple[Tensor, Tensor],
) -> Tensor:
    """Return the six values that O11's w weighs. (pair, word, 6)"""
    image_similarity, text_similarity = ((u * x[:, None]).sum(-1) for x in projected)
    cosine = torch.linalg.vecdot(*pooled)[:, None].expand_as(evidence)
    log_separations, ones = (separations + SEPARATION_OFFSET).log(), torch.ones_like(evidence)
    features = evidence, log_separations, text_similarity, image_similarity, cosine, ones
    return torch.stack(features, -1)


@twin("O11")
def compute_mismatch_log_odds(
    features: Tensor,
    pooled: tuple[Tensor, Tensor],
    weights: tuple[Tensor, Tensor, Tensor],
    valid_mask: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the log-odds of each word, −∞ outside `valid_mask`, and of each pair."""
    (p, q), (w, w_p, w_q) = pooled, weights
    log_odds = (features @ w + (p @ w_p + q @ w_q)[:, None]).where(valid_mask, -math.inf)
    return log_odds, log_odds.logsumexp(1)
