"""Locks between processes and hosts that share a file system.

A lock is a lease: a marker file that is created exclusively and touched by a heartbeat thread. `flock` is never used,
because on Lustre and NFS it may fail, or succeed on several hosts simultaneously.
"""

import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from filelock import SoftFileLease, Timeout

from .errors import UsageError

# filelock requires the same LEASE_SECONDS in all processes that use one marker file.
LEASE_SECONDS = 30.0
HEARTBEAT_SECONDS = 1.0
POLL_SECONDS = 0.25
TERMINATION_SIGNALS = [signum for signum in signal.Signals if signum.name in ("SIGTERM", "SIGHUP")]

log = logging.getLogger(__name__)
_held_locks: ContextVar[tuple[_Lock, ...]] = ContextVar("held_locks", default=())


class LockLostError(UsageError):
    """This process missed its heartbeats, typically while suspended, and another process took the lock."""


class _Lock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_owner_alive = False
        """Whether `try_acquire` has observed another process's heartbeat."""
        self._lease = SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=HEARTBEAT_SECONDS)
        self._marker_version: tuple[int, int] | None = None
        self._marker_observed_at = 0.0

    def try_acquire(self) -> bool:
        try:
            self._lease.acquire(blocking=False)
        except Timeout:
            self._remove_expired_marker()
            return False
        except OSError as error:
            raise UsageError(f"Cannot create the lock file {self.path}: {error.strerror}.") from error
        return True

    def is_held(self) -> bool:
        """Return whether the marker file contains this lease's token.

        The file is read on each call because the heartbeat thread detects a takeover only after a delay.
        """
        owner = self._lease.owner
        return owner is not None and owner.token == self._lease.token

    @contextmanager
    def release_on_exit(self) -> Iterator[None]:
        token = _held_locks.set((*_held_locks.get(), self))
        try:
            with _handle_termination():
                yield
        finally:
            _held_locks.reset(token)
            self._lease.release()

    def remove_own_marker(self) -> None:
        # A forked child inherits the signal handler, but does not own the marker.
        if self._lease.is_lock_held_by_us:
            self._lease.force_break()

    def _remove_expired_marker(self) -> None:
        """Delete the marker if it has not changed for LEASE_SECONDS.

        This replaces filelock's own takeover, because that needs RENAME_EXCHANGE (unsupported on NFS and Lustre) and
        never reclaims an empty marker. Expiry is measured on this host's monotonic clock, so clock skew between hosts
        has no effect.
        """
        try:
            marker_status = self.path.lstat()
            marker_version = marker_status.st_ino, marker_status.st_mtime_ns
            if marker_version != self._marker_version:
                self.is_owner_alive = self._marker_version is not None
                self._marker_version, self._marker_observed_at = marker_version, time.monotonic()
            elif time.monotonic() - self._marker_observed_at > LEASE_SECONDS:
                self.path.unlink()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise UsageError(
                f"Cannot remove the expired lock file {self.path}: {error.strerror}. "
                "Resume or end the process that holds it."
            ) from error


def require_held_locks() -> None:
    """Raise `LockLostError` if the caller has lost any of its locks. Call it before committing a write."""
    for lock in _held_locks.get():
        if not lock.is_held():
            raise LockLostError(f"Lost the lock {lock.path} to another process while this one was suspended.")


@contextmanager
def hold_lock(path: Path, busy_message: str) -> Iterator[None]:
    """Hold the lock at `path`, or raise `UsageError(busy_message)` if a live process holds it.

    If the lock is held, wait for the owner's next heartbeat. If the lease expires without a heartbeat, take over the
    lock.
    """
    lock = _Lock(path)
    if not lock.try_acquire():
        log.info("Checking for up to %.0f s whether the process that holds %s is alive", LEASE_SECONDS, path)
        while not lock.try_acquire():
            if lock.is_owner_alive:
                raise UsageError(busy_message)
            time.sleep(POLL_SECONDS)
    with lock.release_on_exit():
        yield


def run_jobs_with_locks[Job](
    jobs: Iterable[Job], get_lock_path: Callable[[Job], Path], run_job: Callable[[Job], None]
) -> None:
    """Call `run_job` on each job under its lock. `run_job` must skip a job that is complete.

    If another process holds or takes over a job's lock, the job is retried after the remaining jobs.
    """

    def try_job(job: Job, lock: _Lock) -> bool:
        if not lock.try_acquire():
            return False
        with lock.release_on_exit():
            try:
                run_job(job)
            except UsageError:
                if lock.is_held():
                    raise
                log.warning("Another process took over %s while this one was suspended.", lock.path)
                return False
        return True

    pending_jobs = deque((job, lock) for job in jobs if not try_job(job, lock := _Lock(get_lock_path(job))))
    if pending_jobs:
        _, first_lock = pending_jobs[0]
        log.info(
            "Waiting for the process that holds %s. If it was killed, its lock expires in %.0f s.",
            first_lock.path,
            LEASE_SECONDS,
        )
    while pending_jobs:
        if try_job(*pending_jobs[0]):
            pending_jobs.popleft()
        else:
            time.sleep(POLL_SECONDS / len(pending_jobs))
            pending_jobs.rotate(-1)


@contextmanager
def _handle_termination() -> Iterator[None]:
    """Install SIGTERM and SIGHUP handlers that delete this process's marker files and then terminate the process.

    A signal that already has a handler keeps that handler.
    """

    def terminate(signum: int, frame: object) -> None:
        for lock in _held_locks.get():
            lock.remove_own_marker()
        signal.signal(signum, signal.SIG_DFL)
        signal.raise_signal(signum)

    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        signum for signum in TERMINATION_SIGNALS if is_main_thread and signal.getsignal(signum) == signal.SIG_DFL
    ]
    for signum in handled_signals:
        signal.signal(signum, terminate)
    try:
        yield
    finally:
        for signum in handled_signals:
            signal.signal(signum, signal.SIG_DFL)
