"""Measuring a run's peak memory: allocated tensors on a CUDA device, or the process's resident memory on a CPU."""

import re
import sys
from pathlib import Path

import torch

from ..data.heap import trim_heap

PROCESS_DIRECTORY = Path("/proc/self")
RESET_HIGH_WATER_MARK = "5"


def reset_peak_memory(device: torch.device) -> bool:
    """Reset the peak memory of `device`. Return False if the platform does not support resetting it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        return True
    if device.type != "cpu" or sys.platform != "linux":
        return False
    trim_heap()  # Memory that earlier runs freed would otherwise count as resident.
    try:
        (PROCESS_DIRECTORY / "clear_refs").write_text(RESET_HIGH_WATER_MARK, "ascii")
    except OSError:
        return False
    return get_peak_memory_bytes(device) > 0


def get_peak_memory_bytes(device: torch.device) -> int:
    """Return the peak memory of `device` since the last `reset_peak_memory`."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    match = re.search(rb"VmHWM:\s*(\d+) kB", (PROCESS_DIRECTORY / "status").read_bytes())
    return 1024 * int(match[1]) if match else 0
