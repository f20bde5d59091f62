"""AugMix (Hendrycks et al., 2020) at severity 1, as TPT applies it, with an explicit random generator.

The operations are faster reimplementations of Pillow's operations. Their output is identical, except that shearing
differs by one intensity level in a few pixels.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image

CHAIN_COUNT = 3
INTENSITIES = np.arange(256)

Planes = NDArray[np.uint8]
"""An image of shape [3, height, width]."""


def convert_to_planes(image: Image.Image) -> Planes:
    rows = np.frombuffer(image.tobytes("raw", "RGB;L"), np.uint8).reshape(image.height, 3, image.width)
    return rows.transpose(1, 0, 2)


def _convert_to_image(planes: Planes) -> Image.Image:
    _, height, width = planes.shape
    return Image.frombytes("RGB", (width, height), planes.transpose(1, 0, 2).tobytes(), "raw", "RGB;L")


def _apply_lookup_table(planes: Planes, compute_table: Callable[[Planes], NDArray[np.generic] | None]) -> Planes:
    augmented_planes = planes.copy(order="C")
    for plane in augmented_planes:
        if (table := compute_table(plane)) is not None:
            plane[:] = np.frombuffer(plane.tobytes().translate(table.astype(np.uint8)), np.uint8).reshape(plane.shape)
    return augmented_planes


def _compute_autocontrast_table(plane: Planes) -> NDArray[np.generic] | None:
    low, high = int(plane.min()), int(plane.max())
    return None if high - low in (0, 255) else ((INTENSITIES - low) * 255 // (high - low)).clip(0, 255)


def _compute_equalization_table(plane: Planes) -> NDArray[np.generic] | None:
    histogram = np.array(Image.fromarray(plane).histogram())
    step = (plane.size - histogram[plane.max()]) // 255
    return ((step // 2 + histogram.cumsum() - histogram) // step).clip(0, 255) if step else None


def _solarize_planes(planes: Planes, threshold: int) -> Planes:
    inversion_mask = (planes >= threshold) * np.uint8(255)
    return planes ^ inversion_mask


def _rotate_planes(planes: Planes, degrees: int) -> Planes:
    return (
        convert_to_planes(_convert_to_image(planes).rotate(degrees, Image.Resampling.BILINEAR)) if degrees else planes
    )


def _shear_planes(planes: Planes, slope: float) -> Planes:
    """Shear horizontally with bilinear interpolation. Rows whose shifts have the same integer part are batched."""
    width = planes.shape[2]
    shifts = slope * (np.arange(planes.shape[1]) + 0.5)
    integer_shifts, margin = np.floor(shifts).astype(int), int(np.abs(shifts).max()) + 2
    padded_planes = np.pad(np.ascontiguousarray(planes), [(0, 0), (0, 0), (margin, margin)], "edge")
    sheared_planes, fractions = np.empty(planes.shape, np.uint8), (shifts - integer_shifts).astype(np.float32)[:, None]
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(integer_shifts)) + 1), len(integer_shifts)]):
        first_column = margin + integer_shifts[start]
        rows = padded_planes[:, start:end, first_column : first_column + width + 1].astype(np.float32)
        sheared_planes[:, start:end] = rows[..., :-1] + np.diff(rows) * fractions[start:end]
    edge_columns = np.r_[:margin, width - margin : width]
    source_columns = edge_columns + 0.5 + shifts[:, None]
    sheared_planes[..., edge_columns] *= (source_columns >= 0) & (source_columns < width)
    return sheared_planes


def _translate_planes(planes: Planes, axis: int, level: float) -> Planes:
    shift = int(level * planes.shape[axis] / 30)
    translated_planes = np.roll(planes, -shift, axis)
    translated_planes.swapaxes(0, axis)[slice(-shift, None) if shift > 0 else slice(-shift)] = 0
    return translated_planes


# `level` has a magnitude between 0.1 and 1, and a random sign.
OPERATIONS: list[Callable[[Planes, float], Planes]] = [
    lambda planes, level: _apply_lookup_table(planes, _compute_autocontrast_table),
    lambda planes, level: _apply_lookup_table(planes, _compute_equalization_table),
    lambda planes, level: planes & np.uint8(0xF0),
    lambda planes, level: _rotate_planes(planes, int(3 * level)),
    lambda planes, level: _solarize_planes(planes, 256 - int(25.6 * abs(level))),
    lambda planes, level: _shear_planes(planes, 0.03 * level),
    lambda planes, level: _shear_planes(planes.swapaxes(1, 2), 0.03 * level).swapaxes(1, 2),
    lambda planes, level: _translate_planes(planes, 2, level),
    lambda planes, level: _translate_planes(planes, 1, level),
]


Chain = list[tuple[int, float]]
"""A sequence of operations, each as its index in `OPERATIONS` and its level."""


def sample_augmix(rng: np.random.Generator) -> tuple[list[float], list[Chain]]:
    """Return the mixing weights, of the original and then of each chain, and the chains. The weights sum to 1."""
    original_weight = rng.uniform()
    weights = [original_weight, *((1 - original_weight) * rng.dirichlet(np.ones(CHAIN_COUNT)))]
    chains: list[Chain] = [[] for _ in range(CHAIN_COUNT)]
    for chain in chains:
        for _ in range(rng.integers(1, 4)):
            level = rng.uniform(0.1, 1) * (1 if rng.random() < 0.5 else -1)
            chain.append((int(rng.integers(len(OPERATIONS))), level))
    return weights, chains


def apply_augmix(planes: Planes, rng: np.random.Generator, out: NDArray[np.float32]) -> None:
    """Write an AugMix augmentation of `planes` to `out`, as values from 0 to 255."""
    (original_weight, *weights), chains = sample_augmix(rng)
    np.multiply(planes, np.float32(original_weight), out=out)
    for weight, chain in zip(weights, chains, strict=True):
        augmented_planes = planes
        for operation_index, level in chain:
            augmented_planes = OPERATIONS[operation_index](augmented_planes, level)
        # Accumulate one plane at a time, because a single plane fits in the CPU cache.
        for out_plane, plane in zip(out, augmented_planes, strict=True):
            out_plane += plane * np.float32(weight)
