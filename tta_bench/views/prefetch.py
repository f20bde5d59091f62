"""Preparing views in worker processes, in blocks, while the model processes earlier views.

For a CUDA device, the workers pack the views and the device renders them. Otherwise the workers render them.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import batched, compress, count, islice, tee
from operator import not_

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .device_rendering import render_packed_views
from .images import PrefetchedView
from .packing import PackedViews, count_buffer_bytes, pack_views
from .rendering import Views, render_views
from .spec import ViewSpec
from .workers import WriteFunction, copy_bytes, start_workers

MAX_WORKER_COUNT = 16
MAX_BLOCK_IMAGE_COUNT, MAX_BLOCK_VIEW_COUNT = 64, 256
MAX_RETAINED_VIEW_COUNT = 512
"""The limit on rendered views in memory. If a method returns to an evicted block, the block is rendered again."""
DEVICE_RENDERING_TYPES = {"cuda"}

type Output = tuple[PackedViews | torch.Size, Tensor]
"""A block as bytes, with their description: packed views, or the shape of rendered pixels."""


def choose_worker_count(requested_count: int | None, device: torch.device) -> int:
    """Return the number of workers. The default on a CPU is 0, because the model needs the cores.

    Return 0 on systems other than Linux, because workers are not forked there and each would import torch again.
    """
    if sys.platform != "linux" or (requested_count is None and device.type == "cpu"):
        return 0
    core_count = min(len(os.sched_getaffinity(0)) // max(1, torch.cuda.device_count()), MAX_WORKER_COUNT)
    return core_count if requested_count is None else requested_count


def count_blocks(image_count: int, views: Views) -> int:
    return math.ceil(image_count * views.total_count / _get_block_length(views))


def _get_block_length(views: Views) -> int:
    """Return the number of views per block. If possible, a block has whole images, so that each is decoded once."""
    image_count = min(MAX_BLOCK_IMAGE_COUNT, MAX_BLOCK_VIEW_COUNT // views.total_count)
    return image_count * views.total_count or MAX_BLOCK_VIEW_COUNT


@dataclass(eq=False)
class _Block:
    index: int
    specs: list[ViewSpec]


class _BlockLoader:
    """Submits the stream's `blocks` to the workers, in a window that starts at the latest requested block."""

    def __init__(
        self, blocks: Iterator[_Block], submit: Callable[[list[ViewSpec]], Future[Output]] | None, window_length: int
    ) -> None:
        self._blocks, self._submit, self._window_length = blocks, submit, window_length
        self._futures: dict[_Block, Future[Output]] = {}
        self._end_index = 0

    def wait_for_block(self, block: _Block) -> Future[Output] | None:
        """Move the window to `block`. Return its finished future, or None if it was not submitted or was evicted."""
        for earlier_block in [other for other in self._futures if other.index < block.index]:
            self._futures.pop(earlier_block).cancel()
        for later_block in islice(self._blocks, max(0, block.index + self._window_length - self._end_index)):
            self._end_index += 1
            if self._submit and later_block.index >= block.index and later_block.specs:
                self._futures[later_block] = self._submit(later_block.specs)
        if future := self._futures.get(block):
            wait([future])
        return future


def prefetch_views(
    plans: Iterable[list[ViewSpec]],
    views: Views,
    size: int,
    needs_pixels: Callable[[Sequence[str]], list[bool]],
    worker_count: int,
    device: torch.device,
) -> Generator[tuple[list[ViewSpec], dict[str, PrefetchedView]]]:
    """Yield each batch's view specs from `plans`, together with a mapping from cache key to prefetched view.

    A view is prefetched only if `needs_pixels` returns true for its cache key.
    """
    renders_on_device, is_cuda = device.type in DEVICE_RENDERING_TYPES, device.type == "cuda"
    if not worker_count and not renders_on_device:
        yield from ((_verify_files(plan), {}) for plan in plans)
        return
    block_length, block_indices = _get_block_length(views), count()
    buffer_bytes = count_buffer_bytes(block_length, size) if renders_on_device else 3 * 4 * block_length * size**2
    write: WriteFunction[list[ViewSpec], PackedViews | torch.Size] = pack_views if renders_on_device else _write_pixels

    def create_block(specs: Sequence[ViewSpec]) -> _Block:
        is_needed = needs_pixels([spec.cache_key for spec in specs])
        _verify_files(list(compress(specs, map(not_, is_needed))))
        return _Block(next(block_indices), list(compress(specs, is_needed)))

    @lru_cache(MAX_RETAINED_VIEW_COUNT // block_length)
    def render_block(block: _Block) -> Tensor:
        if future := loader.wait_for_block(block):
            header, content = future.result()
        else:
            header, byte_count = write(block.specs, buffer := np.empty(buffer_bytes, np.uint8))
            content = copy_bytes(buffer[:byte_count], is_cuda)
        if isinstance(header, PackedViews):
            return render_packed_views(header, content.to(device, non_blocking=True))
        return content.view(torch.float32).view(header)

    batches, later_batches = tee(
        (plan, list(map(create_block, batched(plan, block_length, strict=False)))) for plan in plans
    )
    with start_workers(write, worker_count, buffer_bytes, is_cuda) if worker_count else nullcontext() as submit:
        later_blocks = (block for _, blocks in later_batches for block in blocks)
        loader = _BlockLoader(later_blocks, submit, 2 * worker_count)
        for plan, blocks in batches:
            start_time = time.perf_counter()
            loader.wait_for_block(blocks[0])
            seconds = (time.perf_counter() - start_time) / max(1, sum(len(block.specs) for block in blocks))
            prefetched_views: dict[str, PrefetchedView] = {}
            for block in blocks:
                get_block = partial(render_block, block)
                for row, spec in enumerate(block.specs):
                    # A duplicate image uses its first block, because a later block would move the window too early.
                    prefetched_views.setdefault(spec.cache_key, PrefetchedView(get_block, row, seconds))
            yield plan, prefetched_views


def _verify_files(specs: list[ViewSpec]) -> list[ViewSpec]:
    """Return `specs`. Raise `UsageError` if a file has changed, which a cached embedding would otherwise hide."""
    for image in dict.fromkeys(spec.image for spec in specs):
        image.read_bytes()
    return specs


def _write_pixels(specs: Sequence[ViewSpec], buffer: NDArray[np.uint8]) -> tuple[torch.Size, int]:
    pixels = render_views(specs)
    buffer[: pixels.nbytes] = pixels.numpy().ravel().view(np.uint8)
    return pixels.shape, pixels.nbytes
