"""Synthetic word boundaries, for a tiny backbone that the shipped ones do not fit."""

import torch

from naaf_spec.models.word_boundaries import WordBoundaries


def write_random_boundaries(path, extractor, feature_dimension, words, neutral_words=()):
    """Write boundaries of `words` near 0. Those of `neutral_words` have a separation of 0."""
    generator, dimension = torch.Generator().manual_seed(0), feature_dimension // 2

    def draw(*shape):
        return torch.randn(shape, generator=generator)

    all_words = [*words, *neutral_words]
    gaussians = [[0.0, 0.1, 3.0 * (word in words)] for word in all_words]
    regression = torch.zeros(dimension + 2, 3)
    regression[-1] = torch.tensor([0.0, -2.0, 2.0])
    tensors = {
        "projection": torch.linalg.qr(draw(feature_dimension, dimension)).Q.T.half(),
        "centers": 0.1 * draw(4, feature_dimension),
        "codes": (40 * draw(len(all_words), dimension)).clamp(-127, 127).char(),
        "gaussians": torch.tensor(gaussians),
        "region_covariance": torch.eye(dimension) / dimension,
        "gaussian_regression": regression,
        "odds_weights": torch.tensor([0.3, 2.0, 1.0, -1.5, -0.7, -3.0]),
        "pooled_weights": 0.1 * draw(2, feature_dimension),
    }
    WordBoundaries(all_words, extractor, tensors).save(path)
    return path
