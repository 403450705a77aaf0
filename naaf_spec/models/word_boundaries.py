"""The fitted numbers of O8 to O11, and their file. They hold words, and no photo or caption."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from naaf_spec.data.extractor_config import describe_extractor_mismatch
from naaf_spec.ops.kernels.linear import linear
from naaf_spec.ops.normalize import l2_normalize
from naaf_spec.ops.word_boundaries import WordGaussians
from naaf_spec.runtime import files

BOUNDARIES_FILE = "word_boundaries.safetensors"
SHIPPED_PATH = Path(__file__).with_name(BOUNDARIES_FILE)
"""The numbers that `naaf train --model siglip-words --recipe fit` gives on `coco-photos`."""
CENTERS = ("word", "region", "image", "caption")
"""The kinds of SigLIP's unit vectors. Each kind's mean is subtracted before the projection."""
VARIANCE_FEATURE_SCALE = 0.2


class WordBoundaries(nn.Module):
    """A projection of SigLIP's space, a table of words, and regressions for all other words."""

    projection: Tensor
    """The principal axes of the words. (dimension, feature dimension)"""
    centers: Tensor
    """A mean for each of `CENTERS`. (4, feature dimension)"""
    codes: Tensor
    """The vector of each word in int8, up to a factor. (word, dimension)"""
    gaussians: Tensor
    """μ, σ and d of each word. (word, 3)"""
    region_covariance: Tensor
    """The covariance of projected regions. (dimension, dimension)"""
    gaussian_regression: Tensor
    """The map from `build_regressors` to μ, ln σ and d₀. (dimension + 2, 3)"""
    odds_weights: Tensor
    """w in O11. (6,)"""
    pooled_weights: Tensor
    """w_p and w_q in O11. (2, feature dimension)"""

    def __init__(
        self, words: Sequence[str], extractor: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> None:
        super().__init__()
        self.row_of_word = {word: row for row, word in enumerate(words)}
        self.extractor = dict(extractor)
        for name in WordBoundaries.__annotations__:
            self.register_buffer(name, tensors.get(name), persistent=False)

    @classmethod
    def load(cls, path: Path) -> Self:
        errors = safetensors.SafetensorError, ValueError, LookupError, TypeError
        with files.wrap_read_errors(path, *errors):
            tensors = safetensors.torch.load(path.read_bytes())
            description = json.loads(tensors["description"].numpy().tobytes())
            required_tensors = {name: tensors[name] for name in cls.__annotations__}
            return cls(description["words"], description["extractor"], required_tensors)

    def save(self, path: Path) -> None:
        description = json.dumps({"words": list(self.row_of_word), "extractor": self.extractor})
        tensors = {name: x.cpu().contiguous() for name, x in self.named_buffers()}
        tensors["description"] = torch.tensor(list(description.encode()), dtype=torch.uint8)
        files.write_bytes(path, safetensors.torch.save(tensors))

    def fits_extractor(self, extractor: Mapping[str, Any]) -> bool:
        """Return whether `extractor` has the fitted backbone and grid, at any precision."""
        ignored_keys = dict.fromkeys(["precision"])
        return not describe_extractor_mismatch(
            self.extractor | ignored_keys, {**extractor, **ignored_keys}
        )

    def project(self, vectors: Tensor, kind: str) -> Tensor:
        """Map SigLIP's `vectors` of a kind in `CENTERS` to unit vectors in the words' space."""
        centered = l2_normalize(vectors) - self.centers[CENTERS.index(kind)]
        return l2_normalize(linear(centered, self.projection.float()))

    def get_word_vectors(self, rows: Tensor | slice) -> Tensor:
        return l2_normalize(self.codes[rows].float())

    def build_regressors(self, u: Tensor) -> Tensor:
        """Return each word vector, the log-variance of its similarity with regions, and 1."""
        variance = ((u @ self.region_covariance) * u).sum(1, keepdim=True)
        log_variance = VARIANCE_FEATURE_SCALE * variance.clamp(min=1e-12).log()
        return torch.cat([u, log_variance, torch.ones_like(variance)], 1)

    def predict_gaussians(self, u: Tensor) -> WordGaussians:
        """Return the Gaussians of words that are not in the table, from their vectors `u`."""
        mean, log_std, separation = (self.build_regressors(u) @ self.gaussian_regression).unbind(1)
        return WordGaussians(mean, log_std.exp(), separation.clamp(min=0))


def load_shipped_boundaries() -> WordBoundaries:
    return WordBoundaries.load(SHIPPED_PATH)
