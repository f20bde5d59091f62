"""Measure a server's time relative to a local run, and its memory under four clients. Linux only.

python benchmarks/service.py time [--limit 32] [--rounds 2]
python benchmarks/service.py memory
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

import safetensors.torch
import torch

import tta_bench
from tta_bench import Backbone, ClassTexts, Images
from tta_bench.clip_package import clip
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import select_device_config
from tta_bench.results.predictions import PREDICTIONS_FILENAME
from tta_bench.results.store import get_run_directory
from tta_bench.service.client.backend import RemoteBackend

CLIENT_COUNT = 4


@contextmanager
def start_server(backbone: str) -> Iterator[tuple[str, int]]:
    """Start a server process, and yield its URL and process id."""
    command = [sys.executable, "-m", "tta_bench", "serve", "--backbone", backbone, "--device", "cpu", "--port", "0"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
        threading.Thread(target=process.stderr.read, daemon=True).start()
        yield url, process.pid
    finally:
        process.kill()
        process.wait()


def get_cpu_seconds(pid: int) -> float:
    user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def get_resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def compare_time(arguments: argparse.Namespace, temporary_directory: Path) -> None:
    """Print the time of a remote run relative to a local run.

    The order of the two runs alternates between rounds, so that drift in the machine's speed affects both equally.
    """
    backend = resolve_backbone(arguments.backbone).create_backend(select_device_config("cpu"))
    settings = {"device": "cpu", "cache": False, "force": True, "progress": False, "out": temporary_directory}
    wall_ratios, cpu_ratios, predictions = [], [], set()
    with (
        start_server(arguments.backbone) as (url, server_pid),
        patch.object(Backbone, "create_backend", lambda *_: backend),
    ):

        def run_timed(method: str, limit: int, server_url: str | None) -> tuple[tta_bench.Result, float]:
            start_cpu_time = time.process_time() + get_cpu_seconds(server_pid)
            (result,) = tta_bench.evaluate(method, arguments.dataset, limit=limit, server=server_url, **settings)
            return result, time.process_time() + get_cpu_seconds(server_pid) - start_cpu_time

        for server_url in (None, url):
            run_timed("b2tpt-fast:population=4,iterations=1", 1, server_url)  # Warm-up.
        for round_index in range(arguments.rounds):
            measurements = {}
            for server_url in (url, None) if round_index % 2 else (None, url):
                result, _ = measurements[server_url] = run_timed(arguments.method, arguments.limit, server_url)
                predictions.add(
                    (get_run_directory(temporary_directory, result.identity) / PREDICTIONS_FILENAME).read_text()
                )
            (local_result, local_cpu_seconds), (remote_result, remote_cpu_seconds) = (
                measurements[None],
                measurements[url],
            )
            wall_ratios.append(remote_result.seconds / local_result.seconds)
            cpu_ratios.append(remote_cpu_seconds / local_cpu_seconds)
            print(f"local {local_result.seconds:.2f} s ({local_cpu_seconds:.2f} of CPU), ", end="")
            print(f"remote {remote_result.seconds:.2f} s ({remote_cpu_seconds:.2f} of CPU)", flush=True)
    print(f"remote / local, median: {median(wall_ratios):.3f} by wall time, {median(cpu_ratios):.3f} by CPU time")
    print(f"equal predictions: {len(predictions) == 1}; {remote_result.traffic}")


def measure_memory(arguments: argparse.Namespace, temporary_directory: Path) -> None:
    """Print the server's resident memory under concurrent clients.

    The model is tiny, so that its weights do not dominate the measurement.
    """
    torch.manual_seed(0)
    weights = temporary_directory / "tiny.safetensors"
    safetensors.torch.save_file(clip.model.CLIP(32, 64, 2, 64, 32, 77, 49408, 64, 1, 2).state_dict(), weights)
    local_backend = resolve_backbone(weights).create_backend(select_device_config("cpu"))

    def check_remote_logits(url: str, client_index: int) -> bool:
        generator = torch.Generator().manual_seed(client_index)
        texts = ClassTexts.from_sentences([[f"class {client_index} {index}"] for index in range(10)], 4)
        with closing(RemoteBackend(url, torch.device("cpu"), 60)) as remote_backend:
            is_correct = True
            for _ in range(arguments.batches):
                images = Images.from_pixels(torch.randn(32, 3, 64, 64, generator=generator))
                query = images, texts, *torch.randn(2, 8, 4, 64, generator=generator), True
                is_correct &= torch.equal(remote_backend.logits(*query), local_backend.logits(*query))
            return is_correct

    with start_server(str(weights)) as (url, server_pid), ThreadPoolExecutor(CLIENT_COUNT) as pool:
        print(f"idle: {get_resident_mb(server_pid):.0f} MB")
        for round_index in range(1, arguments.rounds + 1):
            is_correct = list(
                pool.map(
                    check_remote_logits,
                    [url] * CLIENT_COUNT,
                    range(round_index * CLIENT_COUNT, (round_index + 1) * CLIENT_COUNT),
                )
            )
            batch_count = round_index * CLIENT_COUNT * arguments.batches
            uploaded_mb = batch_count * 32 * 3 * 64 * 64 * 4 / 1e6
            print(
                f"{batch_count} batches, {uploaded_mb:.0f} MB uploaded: "
                f"{get_resident_mb(server_pid):.0f} MB, correct: {all(is_correct)}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    time_parser, memory_parser = commands.add_parser("time"), commands.add_parser("memory")
    time_parser.add_argument("--backbone", default="ViT-B/16")
    time_parser.add_argument("--method", default="b2tpt-fast")
    time_parser.add_argument("--dataset", default="eurosat")
    time_parser.add_argument("--limit", type=int, default=32)
    time_parser.add_argument("--rounds", type=int, default=2)
    time_parser.set_defaults(measure=compare_time)
    memory_parser.add_argument("--batches", type=int, default=25, help="Number of batches per client per round.")
    memory_parser.add_argument("--rounds", type=int, default=8)
    memory_parser.set_defaults(measure=measure_memory)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        arguments.measure(arguments, Path(temporary_directory))


if __name__ == "__main__":
    main()
