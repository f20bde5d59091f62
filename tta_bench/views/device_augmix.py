"""The operations of `augmix`, batched in torch, with bitwise equal results.

Each takes uint8 planes of shape [images, 3, size, size], and fp64 levels of shape [images, 1, 1, 1].
"""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

MAX_ROTATION_DEGREES = 3


def _apply_autocontrast(planes: Tensor) -> Tensor:
    values, intensities = planes.flatten(2), torch.arange(256, device=planes.device)
    low, high = values.aminmax(dim=2, keepdim=True)
    tables = ((intensities - low) * 255 // (high - low).clamp(min=1)).clamp(0, 255)
    return tables.where(high > low, intensities).byte().gather(2, values.long()).view_as(planes)


def _equalize_planes(planes: Tensor) -> Tensor:
    values, intensities = planes.flatten(2).long(), torch.arange(256, device=planes.device)
    histograms = planes.new_zeros(len(planes), 3, 256, dtype=torch.int32)
    histograms.scatter_add_(2, values, histograms.new_ones(1).expand_as(values))
    steps = (values.shape[2] - histograms.gather(2, planes.flatten(2).amax(2, keepdim=True).long())) // 255
    tables = ((steps // 2 + histograms.cumsum(2) - histograms) // steps.clamp(min=1)).clamp(0, 255)
    return tables.where(steps > 0, intensities).byte().gather(2, values).view_as(planes)


def _interpolate_linearly(start: Tensor, end: Tensor, fractions: Tensor) -> Tensor:
    """Like `torch.lerp` in the dtype of `fractions`, but with Pillow's order of operations."""
    start = start.to(fractions.dtype)
    return (end - start).mul_(fractions).add_(start)


@cache
def _create_rotation_grids(size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return, for each whole angle and pixel, its 4 source indices, its 2 fractions, and whether it has a source."""
    centre, coordinates = size / 2, torch.arange(size, dtype=torch.float64, device=device) + 0.5
    grids = []
    for degrees in range(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES + 1):
        angle = -math.radians(degrees % 360)
        cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
        grids += [
            x_factor * coordinates
            + y_factor * coordinates[:, None]
            + (x_factor * -centre + y_factor * -centre + centre)
            for x_factor, y_factor in [(cos, sin), (-sin, cos)]
        ]
    points = torch.stack(grids).view(-1, 2, size**2)
    has_source = ((points >= 0) & (points < size)).all(1, keepdim=True)
    corners = (points - 0.5).floor()
    (left, top), (right, bottom) = ((corners + step).clamp(0, size - 1).long().unbind(1) for step in (0, 1))
    indices = torch.stack([size * row + column for row in (top, bottom) for column in (left, right)], 1)
    return indices, points - 0.5 - corners, has_source


def _rotate_planes(planes: Tensor, degrees: Tensor) -> Tensor:
    grid_indices, values = degrees.flatten() + MAX_ROTATION_DEGREES, planes.flatten(2)
    grids = _create_rotation_grids(planes.shape[3], planes.device)
    indices, fractions, has_source = (grid[grid_indices] for grid in grids)
    neighbours = [values.gather(2, index.expand_as(values)) for index in indices.split(1, 1)]
    top, bottom = (_interpolate_linearly(neighbours[row], neighbours[row + 1], fractions[:, :1]) for row in (0, 2))
    return _interpolate_linearly(top, bottom, fractions[:, 1:]).byte().mul_(has_source).view_as(planes)


def _gather_columns(planes: Tensor, columns: Tensor) -> Tensor:
    return planes.gather(3, columns.clamp(0, planes.shape[3] - 1).expand_as(planes))


def _shear_planes(planes: Tensor, slopes: Tensor) -> Tensor:
    columns = torch.arange(size := planes.shape[3], device=planes.device)
    centres = columns.double() + 0.5
    shifts = slopes * centres[:, None]
    left_columns, source_centres = columns + shifts.floor().long(), centres + shifts
    left, right = _gather_columns(planes, left_columns), _gather_columns(planes, left_columns + 1)
    sheared_planes = _interpolate_linearly(left, right, (shifts - shifts.floor()).float()).byte()
    return sheared_planes.mul_((source_centres >= 0) & (source_centres < size))


def _translate_planes(planes: Tensor, levels: Tensor) -> Tensor:
    columns = torch.arange(size := planes.shape[3], device=planes.device) + (levels * size / 30).long()
    return _gather_columns(planes, columns).mul_((columns >= 0) & (columns < size))


OPERATIONS: list[Callable[[Tensor, Tensor], Tensor]] = [
    lambda planes, levels: _apply_autocontrast(planes),
    lambda planes, levels: _equalize_planes(planes),
    lambda planes, levels: planes & 0xF0,
    lambda planes, levels: _rotate_planes(planes, (MAX_ROTATION_DEGREES * levels).long()),
    lambda planes, levels: planes.where(planes <= 255 - (25.6 * levels.abs()).byte(), ~planes),
    lambda planes, levels: _shear_planes(planes, 0.03 * levels),
    lambda planes, levels: _shear_planes(planes.mT, 0.03 * levels).mT,
    _translate_planes,
    lambda planes, levels: _translate_planes(planes.mT, levels).mT,
]
