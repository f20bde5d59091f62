"""Run the CUDA tests, then time tta-bench beside the reference timings in plain.py and the matrix-multiply rate.

python benchmarks/speed.py [--device cuda] [--random-weights] [--rows zeroshot@100 tpt@1000] [--output speed.md]

A row is METHOD@CLASSES, with 10, 100 or 1000 classes, and is timed on a whole stream of 500-pixel JPEG files without
the cache. METHOD can have options. Methods joined by `+` run together and share the cache. The row `encoding` is image
encoding alone, from pixels on the device.
"""

import argparse
import cProfile
import gc
import logging
import os
import pstats
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import plain
import torch
from plain import measure_seconds
from workload import Workload, create_random_backbone, get_class_names

from tta_bench import Images
from tta_bench.model.devices import DeviceConfig, select_device_config

TARGET_MILLISECONDS = {
    "zeroshot@100": 0.15,
    "tda@1000": 0.4,
    "b2tpt-plus@1000": 0.4,
    "tpt@100": 8,
    "tpt@1000": 12,
    "b2tpt@100": 12,
    "b2tpt-fast@100": 2,
}
"""The targets per image, for ViT-B/16 on an H100."""
# The stream lengths on a GPU and on a CPU.
IMAGE_COUNTS = {
    "encoding": (2048, 64),
    "zeroshot": (16384, 64),
    "tda": (8192, 64),
    "b2tpt-plus": (8192, 64),
    "b2tpt-fast": (1024, 32),
    "b2tpt": (256, 32),
}
DEFAULT_IMAGE_COUNTS = (512, 4)
B2TPT_BATCH_SIZE, B2TPT_CANDIDATES_PER_BATCH, CPU_POPULATIONS = 32, 120, {"b2tpt": 10, "b2tpt-fast": 30}
MAX_PLAIN_TDA_IMAGE_COUNT = 128
TEST_TIMEOUT_SECONDS, MEASUREMENT_TIMEOUT_SECONDS = 110, 45
COLUMNS = ["Row", "Images", "ms per image", "Target", "Plain", "Speedup", "Peak GB", "Setup s", "Notes"]


class Benchmark:
    """Measures rows. On a GPU, each measurement has a timeout, and none continues after the time `deadline`."""

    def __init__(self, workload: Workload, deadline: float, profile_path: Path | None) -> None:
        self.workload, self.deadline, self.profile_path = workload, deadline, profile_path
        self.device = workload.device_config.device
        self.is_gpu = self.device.type == "cuda"
        self.matmul_flops = measure_matmul_flops(workload.device_config)

    def measure_row(self, row: str, image_count: int) -> dict[str, str]:
        """Return the cells of `row` by column. An error is recorded in the notes, and leaves its cells empty."""
        cells = {"Row": f"`{row}`", "Images": f"{image_count:,}", "Notes": ""}
        if self.is_gpu and row in TARGET_MILLISECONDS:
            cells["Target"] = str(TARGET_MILLISECONDS[row])
        method, _, class_count = row.partition("@")
        seconds = None
        with self.record_failure(cells, "tta-bench"):
            if row == "encoding":
                seconds = self.time_encoding(image_count)
            else:
                seconds = self.time_stream(method, int(class_count), image_count, cells)
            cells["ms per image"] = f"{1000 * seconds:.4g}"
            if method in ("encoding", "zeroshot") and (flops := count_flops_per_image(self.plain_model)):
                cells["Notes"] += f"{flops / seconds / self.matmul_flops:.1%} of the matrix-multiply rate. "
        with self.record_failure(cells, "plain.py"):
            if class_count and (plain_seconds := self.time_plain(method, int(class_count), image_count)):
                cells["Plain"] = f"{1000 * plain_seconds:.4g}"
                cells["Speedup"] = f"{plain_seconds / seconds:.1f}×" if seconds else ""
        return cells

    @contextmanager
    def record_failure(self, cells: dict[str, str], subject: str) -> Iterator[None]:
        def raise_timeout(*_: object) -> None:
            raise TimeoutError("the measurement exceeded its time limit")

        try:
            if self.is_gpu and sys.platform == "linux":
                signal.signal(signal.SIGALRM, raise_timeout)
                seconds = min(MEASUREMENT_TIMEOUT_SECONDS, self.deadline - time.monotonic())
                signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.05))
            try:
                yield
            finally:
                if sys.platform == "linux":
                    signal.setitimer(signal.ITIMER_REAL, 0)
        except Exception as error:
            traceback.print_exc()
            cells["Notes"] += f"{subject} failed: {error.__cause__ or error!r:.150}. ".replace("|", "/")
        gc.collect()

    def time_encoding(self, image_count: int) -> float:
        backend = self.workload.backend
        shape = image_count, 3, backend.info.resolution, backend.info.resolution
        pixels = torch.randn(shape, device=self.device, dtype=backend.device_config.dtype)

        def time_call(images: Images) -> float:
            return measure_seconds(lambda: backend.embed_images(images).cpu())

        return min(time_call(Images.from_pixels(pixels)) for _ in range(2)) / image_count

    def time_stream(self, method: str, class_count: int, image_count: int, cells: dict[str, str]) -> float:
        """Return the seconds per image, including the method's construction and the workers' start-up."""
        # A whole B²TPT batch takes minutes on a CPU, so time one generation there.
        population = None if self.is_gpu else CPU_POPULATIONS.get(method)
        methods = [f"{method}:iterations=1,population={population}"] if population else method.split("+")
        evaluate = partial(self.workload.evaluate, class_count=class_count)
        warm_up_count = min(image_count, 64 if self.is_gpu else 1)
        with tempfile.TemporaryDirectory() as cache_directory:
            os.environ["TTA_BENCH_CACHE"] = cache_directory
            warm_up_seconds = measure_seconds(lambda: evaluate(methods[:1], image_count=warm_up_count))
            start_time = time.perf_counter()
            results = evaluate(methods, image_count=image_count)
            seconds = sum(result.seconds for result in results)
            cells["Setup s"] = f"{time.perf_counter() - start_time - seconds:.1f}"
            cells["Peak GB"] = f"{max(result.peak_memory_bytes or 0 for result in results) / 1e9:.1f}"
            cells["Notes"] += f"Warm-up {warm_up_seconds:.1f} s. "
            if population:
                [zero_shot] = evaluate(["zeroshot"], image_count=image_count)
                seconds = zero_shot.seconds + (seconds - zero_shot.seconds) * B2TPT_CANDIDATES_PER_BATCH / population
                cells["Notes"] += f"Extrapolated from {population} candidates. "
            if self.profile_path:
                append_profile(
                    self.profile_path, f"{method}@{class_count}", lambda: evaluate(methods, image_count=image_count)
                )
        return seconds / image_count

    @cached_property
    def plain_model(self) -> Any:
        """The model for plain.py. It stays on the CPU, so that it does not count as tta-bench's GPU memory."""
        return self.workload.backbone.load().module

    def time_plain(self, method: str, class_count: int, image_count: int) -> float | None:
        """Return the seconds per image in plain.py, or None if it does not implement `method`."""
        paths = self.workload.paths[:image_count]

        def time_b2tpt_image(model: Any, class_names: list[str]) -> float:
            candidate_seconds = plain.time_b2tpt_candidate(model, class_names, B2TPT_BATCH_SIZE)
            return candidate_seconds * B2TPT_CANDIDATES_PER_BATCH / B2TPT_BATCH_SIZE

        time_image = {
            "zeroshot": partial(plain.time_zero_shot_image, paths=paths),
            "tda": partial(plain.time_tda_image, paths=paths[:MAX_PLAIN_TDA_IMAGE_COUNT]),
            "tpt": plain.time_tpt_image,
            "b2tpt": time_b2tpt_image,
            "b2tpt-fast": time_b2tpt_image,
        }.get(method)
        return time_image and time_image(
            plain.copy_model(self.plain_model, self.device, is_half=method != "tpt"), get_class_names(class_count)
        )


def count_flops_per_image(model: Any) -> int | None:
    """Return an OpenAI ViT's operation count without the last block, which is computed for the class token only."""
    if not hasattr(visual := model.visual, "class_embedding"):
        return None
    token_count, width = visual.positional_embedding.shape
    block_multiplications = token_count * (12 * width**2 + 2 * token_count * width)
    return 2 * (
        (token_count - 1) * visual.conv1.weight.numel() + (visual.transformer.layers - 1) * block_multiplications
    )


def measure_matmul_flops(device_config: DeviceConfig) -> float:
    """Return the best FLOP/s of five large square matrix products, with the device's fastest library."""
    size = 4096 if device_config.device.type == "cpu" else 16384
    left, right = torch.randn(2, size, size, device=device_config.device, dtype=device_config.dtype)
    with device_config.create_autograd_context():
        return 2 * size**3 / min(measure_seconds(lambda: (left @ right)[0, 0].item()) for _ in range(5))


def append_profile(path: Path, title: str, function: Callable[[], object]) -> None:
    with cProfile.Profile() as profile:
        function()
    with path.open("a", encoding="utf-8") as file:
        print(f"# {title}", file=file)
        statistics = pstats.Stats(profile, stream=file).strip_dirs()
        statistics.sort_stats("tottime").print_stats(25).sort_stats("cumulative").print_stats(70)


def run_cuda_tests(log_path: Path) -> str:
    """Run the CUDA tests in up to 8 processes, write their output to `log_path`, and return pytest's summary."""
    process_count = min(8, max(1, os.process_cpu_count() // 2))
    command = [sys.executable, "-m", "pytest", "tests/model/test_cuda.py", "-q", "--tb=short", f"-n{process_count}"]
    options = {"cwd": Path(__file__).absolute().parents[1], "env": os.environ | {"OMP_NUM_THREADS": "2"}}
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as process:
        try:
            process.wait(TEST_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # On this signal, pytest stops its workers and reports the failures.
            return f"interrupted after {TEST_TIMEOUT_SECONDS} s; see {log_path.name}"
    return log_path.read_text().strip().rpartition("\n")[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    backbones = parser.add_mutually_exclusive_group()
    backbones.add_argument("--backbone", default="ViT-B/16")
    backbones.add_argument("--random-weights", action="store_true", help="Use ViT-B/16 without downloading it.")
    parser.add_argument("--rows", nargs="+", default=["encoding", *TARGET_MILLISECONDS])
    parser.add_argument("--images", type=int, help="The stream length. The default depends on the row and the device.")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--profile", action="store_true", help="Run each stream again, under cProfile.")
    parser.add_argument("--time-limit", type=float, default=290, help="Seconds for the whole command, on a GPU.")
    parser.add_argument(
        "--output", type=Path, default=Path("speed.md"), help="The table. The test log and the profiles go beside it."
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.time_limit
    device_config = select_device_config(arguments.device, arguments.precision)
    is_gpu = device_config.device.type == "cuda"
    image_counts = {
        row: arguments.images
        or IMAGE_COUNTS.get(row.partition("@")[0].partition(":")[0], DEFAULT_IMAGE_COUNTS)[not is_gpu]
        for row in arguments.rows
    }
    logging.getLogger("tta_bench").setLevel(logging.ERROR)  # The labels are arbitrary, so accuracy is at chance level.
    (profile_path := arguments.output.with_suffix(".profile.txt")).unlink(missing_ok=True)
    with arguments.output.open("w", encoding="utf-8") as output, tempfile.TemporaryDirectory() as directory:

        def write_line(line: str) -> None:
            for file in (output, sys.stdout):
                print(line, file=file, flush=True)

        if is_gpu and not arguments.skip_tests:
            write_line(f"CUDA tests: {run_cuda_tests(arguments.output.with_suffix('.tests.log'))}\n")
        backbone = create_random_backbone(Path(directory)) if arguments.random_weights else arguments.backbone
        workload = Workload(backbone, device_config, max(image_counts.values()), Path(directory))
        benchmark = Benchmark(workload, deadline, profile_path if arguments.profile else None)
        write_line(
            f"{workload.backbone.name} in {device_config.precision} on {device_config.describe_device()}, with "
            f"{os.process_cpu_count()} cores of {device_config.describe_processor()} and PyTorch {torch.__version__}. "
            f"The matrix-multiply rate is {benchmark.matmul_flops / 1e9:,.0f} GFLOP/s. Setup is the time of `evaluate` "
            "outside the stream, which includes checking the files.\n"
        )
        write_line(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 2)}---|")
        for row, image_count in image_counts.items():
            cells = benchmark.measure_row(row, image_count)
            write_line(f"| {' | '.join(cells.get(column, '').strip() for column in COLUMNS)} |")


if __name__ == "__main__":
    main()
