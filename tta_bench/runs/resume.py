"""Saving and loading an unfinished run's progress, as one safetensors file with JSON metadata and no pickle."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from ..errors import UsageError
from ..files import write_files
from ..method import Method
from ..model.queries import Queries, Traffic
from ..tensor_files import read_tensors, serialize_tensors
from .peak_memory import get_peak_memory_bytes
from .scoring import MetricState

PROGRESS_FILENAME = "progress.safetensors"

log = logging.getLogger(__name__)


class Progress(BaseModel, ser_json_inf_nan="constants"):
    format_version: Literal[1] = 1
    replaces: str | None
    """The digests of the stored results that a forced run replaces."""
    tally: MetricState = MetricState()
    queries: Queries = Queries()
    lost_queries: int = 0
    traffic: Traffic = Traffic()
    seconds: float = 0
    reused_seconds: float = 0
    peak_memory_bytes: int | None = None
    """The maximum over all the processes that executed the run. None if any process's peak is unknown."""
    state: Any = None
    """The value of the method's `state()`."""
    dependencies: dict[str, str] | None = None

    def update_peak_memory(self, device: torch.device) -> None:
        if self.peak_memory_bytes is not None:
            self.peak_memory_bytes = max(self.peak_memory_bytes, get_peak_memory_bytes(device))

    def add_dependencies(self, dependencies: Mapping[str, str]) -> dict[str, str]:
        """Merge this process's dependencies with those of earlier processes, and return them all."""
        self.dependencies = {**(self.dependencies or {}), **dependencies}
        return self.dependencies

    def restart(self) -> Progress:
        """Return a Progress with no predictions, adding `queries.images` to `lost_queries`."""
        lost_query_count = self.lost_queries + self.queries.images
        return Progress(
            replaces=self.replaces, lost_queries=lost_query_count, traffic=self.traffic, peak_memory_bytes=0
        )


class BatchSnapshot(NamedTuple):
    """A copy of a run's state between batches, needed because an aborted batch leaves the method partly updated."""

    queries: Queries
    state: Mapping[str, Any]

    @classmethod
    def capture(cls, method: Method, progress: Progress, device: torch.device) -> Self:
        tensors: dict[str, Tensor] = {}
        return cls(
            progress.queries.model_copy(), _decode_state(_encode_state(method.state(), tensors), tensors, device)
        )


def save_stopped_progress(directory: Path, progress: Progress, snapshot: BatchSnapshot | None) -> Progress:
    """Save and return the progress at `snapshot`, or empty progress if `snapshot` is None.

    Image queries that the saved progress does not cover are added to `lost_queries`.
    """
    saved_progress = progress.restart()
    if snapshot:
        lost_queries = saved_progress.lost_queries - snapshot.queries.images
        saved_progress = progress.model_copy(update={"queries": snapshot.queries, "lost_queries": lost_queries})
    save_progress(directory, saved_progress, snapshot.state if snapshot else {})
    return saved_progress


def save_progress(directory: Path, progress: Progress, state: Mapping[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    text = progress.model_copy(update={"state": _encode_state(state, tensors)}).model_dump_json()
    write_files(directory, {PROGRESS_FILENAME: serialize_tensors(tensors, {"progress": text})})


def load_progress(directory: Path, replaces: str | None, device: torch.device) -> Progress | None:
    path = directory / PROGRESS_FILENAME
    if not path.exists():
        return None
    try:
        tensors, metadata = read_tensors(path)
        progress = Progress.model_validate_json(metadata["progress"])
        progress.state = _decode_state(progress.state, tensors, device)
    except Exception as error:
        log.warning("Starting from the first image, because %s cannot be read: %s", path, str(error).partition("\n")[0])
        return None
    return progress if progress.replaces == replaces else None


def _encode_state(value: object, tensors: dict[str, Tensor]) -> Any:
    """Return `value` in a JSON-serializable form, adding its tensors and arrays to `tensors`.

    Each non-scalar value becomes [kind, content], because JSON has no tensors, tuples or integer keys.
    """
    if isinstance(value, Tensor | np.ndarray | np.generic):
        tensor = value if isinstance(value, Tensor) else torch.tensor(np.array(value))
        tensors[name := str(len(tensors))] = tensor.detach().to("cpu", copy=True).contiguous()
        return [("cpu" if tensor.is_cpu else "device") if tensor is value else "numpy", name]
    if isinstance(value, Mapping):
        return ["dict", [_encode_state(pair, tensors) for pair in value.items()]]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", [_encode_state(item, tensors) for item in value]]
    if value is None or isinstance(value, int | float | str):
        return value
    raise UsageError(f"state() must contain only tensors, arrays and plain values, not a {type(value).__name__}.")


def _decode_state(value: Any, tensors: dict[str, Tensor], device: torch.device) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind in ("cpu", "device", "numpy"):
        tensor = tensors[content].clone()
        return tensor.numpy()[()] if kind == "numpy" else tensor.to(device if kind == "device" else "cpu")
    return {"dict": dict, "list": list, "tuple": tuple}[kind](_decode_state(item, tensors, device) for item in content)
