"""Time the `tta-bench leaderboard` command on many synthetic runs, in each format.

python benchmarks/leaderboard.py [--datasets 10 --methods 20 --seeds 5]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

from tta_bench.hashing import compute_digest
from tta_bench.model.queries import Queries
from tta_bench.report.leaderboard import FORMATS
from tta_bench.results.metrics import compute_balanced_accuracy, compute_calibration_error
from tta_bench.results.predictions import PredictionRow
from tta_bench.results.schema import Identity, Result
from tta_bench.results.store import get_run_directory, save_result

IMAGE_COUNT, CLASS_COUNT = 2465, 100  # Caltech101's test set.
CLASS_NAMES = [f"class name {index}" for index in range(CLASS_COUNT)]


def store_run(output_directory: Path, dataset: str, method: str, seed: int, rng: np.random.Generator) -> None:
    image_indices, confidences = rng.permutation(IMAGE_COUNT), rng.beta(4, 1, IMAGE_COUNT).round(6)
    labels, is_correct = image_indices % CLASS_COUNT, rng.random(IMAGE_COUNT) < confidences
    image_ids = [f"category_{index % CLASS_COUNT}/image_{index:04}.jpg" for index in image_indices]
    predictions = np.where(is_correct, labels, labels - 1) % CLASS_COUNT
    rows = list(map(PredictionRow, image_ids, labels.tolist(), predictions, confidences.tolist(), strict=True))
    run_fields = {"method": method, "dataset": dataset, "seed": seed}
    identity = Identity(
        **run_fields,
        **{name: compute_digest(name) for name in ("source", "weights", "prompts")},
        config={f"option_{index}": index for index in range(10)},
        files={},
        engine_version=1,
        precision="fp32",
        content=compute_digest(dataset),
        class_names=compute_digest(CLASS_NAMES),
        tags=[],
        subset_seed=None,
        order="shuffled",
    )
    result = Result(
        **run_fields,
        options={},
        access="logits",
        protocol="online",
        batch_size=32,
        supervision=None,
        prompts="single",
        backbone="ViT-B/16",
        dataset_size=IMAGE_COUNT,
        n=IMAGE_COUNT,
        accuracy=100 * is_correct.mean(),
        balanced_accuracy=compute_balanced_accuracy(labels, is_correct),
        ece=compute_calibration_error(confidences, is_correct),
        label_picked_accuracy=None,
        seconds=rng.uniform(100, 10_000),
        reused_seconds=0,
        generated_views=0,
        generation_seconds=0,
        peak_memory_bytes=10**9,
        queries=Queries(images=IMAGE_COUNT * len(method)),
        identity=identity,
        versions={},
        hardware={"device": "x86_64 cpu", "threads": 1},
        finished="2026-01-01T00:00:00+00:00",
        class_names=CLASS_NAMES,
    )
    save_result(get_run_directory(output_directory, identity), result, rows, None)


def get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in [("--datasets", 10), ("--methods", 20), ("--seeds", 5)]:
        parser.add_argument(name, type=int, default=default)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)

    with tempfile.TemporaryDirectory() as output_directory:
        for dataset_index, method_index, seed in product(
            range(arguments.datasets), range(arguments.methods), range(arguments.seeds)
        ):
            method = f"method-{method_index}" if method_index else "zeroshot"
            store_run(Path(output_directory), f"dataset-{dataset_index}", method, seed, rng)
        print(f"{arguments.datasets * arguments.methods * arguments.seeds:,} runs of {IMAGE_COUNT:,} predictions")
        print("| Options | Seconds | CPU seconds | Output, kB |")
        for options in [*(f"--format {format}" for format in FORMATS.values()), "--verify"]:
            command = [sys.executable, "-m", "tta_bench", "leaderboard", output_directory, *options.split()]
            start_time, start_cpu_seconds = time.perf_counter(), get_child_cpu_seconds()
            output = subprocess.run(command, check=True, capture_output=True).stdout
            seconds, cpu_seconds = time.perf_counter() - start_time, get_child_cpu_seconds() - start_cpu_seconds
            print(f"| `{options}` | {seconds:.1f} | {cpu_seconds:.1f} | {len(output) / 1000:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
