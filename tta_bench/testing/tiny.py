"""A tiny CLIP with OpenAI's architecture and random weights."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Literal
from unittest.mock import patch

import safetensors.torch
import torch

from ..clip_package import clip
from ..config.method_spec import resolve_method_entry
from ..model.backbones.lookup import resolve_backbone
from ..model.backbones.openai_models import load_clip
from ..model.backends.base import Backend
from ..model.devices import select_device_config
from ..runs.training import train

Architecture = Literal["vit", "resnet"]
RESOLUTION = 32
LAYERS_AND_WIDTH = {"vit": (3, 128), "resnet": ((1, 2, 1, 1), 8)}


def tiny_weights(kind: Architecture = "vit") -> Path:
    """Return a tiny `vit` or `resnet` weights file to pass as `backbone`. The file is deleted at process exit."""
    path = Path(_get_temporary_directory().name) / f"tiny-{kind}.safetensors"
    if not path.exists():
        with torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            model = clip.model.CLIP(32, RESOLUTION, *LAYERS_AND_WIDTH[kind], 8, 77, 49408, 128, 2, 2)
            # Perturb the biases and scales: their initial values, 0 and 1, would hide a bug in applying them.
            for name, tensor in model.state_dict().items():
                if tensor.ndim == 1:
                    tensor += 0.1 * (torch.rand_like(tensor) if "running_var" in name else torch.randn_like(tensor))
            model.logit_scale.fill_(math.log(30))
        safetensors.torch.save_file(model.state_dict(), path)
    return path


def tiny_clip(kind: Architecture = "vit") -> Any:
    """Return a new, frozen model of OpenAI's `clip` package, with the weights of `tiny_weights(kind)`."""
    return load_clip(tiny_weights(kind))


@cache
def get_tiny_backend() -> Backend:
    return resolve_backbone(tiny_weights()).create_backend(select_device_config("cpu"))


@cache
def tiny_checkpoint(method: object) -> Path:
    """Train the supervised `method` on the tiny ViT with one digit image per class. Return the checkpoint's path."""
    _, cls, options = resolve_method_entry(method)
    short_schedule = {"epochs": 2} if "epochs" in getattr(cls, "TrainConfig", cls.Config).model_fields else {}
    output = Path(mkdtemp(dir=_get_temporary_directory().name)) / "checkpoint.safetensors"
    with create_scratch_directory():
        entry = {"name": method} | short_schedule | options
        return train(entry, "digits", output, shots=1, backbone=tiny_weights(), device="cpu", progress=False)


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory, and set TTA_BENCH_CACHE to a path in it, so that the user's cache is not used."""
    with TemporaryDirectory() as directory, patch.dict(os.environ, TTA_BENCH_CACHE=str(Path(directory, "cache"))):
        yield Path(directory)


@cache
def _get_temporary_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="tta-bench-tiny-", ignore_cleanup_errors=True)
