"""Cancelling requests that no client is waiting for, so that they do not delay other clients' requests."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..protocol import RequestError

ABANDONED_REQUEST_TIMEOUT_SECONDS = 120
ABANDONED_STATUS = 410


class CancellationToken:
    def __init__(self) -> None:
        self.is_cancelled = False
        self._waiter_count, self._last_wait_time = 0, time.monotonic()

    @contextmanager
    def register_waiter(self) -> Iterator[None]:
        self._waiter_count += 1
        try:
            yield
        finally:
            self._last_wait_time = time.monotonic()
            self._waiter_count -= 1

    def raise_if_cancelled(self) -> None:
        """Raise RequestError if the request is cancelled, or has had no waiter for longer than the timeout."""
        if self.is_cancelled or (
            not self._waiter_count and time.monotonic() > self._last_wait_time + ABANDONED_REQUEST_TIMEOUT_SECONDS
        ):
            raise RequestError(ABANDONED_STATUS, "The request was abandoned. Send it again.", ("request",))


current_cancellation_token: ContextVar[CancellationToken] = ContextVar("current_cancellation_token")
"""The CancellationToken of the current thread's request."""
