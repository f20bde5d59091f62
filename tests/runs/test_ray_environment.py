"""The resources that a private Ray cluster uses, and the environment that an existing cluster's workers receive."""

import os
import subprocess
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest
import torch
from serving import run_server

from tta_bench.runs import allocation, ray_executor

GIB = 2**30


@pytest.fixture
def get_init_arguments(monkeypatch, tmp_path):
    """A function that calls `connect_to_ray` with a mock Ray, on a node with 64 usable CPUs and 4 visible GPUs."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "RAY_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(allocation, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(allocation, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    ray = MagicMock(__spec__=ModuleSpec("ray", None))
    ray.is_initialized.return_value = False
    ray.nodes.return_value = [{"Alive": True, "Resources": {"CPU": 1}}]
    monkeypatch.setitem(sys.modules, "ray", ray)

    def connect_to_mock_ray(variables, files):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content, "ascii")
        with ray_executor.connect_to_ray():
            return tuple(map(ray.init.call_args.kwargs.get, ["num_cpus", "num_gpus", "object_store_memory"]))

    return connect_to_mock_ray


CGROUP_V2 = {
    "membership": "0::/job/step\n",
    "job/cpu.max": "350000 100000\n",
    "job/memory.max": f"{5 * GIB}\n",
    "job/step/cpu.max": "max 100000\n",
    "job/step/memory.max": "max\n",
}
CGROUP_V1 = {
    "membership": "4:memory:/job\n2:cpu,cpuacct:/job\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
    "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "50000\n",
    "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
    "memory/job/memory.limit_in_bytes": "9223372036854771712\n",
}


@pytest.mark.parametrize(
    ("variables", "files", "expected"),
    [
        ({}, {}, (64, 4, None)),
        ({"SLURM_CPUS_PER_TASK": "8", "SLURM_CPUS_ON_NODE": "16", "SLURM_GPUS_ON_NODE": "1"}, {}, (8, 1, None)),
        ({"SLURM_CPUS_ON_NODE": "5", "SLURM_MEM_PER_CPU": "2048"}, {}, (5, 4, GIB)),
        ({"SLURM_CPUS_PER_TASK": "128", "SLURM_MEM_PER_NODE": "0"}, {}, (64, 4, None)),
        ({"SLURM_CPUS_PER_TASK": "", "SLURM_MEM_PER_NODE": "500000"}, {}, (64, 4, 2 * GIB)),
        ({}, CGROUP_V2, (3, 4, GIB // 2)),
        ({}, CGROUP_V1, (1, 4, None)),
        ({"RAY_ADDRESS": "127.0.0.1:1", "SLURM_CPUS_PER_TASK": "8"}, {}, (None, None, None)),
    ],
)
def test_private_ray_stays_within_allocation(get_init_arguments, variables, files, expected):
    assert get_init_arguments(variables, files) == expected


def test_forwarded_variables_exclude_secrets(monkeypatch):
    expected = {"TTA_BENCH_CACHE_GB": "2", "HF_HOME": "/weights"}
    secrets = {"TTA_BENCH_TOKEN": "secret", "HF_TOKEN": "secret", "HF_ENDPOINT": "https://me:secret@localhost"}
    monkeypatch.setattr(os, "environ", expected | secrets | {"CUDA_VISIBLE_DEVICES": "3"})
    assert ray_executor._get_forwarded_variables() == expected


# Ray starts before the variables are set, so its workers cannot inherit them.
DRIVER = """
import os, sys, ray, tta_bench
from pathlib import Path

weights, dataset, url = sys.argv[1:]
ray.init("local", num_cpus=1, include_dashboard=False)
session_directory = Path(ray._private.worker.global_worker.node.get_session_dir_path())
os.environ.update(TTA_BENCH_CACHE="driver-cache", TTA_BENCH_TOKEN="secret-5f3a")
tta_bench.evaluate("zeroshot", dataset, executor="ray", backbone=weights, device="cpu", out="local")
tta_bench.evaluate("zeroshot", dataset, executor="ray", server=url, out="remote")
ray.shutdown()
logs = b"".join(path.read_bytes() for path in session_directory.rglob("*") if path.is_file())
assert logs and b"secret-5f3a" not in logs and b"TTA_BENCH_TOKEN" not in logs
"""


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for this Python")
def test_workers_of_existing_ray_receive_cache_path_and_token(backend, tiny_vit, dataset_directory, tmp_path):
    environment = os.environ | {"RAY_ADDRESS": "", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "OMP_NUM_THREADS": "1"}
    with run_server(backend, token="secret-5f3a") as server:
        command = [sys.executable, "-c", DRIVER, tiny_vit, dataset_directory, server.url]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr
    assert list((tmp_path / "driver-cache").glob("*.sqlite"))
    assert len(list(tmp_path.glob("*/*/result.json"))) == 2
