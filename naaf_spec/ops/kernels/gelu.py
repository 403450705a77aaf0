"""GELU's tanh approximation in one pass. PyTorch's takes a sixth of a SigLIP tower's CPU time."""

import math

from torch import Tensor
from torch.nn import functional as F

from naaf_spec.ops.kernels.cpu_reduction import exp2
from naaf_spec.ops.kernels.dispatch import is_cpu_float32, requires_grad
from naaf_spec.ops.kernels.llvm import LANES, Builder, Pointer, Value, run_kernel

ELEMENTS_PER_TASK = 1 << 14
LINEAR_COEFFICIENT = -2 * math.sqrt(2 / math.pi) / math.log(2)
CUBIC_COEFFICIENT = 0.044715 * LINEAR_COEFFICIENT
MAX_EXPONENT = 100.0
MIN_NUMERATOR = -(2.0**20)
"""The denominator stops at 2 ** `MAX_EXPONENT`, so the numerator needs a bound to tend to 0."""


def gelu_tanh_(x: Tensor) -> Tensor:
    """Return `F.gelu(x, approximate="tanh")`. The result may overwrite `x`."""
    if not is_cpu_float32(x) or requires_grad(x) or x.numel() % LANES or not x.is_contiguous():
        return F.gelu(x, approximate="tanh")
    run_kernel(_apply_gelu, -(-x.numel() // ELEMENTS_PER_TASK), x, x.numel())
    return x


def _apply_gelu(builder: Builder, task: Value, values: Pointer, count: Value) -> None:
    """Use (1 + tanh z) / 2 = 1 / (1 + exp(−2z))."""
    start = task * ELEMENTS_PER_TASK
    for k in builder.loop(start, (start + ELEMENTS_PER_TASK).minimum(count), LANES):
        x = values.load(k)
        exponent = x * (x * x * CUBIC_COEFFICIENT + LINEAR_COEFFICIENT)
        denominator = exp2(exponent.maximum(-MAX_EXPONENT).minimum(MAX_EXPONENT)) + 1.0
        bound = builder.fill(MIN_NUMERATOR)
        values[k] = bound.where(bound > x, x) / denominator  # `maximum` would replace NaN.
