"""Tracking in-progress requests and each client's latest reply, so that a retried request is not computed again."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import torch
from pydantic import BaseModel

from ...errors import UsageError
from ..limits import Limits
from ..protocol import ErrorResponse, RequestError
from .cancellation import ABANDONED_STATUS, CancellationToken, current_cancellation_token
from .upload_store import ClientStore

# The reply store can contain this many replies of the maximum size.
MAX_FULL_SIZE_REPLY_COUNT = 4

log = logging.getLogger(__name__)

Operation = Callable[[], bytes | BaseModel]


class Reply(NamedTuple):
    """An HTTP status and response content.

    Errors are stored as ErrorResponse and not as exceptions, because a traceback would keep the request's tensors in
    memory.
    """

    status: int
    content: bytes | BaseModel


class Job(NamedTuple):
    signature: object
    """Distinguishes a retry from a different request with the same idempotency key."""
    reply: asyncio.Task[Reply]
    cancellation_token: CancellationToken


class JobManager:
    """Starts and stores jobs. A job keeps running if its connection closes. Use only from the event loop thread."""

    def __init__(self, limits: Limits) -> None:
        self._max_request_count, self._receiving_request_count = limits.requests, 0
        self._running_jobs: dict[tuple[str, str], Job] = {}
        self.finished_jobs: ClientStore[Job] = ClientStore(
            max(limits.uploads, limits.requests), MAX_FULL_SIZE_REPLY_COUNT * limits.body_bytes
        )
        self._executor = ThreadPoolExecutor(limits.requests)

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Count a request towards the concurrency limit while its body is read, or raise a 429 error at the limit.

        This also bounds the total memory of request bodies.
        """
        if self._receiving_request_count + len(self._running_jobs) >= self._max_request_count:
            raise RequestError(
                429, f"This server's limit is {self._max_request_count} concurrent requests. Retry later."
            )
        self._receiving_request_count += 1
        try:
            yield
        finally:
            self._receiving_request_count -= 1

    def find_job(self, client: str, key: str) -> Job | None:
        return self._running_jobs.get((client, key)) or self.finished_jobs.get(client, key)

    def find_or_start_job(self, client: str, key: str, signature: object, operation: Operation) -> Job:
        if (job := self.find_job(client, key)) is None:
            reply = asyncio.create_task(
                self._run_job(client, key, operation, cancellation_token := CancellationToken())
            )
            job = self._running_jobs[client, key] = Job(signature, reply, cancellation_token)
        if job.signature != signature:
            raise RequestError(409, "This Idempotency-Key belongs to a different request. Use a new key per request.")
        return job

    def cancel_all(self, client: str) -> None:
        self.finished_jobs.delete(client)
        for (owner, _), job in self._running_jobs.items():
            if owner == client:
                job.cancellation_token.is_cancelled = True

    async def _run_job(
        self, client: str, key: str, operation: Operation, cancellation_token: CancellationToken
    ) -> Reply:
        reply = await asyncio.get_running_loop().run_in_executor(
            self._executor, _compute_reply, operation, cancellation_token
        )
        job = self._running_jobs.pop((client, key))
        if reply.status != ABANDONED_STATUS:
            self.finished_jobs.delete(client)
            self.finished_jobs.put(client, key, job, len(reply.content) if isinstance(reply.content, bytes) else 0)
        return reply


def _compute_reply(operation: Operation, cancellation_token: CancellationToken) -> Reply:
    current_cancellation_token.set(cancellation_token)
    try:
        return Reply(200, operation())
    except RequestError as error:
        return Reply(error.status, error.response)
    except (ValueError, UsageError) as error:
        return Reply(422, ErrorResponse(detail=str(error)))
    except torch.OutOfMemoryError:
        return Reply(507, ErrorResponse(detail="The server's GPU is out of memory. Decrease its --max-stored-mb."))
    except Exception:
        log.exception("A request failed")
        return Reply(500, ErrorResponse(detail="The request failed. See the server's log for the cause."))
