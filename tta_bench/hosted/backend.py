"""The backend of a hosted API. It sends concurrent requests, and stores each response so that none is repeated."""

import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock

from ..errors import UsageError
from ..model.backbones.spec import BackboneSpec
from ..model.backends.embedder import PROBE_TEXT, EmbedderBackend, Embeddings
from ..model.backends.torch_backend import ENGINE_VERSION
from ..model.cache import CacheEntry, EmbeddingCache, get_cache_path
from ..model.devices import DeviceConfig
from ..model.queries import Traffic
from ..views.images import Images

if TYPE_CHECKING:
    from .backbone import HostedEmbedder

PROBE_KEY = f"text/{PROBE_TEXT}"
# Two embeddings of PROBE_TEXT with a lower cosine similarity than this are attributed to different models.
MIN_PROBE_SIMILARITY = 0.99


class HostedBackend(EmbedderBackend):
    is_remote = True
    stores_embeddings = True
    """The backend has its own permanent cache, so `CachedBackend` adds none."""
    _model: HostedEmbedder

    def __init__(self, model: HostedEmbedder, spec: BackboneSpec, device_config: DeviceConfig) -> None:
        self._store_digest, self._store_lock = spec.weights, threading.Lock()
        self._is_model_verified = False
        self.reused_seconds = 0.0
        """The total original request time of the embeddings that were read from the store."""
        super().__init__(model, spec, device_config)

    def count_traffic(self, traffic: Traffic) -> None:
        self._model.connection.traffic = traffic

    def describe_hardware(self) -> dict[str, str | int]:
        return {"device": "hosted API", "client": self.device_config.describe_device()}

    def _embed_views(self, images: Images) -> Embeddings:
        if images.keys:
            # Only the key of a random view contains a slash. Its pixels also depend on the renderer and the resolution.
            keys = [f"{key}/{ENGINE_VERSION}/{self.info.resolution}" if "/" in key else key for key in images.keys]
        else:
            views = (images.render([index]).cpu().float() for index in range(images.count))
            keys = [f"{list(view.shape)}/{hashlib.sha256(view.numpy().tobytes()).hexdigest()}" for view in views]
        batch_size = self._model.config.batch_size
        return self._get_embeddings(keys, batch_size, lambda indices: self._embed_image_batch(images, indices))

    def _embed_strings(self, strings: Sequence[str]) -> Embeddings:
        return self._get_embeddings(
            [f"text/{text}" for text in strings],
            self._model.config.text_batch_size,
            lambda indices: self._embed_text_batch([strings[index] for index in indices]),
        )

    def _get_embeddings(
        self, keys: Sequence[str], batch_size: int, embed_batch: Callable[[Sequence[int]], Embeddings]
    ) -> Embeddings:
        """Return one embedding per key. `embed_batch` receives the indices of distinct keys that are not stored."""
        entries = self._read_entries(keys)
        self.reused_seconds += sum(entry.seconds for entry in entries.values())
        if missing_keys := [key for key in keys if key not in entries]:
            # Processes that use one model take turns, so that they do not both request the same inputs.
            with FileLock(get_cache_path(is_permanent=True).with_name(f"hosted-{self._store_digest[:16]}.lock")):
                entries |= self._read_entries(missing_keys)
                if indices := list({key: index for index, key in enumerate(keys) if key not in entries}.values()):
                    self._verify_model()
                    entries |= self._request_entries(
                        keys, list(batched(indices, batch_size, strict=False)), embed_batch
                    )
        embeddings = np.stack([np.frombuffer(entries[key].vector, np.float32) for key in keys])
        self._dimension = embeddings.shape[1]
        return embeddings

    def _request_entries(
        self, keys: Sequence[str], batches: list[tuple[int, ...]], embed_batch: Callable[[Sequence[int]], Embeddings]
    ) -> dict[str, CacheEntry]:
        """Request and store `batches`. After a failure or an interrupt, only the requests in flight are completed."""
        cancellation = self._model.connection.cancellation
        thread_count = min(self._model.config.concurrency, len(batches))

        def request_batch(indices: Sequence[int]) -> dict[str, CacheEntry]:
            if cancellation.is_set():
                return {}
            try:
                start_time = time.perf_counter()
                embeddings = embed_batch(indices)
                seconds = (time.perf_counter() - start_time) / thread_count / len(indices)
                rows = zip(indices, embeddings, strict=True)
                entries = {keys[index]: CacheEntry(embedding.tobytes(), seconds) for index, embedding in rows}
                with self._store_lock, self._open_store() as store:
                    store.put(entries)
                return entries
            except CancelledError:  # The request that caused the cancellation raises its own error.
                return {}
            except Exception:
                cancellation.set()
                raise

        cancellation.clear()
        with ThreadPoolExecutor(thread_count) as pool:
            try:
                return {key: entry for entries in pool.map(request_batch, batches) for key, entry in entries.items()}
            finally:
                cancellation.set()

    def _verify_model(self) -> None:
        """Raise `UsageError` if the service's model is not the one that computed the stored embeddings."""
        if not self._is_model_verified and (entry := self._read_entries([PROBE_KEY]).get(PROBE_KEY)):
            self._model.connection.cancellation.clear()
            (embedding,) = self._embed_text_batch([PROBE_TEXT])
            if embedding @ np.frombuffer(entry.vector, np.float32) < MIN_PROBE_SIMILARITY:
                raise UsageError(
                    f"The weights behind {self._name} differ from those that computed its stored embeddings. "
                    "Restore them, or give the new weights their own identity with the option revision=LABEL."
                )
        self._is_model_verified = True

    def _read_entries(self, keys: Sequence[str]) -> dict[str, CacheEntry]:
        with self._open_store() as store:
            return {key: entry for key, entry in zip(keys, store.get(keys), strict=True) if entry}

    def _open_store(self) -> closing[EmbeddingCache]:
        """Open the permanent cache. Closing it commits its new entries."""
        return closing(EmbeddingCache(self._store_digest, "", self._name, is_permanent=True))
