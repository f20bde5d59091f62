"""The HTTP connection to a hosted API: authentication, retries and traffic counters."""

import logging
import os
import random
import re
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any
from urllib.parse import urlsplit

import httpx
import tenacity

from ..errors import UsageError
from ..model.backends.base import BackendUnavailableError
from ..model.queries import Traffic
from ..service.address import is_loopback
from ..service.client.connection import CONNECT_TIMEOUT_SECONDS, parse_retry_after

INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.25, 20.0
# The retry period for an address that has not responded yet, because the URL is more probably wrong than restarting.
FIRST_CONTACT_SECONDS = 3
WARNING_INTERVAL_SECONDS = 60
MAX_QUOTED_LENGTH = 300
# A word in a response is redacted if it shares a substring of this length with the key.
KEY_FRAGMENT_LENGTH = 6

log = logging.getLogger(__name__)


class ApiConnection:
    """Sends JSON requests to `url` from any number of threads. While one request backs off, the others also wait."""

    def __init__(self, url: str, key_variable: str, timeout_seconds: float, wait_seconds: float) -> None:
        self.traffic = Traffic()
        self.cancellation = threading.Event()
        """While this is set, `post` raises `CancelledError` instead of sending or retrying a request."""
        self._url, self._key_variable, self._wait_seconds = url, key_variable, wait_seconds
        self._key = os.environ.get(key_variable, "").strip()
        # Validate the key before httpx does, because httpx's error for an invalid header would include the key.
        if not re.fullmatch(r"[!-~]*", self._key):
            raise UsageError(f"{key_variable} must be printable ASCII with no spaces.")
        parts = urlsplit(url)
        if self._key and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
            log.warning("%s and the images are sent to %s unencrypted. Use https or an SSH tunnel.", key_variable, url)
        limits = httpx.Limits(max_connections=None)
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(timeout_seconds, connect=CONNECT_TIMEOUT_SECONDS),
            limits=limits,
            # An explicit transport ignores the proxy variables. A proxy could read the key of an unencrypted request.
            transport=httpx.HTTPTransport(limits=limits) if parts.scheme == "http" else None,
            follow_redirects=False,
        )
        weakref.finalize(self, self._http.close)
        self._lock = threading.Lock()
        self._jitter = random.Random()  # tenacity's jitter would advance the global RNG that methods use.
        self._has_responded = False
        self._success_time = self._resume_time = self._next_warning_time = time.monotonic()

    def post[Output](self, body: object, read_response: Callable[[Any], Output]) -> Output:
        """Send `body`, and return `read_response` of the response's JSON.

        Raise `BackendUnavailableError` after `wait_seconds` without any success, or `UsageError` if a retry is futile.
        """
        request, start_time = self._http.build_request("POST", self._url, json=body), time.monotonic()
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_result(_is_transient_failure),
            before_sleep=lambda state: self._schedule_retry(state, start_time),
        ):
            attempt.retry_state.set_result(response := self._send(request))
        assert isinstance(response, httpx.Response)
        if not response.is_success:
            raise UsageError(f"{self._url} {self._describe_rejection(response)}")
        self._success_time = time.monotonic()
        try:
            return read_response(response.json())
        except UsageError as error:
            problem = self._redact(str(error))
        except ValueError, LookupError, TypeError:
            problem = f"returned a response in an unexpected format: {self._redact(response.text)}"
        raise UsageError(f"{self._url} {problem}")

    def _send(self, request: httpx.Request) -> httpx.Response | str:
        """Wait for the end of any backoff, and return the response, or the error message if the transport failed."""
        while not self.cancellation.is_set() and (delay := self._resume_time - time.monotonic()) > 0:
            if delay > self._wait_seconds:  # An earlier run stopped because of this Retry-After.
                raise BackendUnavailableError(f"{self._url} accepts no requests for {delay:.0f} s. Try again later.")
            self.cancellation.wait(delay)
        if self.cancellation.is_set():
            raise CancelledError
        sent_bytes, received_bytes = len(request.content), 0
        try:
            response = self._http.send(request)
            self._has_responded, received_bytes = True, len(response.content)
            response.stream = httpx.ByteStream(b"")  # Break a reference cycle that would keep the request in memory.
            return response
        except httpx.RequestError as error:
            sent_bytes *= not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            return self._redact(str(error) or type(error).__name__)
        finally:
            with self._lock:
                self.traffic.requests += 1
                self.traffic.bytes_sent += sent_bytes
                self.traffic.bytes_received += received_bytes

    def _schedule_retry(self, state: tenacity.RetryCallState, start_time: float) -> None:
        """Postpone all requests by the backoff delay. Raise `BackendUnavailableError` if it exceeds the deadline."""
        assert state.outcome
        response, now = state.outcome.result(), time.monotonic()
        cause = response if isinstance(response, str) else self._describe_status(response)
        wait_seconds = self._wait_seconds if self._has_responded else min(self._wait_seconds, FIRST_CONTACT_SECONDS)
        remaining_seconds = max(start_time, self._success_time) + wait_seconds - now
        backoff_seconds = tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)(state)
        delay = max(min(backoff_seconds * self._jitter.uniform(1, 1.5), remaining_seconds), parse_retry_after(response))
        with self._lock:
            self.traffic.retries += 1
            self._resume_time = max(self._resume_time, now + delay)
            if remaining_seconds <= 0 or delay > remaining_seconds:
                hint = f"It asks for a delay of {delay:.0f} s." if delay > 0 else "Check url and the service's status."
                self._has_responded = False
                raise BackendUnavailableError(
                    f"{self._url} is unavailable ({cause}). {hint} Run the same command again to resume."
                )
            if now >= self._next_warning_time:
                self._next_warning_time = now + WARNING_INTERVAL_SECONDS
                log.warning("%s is unavailable (%s). Retrying for up to %g s.", self._url, cause, wait_seconds)

    def _describe_rejection(self, response: httpx.Response) -> str:
        if 300 <= response.status_code < 400:
            return "redirects, and redirects are not followed. Set url to the final URL."
        if response.status_code in (401, 498):  # Cohere uses 498 for an invalid key.
            return f"{'rejected the key in' if self._key else 'requires a key. Set'} {self._key_variable}."
        hints = {
            402: "Check the account's balance.",
            403: f"Check {self._key_variable} and the account's balance.",
            404: "Check url and model.",
            413: "Decrease batch_size or max_pixels.",
        }
        return f"returned {self._describe_status(response)}. {hints.get(response.status_code, '')}".strip()

    def _describe_status(self, response: httpx.Response) -> str:
        return f"status {response.status_code}: {self._redact(response.text)}".rstrip(":. ")

    def _redact(self, text: str) -> str:
        """Return the start of `text`, without control characters or any word that contains a fragment of the key.

        Fragments are matched because a service can quote the key truncated, masked or escaped.
        """
        length = min(KEY_FRAGMENT_LENGTH, len(self._key))
        fragments = {self._key[index : index + length] for index in range(len(self._key) - length + 1)} - {""}
        words = "".join(char if char.isprintable() else " " for char in text[:MAX_QUOTED_LENGTH]).split()
        return " ".join("[redacted]" if any(fragment in word for fragment in fragments) else word for word in words)


def _is_transient_failure(response: httpx.Response | str) -> bool:
    return (
        isinstance(response, str)
        or response.status_code in (408, 429, 500, 502, 503, 504)
        or response.status_code >= 520
    )
