"""A backend wrapper that serves unprompted image embeddings from the disk cache, and text embeddings from memory."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import PIL
import torch
from torch import Tensor

from ...hashing import compute_digest
from ...prompts.class_texts import ClassTexts
from ...prompts.text_sources import TextSource
from ...views.images import Images
from ..cache import CacheEntry, EmbeddingCache
from .base import Backend, is_differentiable

# Cache misses are computed and stored in batches of this size, because one `Images` can hold a whole dataset.
MISS_BATCH_SIZE = 64

# The embeddings of each class list and their computation time, by the digest of a local backend's numerics. The runs of
# one command share a `TextSource` if they have the same prompts and classes.
_text_embeddings: WeakKeyDictionary[TextSource, dict[str, tuple[Tensor, float]]] = WeakKeyDictionary()


class CachedBackend:
    """Wraps `backend` for one run, and delegates every attribute that it does not define."""

    def __init__(self, backend: Backend, cache: EmbeddingCache | None = None) -> None:
        self._backend: Any = backend
        self._cache, self._numerics = cache, backend.describe_numerics()
        self._numerics_digest = compute_digest(self._numerics)
        self._embeddings: WeakKeyDictionary[Images, Tensor] = WeakKeyDictionary()
        self._read_only_images: WeakSet[Images] = WeakSet()
        self._queried_sources: WeakSet[TextSource] = WeakSet()
        self._has_uncacheable_queries = False
        self._reused_seconds = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    @property
    def reused_seconds(self) -> float:
        """The total original computation time of the embeddings that were read from this or the backend's cache."""
        return self._reused_seconds + getattr(self._backend, "reused_seconds", 0)

    def needs_pixels(self, keys: Sequence[str]) -> list[bool]:
        """Return whether each view in `keys` must be prefetched. A cached view normally needs no pixels.

        Queries with vision prompts or remote logits need pixels even for cached views. Methods do not declare these
        queries in advance, so the first such query enables prefetching of all views for the rest of the run.
        """
        if getattr(self._backend, "decodes_images", False):
            return [False] * len(keys)
        if self._cache is None or self._has_uncacheable_queries:
            return [True] * len(keys)
        return [entry is None for entry in self._cache.get(keys)]

    def logits(
        self,
        images: Images,
        texts: ClassTexts,
        text_prompts: Tensor | None,
        vision_prompts: Tensor | None,
        read_only: bool,
    ) -> Tensor:
        self._record_uncacheable_query(images, read_only)
        logits: Tensor = self._backend.logits(images, texts, text_prompts, vision_prompts, read_only)
        return logits

    def embed_images(self, images: Images, prompts: Tensor | None = None, read_only: bool = False) -> Tensor:
        embeddings: Tensor
        if prompts is not None or read_only:
            self._record_uncacheable_query(images, read_only)
            embeddings = self._backend.embed_images(images, prompts, read_only)
        elif images in self._embeddings:
            embeddings = self._embeddings[images].clone()
        elif images.keys and images not in self._read_only_images and (cache := self._get_valid_cache()):
            self._embeddings[images] = self._embed_with_cache(images, images.keys, cache)
            embeddings = self._embeddings[images].clone()
        else:
            embeddings = self._backend.embed_images(images)
        return embeddings

    def embed_texts(self, texts: ClassTexts, prompts: Tensor | None = None) -> Tensor:
        if prompts is not None:
            return self._backend.embed_texts(texts, prompts)
        if texts.learned is not None or not (self._cache and is_differentiable(self._backend)):
            return self._backend.embed_texts(texts)
        entries, key = _text_embeddings.setdefault(texts.source, {}), self._numerics_digest
        if key not in entries:
            start_time = time.perf_counter()
            embeddings = self._backend.embed_texts(texts)
            embeddings.sum().item()  # Wait for the device, to measure the time.
            entries[key] = embeddings, time.perf_counter() - start_time
        elif texts.source not in self._queried_sources:
            self._reused_seconds += entries[key][1]
        self._queried_sources.add(texts.source)
        return entries[key][0].to(self._backend.device_config.device, copy=True)

    def _record_uncacheable_query(self, images: Images, read_only: bool) -> None:
        self._has_uncacheable_queries = True
        # Bypass the disk cache for `images`. The backend has memoized their embeddings, so a cache hit would count the
        # computation time twice.
        if read_only:
            self._read_only_images.add(images)

    def _get_valid_cache(self) -> EmbeddingCache | None:
        """Return the cache, or None if the backend's `describe_numerics()` has changed since the run started.

        The value changes when a server restarts on different hardware, for example.
        """
        if self._cache and self._backend.describe_numerics() != self._numerics:
            self._cache = None
        return self._cache

    def _embed_with_cache(self, images: Images, keys: Sequence[str], cache: EmbeddingCache) -> Tensor:
        embeddings = np.empty((images.count, self._backend.info.embedding_dim), np.float32)
        missing_indices = []
        for index, entry in enumerate(cache.get(keys)):
            if entry:
                embeddings[index] = np.frombuffer(entry.vector, np.float32)
                self._reused_seconds += entry.seconds
            else:
                missing_indices.append(index)
        for indices in batched(missing_indices, MISS_BATCH_SIZE, strict=False):
            start_time = time.perf_counter()
            batch = images if len(indices) == images.count else _select_images(images, keys, indices)
            embeddings[list(indices)] = self._backend.embed_images(batch)[0].cpu().numpy()
            prefetch_seconds = sum(view.seconds for index in indices if (view := images.prefetched.get(keys[index])))
            seconds = (time.perf_counter() - start_time + prefetch_seconds) / len(indices)
            if self._get_valid_cache():
                cache.put({keys[index]: CacheEntry(embeddings[index].tobytes(), seconds) for index in indices})
        return torch.from_numpy(embeddings)[None].to(self._backend.device_config.device)


@contextmanager
def open_cached_backend(
    backend: Backend, stream_digest: str, stream_name: str, enabled: bool = True
) -> Iterator[CachedBackend]:
    """Yield a CachedBackend that wraps `backend` and stores embeddings under the sample stream `stream_digest`.

    Two backends share cache entries only if their `describe_numerics()` values are equal.
    """
    if not enabled or getattr(backend, "stores_embeddings", False):
        yield CachedBackend(backend)
        return
    encoder_digest = compute_digest(*backend.describe_numerics(), PIL.__version__, np.__version__)
    with closing(EmbeddingCache(encoder_digest, stream_digest, stream_name)) as cache:
        yield CachedBackend(backend, cache)


def _select_images(images: Images, keys: Sequence[str], indices: Sequence[int]) -> Images:
    def restrict[Output](function: Callable[[Sequence[int]], Output]) -> Callable[[Sequence[int]], Output]:
        return lambda selected_indices: function([indices[index] for index in selected_indices])

    selected_keys, decode = [keys[index] for index in indices], images.decode and restrict(images.decode)
    return Images((len(indices),), restrict(images.render), selected_keys, images.prefetched, decode)
