import csv
import json
import os
import subprocess
import sys

import torch

from tta_bench.results.store import get_run_directory
from tta_bench.testing import CLASS_NAMES as CLASS_NAMES
from tta_bench.testing import build as build
from tta_bench.testing import make_batch as make_batch
from tta_bench.testing.samples import make_image as make_image
from tta_bench.testing.samples import write_image as write_image
from tta_bench.views.images import create_batch_images, plan_views
from tta_bench.views.spec import PreprocessConfig


def create_view_images(encoded_images, views, seed, size):
    return create_batch_images(plan_views(encoded_images, views, seed, PreprocessConfig(size)), views, {})


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def read_predictions(output_directory, result):
    path = get_run_directory(output_directory, result.identity) / "predictions.csv"
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_outcomes(output_directory):
    """Return the deterministic metrics and file contents of each run in `output_directory`, by directory name."""
    outcomes_by_run = {}
    for path in output_directory.glob("*/result.json"):
        result = json.loads(path.read_text())
        metrics = [result[name] for name in ("accuracy", "ece", "label_picked_accuracy")]
        metrics.append(result["queries"]["images"])
        contents = [file.read_text() for name in ("predictions.csv", "curves.json") for file in path.parent.glob(name)]
        outcomes_by_run[path.parent.name] = metrics, contents
    return outcomes_by_run


def pip_install(package, target):
    offline_options = [
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-cache-dir",
        "--disable-pip-version-check",
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline_options, "--target", target, package], check=True)


def call_in_process(environment, function, *arguments):
    os.environ.update(environment)
    torch.set_num_threads(1)
    function(*arguments)
