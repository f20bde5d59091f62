"""Rendering views on the CPU: the centre view, and seeded random crops."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ..data.decoding.pixel_budget import MAX_CONCURRENT_PIXELS
from .augmix import apply_augmix, convert_to_planes
from .generated import Variations
from .spec import Augmentation, PreprocessConfig, ViewSpec

MIN_CROP_AREA_FRACTION = 0.08
MAX_CROP_ASPECT_RATIO = 4 / 3
MAX_CROP_ATTEMPT_COUNT = 10
MAX_FULL_RESIZE_ASPECT_RATIO = 100
"""An image with a larger aspect ratio is cropped before it is resized. The result differs only by rounding."""

Pixels = NDArray[np.float32]
"""An array of shape [3, size, size]. Views are written directly into their slice of the batch."""


@dataclass(frozen=True)
class Views:
    """The views that a method requests. `count` includes view 0, the centre crop; the others are random crops."""

    count: int = 1
    augmix: bool = False
    generated: Variations | None = None
    """Generated images, which follow the first `count` views and are centre-cropped."""

    @property
    def total_count(self) -> int:
        return self.count + (self.generated.count if self.generated else 0)


def render_views(specs: Sequence[ViewSpec]) -> Tensor:
    """Return normalized pixels of shape [len(specs), 3, size, size].

    Consecutive `specs` of the same image share one decoded image.
    """
    size = specs[0].preprocess.size
    pixels = np.empty((len(specs), 3, size, size), np.float32)
    groups = [list(indices) for _, indices in groupby(range(len(specs)), lambda index: specs[index].image_digest)]
    thread_count = torch.get_num_threads()
    with ThreadPoolExecutor(thread_count) as pool:  # Pillow and NumPy release the GIL.

        def render_group(indices: list[int]) -> None:
            with specs[indices[0]].image.open_decoded() as image:
                # Render the views of a large image sequentially to bound memory, because each random view copies its
                # crop.
                is_parallel = len(groups) == 1 and image.width * image.height * thread_count <= MAX_CONCURRENT_PIXELS
                map_views = pool.map if is_parallel else map
                list(map_views(lambda index: _render_view(image, specs[index], pixels[index]), indices))

        if len(groups) == 1:
            render_group(groups[0])
        else:
            list(pool.map(render_group, groups))
    return torch.from_numpy(pixels)


def decode_views(specs: Sequence[ViewSpec]) -> list[Image.Image]:
    """Return each view as an RGB image: a centre view as the whole original image, a random view as it is rendered."""

    def decode_view(spec: ViewSpec) -> Image.Image:
        if spec.augmentation is None:
            return spec.image.decode()
        pixels = np.empty((3, spec.preprocess.size, spec.preprocess.size), np.float32)
        with spec.image.open_decoded() as image:
            _render_random_view(image, spec.augmentation, pixels)
        return Image.fromarray(pixels.round().astype(np.uint8).transpose(1, 2, 0))

    return list(map(decode_view, specs))


def _render_view(image: Image.Image, spec: ViewSpec, out: Pixels) -> None:
    if spec.augmentation is None:
        out[:] = convert_to_planes(resize_centre_view(image, spec.preprocess))
    else:
        _render_random_view(image, spec.augmentation, out)
    out /= 255
    out -= np.array(spec.preprocess.mean, np.float32)[:, None, None]
    out /= np.array(spec.preprocess.std, np.float32)[:, None, None]


def resize_centre_view(image: Image.Image, preprocess: PreprocessConfig) -> Image.Image:
    """Return view 0 of `image`: a square of `preprocess.size` pixels, as the backbone's own library computes it."""
    size, resampling = preprocess.size, Image.Resampling[preprocess.interpolation.upper()]
    if preprocess.resize_mode == "longest":
        width, height = (max(1, round(side / (max(image.size) / size))) for side in image.size)
        padded_image = Image.new("RGB", (size, size), (preprocess.fill_value,) * 3)
        padded_image.paste(image.resize((width, height), resampling), ((size - width) // 2, (size - height) // 2))
        return padded_image
    (width, height), (left, top) = locate_centre_crop(image.size, preprocess)
    short_side = min(image.size)
    if preprocess.resize_mode == "squash" or max(image.size) <= MAX_FULL_RESIZE_ASPECT_RATIO * short_side:
        return image.resize((width, height), resampling).crop((left, top, left + size, top + size))
    box = np.array([[left, top], [left + size, top + size]]) * image.size / (width, height)
    # Pillow converts `box` to fp32. Crop first, with a margin for the bicubic kernel, to limit rounding error.
    margin = 2 * short_side / size + 3
    bounds = (box + np.array([[-margin], [margin]])).clip(0, image.size).astype(int)
    region = _crop_image(image, tuple(bounds.flatten().tolist()))
    return region.resize((size, size), resampling, tuple((box - bounds[0]).flatten().tolist()))


def locate_centre_crop(image_size: tuple[int, int], preprocess: PreprocessConfig) -> tuple[list[int], list[int]]:
    """Return the (width, height) to which an image is resized, and the (left, top) of view 0 in the resized image."""
    resize_size, is_squashed = preprocess.resize_size or preprocess.size, preprocess.resize_mode == "squash"
    sides = [resize_size if is_squashed else resize_size * side // min(image_size) for side in image_size]
    offsets = [(side - preprocess.size) / 2 for side in sides]
    return sides, [math.floor(offset) if preprocess.floors_crop_offset else round(offset) for offset in offsets]


def resize_random_crop(image: Image.Image, size: int, bicubic: bool, rng: np.random.Generator) -> Image.Image:
    box, is_flipped = sample_crop(image.size, rng)
    resampling = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    crop = _crop_image(image, box).resize((size, size), resampling)
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_flipped else crop


def _render_random_view(image: Image.Image, augmentation: Augmentation, out: Pixels) -> None:
    """Fill `out` with a random view of `image`, as values from 0 to 255."""
    rng = np.random.default_rng(augmentation.seed)
    crop = resize_random_crop(image, out.shape[-1], augmentation.bicubic, rng)
    if augmentation.augmix:
        apply_augmix(convert_to_planes(crop), rng, out)
    else:
        out[:] = convert_to_planes(crop)


def sample_crop(image_size: tuple[int, int], rng: np.random.Generator) -> tuple[tuple[int, int, int, int], bool]:
    """Return a random view's crop box, and whether the view is flipped horizontally."""
    return sample_crop_box(*image_size, rng), rng.random() < 0.5


def sample_crop_box(width: int, height: int, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """Sample (left, top, right, bottom) like torchvision's RandomResizedCrop, using `rng` instead of the global RNG."""
    for _ in range(MAX_CROP_ATTEMPT_COUNT):
        area = width * height * rng.uniform(MIN_CROP_AREA_FRACTION, 1)
        aspect_ratio = MAX_CROP_ASPECT_RATIO ** rng.uniform(-1, 1)
        crop_width, crop_height = round(math.sqrt(area * aspect_ratio)), round(math.sqrt(area / aspect_ratio))
        if 0 < crop_width <= width and 0 < crop_height <= height:
            left, top = int(rng.integers(width - crop_width + 1)), int(rng.integers(height - crop_height + 1))
            break
    else:
        crop_width = min(width, round(height * MAX_CROP_ASPECT_RATIO))
        crop_height = min(height, round(width * MAX_CROP_ASPECT_RATIO))
        left, top = (width - crop_width) // 2, (height - crop_height) // 2
    return left, top, left + crop_width, top + crop_height


def _crop_image(image: Image.Image, box: tuple[int, ...]) -> Image.Image:
    """Crop like `Image.crop`, but without Pillow's global size limit, which is lower than `MAX_IMAGE_PIXELS`."""
    left, top, right, bottom = box
    cropped_image = Image.new(image.mode, (right - left, bottom - top), None)
    cropped_image.paste(image, (-left, -top))
    return cropped_image
