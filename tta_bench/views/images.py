"""The images of a batch. They are rendered on demand, so a view whose embedding is cached is never rendered."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import torch
from PIL import Image
from torch import Tensor

from ..data.decoding.encoded_image import EncodedImage
from ..hashing import derive_seed
from .rendering import Views, decode_views, render_views
from .spec import Augmentation, PreprocessConfig, ViewSpec


class PrefetchedView(NamedTuple):
    """A view's position in a block of views that are rendered together."""

    get_block: Callable[[], Tensor]
    """Returns the block's normalized fp32 pixels, on the CPU or on the model's CUDA device."""
    row: int
    seconds: float
    """The time that the run waited before this view's batch, divided by the batch's number of prefetched views."""


class Images:
    """Images to pass to the model. `Images.from_pixels` wraps a tensor of your own."""

    def __init__(
        self,
        shape: tuple[int, ...],
        render: Callable[[Sequence[int]], Tensor],
        keys: Sequence[str] | None,
        prefetched: Mapping[str, PrefetchedView],
        decode: Callable[[Sequence[int]], list[Image.Image]] | None = None,
    ) -> None:
        self.shape = shape
        # `render` and `keys` are indexed over the flattened shape. Equal keys imply equal pixels.
        self.render = render
        self.keys = keys
        self.prefetched = prefetched
        # `decode` returns RGB images, for a backend that does its own preprocessing. It is None for wrapped tensors.
        self.decode = decode

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def pixels(self) -> Tensor:
        """A new CPU tensor of shape [*shape, 3, height, width], normalized for the backbone."""
        parts = _iterate_prefetched_parts(self, range(self.count))
        pixels = torch.cat([part.cpu() for part in parts]) if parts else self.render(range(self.count))
        return pixels.unflatten(0, self.shape)

    @classmethod
    def from_pixels(cls, pixels: Tensor) -> Self:
        """Wrap `pixels`, of shape [..., 3, height, width] and normalized. Their embeddings are not cached."""
        if pixels.ndim < 4 or pixels.shape[-3] != 3:
            raise ValueError(f"pixels must have shape [images, 3, height, width], not {list(pixels.shape)}.")
        flat_pixels = pixels.detach().flatten(0, -4).clone()
        return cls(tuple(pixels.shape[:-3]), lambda indices: flat_pixels[list(indices)], None, {})


def get_pixels(images: Images, indices: Sequence[int], resolution: int) -> Tensor:
    """Return the normalized pixels of `images` at `indices`, for a backend.

    The caller converts them to its device and dtype, and must not modify them in place.
    """
    parts = list(_iterate_prefetched_parts(images, indices) or [images.render(indices)])
    pixels = parts[0] if len(parts) == 1 else torch.cat(parts)
    if pixels.shape[2:] != (resolution, resolution):
        raise ValueError(
            f"This backbone takes images of {resolution} x {resolution} pixels, not {list(pixels.shape[2:])}."
        )
    return pixels


def _iterate_prefetched_parts(images: Images, indices: Sequence[int]) -> Iterator[Tensor] | None:
    """Return the pixels at `indices` as slices of their blocks, or None unless all of the views are prefetched."""
    views = [view for index in indices if images.keys and (view := images.prefetched.get(images.keys[index]))]
    if not views or len(views) < len(indices):
        return None
    # Consecutive rows of a block have the same difference between row and position.
    groups = groupby(enumerate(views), lambda item: (item[1].get_block, item[1].row - item[0]))

    def slice_blocks() -> Iterator[Tensor]:
        for (get_block, _), group in groups:
            rows = [view.row for _, view in group]
            yield get_block()[rows[0] : rows[-1] + 1]

    return slice_blocks()


def plan_views(
    encoded_images: Sequence[EncodedImage], views: Views, seed: int, preprocess: PreprocessConfig
) -> list[ViewSpec]:
    """Return `views.total_count` specs per image. A spec depends only on the image, `seed` and the view's index."""
    specs = []
    for image in encoded_images:
        digest = image.digest()
        specs.append(ViewSpec(digest, image, preprocess))
        for index in range(1, views.count):
            augmentation = Augmentation(derive_seed("view", seed, digest, index), views.augmix)
            specs.append(ViewSpec(digest, image, preprocess, augmentation))
        if views.generated:
            variations = views.generated.read_images(digest)
            specs += [ViewSpec(variation.digest(), variation, preprocess) for variation in variations]
    return specs


def create_batch_images(
    specs: list[ViewSpec], views: Views, prefetched: Mapping[str, PrefetchedView]
) -> tuple[Images, Images]:
    """Return view 0 of each image, of shape [images], and all views, of shape [images, views]."""
    image_count = len(specs) // views.total_count
    return (
        _create_images(specs[:: views.total_count], (image_count,), prefetched),
        _create_images(specs, (image_count, views.total_count), prefetched),
    )


def create_training_views(encoded_images: Sequence[EncodedImage], seed: int, preprocess: PreprocessConfig) -> Images:
    """Return one random crop of each image, with bicubic interpolation as in CoOp's training."""
    specs = []
    for image in encoded_images:
        digest = image.digest()
        augmentation = Augmentation(derive_seed("training view", seed, digest), bicubic=True)
        specs.append(ViewSpec(digest, image, preprocess, augmentation))
    return _create_images(specs, (len(specs),), {})


def _create_images(specs: list[ViewSpec], shape: tuple[int, ...], prefetched: Mapping[str, PrefetchedView]) -> Images:
    keys = tuple(spec.cache_key for spec in specs)
    return Images(
        shape,
        lambda indices: render_views([specs[index] for index in indices]),
        keys,
        prefetched,
        lambda indices: decode_views([specs[index] for index in indices]),
    )
