"""The time and memory that one command takes, in a process that runs many."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

PROCESS_DIRECTORY = Path("/proc/self")
RESET_PEAK_MEMORY = "5"
"""The value of Linux's `clear_refs` that lowers the peak resident size to the present one."""


class ResourceUsage(BaseModel):
    wall_seconds: float
    cpu_seconds: float
    """The sum over all threads."""
    start_bytes: int | None
    """The resident memory of the process before the command. None outside Linux."""
    peak_bytes: int | None
    """The peak resident memory of the process during the command, including `start_bytes`."""

    def describe(self) -> str:
        text = f"{self.wall_seconds:,.0f} s of wall time, {self.cpu_seconds:,.0f} s of CPU time"
        if self.peak_bytes and self.start_bytes:
            peak, start = self.peak_bytes / 1e9, self.start_bytes / 1e9
            text += f", peak resident memory {peak:.2f} GB ({start:.2f} GB at the start)"
        return text


def measure_resources(function: Callable[[], object]) -> ResourceUsage:
    """Call `function`. The peak of an earlier call in this process does not count."""
    try:
        (PROCESS_DIRECTORY / "clear_refs").write_text(RESET_PEAK_MEMORY)
        start_bytes = _read_memory_size("VmRSS")
    except OSError:
        start_bytes = None
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    function()
    return ResourceUsage(
        wall_seconds=round(time.perf_counter() - wall_start, 2),
        cpu_seconds=round(time.process_time() - cpu_start, 2),
        start_bytes=start_bytes,
        peak_bytes=start_bytes and _read_memory_size("VmHWM"),
    )


def _read_memory_size(field: str) -> int:
    status = (PROCESS_DIRECTORY / "status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])
