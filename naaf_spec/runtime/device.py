"""Device selection, and the precision of float32 arithmetic on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from naaf_spec.errors import NaafError

TRAINING_DEVICE = ContextVar[torch.device | None]("training_device", default=None)
"""The device of the run that `Model.create` is called for. The model itself is built on the CPU."""


def select_device(name: str | torch.device | None = None) -> torch.device:
    """Return the device `name`. The default is CUDA if it is available, and otherwise the CPU."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if {"cuda": "cuda:0"}.get(str(name), str(name)) not in available:
        raise NaafError(f"There is no device {name!s} here. Choose from: {', '.join(available)}.")
    return torch.device(name)


@contextmanager
def set_fp32_precision(precision: str, backend: Any) -> Iterator[None]:
    """Set `backend.fp32_precision` to `precision` for the duration of the block."""
    previous, backend.fp32_precision = backend.fp32_precision, precision
    try:
        yield
    finally:
        backend.fp32_precision = previous


@contextmanager
def disable_cudnn_tf32() -> Iterator[None]:
    """Stop cuDNN from rounding the inputs of a GRU or a convolution to a 10-bit mantissa."""
    cudnn: Any = torch.backends.cudnn
    with set_fp32_precision("ieee", cudnn.rnn), set_fp32_precision("ieee", cudnn.conv):
        yield
