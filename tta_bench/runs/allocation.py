"""Reading this process's CPU, GPU and memory limits. Without explicit limits, Ray uses the whole machine."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import torch

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# cgroup v1 represents an unlimited value as a number near 2**63.
UNLIMITED_BYTES = 2**60


def get_cpu_count() -> int:
    """Return the minimum of the CPU affinity, the Slurm allocation and the cgroup quotas."""
    limits = [os.process_cpu_count() or 1, *_read_integer_variables("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")]
    for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        limits += [quota // period for quota, period in _read_cgroup_limits("cpu", *file_names)]
    return max(1, min(limits))


def get_gpu_count() -> int:
    """Return the minimum of the Slurm allocation and the number of GPUs visible to torch."""
    return min([torch.cuda.device_count(), *_read_integer_variables("SLURM_GPUS_ON_NODE")])


def get_memory_limit_bytes() -> int | None:
    """Return the minimum of the Slurm allocation and the cgroup limits, or None if there is no limit."""
    limits = [mebibytes * 2**20 for mebibytes in _read_integer_variables("SLURM_MEM_PER_NODE")]
    limits += [mebibytes * 2**20 * get_cpu_count() for mebibytes in _read_integer_variables("SLURM_MEM_PER_CPU")]
    for file_name in ("memory.max", "memory.limit_in_bytes"):
        limits += [limit for (limit,) in _read_cgroup_limits("memory", file_name)]
    # Slurm's --mem=0 means all of the node's memory.
    return min((limit for limit in limits if 0 < limit < UNLIMITED_BYTES), default=None)


def _read_integer_variables(*names: str) -> list[int]:
    return [int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()]


def _read_cgroup_limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the integers in the files `file_names`, for each cgroup in which they exist and set a limit."""
    for directory in _find_cgroup_directories(controller):
        with suppress(OSError):
            fields = [field for name in file_names for field in (directory / name).read_bytes().split()]
            if fields and all(field.isdigit() for field in fields):
                yield [int(field) for field in fields]


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its ancestors, in the v1 and v2 hierarchies."""
    with suppress(OSError):
        for line in os.fsdecode(CGROUP_MEMBERSHIP_PATH.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                cgroup_path = PurePosixPath(name.lstrip("/"))
                yield from (CGROUP_ROOT / controllers / path for path in (cgroup_path, *cgroup_path.parents))
