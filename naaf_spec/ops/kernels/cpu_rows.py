"""CPU kernels that prepare float32 vectors in one pass, and never compute with padding."""

import itertools

import torch
from torch import Tensor

from naaf_spec.ops.kernels.llvm import LANES, Builder, Pointer, Value, Variable, run_kernel

ELEMENTS_PER_TASK = 1 << 16
ACCUMULATOR_COUNT = 4
MIN_SAFE_SQUARE, PRESCALE = 2.0**-60, 2.0**85
"""A vector whose squared norm lies outside 2 ** ±60 is first scaled by 2 ** ∓85, which is exact."""
TINY = torch.finfo(torch.float32).tiny
"""A smaller norm counts as zero."""
GRAM_BLOCK = 3
"""The side of the block of inner products that stays in registers."""


def normalize_rows(vectors: Tensor, padding_mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the unit vectors and the inverse norms. Both are 0 for a zero vector or padding."""
    vectors, (*row_shape, dimension) = vectors.contiguous(), vectors.shape
    normalized, inverse_norms = torch.empty_like(vectors), vectors.new_ones((*row_shape, 1))
    if padding_mask is not None:
        inverse_norms.masked_fill_(padding_mask.unsqueeze(-1), 0)
    row_count = inverse_norms.numel()
    step = max(1, ELEMENTS_PER_TASK // dimension)
    arguments = vectors, normalized, inverse_norms, row_count, dimension, step
    run_kernel(_normalize_rows, -(-row_count // step), *arguments)
    return normalized, inverse_norms


def _normalize_rows(
    builder: Builder,
    task: Value,
    vectors: Pointer,
    normalized: Pointer,
    inverse_norms: Pointer,
    row_count: Value,
    dimension: Value,
    step: Value,
) -> None:
    """On entry, `inverse_norms` is 0 for padding and 1 for any other row."""
    zero, one = builder.constant(0.0), builder.constant(1.0)
    tail_start = dimension // LANES * LANES
    for row in builder.loop(task * step, (task * step + step).minimum(row_count)):
        source, target = vectors + row * dimension, normalized + row * dimension
        is_valid = inverse_norms[row] > 0.0
        length, prescale = dimension.where(is_valid, 0), Variable(one)
        squared_norm = Variable(sum_squares(builder, source, length, one))
        is_tiny = one * MIN_SAFE_SQUARE > squared_norm.value
        is_huge = squared_norm.value > 1 / MIN_SAFE_SQUARE
        factor = (one * PRESCALE).where(is_tiny, (one / PRESCALE).where(is_huge, 0.0))
        with builder.ir.if_then((factor > 0.0).node):
            prescale.value = factor
            squared_norm.value = sum_squares(builder, source, length, factor)
        norm = squared_norm.value.sqrt()
        scale = zero.where(prescale.value.maximum(1.0) * TINY > norm, one / norm)
        inverse_norms[row] = prescale.value * scale
        for k in builder.loop(0, tail_start, LANES):
            target[k] = (source.load(k) * prescale.value * scale).where(is_valid, 0.0)
        for k in builder.loop(tail_start, dimension):
            target[k] = (source[k] * prescale.value * scale).where(is_valid, 0.0)


def sum_squares(builder: Builder, row: Pointer, length: Value, factor: Value) -> Value:
    """Return the sum of the squares of `factor` times the first `length` values of `row`."""
    sums = [Variable(builder.fill(0)) for _ in range(ACCUMULATOR_COUNT)]
    tail_start = length // (ACCUMULATOR_COUNT * LANES) * (ACCUMULATOR_COUNT * LANES)
    for k in builder.loop(0, tail_start, ACCUMULATOR_COUNT * LANES):
        for index, total in enumerate(sums):
            x = row.load(k + index * LANES) * factor
            total.value += x * x
    for k in builder.loop(tail_start, length, LANES):
        x = row.load(k, builder.mask_first(length - k)) * factor
        sums[0].value += x * x
    return sum((total.value for total in sums[1:]), sums[0].value).sum()


def compute_gram_matrices(vectors: Tensor, counts: Tensor) -> Tensor:
    """Return `vectors @ vectors.mT` for the first `counts` rows of each item, and 0 elsewhere."""
    vectors, (item_count, size, dimension) = vectors.contiguous(), vectors.shape
    gram = vectors.new_zeros(item_count, size, size)
    run_kernel(_compute_gram, item_count, vectors, counts.contiguous(), gram, size, dimension)
    return gram


def _compute_gram(
    builder: Builder,
    item: Value,
    vectors: Pointer,
    counts: Pointer,
    gram: Pointer,
    size: Value,
    dimension: Value,
) -> None:
    """Compute the lower triangle in blocks, and mirror it. A block past the end repeats a row."""
    count, offsets = counts[item].minimum(size), range(GRAM_BLOCK)
    vectors, gram = vectors + item * size * dimension, gram + item * size * size
    tail_start = dimension // LANES * LANES
    for i in builder.loop(0, count, GRAM_BLOCK):
        for j in builder.loop(0, i + 1, GRAM_BLOCK):
            rows, columns = ([(k + x).minimum(count - 1) for x in offsets] for k in (i, j))
            left, right = ([vectors + k * dimension for k in side] for side in (rows, columns))
            tail_mask = builder.mask_first(dimension - tail_start)
            sums = [Variable(x) for x in _multiply_pairs(left, right, tail_start, tail_mask)]
            for k in builder.loop(0, tail_start, LANES):
                for total, product in zip(sums, _multiply_pairs(left, right, k), strict=True):
                    total.value += product
            for total, (row, column) in zip(sums, itertools.product(rows, columns), strict=True):
                gram[row * size + column] = gram[column * size + row] = total.value.sum()


def _multiply_pairs(
    left: list[Pointer], right: list[Pointer], index: Value, mask: Value | None = None
) -> list[Value]:
    sides = ([row.load(index, mask) for row in side] for side in (left, right))
    return [x * y for x, y in itertools.product(*sides)]
