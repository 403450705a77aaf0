"""O8 to O11: their laws against SciPy and N12, and the fast forms against the reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import norm

from naaf_reference import word_boundaries as reference
from naaf_reference.arrays import l2_normalize
from naaf_reference.boundary import boundary_root
from naaf_spec.ops import word_boundaries as fast
from tests.helpers import assert_close
from tests.strategies import rngs
from tests.tolerances import NETWORK, ROUNDING

gaussians = st.tuples(st.floats(-0.2, 0.1), st.floats(0.05, 0.12), st.floats(0.1, 6))
similarities = st.floats(-1, 1)


def to_gaussians(values, device="cpu"):
    return fast.WordGaussians(*torch.tensor(values, dtype=torch.float64, device=device))


@pytest.mark.equation("O8")
@given(rng=rngs(), predicted=st.floats(0, 5))
def test_separation_is_a_weighted_mean_of_the_observed_and_the_predicted(rng, predicted):
    mismatched = rng.normal(0.1, 0.05, 40)
    mean, std = norm.fit(mismatched)
    best = np.array([*mismatched, mean + 2 * std, mean + 6 * std])

    fitted = reference.fit_word_gaussians(best, np.array([0] * 40 + [3, 1]), predicted)

    assert_close("O8", np.array(fitted), [mean, std, (2 * 3 + 4 * predicted) / 6], NETWORK)


@pytest.mark.equation("O8")
@given(rng=rngs())
def test_a_word_of_nearly_every_image_has_no_separation(rng):
    best, counts = rng.normal(0.1, 0.05, 200), np.ones(200)
    best[:2], counts[:2] = (0.0, 0.001), 0

    assert reference.fit_word_gaussians(best, counts, 0.0)[2] < 0.1


@pytest.mark.equation("O8")
@given(rng=rngs(), image_count=st.integers(5, 80))
def test_fast_gaussians_match_the_reference(device, rng, image_count):
    best, predicted = rng.normal(0.1, 0.1, (image_count, 6)), rng.uniform(0, 3, 6)
    counts = rng.integers(1, 4, best.shape) * (rng.random(best.shape) < [0, 0.1, 0.3, 0.5, 0.8, 1])
    tensors = [
        torch.tensor(x, dtype=torch.float64, device=device) for x in (best, counts, predicted)
    ]

    mean, std, observed = fast.fit_observed_gaussians(*tensors[:2])
    separation = fast.shrink_separation(observed, tensors[1].count_nonzero(0), tensors[2])

    expected = list(map(reference.fit_word_gaussians, best.T, counts.T, predicted, strict=True))
    assert_close("O8", torch.stack([mean, std, separation], 1), np.array(expected), NETWORK)


@pytest.mark.equation("O9")
@given(word=gaussians, s=similarities)
def test_evidence_matches_the_reference_and_is_zero_at_the_root_of_n12(device, word, s):
    (mean, std, separation), fitted = word, to_gaussians(word, device)

    evidence = fast.compute_word_evidence(torch.tensor(s, dtype=torch.float64), fitted)

    assert_close("O9", evidence, reference.word_evidence(s, *word), NETWORK)
    root = boundary_root(mean, std, mean + separation * std, std, alpha=1.0)
    assert_close("O9", fitted.boundary, root, NETWORK)


@pytest.mark.equation("O9")
@given(s=similarities)
def test_coinciding_gaussians_give_no_evidence(s):
    assert reference.word_evidence(s, 0.1, 0.05, 0.0) == 0


@pytest.mark.equation("O10")
@given(word=gaussians, rng=rngs())
def test_folded_vectors_are_unit_and_their_cosine_is_the_evidence(device, word, rng):
    u, v = l2_normalize(rng.normal(size=(2, 7)))

    folded_u, folded_v = reference.fold_boundary(u, v, *word)

    assert_close("O10", np.linalg.norm([folded_u, folded_v], axis=1), [1, 1], ROUNDING)
    evidence = reference.word_evidence(u @ v, *word)
    assert_close("O10", folded_u @ folded_v, -reference.EVIDENCE_SCALE * evidence, NETWORK)
    u, v = torch.tensor(np.array([u, v]), device=device)
    assert_close("O10", fast.fold_words(u, to_gaussians(word, device)), folded_u, NETWORK)
    assert_close("O10", fast.fold_regions(v), folded_v, ROUNDING)
    assert_close("O10", fast.unfold_regions(fast.fold_regions(v)), v, ROUNDING)


@pytest.mark.equation("O10")
@given(mean=st.floats(-1, 1), std=st.floats(1e-4, 1), separation=st.floats(0, 100))
def test_any_fitted_word_folds_to_a_unit_vector_with_its_boundary(mean, std, separation):
    fitted = to_gaussians((mean, std, separation))

    folded = fast.fold_words(torch.ones(1, dtype=torch.float64), fitted)

    assert_close("O10", folded.norm(), 1.0, ROUNDING)
    assert_close("O10", folded[0] * fitted.boundary + folded[1], 0.0, ROUNDING)


@pytest.mark.equation("O11")
@given(rng=rngs(), length=st.integers(1, 5))
def test_mismatch_odds_are_a_softmax_with_the_true_caption(device, rng, length):
    u, evidence, separations = rng.normal(size=(5, 4)), rng.normal(size=5), rng.uniform(0, 5, 5)
    pooled, projected = rng.normal(size=(2, 3)), rng.normal(size=(2, 4))
    weights = rng.normal(size=6), *rng.normal(size=(2, 3))

    words, caption = reference.mismatch_log_odds(
        u[:length], evidence[:length], separations[:length], pooled, projected, weights
    )

    assert_close("O11", expit(caption), softmax([0, *words])[1:].sum(), NETWORK)
    u, evidence, separations, *sides = (
        torch.tensor(x[None], device=device)
        for x in (u, evidence, separations, *pooled, *projected)
    )
    fast_words, fast_caption = fast.compute_mismatch_log_odds(
        fast.build_mismatch_features(u, evidence, separations, sides[:2], sides[2:]),
        sides[:2],
        [torch.tensor(x, device=device) for x in weights],
        torch.arange(5, device=device)[None] < length,
    )
    assert_close("O11", fast_words[0, :length], words, NETWORK)
    assert_close("O11", fast_caption[0], caption, NETWORK)
