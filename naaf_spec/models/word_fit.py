"""Fit `WordBoundaries` to captioned images. No step has a gradient through an encoder."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from naaf_spec.data.precomp import Split
from naaf_spec.errors import NaafError
from naaf_spec.models.word_boundaries import WordBoundaries
from naaf_spec.ops.kernels.linear import linear
from naaf_spec.ops.normalize import l2_normalize
from naaf_spec.ops.word_boundaries import (
    WordGaussians,
    build_mismatch_features,
    compute_observed_weight,
    compute_word_evidence,
    fit_observed_gaussians,
    shrink_separation,
)
from naaf_spec.text.isolated_words import PROMPT, split_isolated_words
from naaf_spec.text.siglip import FrozenSiglipTextTower
from naaf_spec.text.word_swaps import generate_word_swaps

DIMENSION = 254
"""O10 adds two dimensions."""
MIN_IMAGES, MAX_IMAGES = 50, 10_000
"""A larger split is sampled."""
MIN_IMAGES_PER_WORD, MAX_WORDS = 2, 5_000
MIN_SWAPS, MAX_SWAPS = 20, 2_000
SWAPPED_FRACTION = 0.44
"""The fraction of word occurrences, by highest separation, that synthetic swaps replace."""
GAUSSIAN_RIDGE, COSINE_RIDGE, ODDS_RIDGE = 3.0, 15.0, 0.1
IMAGE_BATCH_SIZE, TEXT_BATCH_SIZE = 64, 240

log = logging.getLogger(__name__)


class _Samples(NamedTuple):
    """N10's samples of each word. (image, word)"""

    best: Tensor
    counts: Tensor
    """The number of the image's captions that contain the word."""


class _Separations(NamedTuple):
    """The two estimates of each word's separation that O8 combines. (word,)"""

    observed: Tensor
    predicted: Tensor


@torch.no_grad()
def fit_word_boundaries(
    split: Split, tower: FrozenSiglipTextTower, extractor: Mapping[str, Any], device: torch.device
) -> WordBoundaries:
    """Fit to SigLIP's features of `split`. Texts are encoded on `device`."""
    if split.image_count < MIN_IMAGES:
        raise NaafError(
            f"Fitting word boundaries needs {MIN_IMAGES} training images, not {split.image_count}."
        )
    images = np.sort(np.random.default_rng(0).permutation(split.image_count)[:MAX_IMAGES])
    caption_indices = np.flatnonzero(np.isin(split.image_of_caption, images))
    captions = [split.captions[index] for index in caption_indices]
    image_of_caption = np.searchsorted(images, split.image_of_caption[caption_indices]).tolist()
    words, counts = _count_words(captions, image_of_caption, len(images), tower)
    log.info("Fitting the boundaries of %d words on %d images.", len(words), len(images))

    def encode_texts(texts: Sequence[str], description: str) -> Tensor:
        progress = tqdm(texts, description, unit="text", leave=False)
        chunks = batched(progress, TEXT_BATCH_SIZE, strict=False)
        return l2_normalize(torch.cat([tower.encode_texts(x, device).cpu() for x in chunks]))

    def iter_features() -> Iterator[Tensor]:
        for block in np.split(images, range(IMAGE_BATCH_SIZE, len(images), IMAGE_BATCH_SIZE)):
            yield l2_normalize(split.read_images(block, boxes=False, pinned=False).values)

    word_vectors = encode_texts([PROMPT.format(word) for word in words], "words")
    pooled_blocks, region_means = zip(
        *((x[:, 0].clone(), x[:, 1:].mean(1)) for x in iter_features()), strict=True
    )
    pooled_images = torch.cat(pooled_blocks)
    means = word_vectors.mean(0), torch.cat(region_means).mean(0), pooled_images.mean(0)
    tensors = {
        "centers": torch.stack([*means, torch.zeros_like(means[0])]),
        "projection": _find_principal_axes(word_vectors, counts.count_nonzero(0)).half(),
    }
    boundaries = WordBoundaries(words, extractor, tensors)
    u = boundaries.project(word_vectors, "word")
    boundaries.codes = (127 * u / u.abs().amax(1, keepdim=True)).round().char()
    samples = _Samples(_sample_similarities(boundaries, iter_features()), counts)
    separations = _fit_gaussians(boundaries, samples)

    eligible_words = _select_visible_words(words, boundaries.gaussians[:, 2], counts.sum(0))
    all_swaps = generate_word_swaps(captions, image_of_caption, eligible_words)
    if len(swaps := list(islice(all_swaps, MAX_SWAPS))) < MIN_SWAPS:
        raise NaafError(
            f"These captions allow {len(swaps)} synthetic word swaps, and calibration needs "
            f"{MIN_SWAPS}. Use more captions, or the recipe zero-shot."
        )
    texts = [captions[swap.caption_index] for swap in swaps] + [swap.text for swap in swaps]
    pooled_texts = encode_texts(texts, "calibration")
    boundaries.centers[-1] = pooled_texts[: len(swaps)].mean(0)
    pair_images = torch.tensor([image_of_caption[swap.caption_index] for swap in swaps] * 2)
    pooled = pooled_images[pair_images], pooled_texts
    wrong_indices = [swap.word_index for swap in swaps]
    _fit_odds(boundaries, samples, separations, texts, pair_images, pooled, wrong_indices)
    return boundaries


def _count_words(
    captions: list[str], image_of_caption: list[int], image_count: int, tower: FrozenSiglipTextTower
) -> tuple[list[str], Tensor]:
    """Return the most frequent words that `tower` can read, and `_Samples.counts`."""
    word_counts: dict[str, Counter[int]] = defaultdict(Counter)
    for text, image in zip(captions, image_of_caption, strict=True):
        for word in {span.word for span in split_isolated_words(text)}:
            word_counts[word][image] += 1
    words = [
        word
        for word in sorted(word_counts, key=lambda word: (-len(word_counts[word]), word))
        if len(word_counts[word]) >= MIN_IMAGES_PER_WORD and tower.can_read_word(word)
    ][:MAX_WORDS]
    if len(words) < 2:
        raise NaafError(f"Fewer than two words occur with {MIN_IMAGES_PER_WORD} training images.")
    counts = torch.zeros(image_count, len(words))
    for column, word in enumerate(words):
        counts[list(word_counts[word]), column] = torch.tensor(
            [*word_counts[word].values()]
        ).float()
    return words, counts


def _find_principal_axes(word_vectors: Tensor, image_counts: Tensor) -> Tensor:
    """Return the axes as rows. Rare words, which are often misspelled, have less weight."""
    weights = compute_observed_weight(image_counts.float())
    weighted = l2_normalize(word_vectors - word_vectors.mean(0)) * weights.sqrt()[:, None]
    axes: Tensor = torch.linalg.eigh(weighted.T @ weighted).eigenvectors.T
    return axes[-DIMENSION:].contiguous()


def _sample_similarities(boundaries: WordBoundaries, blocks: Iterator[Tensor]) -> Tensor:
    """Return `_Samples.best`, and set the covariance of the regions."""
    u, best, region_count = boundaries.get_word_vectors(slice(None)), [], 0
    moments = torch.zeros(u.shape[1], u.shape[1])
    for features in blocks:
        regions = boundaries.project(features[:, 1:], "region")
        best.append(linear(regions, u).amax(1))
        moments += (rows := regions.flatten(0, 1)).T @ rows
        region_count += len(rows)
    boundaries.region_covariance = moments / region_count
    return torch.cat(best)


def _fit_gaussians(boundaries: WordBoundaries, samples: _Samples) -> _Separations:
    mean, std, observed = fit_observed_gaussians(*samples)
    u, image_counts = boundaries.get_word_vectors(slice(None)), samples.counts.count_nonzero(0)
    weights = compute_observed_weight(image_counts.float())
    regressors, targets = boundaries.build_regressors(u), [mean, std.log(), observed]
    boundaries.gaussian_regression = _solve_ridge(
        regressors[:, :-1], torch.stack(targets, 1), weights, GAUSSIAN_RIDGE
    )
    predicted = boundaries.predict_gaussians(u).separation
    separation = shrink_separation(observed, image_counts, predicted)
    boundaries.gaussians = torch.stack([mean, std, separation], 1)
    return _Separations(observed, predicted)


def _solve_ridge(x: Tensor, y: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """Return the coefficients of `x` for each column of `y`, and then an unpenalized intercept."""
    rows = F.pad(x, (0, 1), value=1.0).double()
    weighted, penalties = rows.T * weights, F.pad(torch.full(x.shape[1:], penalty), (0, 1))
    solution: Tensor = torch.linalg.solve(weighted @ rows + penalties.diag(), weighted @ y.double())
    return solution.float()


def _select_visible_words(words: list[str], separations: Tensor, counts: Tensor) -> set[str]:
    order = separations.argsort(descending=True, stable=True)
    preceding_counts = counts[order].cumsum(0) - counts[order]
    return {
        words[row] for row in order[preceding_counts < SWAPPED_FRACTION * counts.sum()].tolist()
    }


def _fit_odds(
    boundaries: WordBoundaries,
    samples: _Samples,
    separations: _Separations,
    texts: list[str],
    pair_images: Tensor,
    pooled: tuple[Tensor, Tensor],
    wrong_indices: list[int],
) -> None:
    """Fit O11 to pairs whose first half is true. `wrong_indices` has the others' wrong words."""
    true_count, row_of_word = len(wrong_indices), boundaries.row_of_word
    word_rows = [
        [row_of_word.get(x.word, -1) for x in split_isolated_words(text)] for text in texts
    ]
    rows = pad_sequence(list(map(torch.tensor, word_rows)), batch_first=True, padding_value=-1)
    best, counts = (x[pair_images[:, None], rows] for x in samples)
    gaussians = _exclude_own_image(boundaries, samples, separations, rows, _Samples(best, counts))
    features = build_mismatch_features(
        boundaries.get_word_vectors(rows),
        compute_word_evidence(best, gaussians),
        gaussians.separation,
        pooled,
        (boundaries.project(pooled[0], "image"), boundaries.project(pooled[1], "caption")),
    )
    # Each side predicts the cosine of a true pair, and that prediction is one more feature.
    cosines, ones = torch.linalg.vecdot(*pooled)[:true_count, None], torch.ones(true_count)
    maps = [_solve_ridge(x[:true_count], cosines, ones, COSINE_RIDGE)[:-1, 0] for x in pooled]
    predictions = torch.stack([x @ weights for x, weights in zip(pooled, maps, strict=True)], 1)
    features = torch.cat([predictions[:, None].expand(-1, rows.shape[1], -1), features], -1)
    # A swap to a word of low separation often leaves the caption true, so it has less weight.
    swap_weights = gaussians.separation[range(true_count, len(texts)), wrong_indices].square()
    weights = _maximize_likelihood(features, rows >= 0, wrong_indices, swap_weights)
    # That weighting favors easy swaps, so the scale and the intercept are refitted to all equally.
    logits = torch.stack([features @ weights, features[..., -1]], -1)
    scale, intercept = _maximize_likelihood(logits, rows >= 0, wrong_indices, ones)
    weights *= scale
    weights[-1] += intercept
    boundaries.pooled_weights = weights[:2, None] * torch.stack(maps)
    boundaries.odds_weights = weights[2:]


def _exclude_own_image(
    boundaries: WordBoundaries,
    samples: _Samples,
    separations: _Separations,
    rows: Tensor,
    own: _Samples,
) -> WordGaussians:
    """Return the Gaussians of the words `rows`, without their sample `own` in the matched mean.

    A rare word's separation would otherwise be fitted to the very image that it is judged on.
    """
    mean, std, _ = boundaries.gaussians[rows].unbind(-1)
    observed, predicted = (x[rows] for x in separations)
    total, image_counts = samples.counts.sum(0)[rows], samples.counts.count_nonzero(0)[rows]
    others_sum = observed * total - own.counts * (own.best - mean) / std
    separation = shrink_separation(
        others_sum / (total - own.counts).clamp(min=1),
        image_counts - (own.counts > 0).long(),
        predicted,
    )
    return WordGaussians(mean, std, separation)


@torch.enable_grad()
def _maximize_likelihood(
    features: Tensor, valid_mask: Tensor, wrong_indices: list[int], swap_weights: Tensor
) -> Tensor:
    """Fit a softmax over "no word is wrong" and each word. The last feature is the constant 1."""
    valid_features = features[valid_mask]
    mean, std = valid_features.mean(0), valid_features.std(0).clamp(min=1e-6)
    mean[-1], std[-1] = 0, 1
    standardized = ((features - mean) / std).double()
    targets = torch.tensor([0] * len(wrong_indices) + [index + 1 for index in wrong_indices])
    pair_weights = (len(swap_weights) * F.normalize(swap_weights, p=1, dim=0)).repeat(2).double()
    weights = torch.zeros(len(mean), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        logits = F.pad((standardized @ weights).where(valid_mask, -torch.inf), (1, 0))
        penalty = ODDS_RIDGE * weights[:-1].square().sum()
        loss = (F.cross_entropy(logits, targets, reduction="none") @ pair_weights + penalty) / len(
            targets
        )
        (weights.grad,) = torch.autograd.grad(loss, weights)
        return loss

    optimizer.step(compute_loss)
    scaled = weights.detach().float() / std
    scaled[-1] -= scaled @ mean
    return scaled
