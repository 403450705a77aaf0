"""The conditions under which a call may leave PyTorch's own operators."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Return whether a `torch.func` transform or forward-mode differentiation is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Return whether the call is compiled, transformed or recorded by `make_fx`.

    Traced code may use neither a kernel nor a shape that depends on a tensor's values.
    """
    return (
        torch.compiler.is_compiling()
        or is_transformed()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    )


def requires_grad(*values: object) -> bool:
    """Return whether autograd records operations on any of `values`, by their attribute."""
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in values)


def is_cpu_float32(tensor: Tensor) -> bool:
    """Return whether the CPU kernels can read `tensor`. A fake tensor has no memory to read."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and type(tensor) is Tensor


def has_avx() -> bool:
    """Return whether the processor is an x86 with AVX2 or later, as the integer kernels need."""
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")
