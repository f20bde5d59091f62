"""Locks on file systems without flock, between hosts, and after signals."""

import errno
import os
import signal
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from helpers import read_outcomes

import tta_bench
from tta_bench import Method, MethodConfig, UsageError, locks
from tta_bench.locks import hold_lock, require_held_locks, run_jobs_with_locks
from tta_bench.model.cache import CacheEntry, EmbeddingCache, get_cache_path

fcntl = pytest.importorskip("fcntl")

SHORT_LEASE = {"LEASE_SECONDS": 2.0, "HEARTBEAT_SECONDS": 0.1, "POLL_SECONDS": 0.02}
UNEXPIRING_LEASE = SHORT_LEASE | {"LEASE_SECONDS": 3600.0}
BATCH_COUNT, REPEATED_BATCH_COUNT = 5, 1


def configure_host(monkeypatch, host_name, lease_settings, flock_errno=errno.ENOSYS):
    """Simulate the host `host_name`, on which flock fails with `flock_errno`.

    If `flock_errno` is None, flock always succeeds, as it does across hosts with Lustre's localflock option.
    """

    def flock(*arguments):
        if flock_errno:
            raise OSError(flock_errno, os.strerror(flock_errno))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(socket, "gethostname", lambda: host_name)
    # NFS and Lustre reject RENAME_EXCHANGE.
    monkeypatch.setattr("filelock._soft._exclusive._recovery.exchange_names", lambda *paths: False)
    for name, value in lease_settings.items():
        monkeypatch.setattr(locks, name, value)


def call_on_host(host_arguments, function, *arguments):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup starts a process with SIGHUP ignored.
    configure_host(pytest.MonkeyPatch(), *host_arguments)
    function(*arguments)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def hold_forever(lock_path):
    with hold_lock(lock_path, "busy"):
        lock_path.with_name("acquired").touch()
        time.sleep(600)


class BatchLoggingMethod(Method):
    """In its third batch, raises the signal whose number is in the file `signal`."""

    protocol, batch_size = "online", 2

    class Config(MethodConfig):
        directory: str

    def predict(self, batch):
        with Path(self.config.directory, "log").open("ab") as file:
            file.write(b".")
            batch_count = file.tell()
        if batch_count == 3:
            signal.raise_signal(int(Path(self.config.directory, "signal").read_bytes()))
        return self.model.logits(batch.images, self.task.texts)

    def state(self):
        return {}


def run_evaluation(settings):
    tta_bench.evaluate(**settings)


@pytest.fixture
def settings(tiny_vit, dataset_directory, tmp_path):
    methods = [{"name": BatchLoggingMethod, "directory": str(tmp_path)}]
    common_settings = {"backbone": tiny_vit, "device": "cpu", "progress": False, "save_every": 0}
    return common_settings | {"methods": methods, "datasets": dataset_directory, "out": tmp_path / "out"}


@pytest.mark.parametrize(
    ("signal_number", "lease_settings", "flock_errno"),
    [
        (signal.SIGTERM, UNEXPIRING_LEASE, errno.ENOSYS),
        (signal.SIGHUP, UNEXPIRING_LEASE, errno.ENOLCK),
        (signal.SIGKILL, SHORT_LEASE, errno.EOPNOTSUPP),
    ],
)
def test_run_resumes_on_another_host(start_process, settings, tmp_path, signal_number, lease_settings, flock_errno):
    (tmp_path / "signal").write_bytes(b"%d" % signal_number)
    for host_name, expected_status in [("node1", -signal_number), ("node2", 0)]:
        process = start_process(call_on_host, (host_name, lease_settings, flock_errno), run_evaluation, settings)
        process.join(120)
        assert process.exitcode == expected_status
    assert (tmp_path / "log").read_bytes() == b"." * (BATCH_COUNT + REPEATED_BATCH_COUNT)
    assert len(read_outcomes(tmp_path / "out")) == 1


def record_job(directory, job):
    if not (directory / f"{job}.done").exists():
        with (directory / "log").open("ab") as file:
            file.write(b"%d" % job)
        time.sleep(0.1)
        (directory / f"{job}.done").touch()


def record_jobs(directory):
    run_jobs_with_locks(range(8), lambda job: directory / f"{job}.lease", lambda job: record_job(directory, job))


def test_hosts_with_different_flock_support_run_each_job_once(start_process, tmp_path):
    hosts = [
        (f"node{index}", UNEXPIRING_LEASE, flock_errno) for index, flock_errno in enumerate([None, None, errno.ENOSYS])
    ]
    for process in [start_process(call_on_host, host, record_jobs, tmp_path) for host in hosts]:
        process.join(120)
        assert process.exitcode == 0
    assert sorted((tmp_path / "log").read_bytes()) == list(b"01234567")
    assert not list(tmp_path.glob("*.lease"))


def test_hold_lock_raises_if_owner_is_alive_and_succeeds_after_owner_is_killed(start_process, monkeypatch, tmp_path):
    owner = start_process(call_on_host, ("node1", SHORT_LEASE), hold_forever, lock_path := tmp_path / "lease")
    wait_until((tmp_path / "acquired").exists)
    configure_host(monkeypatch, "node2", SHORT_LEASE)
    with pytest.raises(UsageError, match="busy"), hold_lock(lock_path, "busy"):
        pass
    owner.kill()
    owner.join()
    with hold_lock(lock_path, "busy"):
        assert b"node2" in lock_path.read_bytes()


def test_empty_marker_of_crashed_host_expires(monkeypatch, tmp_path):
    configure_host(monkeypatch, "node2", SHORT_LEASE | {"LEASE_SECONDS": 0.2})
    (lock_path := tmp_path / "lease").touch()
    with hold_lock(lock_path, "busy"):
        assert b"node2" in lock_path.read_bytes()


def write_after_suspension(directory):
    def write_output(job):
        if not (directory / "output").exists():
            (directory / "acquired").touch()
            signal.raise_signal(signal.SIGSTOP)
            require_held_locks()
            (directory / "output").write_bytes(b"node1")

    run_jobs_with_locks([0], lambda job: directory / "lease", write_output)


def test_suspended_owner_does_not_write_after_takeover(start_process, monkeypatch, tmp_path):
    owner = start_process(call_on_host, ("node1", SHORT_LEASE), write_after_suspension, tmp_path)
    wait_until((tmp_path / "acquired").exists)
    configure_host(monkeypatch, "node2", SHORT_LEASE)

    def write_output(job):
        (tmp_path / "output").write_bytes(b"node2")
        os.kill(owner.pid, signal.SIGCONT)
        owner.join(0.5)
        require_held_locks()

    run_jobs_with_locks([0], lambda job: tmp_path / "lease", write_output)
    owner.join(120)
    assert (owner.exitcode, (tmp_path / "output").read_bytes()) == (0, b"node2")


def test_suspended_run_does_not_overwrite_result_of_new_lock_owner(start_process, settings, tmp_path):
    (tmp_path / "signal").write_bytes(b"%d" % signal.SIGSTOP)
    owner = start_process(call_on_host, ("node1", SHORT_LEASE), run_evaluation, settings)
    wait_until(lambda: (tmp_path / "log").exists() and (tmp_path / "log").read_bytes() == b"...")
    start_process(call_on_host, ("node2", SHORT_LEASE), run_evaluation, settings).join(120)
    (result_path,) = (tmp_path / "out").glob("*/result.json")
    expected = result_path.read_bytes()
    os.kill(owner.pid, signal.SIGCONT)
    owner.join(120)
    assert (owner.exitcode, result_path.read_bytes()) == (0, expected)
    assert (tmp_path / "log").read_bytes() == b"." * (BATCH_COUNT + REPEATED_BATCH_COUNT)


def test_signal_handlers_are_restored(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with hold_lock(tmp_path / "outer", "busy"), hold_lock(tmp_path / "inner", "busy"):
        pass
    assert signal.getsignal(signal.SIGTERM) == handler


def test_cache_is_skipped_without_record_locks(run, monkeypatch, caplog):
    def lockf(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", lockf)
    assert run("zeroshot")[0].n == 9
    assert not get_cache_path().exists()
    assert "Set TTA_BENCH_CACHE to a directory on a local disk" in caplog.text


@pytest.mark.parametrize("column", ["seconds", "vector"])
def test_cache_row_with_null_column_is_a_miss(column):
    cache = EmbeddingCache("encoder", "stream", "name")
    cache.put({"view": CacheEntry(b"1234", 1.0)})
    cache.close()
    with closing(sqlite3.connect(get_cache_path(), autocommit=True)) as database:
        database.execute(f"UPDATE entries SET {column} = NULL")
    assert EmbeddingCache("encoder", "stream", "name").get(["view"]) == [None]
