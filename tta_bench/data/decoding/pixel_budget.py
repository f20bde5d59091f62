"""A limit on the number of decoded pixels in memory, shared by all threads of a process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..heap import trim_heap

MAX_CONCURRENT_PIXELS = 100_000_000
MIN_TRIMMED_PIXELS = 20_000_000
"""The heap is trimmed after an image of at least this many pixels, because glibc retains freed memory per thread."""


class PixelBudget:
    """A weighted semaphore. A reservation of more than `capacity` pixels blocks until no other reservation is held."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._reserved_count = 0
        self._condition = threading.Condition()

    @contextmanager
    def reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(
                lambda: not self._reserved_count or self._reserved_count + pixel_count <= self._capacity
            )
            self._reserved_count += pixel_count
        try:
            yield
        finally:
            if pixel_count >= MIN_TRIMMED_PIXELS:
                trim_heap()
            with self._condition:
                self._reserved_count -= pixel_count
                self._condition.notify_all()


DECODING_BUDGET = PixelBudget(MAX_CONCURRENT_PIXELS)
