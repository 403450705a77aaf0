"""The int16 linear layer against float64, within the error that rounding its operands allows."""

import functools

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from naaf_spec.ops.kernels import cpu_rows, int16, llvm
from naaf_spec.ops.kernels.int16 import apply_linear, can_pack, pack_linear
from tests.tolerances import ROUNDING

pytestmark = pytest.mark.skipif(not can_pack(torch.ones(1, 16)), reason="needs an x86 processor")


def make_normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_matches_float64(rows, weight, bias=None):
    """Allow each operand an error of half of its quantization step, and float32's rounding."""
    actual = apply_linear(rows, pack_linear(weight, bias))
    rows, weight = rows.double(), weight.double()
    expected = rows @ weight.T + (0 if bias is None else bias.double())
    row_errors = rows.norm(dim=-1, keepdim=True) / 32_767 / 2
    weight_errors = torch.maximum(weight.norm(dim=1) / 65_000, weight.abs().amax(1) / 32_767) / 2
    limit = (
        row_errors * weight.abs().sum(1)
        + weight_errors * rows.abs().sum(-1, keepdim=True)
        + row_errors * weight_errors * weight.shape[1]
        + ROUNDING.float32 * (expected.abs() + rows.abs() @ weight.abs().T)
    )
    assert (actual.shape, actual.dtype) == (expected.shape, torch.float32)
    assert ((actual - expected).abs() <= limit).all()


@given(
    row_count=st.integers(0, 2 * int16.ROWS_PER_TASK + 7),
    output_size=st.integers(1, 70),
    dimension=st.sampled_from([16, 48, 80, 768]),
    has_bias=st.booleans(),
    seed=st.integers(0, 1000),
)
@example(row_count=0, output_size=3, dimension=16, has_bias=True, seed=0)
@example(row_count=int16.ROWS_PER_TASK + 1, output_size=33, dimension=16, has_bias=True, seed=0)
def test_any_shape(row_count, output_size, dimension, has_bias, seed):
    rows = make_normal(row_count, dimension, seed=seed)
    rows *= 10 ** make_normal(row_count, 1, seed=seed + 1)
    bias = make_normal(output_size, seed=seed + 2) if has_bias else None
    assert_matches_float64(rows, make_normal(output_size, dimension, seed=seed + 3), bias)


def test_batch_dimensions_and_strided_operands():
    assert_matches_float64(make_normal(32, 5, 3).permute(2, 1, 0), make_normal(32, 32, seed=1).T)


def test_the_typical_error_is_as_documented():
    rows, weight = make_normal(64, 768), make_normal(64, 768, seed=1)
    errors = apply_linear(rows, pack_linear(weight, None)) - rows.double() @ weight.double().T
    relative_errors = errors / rows.norm(dim=1)[:, None] / weight.norm(dim=1)
    assert relative_errors.square().mean().sqrt() == pytest.approx(1e-5, rel=0.1)


@given(exponent=st.integers(-28, 36))
@example(exponent=-25)
@example(exponent=-22)
@example(exponent=20)
def test_rows_and_weights_whose_squares_leave_the_range_of_float32(exponent):
    extreme, ordinary = make_normal(7, 32) * 10.0**exponent, make_normal(5, 32, seed=1)
    assert_matches_float64(extreme, ordinary)
    assert_matches_float64(ordinary, extreme)


def test_zero_rows_and_zero_weights_give_the_bias():
    rows, weight, bias = make_normal(3, 16), make_normal(4, 16, seed=1), make_normal(4, seed=2)
    rows[1], weight[2] = 0, 0
    output = apply_linear(rows, pack_linear(weight, bias))
    assert torch.equal(output[1], bias)
    assert (output[:, 2] == bias[2]).all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_non_finite_value_reaches_its_own_outputs_alone(value):
    rows, weight = make_normal(8, 16), make_normal(5, 16, seed=1)
    expected = apply_linear(rows, pack_linear(weight, None))
    rows[3, 5] = weight[2, 7] = value
    expected[3] = expected[:, 2] = torch.nan

    output = apply_linear(rows, pack_linear(weight, None))

    assert torch.equal(output.isfinite(), expected.isfinite())
    assert torch.equal(output[output.isfinite()], expected[expected.isfinite()])


# Rounding increases the sum of two constant vectors most at dimension 46,160.
@pytest.mark.parametrize("dimension", [16, 768, 46_160, int16.MAX_DIMENSION])
def test_parallel_rows_and_weights_do_not_overflow_int32(dimension):
    vectors = torch.stack([torch.ones(dimension), make_normal(dimension)])
    assert_matches_float64(torch.cat([vectors, -vectors]), vectors)


def test_the_largest_rounded_norms_fit_int32():
    norm_increase = int16.MAX_DIMENSION**0.5 / 2
    assert (int16.INT16_MAX + norm_increase) * (int16.WEIGHT_NORM + norm_increase) < 2**31


@given(value=st.floats(2.0**-20, 2.0**20, width=32))
def test_one_nonzero_element_does_not_overflow_int16(value):
    vectors = torch.cat([torch.eye(16), -torch.eye(16)]) * value
    assert_matches_float64(vectors, vectors)


def test_a_row_does_not_depend_on_its_batch_or_the_thread_count():
    rows = make_normal(5 * int16.ROWS_PER_TASK + 1, 32)
    layer = pack_linear(make_normal(20, 32, seed=1), make_normal(20, seed=2))
    expected = torch.stack([apply_linear(row, layer) for row in rows])
    thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert torch.equal(apply_linear(rows, layer), expected)
    finally:
        torch.set_num_threads(thread_count)


@pytest.mark.parametrize("lane_count", [8, 16])
def test_each_vector_width(monkeypatch, lane_count):
    """LLVM splits a vector that is wider than the processor's."""
    for module in llvm, cpu_rows, int16:
        monkeypatch.setattr(module, "LANES", lane_count)
    monkeypatch.setattr(int16, "TILE_COLUMNS", int16.TILE_VECTORS * lane_count)
    monkeypatch.setattr(llvm, "_compile_kernel", functools.cache(llvm._compile_kernel.__wrapped__))
    dimension = 5 * lane_count
    weight = make_normal(37, dimension, seed=1)
    assert_matches_float64(make_normal(55, dimension), weight, make_normal(37, seed=2))


@pytest.mark.parametrize(
    "weight",
    [
        torch.ones(2, 12),
        torch.ones(2, 0),
        torch.ones(1, int16.MAX_DIMENSION + 16),
        torch.ones(2, 16, dtype=torch.float64),
        torch.ones(2, 16, device="meta"),
    ],
)
def test_an_unsupported_weight_is_not_packed(weight):
    assert not can_pack(weight)


@pytest.mark.parametrize(
    "rows", [torch.ones(2, 32), torch.ones(2, 16).double(), torch.ones(2, 16, device="meta")]
)
def test_rows_that_the_kernel_would_misread_are_refused(rows):
    with pytest.raises(ValueError, match="float32 on the CPU with dimension 16"):
        apply_linear(rows, pack_linear(torch.ones(3, 16), None))
