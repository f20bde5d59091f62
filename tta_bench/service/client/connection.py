"""The client's HTTP connection: authentication, timeouts, retries and traffic counters."""

import logging
import random
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import cast
from urllib.parse import urlsplit

import httpx
import tenacity
from pydantic import ValidationError

from ...model.backends.base import BackendUnavailableError
from ...model.queries import Traffic
from .. import protocol
from ..address import TOKEN_ENVIRONMENT_VARIABLE, is_loopback, read_token
from ..protocol import ErrorResponse

# The server responds with status 202 every POLL_SECONDS while a request runs. A read timeout therefore indicates a
# failure, and never a slow computation.
POLL_SECONDS = 20
READ_TIMEOUT_SECONDS, CONNECT_TIMEOUT_SECONDS, DELETE_TIMEOUT_SECONDS = 60, 10, 5
INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.1, 5.0
UNAVAILABLE_STATUSES = (408, 502, 503, 504)

log = logging.getLogger(__name__)


class ServerUnreachableError(BackendUnavailableError):
    """The server did not respond within the outage timeout."""


class UploadExpiredError(Exception):
    """The server no longer has the uploads or the request whose ids are in `missing_ids`."""

    def __init__(self, missing_ids: list[str]) -> None:
        self.missing_ids = missing_ids


class ModelChangedError(Exception):
    """The server's model description differs from the one that the request was built for."""


class Connection:
    def __init__(self, url: str) -> None:
        self.url, self.traffic, self._token = url, Traffic(), read_token()
        # Use a private RNG, because tenacity's jitter would advance the global RNG that methods use.
        self._jitter = random.Random()
        parts = urlsplit(url)
        if self._token and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
            log.warning("The token and images are sent to %s unencrypted. Use https or an SSH tunnel.", url)
        self._http = httpx.Client(
            base_url=url,
            headers={protocol.CLIENT_KEY_HEADER: secrets.token_hex(32), protocol.WAIT_HEADER: str(POLL_SECONDS)}
            | ({"Authorization": f"Bearer {self._token}"} if self._token else {}),
            timeout=httpx.Timeout(READ_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS),
            # Pass an explicit transport, so that the token is sent only to `url`. httpx then ignores the proxy
            # environment variables, but still uses SSL_CERT_FILE.
            transport=httpx.HTTPTransport(),
            follow_redirects=False,
        )

    def send_request(
        self,
        method: str,
        path: str,
        *,
        outage_seconds: float,
        work_seconds: float,
        params: Mapping[str, str | bool] | None = None,
        body: bytes | None = None,
        model_tag: str | None = None,
    ) -> bytes:
        """Return the response body, retrying and polling as needed.

        Raise BackendUnavailableError if the server is unreachable for more than `outage_seconds` in total, or is still
        busy or computing after `work_seconds`.
        """
        idempotency_key = secrets.token_hex(16)
        headers = {protocol.IDEMPOTENCY_KEY_HEADER: idempotency_key, "Content-Type": protocol.TENSOR_MEDIA_TYPE}
        headers |= {protocol.MODEL_TAG_HEADER: model_tag} if model_tag else {}
        request = self._http.build_request(method, path, params=params, content=body, headers=headers)
        start_time = time.monotonic()
        deadline, total_outage_seconds = start_time + work_seconds, 0.0

        def check_timeouts(state: tenacity.RetryCallState) -> None:
            nonlocal start_time, total_outage_seconds
            response, retry_time = _get_response(state), time.monotonic() + state.upcoming_sleep
            if _is_unavailable(response):
                cause = response if isinstance(response, str) else f"status {response.status_code}"
                is_first_failure = not total_outage_seconds
                total_outage_seconds += retry_time - start_time
                if total_outage_seconds > outage_seconds:
                    raise ServerUnreachableError(
                        f"Cannot reach {self.url} ({cause}). Check that `tta-bench serve` is running at that address."
                    )
                (failed_request,) = state.args
                if is_first_failure and failed_request.method != "GET":
                    log.warning("No response from %s (%s). Retrying for %g s.", self.url, cause, outage_seconds)
            elif retry_time > deadline:
                raise BackendUnavailableError(
                    f"{self.url} is busy: a retry in {state.upcoming_sleep:.0f} s would exceed the timeout of "
                    f"{work_seconds:.0f} s. Try again later."
                )
            start_time = retry_time
            self.traffic.retries += 1

        retry = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda response: _is_unavailable(response) or response.status_code == 429),
            wait=self._compute_retry_delay,
            before_sleep=check_timeouts,
            sleep=time.sleep,
        )
        while (response := cast(httpx.Response, retry(self._send, request))).status_code == 202:
            if time.monotonic() > deadline:
                raise BackendUnavailableError(
                    f"{self.url} has not finished a request in {work_seconds:.0f} s. Restart the server."
                )
            request = self._http.build_request("GET", f"{protocol.ANSWERS_PATH}/{idempotency_key}", headers=headers)
            time.sleep(max(0, start_time + INITIAL_BACKOFF_SECONDS - time.monotonic()))
            start_time = time.monotonic()
        return self._read_content(response)

    def delete_upload(self, upload_id: str | None) -> None:
        """Delete the upload `upload_id`, or all of this client's uploads if `upload_id` is None.

        A failed deletion is not retried, because the server deletes idle uploads after a timeout.
        """
        params = {"id": upload_id} if upload_id else None
        self._send(
            self._http.build_request("DELETE", protocol.UPLOADS_PATH, params=params, timeout=DELETE_TIMEOUT_SECONDS)
        )

    def close(self) -> None:
        self._http.close()

    def _compute_retry_delay(self, state: tenacity.RetryCallState) -> float:
        backoff_seconds = tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)(state)
        return max(backoff_seconds * self._jitter.uniform(1, 1.5), parse_retry_after(_get_response(state)))

    def _send(self, request: httpx.Request) -> httpx.Response | str:
        """Return the response, or the error message if the transport failed."""
        self.traffic.requests += 1
        try:
            response = self._http.send(request)
        except httpx.RequestError as error:
            if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                self.traffic.bytes_sent += len(request.content)
            return self._sanitize_text(str(error) or type(error).__name__)
        self.traffic.bytes_sent += len(request.content)
        self.traffic.bytes_received += len(response.content)
        # Break the reference cycle between the response and its stream. The cycle would keep the request's pixels in
        # memory until the next garbage collection.
        response.stream = httpx.ByteStream(b"")
        return response

    def _read_content(self, response: httpx.Response) -> bytes:
        status = response.status_code
        if status == 200:
            return response.content
        if status == 401:
            cause = "rejected the token" if self._token else "requires a token"
            raise BackendUnavailableError(
                f"{self.url} {cause}. Set {TOKEN_ENVIRONMENT_VARIABLE} to the server's token."
            )
        if status == 412:
            raise ModelChangedError
        if response.is_redirect:
            raise BackendUnavailableError(
                f"{self.url} redirects, and redirects are not followed. Set --server to the final URL."
            )
        try:
            error_response = ErrorResponse.model_validate_json(response.content)
        except ValidationError:
            error_response = ErrorResponse(detail=response.text)
        if error_response.missing:
            self.traffic.retries += 1
            raise UploadExpiredError(error_response.missing)
        if status in (404, 405):
            raise BackendUnavailableError(f"{self.url} does not serve version 1 of tta-bench's API. Check --server.")
        raise BackendUnavailableError(
            f"{self.url} returned status {status}: {self._sanitize_text(error_response.detail)}"
        )

    def _sanitize_text(self, text: str) -> str:
        """Return `text` truncated, with the token redacted and terminal control characters replaced by spaces."""
        text = text.replace(self._token, "[token]") if self._token else text
        return "".join(character if character.isprintable() else " " for character in text[:300]).strip()


def _get_response(state: tenacity.RetryCallState) -> httpx.Response | str:
    assert state.outcome
    return cast(httpx.Response | str, state.outcome.result())


def _is_unavailable(response: httpx.Response | str) -> bool:
    return isinstance(response, str) or response.status_code in UNAVAILABLE_STATUSES


def parse_retry_after(response: httpx.Response | str) -> float:
    """Return the delay in seconds from a Retry-After header that contains a number or a date, or else 0."""
    value = "" if isinstance(response, str) else response.headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        return float(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return 0
