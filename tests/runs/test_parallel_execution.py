"""Loader workers, shards and Ray give the same results as a serial run."""

import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import read_outcomes, write_image

import tta_bench
from tta_bench import UsageError
from tta_bench.config.settings import Settings
from tta_bench.runs.ray_executor import Cluster
from tta_bench.views import images, prefetch

B2TPT_ENTRY = "b2tpt:population=4,iterations=2,batch_size=2,text_dim=4,vision_dim=4"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Loader workers require Linux")


@pytest.fixture
def small_chunks(monkeypatch):
    """Pad the tiny ViT's batches to 8 images instead of 64, which is faster."""
    monkeypatch.setattr("tta_bench.model.devices.DeviceConfig.tokens_per_pass", 200)


@linux_only
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(("precision", "block_length"), [("fp16", 256), ("fp32", 2)])
def test_loader_workers_do_not_change_results(run, tmp_path, monkeypatch, precision, block_length):
    methods = ["zeroshot", "tpt:views=3", B2TPT_ENTRY]
    run(methods, precision=precision, cache=False, out=tmp_path / "inline")
    monkeypatch.setattr(prefetch, "MAX_BLOCK_VIEW_COUNT", block_length)
    inline_views, render_views = [], images.render_views
    monkeypatch.setattr(images, "render_views", lambda views: inline_views.extend(views) or render_views(views))
    run(methods, precision=precision, workers=2, cache=False, out=tmp_path / "prefetched")
    assert not inline_views
    run(methods, precision=precision, workers=2, out=tmp_path / "partly cached")
    assert (
        read_outcomes(tmp_path / "inline")
        == read_outcomes(tmp_path / "prefetched")
        == read_outcomes(tmp_path / "partly cached")
    )


@linux_only
def test_reused_seconds_of_cache_hit_include_original_worker_wait_time(run, monkeypatch):
    monkeypatch.setattr(prefetch, "render_views", lambda views: time.sleep(0.5) or images.render_views(views))
    run("zeroshot", workers=1)
    assert run("zeroshot")[0].reused_seconds >= 0.5


@linux_only
def test_workers_render_pixels_for_vision_prompts_despite_cached_embeddings(run, monkeypatch):
    run("zeroshot")
    inline_views, render_views = [], images.render_views
    monkeypatch.setattr(images, "render_views", lambda views: inline_views.extend(views) or render_views(views))
    run(B2TPT_ENTRY, workers=1)
    batch_size, early_batch_count = 2, 2  # These batches were prefetched before the first vision prompt was used.
    assert len(inline_views) == early_batch_count * batch_size


def evaluate_with_blocked_worker(settings, pid_path):
    prefetch.render_views = lambda views: pid_path.write_text(f"{os.getpid()}.") and time.sleep(600)
    tta_bench.evaluate("zeroshot", **settings, workers=1, progress=False)


@linux_only
def test_blocked_worker_exits_when_parent_is_killed(start_process, tiny_vit, dataset_directory, tmp_path):
    def wait_until(condition):
        return any(condition() or time.sleep(0.1) for _ in range(600))

    def has_worker_exited():
        try:
            stat_text = Path(f"/proc/{pid_path.read_text().removesuffix('.')}/stat").read_text()
            return stat_text.split(") ")[-1].startswith("Z")  # The process state is zombie.
        except OSError:
            return True

    (pid_path := tmp_path / "worker").touch()
    process = start_process(
        evaluate_with_blocked_worker,
        {"datasets": dataset_directory, "backbone": tiny_vit, "out": tmp_path / "out"},
        pid_path,
    )
    assert wait_until(pid_path.read_text)
    process.kill()
    assert wait_until(has_worker_exited)


@linux_only
def test_default_worker_count_is_cores_per_gpu_and_zero_on_cpu(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert prefetch.choose_worker_count(None, torch.device("cuda")) == 4
    assert prefetch.choose_worker_count(None, torch.device("cpu")) == 0


@linux_only
def test_worker_count_does_not_exceed_batch_count(run, monkeypatch):
    forks, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    run("b2tpt-fast:batch_size=5,population=4,iterations=1", workers=8)
    assert len(forks) == 2


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("first_shard_index", [0, 1])
def test_shards_partition_runs_evenly(run, dataset_directory, tmp_path, first_shard_index):
    settings = {"methods": ["zeroshot", "tpt:views=2", B2TPT_ENTRY], "seeds": [0, 1, 2]}
    run(**settings, out=tmp_path / "serial")
    shards = [run(**settings, shard=f"{first_shard_index + index}/3", out=tmp_path / "shared") for index in range(3)]
    assert read_outcomes(tmp_path / "shared") == read_outcomes(tmp_path / "serial")
    assert [sorted(result.method for result in shard) for shard in shards] == [["b2tpt", "tpt", "zeroshot"]] * 3
    planned_runs = tta_bench.dry_run(datasets=dataset_directory, shard=f"{first_shard_index}/3", **settings).runs
    actual = [(result.seed, result.queries.images) for result in shards[0]]
    assert [(planned_run.seed, planned_run.queries) for planned_run in planned_runs] == actual


def test_empty_shard_succeeds(cli, tiny_vit, dataset_directory):
    result = cli("run", "-m", "zeroshot", "-d", dataset_directory, "--backbone", tiny_vit, "--shard", "3/999999999")
    assert result.exit_code == 0


CRASHING_PLUGIN = """
import os, signal
from pathlib import Path
from b2tpt.method import B2TPT

class CrashesOnce(B2TPT):
    def predict(self, batch):
        if self.task.seed == 2:
            raise ZeroDivisionError("always")
        if self.task.seed == 1 and Path("kill.flag").exists():
            # Append only: a file that the method reads becomes a dependency, and changing it invalidates progress.
            with open("batches.log", "a") as log:
                log.write(".")
                batch_count = log.tell()
            if batch_count == 4:
                os.kill(os.getpid(), signal.SIGKILL)
        return super().predict(batch)
"""


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for this Python")
def test_ray_resumes_killed_worker_from_saved_progress(install_package, tiny_vit, dataset_directory, tmp_path):
    site_directory = install_package({"crashes.py": CRASHING_PLUGIN}, methods="crashes = crashes:CrashesOnce")
    write_image(dataset_directory / "cat" / "9.png", 9)
    crashing_entry = B2TPT_ENTRY.replace("b2tpt", "crashes")
    (tmp_path / "run.yaml").write_text(
        f"methods: [zeroshot, 'tpt:views=3', '{crashing_entry}']\nseeds: [0, 1, 2]\nsave_every: 0\n"
        f"datasets: {dataset_directory.name}\nbackbone: {tiny_vit}\ndevice: cpu\ncache: false"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(site_directory), "RAY_ADDRESS": ""}
    for executor in ("serial", "ray"):
        command = [sys.executable, "-m", "tta_bench", "run", "--config", "run.yaml", "--executor", executor]
        process = subprocess.run(
            [*command, "--out", executor], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 1, process.stderr
        assert "1 of 9 runs failed" in process.stderr
        assert "ZeroDivisionError" in process.stderr
        (tmp_path / "kill.flag").touch()
    batch_count, repeated_batch_count = 5, 1
    assert (tmp_path / "batches.log").read_text() == "." * (batch_count + repeated_batch_count)
    assert len(read_outcomes(tmp_path / "ray")) == 8
    assert read_outcomes(tmp_path / "ray") == read_outcomes(tmp_path / "serial")


def test_head_node_without_gpu_plans_with_worker_precision():
    def get_precision(resources, **settings):
        ray = SimpleNamespace(nodes=lambda: [{"Alive": True, "Resources": node} for node in resources])
        return Cluster(ray).select_planning_device(Settings(methods="zeroshot", **settings)).precision

    nodes = [{"CPU": 2}, {"CPU": 16, "GPU": 4}]
    assert get_precision(nodes) == "fp16"
    assert get_precision(nodes, device="cpu") == get_precision(nodes[:1]) == "fp32"
    with pytest.raises(UsageError, match="one of auto, cpu, not cuda"):
        get_precision(nodes[:1], device="cuda")
