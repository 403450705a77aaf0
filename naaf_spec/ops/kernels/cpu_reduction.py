"""N1 to N9 on the CPU, without gradients: one product and one fused pass over it.

Valid words and valid regions are packed, so the product has no padding. It is words × regions,
and a vector holds consecutive regions of one image.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from naaf_reference.catalog import twin
from naaf_reference.options import Options
from naaf_spec.ops.kernels.cpu_rows import compute_gram_matrices
from naaf_spec.ops.kernels.llvm import LANES, Builder, Pointer, Value, Variable, run_kernel
from naaf_spec.ops.matching import LAMBDA_BASE_2, MIN_SQUARED_NORM, BlockScorer
from naaf_spec.ops.operands import NormalizedRegions, NormalizedWords
from naaf_spec.ops.pointing import pointed_similarity
from naaf_spec.ops.precision import multiply_at_precision

MIN_EXPONENT = -40.0
"""Smaller weights are raised to 2 ** MIN_EXPONENT, so that their squares are not subnormal."""
MAXIMUM, WS, WGW, RS, R, STATE_SIZE = range(0, 6 * LANES, LANES)
"""The offsets of a word's accumulator vectors, and their total size."""


def prepare_block(
    images: NormalizedRegions, captions: NormalizedWords, options: Options, tile_size: int
) -> BlockScorer:
    """Compute the similarities of a block. The kernel needs no `tile_size`."""
    words = _pack(captions.vectors, captions.padding_mask)
    regions = _pack(images.vectors, images.padding_mask)
    s = pointed = multiply_at_precision(words, regions, captions.precision).contiguous()
    if images.centers is not None and captions.centers is not None:
        pointed = pointed_similarity(
            s[None, :, :, None],
            _pack(captions.centers, captions.padding_mask)[None],
            _pack(images.centers, images.padding_mask)[None, :, None],
            options.pointing_beta,
        ).contiguous()  # The distance is symmetric, so words and regions may swap axes.
    return partial(_score_block, s, pointed, images, captions, options)


def _pack(padded: Tensor, padding_mask: Tensor | None) -> Tensor:
    rows = padded.flatten(0, 1)
    if padding_mask is None or not np.count_nonzero(mask := padding_mask.numpy()):
        return rows
    return rows.index_select(0, torch.from_numpy(np.flatnonzero(~mask)))


def _score_block(
    s: Tensor,
    pointed: Tensor,
    images: NormalizedRegions,
    captions: NormalizedWords,
    options: Options,
    t: float | Tensor,
) -> Tensor:
    (image_count, n, _), (caption_count, m, _) = images.vectors.shape, captions.vectors.shape
    lengths, task_count = captions.lengths.contiguous(), min(image_count, torch.get_num_threads())
    mixing_weights = s  # It is not read without propagation.
    if propagates := options.propagation and options.negative_branch:
        mixing_weights = compute_gram_matrices(captions.vectors, lengths)
        scale = float(options.propagation_lambda) / math.log(2)
        run_kernel(_apply_softmax, caption_count, mixing_weights, lengths, m, scale)
    stride = -(-n // LANES) * LANES
    workspace = s.new_empty((task_count, stride * stride + m * (1 + STATE_SIZE + stride)))
    boundaries = s.new_empty(caption_count)
    boundaries[:] = t
    grams = images.gram.contiguous().view(image_count, n, n)
    scores = s.new_empty((image_count, caption_count))
    flags = options.negative_branch, options.masks, propagates, options.propagated == "value"
    run_kernel(
        _score_images,
        task_count,
        *(s, pointed, grams, images.counts, lengths, mixing_weights),
        *(boundaries, workspace, scores, float(options.relevance_slope)),
        *map(int, flags),
        *(task_count, image_count, caption_count, n, m, s.shape[1], stride),
    )
    return scores


def _apply_softmax(
    builder: Builder, caption: Value, cosines: Pointer, lengths: Pointer, m: Value, scale: Value
) -> None:
    """Replace the cosines between a caption's words by N3's weights."""
    length = lengths[caption]
    for word in builder.loop(0, length):
        row = cosines + (caption * m + word) * m
        largest, total = Variable(row[0] * scale), Variable(builder.constant(0.0))
        for k in builder.loop(1, length):
            largest.value = (row[k] * scale).maximum(largest.value)
        for k in builder.loop(0, length):
            exponent = (row[k] * scale - largest.value).maximum(MIN_EXPONENT)
            row[k] = weight = exp2(builder.broadcast(exponent)).max()
            total.value += weight
        for k in builder.loop(0, length):
            row[k] /= total.value


class _Pair(NamedTuple):
    """One image with one caption, as the emitted code sees them.

    Each loop over words is the innermost, so that its iterations do not depend on each other.
    """

    builder: Builder
    s: Pointer
    pointed: Pointer
    row_size: Value
    """The distance between two words' rows of `s` or `pointed`."""
    region_count: Value
    length: Value
    states: Pointer
    """For each word, the `STATE_SIZE` accumulator values and then its N5 weights."""
    state_stride: Value

    def iter_region_vectors(self) -> Iterator[tuple[Value, Value]]:
        """Emit a loop over the image's vectors. Yield each one's first region and its mask."""
        for j in self.builder.loop(0, self.region_count, LANES):
            yield j, self.builder.mask_first(self.region_count - j)

    def iter_words(self) -> Iterator[tuple[Value, Pointer]]:
        """Emit a loop over the caption's words. Yield each one's index and its state."""
        for word in self.builder.loop(0, self.length):
            yield word, self.states + word * self.state_stride


@twin("N2", "N3", "N4", "N5", "N6", "N7", "N8", "N9")
def _score_images(
    builder: Builder,
    task: Value,
    s: Pointer,
    pointed: Pointer,
    grams: Pointer,
    region_counts: Pointer,
    lengths: Pointer,
    mixing_weights: Pointer,
    boundaries: Pointer,
    workspace: Pointer,
    scores: Pointer,
    slope: Value,
    has_negative_branch: Value,
    has_masks: Value,
    propagates: Value,
    propagates_value: Value,
    task_count: Value,
    image_count: Value,
    caption_count: Value,
    n: Value,
    m: Value,
    row_size: Value,
    stride: Value,
) -> None:
    """Score one task's share of the images. `stride` is `n` rounded up to whole vectors."""
    state_stride = stride + STATE_SIZE
    gram = workspace + task * (stride * stride + m * (state_stride + 1))
    states = gram + stride * stride
    degrees = states + m * state_stride
    start, stop = (k * image_count // task_count for k in (task, task + 1))
    first_column = Variable(builder.constant(0))
    for image in builder.loop(0, start):
        first_column.value += region_counts[image]
    for image in builder.loop(start, stop):
        count, offset = region_counts[image], Variable(first_column.value)
        _copy_gram(builder, grams + image * n * n, n, gram, stride, count)
        for caption in builder.loop(0, caption_count):
            length, t, origin = lengths[caption], boundaries[caption], offset.value
            pair = _Pair(
                builder, s + origin, pointed + origin, row_size, count, length, states, state_stride
            )
            _accumulate_relevance(pair, slope)
            _find_degrees(pair, t, degrees)
            _accumulate_weights(pair, t.where(has_masks > 0, -math.inf))
            _accumulate_squared_norms(pair, gram, stride)
            total = Variable(_sum_positive_terms(pair))
            for word in builder.loop(0, length * has_negative_branch):
                weights = mixing_weights + (caption * m + word) * m
                propagated = _compute_dot_product(builder, weights, degrees, length * propagates)
                mask_source = propagated.where(propagates > 0, degrees[word])
                value = mask_source.where(propagates_value > 0, degrees[word])
                masked = value * builder.constant(1.0).where(mask_source * -1.0 > 0.0, 0.0)
                total.value += masked.where(has_masks > 0, value)
            scores[image * caption_count + caption] = total.value / length.to_float()
            offset.value += length * row_size
        first_column.value += count


def _compute_dot_product(builder: Builder, left: Pointer, right: Pointer, length: Value) -> Value:
    total = Variable(builder.fill(0))
    for k in builder.loop(0, length, LANES):
        mask = builder.mask_first(length - k)
        total.value += left.load(k, mask) * right.load(k, mask)
    return total.value.sum()


def _copy_gram(
    builder: Builder, source: Pointer, n: Value, target: Pointer, stride: Value, count: Value
) -> None:
    """Copy a Gram matrix into blocks of whole vectors, with 0 beyond `count`.

    wᵀGw reads the blocks on and above the diagonal alone, so those above it are doubled.
    """
    for row in builder.loop(0, (count + (LANES - 1)) // LANES * LANES):
        for j in builder.loop(row // LANES * LANES, count, LANES):
            values = source.load(row * n + j, builder.mask_first(count.where(count > row, 0) - j))
            target[row * stride + j] = values * builder.constant(2.0).where(j > row, 1.0)


def _accumulate_relevance(pair: _Pair, slope: Value) -> None:
    """Reset the accumulators. Find the largest similarities, and Σ r·s and Σ r of N7's weights."""
    builder = pair.builder
    for _, state in pair.iter_words():
        for accumulator in WS, WGW, RS, R:
            state[accumulator] = builder.fill(0)
        state[MAXIMUM] = builder.fill(-math.inf)
    for j, mask in pair.iter_region_vectors():
        squares = Variable(builder.fill(0))
        for word, state in pair.iter_words():
            x = pair.pointed.load(word * pair.row_size + j, mask)
            state[MAXIMUM] = x.where(mask, -math.inf).maximum(state.load(MAXIMUM))
            rectified = _rectify(x, slope)
            squares.value += rectified * rectified
        scale = builder.fill(LAMBDA_BASE_2) / squares.value.sqrt()
        scale = scale.where(squares.value > MIN_SQUARED_NORM, 0.0)
        for word, state in pair.iter_words():
            index = word * pair.row_size + j
            pair.pointed.prefetch(index + pair.length * pair.row_size)
            x = pair.pointed.load(index, mask)
            r = exp2(_rectify(x, slope) * scale).where(mask, 0.0)
            state[RS] = state.load(RS) + r * x
            state[R] = state.load(R) + r


def _find_degrees(pair: _Pair, t: Value, degrees: Pointer) -> None:
    """Reduce each word's largest similarity to one value, and store its N2 degree."""
    for word, state in pair.iter_words():
        state[MAXIMUM] = largest = state.load(MAXIMUM).max()
        degrees[word] = largest - t


def _accumulate_weights(pair: _Pair, threshold: Value) -> None:
    """Store N5's weights w, and accumulate Σ w·s."""
    builder = pair.builder
    for j, mask in pair.iter_region_vectors():
        thresholds = builder.broadcast(threshold).where(mask, math.inf)
        for word, state in pair.iter_words():
            index = word * pair.row_size + j
            x = pair.pointed.load(index, mask)
            w = exp2(((x - state[MAXIMUM]) * LAMBDA_BASE_2).maximum(MIN_EXPONENT))
            state[j + STATE_SIZE] = w = w.where(x > thresholds, 0.0)
            state[WS] = state.load(WS) + w * pair.s.load(index, mask)


def _accumulate_squared_norms(pair: _Pair, gram: Pointer, stride: Value) -> None:
    """Accumulate N6's wᵀGw, with one block of the Gram matrix in registers at a time."""
    for j, _ in pair.iter_region_vectors():
        for k in pair.builder.loop(0, j + 1, LANES):
            block = [gram.load((k + row) * stride + j) for row in range(LANES)]
            for _, state in pair.iter_words():
                weights = state + STATE_SIZE
                terms = [values * (weights + k)[row] for row, values in enumerate(block)]
                gw = sum(terms[1:], terms[0])
                state[WGW] = state.load(WGW) + gw * weights.load(j)


def _sum_positive_terms(pair: _Pair) -> Value:
    """Return the sum of f + g over the caption's words."""
    total = Variable(pair.builder.constant(0.0))
    for _, state in pair.iter_words():
        ws, wgw, rs, r = (state.load(accumulator).sum() for accumulator in (WS, WGW, RS, R))
        feature = (ws / wgw.sqrt()).where(wgw > MIN_SQUARED_NORM, 0.0)
        total.value += feature.maximum(-1.0).minimum(1.0) + rs / r
    return total.value


def _rectify(x: Value, slope: Value) -> Value:
    return x.where(x > 0.0, x * slope)


def exp2(x: Value) -> Value:
    """Return 2 ** x to a relative error of 2e-7, for |x| < 127."""
    # Adding 1.5 * 2 ** 23 rounds x to an integer, which lands in the lowest bits with its bias.
    offset = 1.5 * 2**23 + 127
    rounded = x + offset
    fraction = x - (rounded - offset)
    interpolant = np.polynomial.Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5])
    *coefficients, leading = interpolant.convert(kind=np.polynomial.Polynomial).coef.tolist()
    polynomial = x.builder.fill(leading)
    for coefficient in reversed(coefficients):
        polynomial = polynomial * fraction + coefficient
    return polynomial * rounded.shift_to_exponent()
