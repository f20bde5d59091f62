"""Rendering packed views with batched torch operations, which never synchronize a CUDA device.

The pixels are bitwise equal to those of `render_views`. Every sum is exact, and every operation that rounds is a kernel
of its own in the CPU renderer's order, so neither the batch nor fused multiply-adds can change a result.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from .augmix import CHAIN_COUNT
from .device_augmix import OPERATIONS
from .packing import FILTER_RADII, AugMixBatch, PackedViews, ResizeBatch

WEIGHT_SCALE = 2**22
"""Pillow rounds resampling weights to multiples of 1 / WEIGHT_SCALE. Their products with bytes sum exactly in fp64."""


def render_packed_views(views: PackedViews, buffer: Tensor) -> Tensor:
    """Return normalized fp32 pixels of shape [views, 3, size, size], on the device of `buffer`."""
    preprocess = views.preprocess
    view_count = sum(len(batch.view_indices) for batch in views.resize_batches)
    planes = buffer.new_empty(view_count, 3, preprocess.size, preprocess.size)
    for batch in views.resize_batches:
        planes.index_copy_(
            0, _copy_to_device(batch.view_indices, buffer), _resize_sources(batch, buffer, preprocess.size)
        )
    pixels = _apply_augmix(planes, views.augmix) if views.augmix else planes.float()
    # The divisor 255 is a tensor, because CUDA replaces division by a scalar with multiplication by its reciprocal.
    constants = np.array([(255, 255, 255), preprocess.mean, preprocess.std], np.float32)
    max_intensity, mean, std = _copy_to_device(constants, buffer)[..., None, None]
    return pixels.div_(max_intensity).sub_(mean).div_(std)


def _copy_to_device(array: NDArray[Any], target: Tensor) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(target.device, non_blocking=True) if target.is_cuda else tensor


def _resize_sources(batch: ResizeBatch, buffer: Tensor, size: int) -> Tensor:
    """Return uint8 views of shape [views, 3, size, size]."""
    _, width, height = batch.sources.max(0).tolist()
    offsets, widths, heights = _copy_to_device(batch.sources, buffer).T[..., None]
    # Pad the sources to one shape. The padding has arbitrary values, and its weights are 0.
    row_offsets = offsets + 3 * widths * torch.arange(height, device=buffer.device).minimum(heights - 1)
    sources = buffer.unfold(0, 3 * width, 1)[row_offsets].reshape(-1, height, width, 3)
    indices, weights = _compute_taps(batch.axes, buffer, size)
    source_indices = _copy_to_device(batch.source_indices, buffer)
    sources = sources.transpose(2, 3) if batch.is_vertical_first else sources.permute(0, 2, 3, 1)
    views = _resample_rows(sources, source_indices, indices[:, 0], weights[:, 0])
    view_indices = torch.arange(len(views), device=buffer.device)
    views = _resample_rows(views.transpose(1, 3), view_indices, indices[:, 1], weights[:, 1])
    return views.permute(0, 2, 3, 1) if batch.is_vertical_first else views.transpose(1, 2)


def _compute_taps(axes: NDArray[np.float64], buffer: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the source indices and Pillow's weights for each view pixel, both of shape [views, 2, size, taps]."""
    _, lengths, resized_lengths, radii, _, _ = axes.T
    tap_count = int(2 * (radii * (lengths / resized_lengths).clip(1)).max()) + 1
    device_axes = _copy_to_device(axes, buffer)[..., None, None]
    start, length, resized_length, radius, first_index, direction = device_axes.unbind(2)
    scale = length / resized_length
    positions, taps = (torch.arange(count, dtype=torch.float64, device=buffer.device) for count in (size, tap_count))
    filter_scale = scale.clamp(min=1)
    centres, support = (first_index + direction * positions[:, None] + 0.5) * scale, radius * filter_scale
    indices = (centres - support + 0.5).floor().clamp(min=0) + taps
    end = (centres + support + 0.5).floor().minimum(length)
    distances = ((indices - centres + 0.5) * filter_scale.reciprocal()).abs()
    cubic_weights = torch.where(
        distances < 1,
        (1.5 * distances - 2.5) * distances * distances + 1,
        (((distances - 5) * distances + 8) * distances - 4) * -0.5,
    )
    weights = torch.where(radius == FILTER_RADII["bicubic"], cubic_weights, 1 - distances)
    weights *= (distances < radius) & (indices < end)
    weights = weights / sum(weights.split(1, -1))  # `Tensor.sum` would add in an order that depends on `tap_count`.
    weights = (weights * WEIGHT_SCALE + 0.5 * weights.sign()).trunc() / WEIGHT_SCALE
    return (start + indices.minimum(length - 1)).long(), weights


def _resample_rows(images: Tensor, image_indices: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Return, for each view, weighted sums of the rows of `images[image_indices[view]]`, rounded to uint8.

    `images` has shape [images, rows, 3, columns], and the result has shape [views, size, 3, columns].
    """
    table = images.to(torch.float64, memory_format=torch.contiguous_format).view(-1, 3 * images.shape[3])
    indices = indices + images.shape[1] * image_indices[:, None, None]
    sums = F.embedding_bag(indices.flatten(0, 1), table, mode="sum", per_sample_weights=weights.flatten(0, 1))
    return sums.add_(0.5).clamp_(0, 255).byte().view(*indices.shape[:2], 3, -1)


def _apply_augmix(planes: Tensor, batch: AugMixBatch) -> Tensor:
    chains = planes[:, None].repeat(1, CHAIN_COUNT, 1, 1, 1)
    # Select and replace whole images as 8-byte words where possible, because indexing costs time per element.
    word_dtype = torch.int64 if planes[0].numel() % 8 == 0 else torch.uint8
    words = chains.view(CHAIN_COUNT * len(planes), -1).view(word_dtype)
    operation_indices, lengths = zip(*batch.groups, strict=True)
    index_groups, level_groups = (
        _copy_to_device(array, planes).split(lengths) for array in (batch.chain_indices, batch.levels)
    )
    for operation_index, indices, levels in zip(operation_indices, index_groups, level_groups, strict=True):
        selected_planes = words[indices].view(torch.uint8).view(-1, *planes.shape[1:])
        augmented_planes = OPERATIONS[operation_index](selected_planes, levels.view(-1, 1, 1, 1))
        words.index_copy_(0, indices, augmented_planes.contiguous().flatten(1).view(word_dtype))
    original_weights, *chain_weights = _copy_to_device(batch.weights, planes).T[..., None, None, None]
    pixels = planes * original_weights
    for chain, weights in zip(chains.unbind(1), chain_weights, strict=True):
        pixels += chain * weights
    return pixels
