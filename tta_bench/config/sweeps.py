"""Expanding a sweep into points. A point is one combination of the swept values."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from ..errors import UsageError

MAX_SWEEP_POINT_COUNT = 10_000


def count_points(sweep: Mapping[str, Sequence[Any]]) -> int:
    return math.prod(map(len, sweep.values()))


def check_point_count(point_count: int) -> None:
    if point_count > MAX_SWEEP_POINT_COUNT:
        raise UsageError(
            f"The sweep has at least {min(point_count, 10**18):,} combinations, "
            f"and the limit is {MAX_SWEEP_POINT_COUNT:,}. Split the sweep into several commands."
        )


def expand_sweep(sweep: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Return every combination of the values. Options joined as in `text_dim+vision_dim` get the same value."""
    check_point_count(count_points(sweep))
    return [
        {name: value for names, value in zip(sweep, values, strict=True) for name in names.split("+")}
        for values in product(*sweep.values())
    ]
