"""Cosines of 8-bit unit vectors with float32 unit vectors, on the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from naaf_spec.ops.kernels.dispatch import has_avx
from naaf_spec.ops.kernels.linear import linear

SCALE, ZERO_POINT = 127, 128
MAX_WEIGHT = 63
"""Weights have 7 bits, because AVX2 adds pairs of products in 16 bits and 8 would overflow."""

type Product = Callable[[Tensor], Tensor]
"""Maps codes (row, d) to their cosines with fixed vectors, (row, vector)."""


def quantize_unit_vectors(vectors: Tensor) -> Tensor:
    """Return uint8 codes. The error of a cosine is 0.002 (1 σ) in any dimension."""
    return (vectors * SCALE + ZERO_POINT).round_().to(torch.uint8)


def prepare_product(vectors: Tensor) -> Product:
    """Return the fastest product with `vectors` (vector, d) that this processor supports."""
    return prepare_int8_product(vectors) if has_int8_kernel() else prepare_float_product(vectors)


def has_int8_kernel() -> bool:
    """Return whether oneDNN's 8-bit kernel is available, which needs an x86 processor."""
    return has_avx() and bool(torch.backends.mkldnn.is_available())


def prepare_int8_product(vectors: Tensor) -> Product:
    """Quantize and pack `vectors` for oneDNN's 8-bit kernel."""
    scales = vectors.abs().amax(1).clamp(min=1e-6) / MAX_WEIGHT
    weights = torch.ops.onednn.qlinear_prepack((vectors / scales[:, None]).round().char(), None)
    zero_points = torch.zeros(len(vectors), dtype=torch.long)
    output_options: tuple[object, ...] = 1.0, 0, torch.float32, "none", [], ""
    return lambda codes: torch.ops.onednn.qlinear_pointwise(
        codes, 1 / SCALE, ZERO_POINT, weights, scales, zero_points, None, *output_options
    )


def prepare_float_product(vectors: Tensor) -> Product:
    """Return the same product in float32, for any processor."""
    weights, bias = vectors / SCALE, vectors.sum(1) * (-ZERO_POINT / SCALE)
    return lambda codes: linear(codes.float(), weights, bias)
