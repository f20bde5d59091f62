"""Resuming after signals and full disks, failing runs, and processes that share an output directory."""

import os
import signal
import threading
import time
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read_outcomes, write_image

import tta_bench
from tta_bench import Method, MethodConfig, RunsFailed, UsageError
from tta_bench.runs.resume import Progress, load_progress, save_progress

METHODS = [
    "zeroshot",
    "tpt:views=3",
    "b2tpt-fast:population=4,iterations=2,batch_size=2,text_dim=4,vision_dim=4",
    "b2tpt:population=4,iterations=2,batch_size=3,text_dim=4,vision_dim=4,optimizer=de",
]


@pytest.fixture
def base_settings(tiny_vit, dataset_directory):
    for index in range(9, 30):
        write_image(dataset_directory / "cat" / f"{index}.png", index)
    return {"methods": METHODS, "datasets": dataset_directory, "backbone": tiny_vit, "device": "cpu", "progress": False}


def evaluate(settings, signal_schedule=None):
    """Call `tta_bench.evaluate`, optionally sending a signal to this process during the call.

    `signal_schedule` is (sync_count, delay_seconds, signal_number). The timer starts after `sync_count` fsyncs.
    """
    if signal_schedule:
        sync_count, delay_seconds, signal_number = signal_schedule
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with SIGINT ignored.
        remaining_syncs, fsync = iter(range(sync_count, -1, -1)), os.fsync

        def counting_fsync(descriptor):
            if next(remaining_syncs, None) == 0:
                threading.Timer(delay_seconds, os.kill, (os.getpid(), signal_number)).start()
            fsync(descriptor)

        os.fsync = counting_fsync
    tta_bench.evaluate(**settings)


def test_randomly_killed_runs_match_uninterrupted_runs(start_process, base_settings, tmp_path, rng, monkeypatch):
    start_process(evaluate, base_settings | {"out": tmp_path / "uninterrupted", "cache": False}).join()
    expected, kill_count, resume_count = read_outcomes(tmp_path / "uninterrupted"), 0, 0
    assert len(expected) == len(METHODS)
    for attempt in range(20):
        output_directory = tmp_path / f"killed{attempt}"
        monkeypatch.setenv("TTA_BENCH_CACHE", str(output_directory / "cache"))
        while len(list(output_directory.glob("*/result.json"))) < len(METHODS):
            resume_count += any(output_directory.glob("*/progress.safetensors"))
            signal_number = signal.SIGKILL if kill_count % 4 else signal.SIGINT
            signal_schedule = int(rng.integers(4)), rng.uniform(0, 0.03), signal_number
            process = start_process(
                evaluate, base_settings | {"out": output_directory, "save_every": 0}, signal_schedule
            )
            process.join()
            kill_count += process.exitcode != 0
        assert read_outcomes(output_directory) == expected
        if kill_count >= 30:
            break
    assert kill_count >= 30
    assert resume_count >= 15


class FaultQueue(deque):
    """A queue of injected faults. It pickles as empty, so its content does not affect the method's fingerprint."""

    def __reduce_ex__(self, protocol):
        return FaultQueue, ()


class StatefulMethod(Method):
    """Predictions depend on all earlier batches and on the global RNG.

    Each batch pops one item from `faults`, and raises the item unless it is None.
    """

    protocol, batch_size, faults = "online", 2, FaultQueue()

    def __init__(self, config, model, task):
        super().__init__(config, model, task)
        self.total = torch.zeros(3)

    def predict(self, batch):
        logits = self.model.logits(batch.images, self.task.texts)
        self.total += logits.mean(0) * torch.rand(3)
        if self.faults and (fault := self.faults.popleft()):
            raise fault
        return logits - self.total

    def state(self):
        return {"total": self.total}

    def restore(self, state):
        self.total = state["total"]


class NonResumableMethod(StatefulMethod):
    state = Method.state


class FailingRestoreMethod(StatefulMethod):
    def restore(self, state):
        self.total += 1
        raise UsageError("Other hardware.")


@pytest.fixture
def faults():
    StatefulMethod.faults.clear()
    yield StatefulMethod.faults
    StatefulMethod.faults.clear()


@pytest.mark.parametrize(
    ("cls", "is_damaged", "expected_batch_count"),
    [
        (StatefulMethod, False, 2),
        (StatefulMethod, True, 5),
        (NonResumableMethod, False, 5),
        (FailingRestoreMethod, False, 5),
    ],
)
def test_run_resumes_if_possible_and_otherwise_restarts(run, tmp_path, faults, cls, is_damaged, expected_batch_count):
    run(cls, out=tmp_path / "uninterrupted")
    faults += [None, None, None, KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        run(cls, out=tmp_path / "out", save_every=0)
    if is_damaged:
        (path,) = (tmp_path / "out").glob("*/progress.safetensors")
        path.write_bytes(path.read_bytes()[:-5])
    faults += [None] * 5
    run(cls, out=tmp_path / "out")
    assert 5 - len(faults) == expected_batch_count
    assert read_outcomes(tmp_path / "out") == read_outcomes(tmp_path / "uninterrupted")
    assert not list((tmp_path / "out").glob("*/progress*"))


def test_progress_is_saved_at_least_every_30_seconds_by_default(run, tmp_path, faults, monkeypatch):
    def get_fake_time():
        return 1000 - 11 * len(faults)

    monkeypatch.setattr("tta_bench.runs.execution.time.perf_counter", get_fake_time)
    faults += [None, None, None, KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        run(StatefulMethod, out=tmp_path)
    faults += [None] * 3
    assert run(StatefulMethod, out=tmp_path)[0].seconds == 5 * 11
    assert not faults


def test_interrupted_forced_run_keeps_old_result_and_resumes(run, tmp_path, faults):
    (old_result,) = run(StatefulMethod, out=tmp_path)
    faults += [None, KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        run(StatefulMethod, out=tmp_path, force=True, save_every=0)
    assert run(StatefulMethod, out=tmp_path) == [old_result]
    faults += [None] * 5
    assert run(StatefulMethod, out=tmp_path, force=True)[0].ece == old_result.ece
    assert len(faults) == 1


@pytest.mark.parametrize("write_count", range(8))
def test_run_resumes_after_disk_full_error_at_any_write(run, tmp_path, monkeypatch, write_count):
    run(StatefulMethod, out=tmp_path / "uninterrupted")
    remaining_writes = iter(range(write_count))

    def fsync(descriptor):
        if next(remaining_writes, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(RunsFailed, match="No space left"):
            run(StatefulMethod, out=tmp_path / "out", save_every=0)
    run(StatefulMethod, out=tmp_path / "out")
    assert read_outcomes(tmp_path / "out") == read_outcomes(tmp_path / "uninterrupted")


def test_state_round_trip_preserves_types(tmp_path):
    shared_tensor = torch.arange(6.0).view(2, 3)
    plain_values = {7: (None, True, "x", float("inf"), 2**70), "list": ["tuple", [0.1]]}
    tensors = [shared_tensor, shared_tensor.T, torch.ones(2, dtype=torch.bfloat16), np.arange(3)[::-1], np.float32(2)]
    save_progress(tmp_path, Progress(replaces=None), {"plain": plain_values, "tensors": tensors})
    state = load_progress(tmp_path, None, torch.device("cpu")).state
    assert state["plain"] == plain_values
    for restored_tensor, original_tensor in zip(state["tensors"], tensors, strict=True):
        assert type(restored_tensor) is type(original_tensor)
        assert (restored_tensor.dtype, restored_tensor.tolist()) == (original_tensor.dtype, original_tensor.tolist())
    with pytest.raises(UsageError, match="not a set"):
        save_progress(tmp_path, Progress(replaces=None), {"seen": {1}})


class SeedLoggingMethod(Method):
    class Config(MethodConfig):
        log: str

    def predict(self, batch):
        with Path(self.config.log).open("a") as file:
            file.write(f"{self.task.seed}\n")
        time.sleep(0.2)
        return self.model.logits(batch.images, self.task.texts)


def assert_result_count(settings, expected_count):
    assert len(tta_bench.evaluate(**settings)) == expected_count


def test_processes_sharing_a_directory_execute_each_run_once(start_process, base_settings, tmp_path):
    settings = base_settings | {
        "methods": [{"name": SeedLoggingMethod, "log": str(tmp_path / "log")}],
        "seeds": range(8),
        "out": tmp_path,
    }
    workers = [start_process(assert_result_count, settings, 8) for _ in range(3)]
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert sorted((tmp_path / "log").read_text().split()) == list("01234567")


@pytest.mark.parametrize(
    ("body", "expected_exit_code", "message"),
    [
        ("def predict(self, batch): return 1 / 0", 1, "ZeroDivisionError"),
        ("def __init__(self, *arguments): 1 / 0\n    def predict(self, batch): pass", 1, "ZeroDivisionError"),
        ("def predict(self, batch): return None", 2, "must return a tensor"),
    ],
)
def test_failing_run_is_reported_and_other_runs_complete(
    cli, install_package, tiny_vit, dataset_directory, body, expected_exit_code, message
):
    install_package(
        {"bad.py": f"from tta_bench import Method\nclass Bad(Method):\n    {body}"}, methods="bad = bad:Bad"
    )
    exit_code, table, log = cli("run", "-m", "bad", "-m", "zeroshot", "-d", dataset_directory, "--backbone", tiny_vit)
    assert exit_code == expected_exit_code
    assert "zeroshot" in table
    assert "1 of 2 runs failed" in log
    assert message in log
