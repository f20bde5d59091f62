"""The thread that runs the model. Calls are serialized, so a result is bitwise independent of other clients."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from torch import Tensor

from ..protocol import RequestError


class ModelThread:
    """A queue of model calls. The main thread runs them, so that Ctrl-C interrupts a long computation immediately."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[], Tensor], Future[Tensor]]] = queue.SimpleQueue()
        self._pending_futures: set[Future[Tensor]] = set()
        self._lock, self._is_closed = threading.Lock(), False

    def call(self, compute: Callable[[], Tensor]) -> Tensor:
        """Enqueue `compute` from another thread, and block until it returns."""
        future: Future[Tensor] = Future()
        with self._lock:
            if self._is_closed:
                raise _create_shutdown_error()
            self._pending_futures.add(future)
        self._queue.put((compute, future))
        try:
            return future.result()
        finally:
            with self._lock:
                self._pending_futures.remove(future)

    def process_next_request(self, timeout_seconds: float) -> None:
        with suppress(queue.Empty):
            compute, future = self._queue.get(timeout=timeout_seconds)
            try:
                future.set_result(compute())
            except Exception as error:
                future.set_exception(error)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for future in self._pending_futures:
                if not future.done():
                    future.set_exception(_create_shutdown_error())


def _create_shutdown_error() -> RequestError:
    return RequestError(503, "The server is shutting down.")
