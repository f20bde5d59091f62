"""Executing runs on Ray, one per GPU or per core. All machines must see the same files at the same paths."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from pydantic import SecretStr

from ..config.settings import Settings
from ..errors import UsageError
from ..method import Method
from ..model.backends.torch_backend import ENGINE_VERSION
from ..model.devices import DeviceConfig, select_device_config
from ..registry import METHODS
from ..results.schema import Result
from ..service.address import TOKEN_ENVIRONMENT_VARIABLE, read_token
from ..views.prefetch import MAX_WORKER_COUNT
from .allocation import get_cpu_count, get_gpu_count, get_memory_limit_bytes
from .backend_pool import BackendPool, load_uncached_backend
from .executors import OutcomeCallback, run_serially
from .run import Run

MAX_RETRY_COUNT = 3
FORWARDED_PREFIX = "TTA_BENCH_"
FORWARDED_VARIABLES = {"HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT", "SSL_CERT_FILE"}
URL_WITH_CREDENTIALS = re.compile(r"://[^/]*@")
# The object store holds only the runs' descriptions and results, and spills to disk when it is full.
OBJECT_STORE_FRACTION = 0.1
MIN_OBJECT_STORE_BYTES, MAX_OBJECT_STORE_BYTES = 80 * 2**20, 2 * 2**30

_load_backend_in_worker = cache(load_uncached_backend)


class Cluster:
    def __init__(self, ray: Any, inherits_environment: bool = False) -> None:
        self._ray = ray
        self._runtime_env = None if inherits_environment else {"env_vars": _get_forwarded_variables()}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._cores_per_gpu = min(
            (int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")), default=None
        )
        self._max_core_count = int(max(node.get("CPU", 0) for node in nodes))

    def select_planning_device(self, settings: Settings) -> DeviceConfig:
        """Return a CPU device config with the workers' precision. The driver only plans and validates the runs."""
        default = "fp16" if self._uses_gpus(settings) else "fp32"
        return select_device_config("cpu", default if settings.precision == "auto" else settings.precision)

    def execute_runs(self, runs: Sequence[Run], backend_pool: BackendPool, record_outcome: OutcomeCallback) -> None:
        # `max_calls=0` reuses a GPU worker process across runs, so the model stays loaded.
        remote = self._ray.remote(max_retries=MAX_RETRY_COUNT, max_calls=0)(_execute_in_worker)
        runs_by_task = {}
        for run in runs:
            gpu_count = int(self._uses_gpus(run.settings))
            core_count = self._cores_per_gpu if gpu_count else self._get_thread_count()
            task = remote.options(
                num_gpus=gpu_count, num_cpus=core_count, name=run.title, runtime_env=self._runtime_env
            )
            # Pass the token as an argument: Ray's state API exposes a task's runtime_env, but not its arguments.
            token = SecretStr(read_token() or "") if run.settings.server else None
            device, thread_count = "cuda" if gpu_count else "cpu", max(1, core_count or 0)
            runs_by_task[task.remote(run, Path.cwd(), device, thread_count, token)] = run
        try:
            while runs_by_task:
                (finished_task,), _ = self._ray.wait(list(runs_by_task))
                try:
                    outcome = self._ray.get(finished_task)
                except self._ray.exceptions.RayTaskError as error:
                    outcome = error.cause if isinstance(error.cause, UsageError) else error
                except self._ray.exceptions.RayError as error:
                    outcome = error
                record_outcome(runs_by_task.pop(finished_task), outcome)
        finally:
            for task in runs_by_task:
                self._ray.cancel(task, force=True)

    def _uses_gpus(self, settings: Settings) -> bool:
        choices = ["auto", "cpu"] if self._cores_per_gpu is None else ["auto", "cpu", "cuda"]
        if settings.device not in choices:
            raise UsageError(f"On this Ray cluster --device is one of {', '.join(choices)}, not {settings.device}.")
        return "cuda" in choices and settings.device not in (["cpu", "auto"] if settings.server else ["cpu"])

    def _get_thread_count(self) -> int:
        if not self._max_core_count:
            raise UsageError("This Ray cluster has no CPU cores. Start its workers first.")
        return min(torch.get_num_threads() if "OMP_NUM_THREADS" in os.environ else 1, self._max_core_count)


@contextmanager
def connect_to_ray() -> Iterator[Cluster]:
    """Yield the already initialized Ray cluster, the cluster at RAY_ADDRESS, or else a new cluster on loopback."""
    if not find_spec("ray"):
        raise UsageError('--executor ray needs the ray extra: pip install ".[ray]" in the clone, on Python 3.14.')
    address = os.environ.get("RAY_ADDRESS")
    if not address:
        # Bind Ray's ports to the loopback address. Ray reads this variable on import, also on Linux.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if ray.is_initialized():
        yield Cluster(ray)
        return
    try:
        resources = {} if address else _get_local_resources()
        ray.init(address or "local", include_dashboard=False, logging_level=logging.WARNING, **resources)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"Cannot reach Ray at {address or 'this machine'}: {error}") from error
    try:
        yield Cluster(ray, inherits_environment=not address)
    finally:
        ray.shutdown()


def _get_local_resources() -> dict[str, Any]:
    """Return the arguments of `ray.init` that limit a new Ray cluster to this process's allocation."""
    resources = {"num_cpus": get_cpu_count(), "num_gpus": get_gpu_count()}
    if limit_bytes := get_memory_limit_bytes():
        store_bytes = int(limit_bytes * OBJECT_STORE_FRACTION)
        resources["object_store_memory"] = min(max(store_bytes, MIN_OBJECT_STORE_BYTES), MAX_OBJECT_STORE_BYTES)
    return resources


def _get_forwarded_variables() -> dict[str, str]:
    """Return the environment variables that workers need, except those that contain a secret."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in FORWARDED_VARIABLES or name.startswith(FORWARDED_PREFIX)
        if name != TOKEN_ENVIRONMENT_VARIABLE and not URL_WITH_CREDENTIALS.search(value)
    }


def _execute_in_worker(
    run: Run, working_directory: Path, device: str, thread_count: int, token: SecretStr | None
) -> Result:
    if token:
        os.environ[TOKEN_ENVIRONMENT_VARIABLE] = token.get_secret_value()
    os.chdir(working_directory)
    torch.set_num_threads(thread_count)
    uses_default_workers = run.settings.workers is None and device == "cuda"
    workers = min(thread_count, MAX_WORKER_COUNT) if uses_default_workers else run.settings.workers
    settings = run.settings.model_copy(update={"progress": False, "workers": workers})
    run = replace(run, settings=settings, device_config=select_device_config(device, run.device_config.precision))
    outcomes: list[Result | Exception] = []
    with BackendPool(_load_backend_in_worker) as backend_pool:
        identity, backend = run.identity, backend_pool.get_backend(run.settings, run.device_config)
        is_registered = identity.method in METHODS.names() and METHODS.load(identity.method, Method) is run.spec.cls
        source = run.spec.cls.fingerprint()
        if not is_registered or source != run.spec.cls.fingerprint():  # Skip a nondeterministic fingerprint.
            source = identity.source
        worker_values = backend.weights_digest, backend.device_config.precision, ENGINE_VERSION, source
        if worker_values != (identity.weights, identity.precision, identity.engine_version, identity.source):
            location = "worker or its server" if settings.server else "worker"
            raise UsageError(
                f"The {location} has different weights or code than the driver. Install the same versions on both."
            )
        run_serially([run], backend_pool, lambda _, outcome: outcomes.append(outcome))
    if isinstance(outcomes[0], Exception):
        raise outcomes[0]
    return outcomes[0]
