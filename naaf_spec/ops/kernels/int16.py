"""A linear layer in 16-bit integers, on the CPU.

AVX2 multiplies twice as many 16-bit integers in a cycle as floats. Each input row and each weight
row is scaled to a fixed norm and rounded. By Cauchy-Schwarz, no sum then exceeds 32 bits.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from naaf_spec.ops.kernels.cpu_rows import MIN_SAFE_SQUARE, PRESCALE, TINY, sum_squares
from naaf_spec.ops.kernels.dispatch import has_avx, is_cpu_float32
from naaf_spec.ops.kernels.llvm import LANES, Builder, Pointer, Value, Variable, run_kernel

INT16_MAX = 32_767
WEIGHT_NORM = 65_000
"""Times `INT16_MAX`, this is below 2 ** 31 by more than rounding adds up to `MAX_DIMENSION`."""
MAX_DIMENSION = 1 << 16
TILE_ROWS, TILE_VECTORS = 6, 2
"""A tile of outputs fills 12 of AVX2's 16 registers."""
TILE_COLUMNS = TILE_VECTORS * LANES
ROWS_PER_TASK = 8 * TILE_ROWS
"""These rows stay in the L2 cache while the weights stream past them."""


class PackedLinear(NamedTuple):
    """A layer whose output dimension is padded to whole tiles."""

    weights: Tensor
    """Pairs of int16, each stored as one float32. (tile, input pair, column of the tile)"""
    scales: Tensor
    bias: Tensor
    output_size: int


def can_pack(weight: Tensor) -> bool:
    """Return whether the kernel takes `weight` (output, input), which needs an x86 processor."""
    is_x86 = weight.is_cpu and has_avx()
    has_valid_dimension = weight.shape[1] in range(LANES, MAX_DIMENSION + 1, LANES)
    return is_x86 and weight.dtype == torch.float32 and has_valid_dimension


@torch.no_grad()
def pack_linear(weight: Tensor, bias: Tensor | None) -> PackedLinear:
    """Round `weight` (output, input) to int16, in the order in which the kernel reads it."""
    padding = -len(weight) % TILE_COLUMNS
    padded = F.pad(weight, (0, 0, 0, padding)).contiguous()
    norms = padded.norm(dim=1)
    is_extreme = (norms.square() < MIN_SAFE_SQUARE) | (norms.square() > 1 / MIN_SAFE_SQUARE)
    norms[is_extreme] = padded[is_extreme].double().norm(dim=1).float()
    scales = torch.maximum(norms / WEIGHT_NORM, padded.abs().amax(1) / INT16_MAX)
    pairs = (padded / scales.clamp(min=TINY)[:, None]).round_().short().view(torch.float32)
    tiles = pairs.unflatten(0, (-1, TILE_COLUMNS)).mT.contiguous()
    padded_bias = torch.zeros_like(scales) if bias is None else F.pad(bias, (0, padding))
    return PackedLinear(tiles, scales, padded_bias, len(weight))


def apply_linear(rows: Tensor, layer: PackedLinear) -> Tensor:
    """Compute `F.linear` for float32 `rows` (..., input), without gradients.

    An output's error is about 10⁻⁵ times the product of the norms of its row and its weights.
    """
    *shape, dimension = rows.shape
    expected_dimension = 2 * layer.weights.shape[1]
    if not is_cpu_float32(rows) or dimension != expected_dimension:
        raise ValueError(
            f"rows must be float32 on the CPU with dimension {expected_dimension}, "
            f"not {rows.dtype} on {rows.device} with dimension {dimension}."
        )
    row_count, column_count = rows.numel() // dimension, len(layer.scales)
    pairs, row_scales = rows.new_empty(row_count, dimension // 2), rows.new_empty(row_count)
    output = rows.new_empty(*shape, column_count)
    inputs = rows.contiguous(), layer.weights, layer.scales, layer.bias
    sizes = row_count, dimension, column_count
    task_count = -(-row_count // ROWS_PER_TASK)
    run_kernel(_apply_linear, task_count, *inputs, pairs, row_scales, output, *sizes)
    return output[..., : layer.output_size]


def _apply_linear(
    builder: Builder,
    task: Value,
    rows: Pointer,
    weights: Pointer,
    scales: Pointer,
    bias: Pointer,
    pairs: Pointer,
    row_scales: Pointer,
    output: Pointer,
    row_count: Value,
    dimension: Value,
    column_count: Value,
) -> None:
    """Round the task's rows, and multiply them tile by tile. A tile past the end repeats a row."""
    start, pair_count = task * ROWS_PER_TASK, dimension // 2
    stop, one = (start + ROWS_PER_TASK).minimum(row_count), builder.constant(1.0)
    for row in builder.loop(start, stop):
        source, target = rows + row * dimension, pairs + row * pair_count
        squared_norm = Variable(sum_squares(builder, source, dimension, one))
        is_tiny = one * MIN_SAFE_SQUARE > squared_norm.value
        is_huge = squared_norm.value > 1 / MIN_SAFE_SQUARE
        prescale = (one * PRESCALE).where(is_tiny, (one / PRESCALE).where(is_huge, 1.0))
        with builder.ir.if_then(builder.ir.or_(is_tiny.node, is_huge.node)):
            squared_norm.value = sum_squares(builder, source, dimension, prescale)
        row_scale = squared_norm.value.sqrt() / INT16_MAX
        row_scales[row], factor = row_scale / prescale, one / row_scale.maximum(TINY)
        for k in builder.loop(0, pair_count, LANES // 2):
            target[k] = (source.load(k * 2) * prescale * factor).round_to_int16()

    for column in builder.loop(0, column_count, TILE_COLUMNS):
        tile_weights = weights + column * pair_count
        for first_row in builder.loop(start, stop, TILE_ROWS):
            tile_rows = [(first_row + i).minimum(stop - 1) for i in range(TILE_ROWS)]
            sources = [pairs + row * pair_count for row in tile_rows]
            sums = _multiply_tile(builder, sources, tile_weights, pair_count)
            for row, row_sums in zip(tile_rows, sums, strict=True):
                for index, total in enumerate(row_sums):
                    k = column + index * LANES
                    scale = scales.load(k) * row_scales[row]
                    output[row * column_count + k] = total.value.to_float() * scale + bias.load(k)


def _multiply_tile(
    builder: Builder, rows: list[Pointer], weights: Pointer, pair_count: Value
) -> list[list[Variable]]:
    """Return the int32 sums of a tile: `TILE_VECTORS` vectors for each of `rows`."""
    sums = [[Variable(builder.fill(0).as_int32()) for _ in range(TILE_VECTORS)] for _ in rows]
    for k in builder.loop(0, pair_count):
        columns = [weights.load(k * TILE_COLUMNS + i * LANES) for i in range(TILE_VECTORS)]
        for row, row_sums in zip(rows, sums, strict=True):
            pair = builder.broadcast(row[k])
            for total, column in zip(row_sums, columns, strict=True):
                total.value = total.value.add_int16_products(pair, column)
    return sums
