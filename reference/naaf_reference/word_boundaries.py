"""O8 to O11: a boundary for each word, on frozen encoders. None of this is in NAAF's papers.

N10 fits one pair of Gaussians to all words. Here each word has its own pair, with one standard
deviation σ, the mismatched mean μ, and the matched mean μ + dσ. d is the word's separation.
"""

import numpy as np
lazy from scipy.special import logsumexp
lazy from scipy.stats import norm

from naaf_reference.arrays import Array
from naaf_reference.catalog import equation

PRIOR_IMAGE_COUNT = 4
"""k in O8: the number of images that a word's predicted separation is worth."""
MIN_MISMATCHED_IMAGES = 30
"""The fewest images from which O8 estimates a mismatched Gaussian."""
EVIDENCE_SCALE = 1 / 200
"""κ in O10: the similarity that one unit of O9's evidence becomes."""
MAX_SLOPE = 125.0
"""The limit of d / σ. With a boundary within ±0.5, it keeps the root in O10 real."""
SEPARATION_OFFSET = 0.1
"""ε in O11, which keeps the logarithm of a separation of 0 finite."""


@equation(
    "O8",
    "Gaussians of a word",
    r"\hat d = \frac{\sum_V c_V \, (s_V - \mu) / \sigma}{\sum_V c_V}, \quad"
    r" d = \left[\frac{n \hat d + k \, d_0}{n + k}\right]_+",
)
def fit_word_gaussians(
    best: Array, counts: Array, predicted_separation: float
) -> tuple[float, float, float]:
    """Fit N10's Gaussians to one word, and shrink their separation towards a prediction d₀.

    `best` is the word's best similarity s with each image, and `counts` the number c of each
    image's captions that contain the word. n images have such a caption. The others give μ and σ.
    For a word that nearly every image has, such as "a", all images do. Returns μ, σ and d.
    """
    mismatched = best[counts == 0] if np.sum(counts == 0) >= MIN_MISMATCHED_IMAGES else best
    mean, std, n = mismatched.mean(), mismatched.std(), np.count_nonzero(counts)
    observed = np.average((best - mean) / std, weights=counts) if n else 0.0
    k = PRIOR_IMAGE_COUNT
    return mean, std, max((n * observed + k * predicted_separation) / (n + k), 0.0)


@equation(
    "O9",
    "evidence against a word",
    r"\ell_i = \ln \frac{f^-_i(s)}{f^+_i(s)} = \frac{d_i}{\sigma_i} (t_i - s), \quad"
    r" t_i = \mu_i + \frac{d_i \sigma_i}{2}, \quad s = \max_j s_{ij}",
)
def word_evidence(s: float, mean: float, std: float, separation: float) -> float:
    """Compute the log-likelihood ratio of a word's mismatched Gaussian to its matched one.

    It is 0 at the word's boundary t, which is N12's root for α = 1. A word whose Gaussians
    coincide, such as "the", gives no evidence at any similarity.
    """
    return float(norm.logpdf(s, mean, std) - norm.logpdf(s, mean + separation * std, std))


@equation(
    "O10",
    "boundary inside the vectors",
    r"\begin{array}{l}"
    r"u'_i = \left(a_i u_i, \; -a_i t_i, \; \sqrt{1 - a_i^2 (1 + t_i^2)}\right), \quad"
    r" a_i = \sqrt{2} \, \kappa \, d_i / \sigma_i \\"
    r"v'_j = (v_j, 1, 0) / \sqrt{2}, \quad \max_j \cos(u'_i, v'_j) = -\kappa \, \ell_i"
    r"\end{array}",
)
def fold_boundary(
    u: Array, v: Array, mean: float, std: float, separation: float
) -> tuple[Array, Array]:
    """Extend a unit word vector and a unit region vector so that every word's boundary is 0.

    Their cosine is then O9's evidence for the word, so N2 to N9 and O1 apply without a change.
    """
    t, a = mean + separation * std / 2, np.sqrt(2) * EVIDENCE_SCALE * separation / std
    word = np.array([*(a * u), -a * t, np.sqrt(1 - a**2 * (1 + t**2))])
    return word, np.array([*v, 1, 0]) / np.sqrt(2)


@equation(
    "O11",
    "odds of a mismatch",
    r"\begin{array}{l}"
    r"a_i = w \cdot \left(\ell_i, \; \ln(d_i + \varepsilon), \; u_i \cdot \tilde q, \;"
    r" u_i \cdot \tilde p, \; p \cdot q, \; 1\right) + w_p \cdot p + w_q \cdot q \\"
    r"P(\text{mismatch}) = \operatorname{sigmoid}\left(\ln \sum_i e^{a_i}\right)"
    r"\end{array}",
)
def mismatch_log_odds(
    u: Array,
    evidence: Array,
    separations: Array,
    pooled: tuple[Array, Array],
    projected: tuple[Array, Array],
    weights: tuple[Array, Array, Array],
) -> tuple[Array, float]:
    """Compute the log-odds that word i is wrong, against a true caption, and those of any word.

    `pooled` has SigLIP's unit vectors p of the image and q of the caption, and `projected` the
    same two in the space of the words `u`. So a word is suspect if its regions speak against it,
    it is visible in principle, the caption stresses it, and the whole image lacks it.
    `weights` has w, and the maps w_p and w_q that predict how high a true pair's cosine is.
    """
    (p, q), (projected_p, projected_q), (w, w_p, w_q) = pooled, projected, weights
    log_odds = np.empty(len(u))
    for i in range(len(u)):
        log_separation = np.log(separations[i] + SEPARATION_OFFSET)
        features = [evidence[i], log_separation, u[i] @ projected_q, u[i] @ projected_p, p @ q, 1]
        log_odds[i] = w @ features + w_p @ p + w_q @ q
    return log_odds, float(logsumexp(log_odds))
