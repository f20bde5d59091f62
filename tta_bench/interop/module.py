"""Wrapping a method in a `torch.nn.Module`, for use in another toolkit's evaluation loop."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..config.method_spec import MethodSpec, parse_methods
from ..config.settings import Settings
from ..data.card import Card, load_registered_card
from ..data.class_names import derive_class_names, find_codes, format_names, log_conversions, reject_ambiguous_numbers
from ..data.dataset import Dataset
from ..documents import validate_values
from ..errors import UsageError
from ..method import Method, Task
from ..model.backends.base import Backend
from ..model.checkpoint_validation import require_same_backbone
from ..model.queries import Queries
from ..prompts.class_position import ClassPosition
from ..runs.prompt_selection import choose_prompts, create_class_texts, get_checkpoints
from ..runs.session import MethodSession
from .backend import create_module_backend
from .tensor_batches import convert_to_pixels, create_batch


def as_module(
    method: Any,
    clip: nn.Module | str | Path,
    class_names: Sequence[str],
    *,
    architecture: str | None = None,
    normalized: bool | None = None,
    template: str | None = None,
    prompts: str | Path | None = None,
    class_position: ClassPosition | None = None,
    dataset: str | None = None,
    length: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    precision: str | None = None,
) -> MethodModule:
    """Return `method` as a `torch.nn.Module` that maps images to logits.

    `clip` is a model of `clip`, `open_clip` or `transformers`, which is copied, or any `backbone` of `evaluate`.
    `method` takes any form that `evaluate` accepts. `class_names` is in the order of the logits.

    With `normalized=True` the images are normalized for the model, and with False their values are in [0, 1]. With None
    they must be normalized, and a first batch within [0, 1] is rejected as ambiguous.

    `architecture`, `template`, `prompts`, `class_position` and `seed` have the same meaning as in a run.
    `dataset` names a registered
    dataset, whose tags, templates and presets then apply. `length` is the total number of images, which only some
    methods need. `device` defaults to that of `clip`, and on a GPU so does `precision`.
    """
    values = {"methods": [method], "template": template, "prompts": prompts, "seeds": [seed], "limit": length}
    settings = validate_values(Settings, values | {"class_position": class_position}, "as_module")
    names = _convert_class_names(class_names)
    (spec,) = parse_methods([method], {}, settings.class_position)
    spec, card = (spec.apply_dataset_preset(dataset), load_registered_card(dataset)) if dataset else (spec, Card())
    (selected_prompts,) = choose_prompts([spec], Dataset(dataset or "", card, names, []), settings)
    with _override_caller_modes("cpu"):
        backend = create_module_backend(clip, architecture, device, precision)
        for checkpoint in get_checkpoints(spec, settings):
            require_same_backbone(checkpoint, backend)
        texts = create_class_texts(selected_prompts, names, backend.info)
    task = (Task if length else _TaskOfUnknownLength)(names, texts, length or 0, frozenset(card.tags), seed)
    return MethodModule(spec, backend, task, normalized, selected_prompts.name)


def _convert_class_names(class_names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(class_names, str) or len(class_names) < 2 or not all(isinstance(name, str) for name in class_names):
        raise UsageError(f"class_names must list at least two names, in the order of the logits: {class_names!r:.80}")
    reject_ambiguous_numbers(class_names, "class_names", "Pass the names without indices.")
    names = tuple(derive_class_names(class_names))
    if codes := find_codes(names, allow_numbers=True):
        raise UsageError(
            f"class_names has codes, which a text encoder cannot interpret: {format_names(codes)}. Pass the names."
        )
    log_conversions("as_module", class_names, names)
    return names


class MethodModule(nn.Module):
    """Maps images to logits, adapting on every call.

    The module has no parameters, so `to`, `train` and `eval` have no effect.
    """

    queries: Queries
    """The query counts since the last `reset`."""

    def __init__(
        self, spec: MethodSpec, backend: Backend, task: Task, normalized: bool | None, prompts_name: str
    ) -> None:
        super().__init__()
        self._prompts_name = prompts_name
        self._spec, self._backend, self._task, self._normalized = spec, backend, task, normalized
        self.reset()

    def reset(self) -> None:
        """Discard the adapted state and the query counts, and reseed the random generators."""
        self.queries = Queries()
        with _override_caller_modes(self._backend.device_config.device.type):
            self._session = MethodSession(self._spec.cls, self._spec.config, self._backend, self._task, self.queries)

    @property
    def method(self) -> Method:
        """The current method instance."""
        return self._session.method

    def forward(self, images: Tensor | Sequence[Tensor]) -> Tensor:
        """Return fp32 logits of shape [images, classes], on the device of `images`.

        `images` has shape [images, 3, height, width]. To supply views, pass a tensor of shape
        [images, views, 3, height, width] or a list with one batch per view, view 0 first.
        """
        method, backend, task = self.method, self._backend, self._task
        with self._activate_session():
            pixels = convert_to_pixels(images, self._normalized, backend.info.preprocess)
            if self._normalized is None and pixels.numel() and (pixels.min() < 0 or pixels.max() > 1):
                self._normalized = True  # Accept later batches within [0, 1], such as low-contrast images.
            batch_size = max(1, len(pixels)) if method.protocol == "whole-set" else self._session.batch_size
            logits = [
                self._predict_batch(pixels[start : start + batch_size]) for start in range(0, len(pixels), batch_size)
            ]
            return torch.cat([torch.empty(0, len(task.class_names), device=pixels.device), *logits])

    def __deepcopy__(self, memo: dict[int, Any]) -> MethodModule:
        """Return a copy that adapts independently and shares the frozen backend."""
        clone = MethodModule(self._spec, self._backend, self._task, self._normalized, self._prompts_name)
        if self._session.predicted_count and self.method.protocol == "online":
            if not self._session.is_resumable:
                raise UsageError(f"{self._spec.name} has no state() to copy. Copy it before use, or after reset().")
            with self._activate_session():
                clone.method.restore(copy.deepcopy(self.method.state()))
        clone._session.predicted_count = self._session.predicted_count
        vars(clone.queries).update(self.queries)
        return clone

    def extra_repr(self) -> str:
        return f"{self._spec.label}, prompts={self._prompts_name}"

    def _predict_batch(self, pixels: Tensor) -> Tensor:
        predictions = self._session.predict(
            create_batch(pixels, self.method.views, self._task.seed, self._backend.info.preprocess)
        )
        return predictions.logits.to(pixels.device, torch.float32)

    @contextmanager
    def _activate_session(self) -> Iterator[None]:
        device = self._backend.device_config.device
        with _override_caller_modes(device.type), self._session.activate():
            yield


@contextmanager
def _override_caller_modes(device_type: str) -> Iterator[None]:
    """Enable gradients and disable autocast, overriding the caller's `no_grad`, `inference_mode` and `autocast`."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device_type, enabled=False):
        yield


class _TaskOfUnknownLength(Task):
    def __getattribute__(self, name: str) -> Any:
        if name == "length":
            raise UsageError("This method needs the total number of images. Pass `length` to as_module.")
        return super().__getattribute__(name)
