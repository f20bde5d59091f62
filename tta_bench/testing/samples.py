"""Synthetic images, batches and tasks, for calling a method outside a run."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.card import SINGLE_TEMPLATE
from ..data.decoding.encoded_image import EncodedImage
from ..method import Batch, Method, Task
from ..model.backends.torch_backend import TorchBackend
from ..model.queries import Queries
from ..prompts.class_texts import ClassTexts
from ..runs.session import MethodSession
from ..views.images import create_batch_images, plan_views
from ..views.rendering import Views
from ..views.spec import PreprocessConfig
from .tiny import RESOLUTION, get_tiny_backend

CLASS_NAMES = ("cat", "sea-lion", "snow leopard")
STREAM_LENGTH = 9


def make_image(seed: int, size: tuple[int, int] = (48, 40)) -> Image.Image:
    colours = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BILINEAR)


def write_image(path: Path, seed: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    make_image(seed).save(path)


def encode_image_file(
    image: Image.Image, format: str = "PNG", as_displayed: bool = True, **options: Any
) -> EncodedImage:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return EncodedImage(buffer.getvalue(), as_displayed)


def make_encoded_images(seeds: Iterable[int], views: Views) -> list[EncodedImage]:
    """Return one synthetic image per seed, and generate any diffusion views that `views` requires."""
    encoded_images = [encode_image_file(make_image(seed)) for seed in seeds]
    if views.generated:
        views.generated.prepare({image.digest(): partial(replace, image) for image in encoded_images}, progress=False)
    return encoded_images


def make_batch(seeds: Iterable[int], views: Views) -> Batch:
    """Return a `Batch` of one synthetic image per seed, with the given `views`, at the tiny model's resolution."""
    return Batch(
        *create_batch_images(
            plan_views(make_encoded_images(seeds, views), views, 0, PreprocessConfig(RESOLUTION)), views, {}
        )
    )


def make_task(
    stream_length: int = STREAM_LENGTH,
    tags: Iterable[str] = (),
    class_names: Sequence[str] = CLASS_NAMES,
    template: str = SINGLE_TEMPLATE,
) -> Task:
    return Task(
        tuple(class_names), ClassTexts.from_templates([template], class_names), stream_length, frozenset(tags), 0
    )


def build[AnyMethod: Method](
    cls: type[AnyMethod],
    backend: TorchBackend | None = None,
    tags: Iterable[str] = (),
    class_names: Sequence[str] = CLASS_NAMES,
    template: str = SINGLE_TEMPLATE,
    **options: Any,
) -> AnyMethod:
    """Return an instance of `cls` with `options`, on `backend` or by default on the tiny ViT.

    `tags`, `class_names` and `template` define its task. Call it as `method.predict(make_batch(seeds, method.views))`.
    """
    task = make_task(STREAM_LENGTH, tags, class_names, template)
    method = MethodSession(cls, cls.Config(**options), backend or get_tiny_backend(), task, Queries()).method
    assert isinstance(method, cls)
    return method
