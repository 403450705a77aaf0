"""The GELU kernel against PyTorch's in float64."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional as F

from naaf_spec.ops.kernels.gelu import ELEMENTS_PER_TASK, gelu_tanh_
from tests.helpers import assert_close


def compute_expected(x):
    return F.gelu(x.detach().double(), approximate="tanh")


@pytest.mark.parametrize("count", [0, 16, 2 * ELEMENTS_PER_TASK + 16])
def test_the_result_overwrites_the_input_and_nothing_else(count):
    storage = torch.linspace(-12, 12, count + 16)
    expected = torch.cat([compute_expected(storage[:count]), storage[count:]])
    x = storage[:count]

    assert gelu_tanh_(x) is x
    assert_close("GELU", storage / 12, expected / 12)


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
@example(-(2.0**100))
@example(2.0**127)
@example(-3.0)
def test_any_finite_value(value):
    x = torch.full((16,), value)
    expected = compute_expected(x)
    assert_close("GELU", gelu_tanh_(x), expected)


def test_nan_and_infinity_stay_in_their_lanes():
    output = gelu_tanh_(torch.tensor([torch.nan, torch.inf, *[0.0] * 14]))
    assert output[0].isnan()
    assert output[1:].tolist() == [torch.inf, *[0.0] * 14]


@pytest.mark.parametrize(
    "transform",
    [lambda x: x[:5], lambda x: x[::2], torch.Tensor.double, torch.Tensor.requires_grad_],
    ids=["partial vector", "strided", "float64", "gradients"],
)
def test_other_inputs_take_pytorchs_operator(transform, device):
    x = transform(torch.linspace(-4, 4, 32, device=device))
    original = x.detach().clone()

    output = gelu_tanh_(x)

    assert_close("GELU", output, compute_expected(original))
    assert torch.equal(x, original)
    assert output.requires_grad == x.requires_grad
