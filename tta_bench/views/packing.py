"""The CPU's share of rendering on a device: decoding the images, and drawing the views' random parameters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .augmix import CHAIN_COUNT, sample_augmix
from .rendering import (
    MAX_FULL_RESIZE_ASPECT_RATIO,
    locate_centre_crop,
    resize_centre_view,
    resize_random_crop,
    sample_crop,
)
from .spec import PreprocessConfig, ViewSpec

MAX_SOURCE_SIDE = 2048
"""Pillow resizes the views of a larger image, so that the transfer and the device's memory use are bounded."""
MAX_RESIZE_ELEMENT_COUNT = 80_000_000
"""The limit on the fp64 elements that one batched resize holds."""
FILTER_RADII = {"bilinear": 1, "bicubic": 2}
# The device reads every row at the width of the widest source, so the last row needs padding.
PADDING_BYTES = 3 * MAX_SOURCE_SIDE


class Source(NamedTuple):
    """An image in the buffer, as rows of interleaved RGB bytes."""

    offset: int
    width: int
    height: int


class Axis(NamedTuple):
    """The resampling of a view along one axis. The source pixels from `start` to `start + length` are resized."""

    start: int
    length: int
    resized_length: int
    filter_radius: int
    first_index: int = 0
    """The index of the view's first pixel among the resized pixels."""
    direction: int = 1
    """-1 for a flipped view."""


class _Resize(NamedTuple):
    is_vertical_first: bool
    source: Source
    view_index: int
    axes: list[Axis]


class ResizeBatch(NamedTuple):
    is_vertical_first: bool
    view_indices: NDArray[np.int64]
    sources: NDArray[np.int64]
    """One `Source` per row."""
    source_indices: NDArray[np.int64]
    """The row of `sources` for each view."""
    axes: NDArray[np.float64]
    """Each view's `Axis` for the first and the second pass, of shape [views, 2, fields]."""


class AugMixBatch(NamedTuple):
    """The AugMix operations of all views, sorted by their position in the chain and then by operation."""

    weights: NDArray[np.float32]
    """The mixing weights, of shape [views, 1 + CHAIN_COUNT]."""
    chain_indices: NDArray[np.int64]
    """For each operation, `CHAIN_COUNT * view + chain`."""
    levels: NDArray[np.float64]
    groups: list[tuple[int, int]]
    """For each group of equal operations, the index in `OPERATIONS` and the group's length."""


class PackedViews(NamedTuple):
    """Everything except the source pixels that `render_packed_views` needs."""

    preprocess: PreprocessConfig
    resize_batches: list[ResizeBatch]
    augmix: AugMixBatch | None


def count_buffer_bytes(view_count: int, size: int) -> int:
    """Return a buffer size that holds `view_count` resized views and the largest source."""
    return 3 * (view_count * size**2 + MAX_SOURCE_SIDE**2) + PADDING_BYTES


def pack_views(specs: Sequence[ViewSpec], buffer: NDArray[np.uint8]) -> tuple[PackedViews, int]:
    """Write the source pixels of `specs` to `buffer`. Return the views' parameters, and the number of bytes used.

    An image is written once for its consecutive views. If it is too large for the device or for the rest of `buffer`,
    or if the device lacks a view's filter, Pillow resizes the view and the result is the source. The pixels are equal.
    """
    preprocess, used_bytes = specs[0].preprocess, 0
    size = preprocess.size
    identity_axes = [Axis(0, size, size, FILTER_RADII["bilinear"])] * 2
    resizes: list[tuple[Source, list[Axis]]] = []
    augmix_rngs = {}

    def write_source(image: Image.Image) -> Source:
        nonlocal used_bytes
        offset, used_bytes = used_bytes, used_bytes + 3 * image.width * image.height
        buffer[offset:used_bytes] = np.frombuffer(image.tobytes(), np.uint8)
        return Source(offset, *image.size)

    for _, group in groupby(specs, lambda spec: spec.image_digest):
        image_specs = list(group)
        with image_specs[0].image.open_decoded() as image:
            is_centre_supported = _supports_centre_view(image.size, preprocess)
            reserved_view_count = len(specs) - len(resizes) - (len(image_specs) if is_centre_supported else 0)
            required_bytes = 3 * (image.width * image.height + reserved_view_count * size**2) + PADDING_BYTES
            is_source_used = is_centre_supported or any(spec.augmentation for spec in image_specs)
            fits = max(image.size) <= MAX_SOURCE_SIDE and used_bytes + required_bytes <= len(buffer)
            source = write_source(image) if is_source_used and fits else None
            for spec in image_specs:
                if (augmentation := spec.augmentation) is None:
                    if source and is_centre_supported:
                        resizes.append((source, _get_centre_axes(image.size, preprocess)))
                    else:
                        resizes.append((write_source(resize_centre_view(image, preprocess)), identity_axes))
                    continue
                rng = np.random.default_rng(augmentation.seed)
                if augmentation.augmix:
                    augmix_rngs[len(resizes)] = rng
                if source:
                    resizes.append((source, _sample_crop_axes(image.size, size, augmentation.bicubic, rng)))
                else:
                    crop = resize_random_crop(image, size, augmentation.bicubic, rng)
                    resizes.append((write_source(crop), identity_axes))
    augmix = _sample_augmix_batch(augmix_rngs, len(specs)) if augmix_rngs else None
    return PackedViews(preprocess, list(_batch_resizes(resizes, size)), augmix), used_bytes + PADDING_BYTES


def _supports_centre_view(image_size: tuple[int, int], preprocess: PreprocessConfig) -> bool:
    return (
        preprocess.interpolation in FILTER_RADII
        and preprocess.resize_mode != "longest"
        and (preprocess.resize_size or preprocess.size) >= preprocess.size
        and max(image_size) <= MAX_FULL_RESIZE_ASPECT_RATIO * min(image_size)
    )


def _get_centre_axes(image_size: tuple[int, int], preprocess: PreprocessConfig) -> list[Axis]:
    return [
        Axis(0, side, resized_side, FILTER_RADII[preprocess.interpolation], offset)
        for side, resized_side, offset in zip(image_size, *locate_centre_crop(image_size, preprocess), strict=True)
    ]


def _sample_crop_axes(image_size: tuple[int, int], size: int, bicubic: bool, rng: np.random.Generator) -> list[Axis]:
    (left, top, right, bottom), is_flipped = sample_crop(image_size, rng)
    width, height, radius = right - left, bottom - top, FILTER_RADII["bicubic" if bicubic else "bilinear"]
    first_index, direction = (size - 1, -1) if is_flipped else (0, 1)
    return [Axis(left, width, size, radius, first_index, direction), Axis(top, height, size, radius)]


def _batch_resizes(sources_and_axes: list[tuple[Source, list[Axis]]], size: int) -> Iterator[ResizeBatch]:
    """Group the views by the order of their passes, in batches of at most `MAX_RESIZE_ELEMENT_COUNT` elements."""
    resizes = []
    for view_index, (source, (horizontal, vertical)) in enumerate(sources_and_axes):
        # Pillow rounds after each pass, and starts with the vertical one if that removes over twice as many pixels.
        removed_width, removed_height = (axis.length - axis.resized_length for axis in (horizontal, vertical))
        is_vertical_first = removed_height > max(0, 2 * removed_width)
        axes = [vertical, horizontal] if is_vertical_first else [horizontal, vertical]
        resizes.append(_Resize(is_vertical_first, source, view_index, axes))
    resizes.sort()
    while resizes:
        indices_by_source: dict[Source, int] = {}
        source_indices: list[int] = []
        side = size  # An upper bound on the padded width and height.
        for is_vertical_first, source, _, _ in resizes:
            side = max(side, source.width, source.height)
            element_count = 3 * side * ((len(indices_by_source) + 1) * side + (len(source_indices) + 1) * size)
            is_full = bool(source_indices) and element_count > MAX_RESIZE_ELEMENT_COUNT
            if is_full or is_vertical_first != resizes[0].is_vertical_first:
                break
            source_indices.append(indices_by_source.setdefault(source, len(indices_by_source)))
        batch, resizes = resizes[: len(source_indices)], resizes[len(source_indices) :]
        yield ResizeBatch(
            batch[0].is_vertical_first,
            np.array([resize.view_index for resize in batch]),
            np.array(list(indices_by_source)),
            np.array(source_indices),
            np.array([resize.axes for resize in batch], np.float64),
        )


def _sample_augmix_batch(rngs: dict[int, np.random.Generator], view_count: int) -> AugMixBatch:
    """Draw AugMix parameters for the views whose indices are the keys of `rngs`. The other views stay unchanged."""
    weights = np.zeros((view_count, 1 + CHAIN_COUNT), np.float32)
    weights[:, 0] = 1
    groups = defaultdict(list)
    for view_index, rng in rngs.items():
        weights[view_index], chains = sample_augmix(rng)
        for chain_index, chain in enumerate(chains, CHAIN_COUNT * view_index):
            for position, (operation_index, level) in enumerate(chain):
                groups[position, operation_index].append((chain_index, level))
    keys = sorted(groups)
    chain_indices, levels = zip(*(operation for key in keys for operation in groups[key]), strict=True)
    return AugMixBatch(weights, np.array(chain_indices), np.array(levels), [(key[1], len(groups[key])) for key in keys])
