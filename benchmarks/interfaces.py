"""Time every method through Python, the command line and HTTP, at 10 and 1,000 classes, on a short and a long stream.

python benchmarks/interfaces.py [--backbone ViT-B/32] [--methods tda b2tpt-fast] [--classes 10]

The default backbone is the tiny test model, so that the times show everything except a real encoder's arithmetic. Each
row gives the Python run's time relative to zero-shot, and the other interfaces' times relative to Python.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from service import start_server
from workload import Workload

import tta_bench
from tta_bench import Method, OptimizerName, Result
from tta_bench.model.devices import select_device_config
from tta_bench.registry import METHODS
from tta_bench.testing import tiny_checkpoint, tiny_weights

# The lengths of the short and the long stream, for methods with one query per image and for the other methods.
SINGLE_QUERY_LENGTHS, MULTIPLE_QUERY_LENGTHS = (16, 512), (2, 16)


def create_entry(name: str) -> str:
    has_checkpoint = "checkpoint" in METHODS.load(name, Method).Config.model_fields
    return f"{name}:checkpoint={tiny_checkpoint(name)}" if has_checkpoint else name


def run_command(
    entries: list[str], card_path: Path, settings: dict[str, object], output_directory: Path
) -> list[Result]:
    options = [f"--{name}={value}" for name, value in settings.items()] + [f"--method={entry}" for entry in entries]
    command = [
        sys.executable,
        "-m",
        "tta_bench",
        "run",
        f"--dataset={card_path}",
        f"--out={output_directory}",
        "--no-cache",
    ]
    subprocess.run([*command, *options], check=True, capture_output=True)
    return [Result.model_validate_json(path.read_text()) for path in output_directory.rglob("result.json")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backbone", default=str(tiny_weights()))
    # DiffTPT needs a diffusion model.
    parser.add_argument("--methods", nargs="+", default=[name for name in METHODS.names() if name != "difftpt"])
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 1000])
    arguments = parser.parse_args()
    logging.getLogger("tta_bench").setLevel(logging.ERROR)
    names_by_lengths: dict[tuple[int, int], list[str]] = {}
    for name in arguments.methods:
        cls = METHODS.load(name, Method)
        # CoCoOp makes one image query, but encodes all classes for each image.
        has_many_queries = (
            name == "cocoop" or cls.expected_queries(cls.Config.model_construct(optimizer=OptimizerName("cma")), 1) > 1
        )
        names_by_lengths.setdefault(MULTIPLE_QUERY_LENGTHS if has_many_queries else SINGLE_QUERY_LENGTHS, []).append(
            name
        )
    print(
        "| Method | Classes | Images | Python / zero-shot | Command / Python | HTTP / Python |\n"
        "|---|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as directory, start_server(arguments.backbone) as (url, _):
        workload = Workload(arguments.backbone, select_device_config("cpu"), 0, Path(directory))
        for class_count, (lengths, names), index in product(arguments.classes, names_by_lengths.items(), range(2)):
            names, card_path = list(dict.fromkeys(["zeroshot", *names])), workload.write_card(class_count)
            entries = list(map(create_entry, names))
            served_entries = [
                entry
                for name, entry in zip(names, entries, strict=True)
                if METHODS.load(name, Method).access in ("logits", "embeddings")
            ]
            settings = {"backbone": arguments.backbone, "device": "cpu", "limit": lengths[index]}
            python_settings = settings | {"cache": False, "progress": False}
            python_seconds, command_seconds, http_seconds = (
                {result.method: result.seconds for result in results}
                for results in (
                    tta_bench.evaluate(entries, card_path, out=tempfile.mkdtemp(dir=directory), **python_settings),
                    run_command(entries, card_path, settings, Path(tempfile.mkdtemp(dir=directory))),
                    tta_bench.evaluate(
                        served_entries, card_path, out=tempfile.mkdtemp(dir=directory), server=url, **python_settings
                    ),
                )
            )
            for name, seconds in python_seconds.items():
                http_ratio = f"{http_seconds[name] / seconds:.2f}" if name in http_seconds else ""
                ratios = (
                    f"{seconds / python_seconds['zeroshot']:.2f} | {command_seconds[name] / seconds:.2f} | {http_ratio}"
                )
                print(f"| `{name}` | {class_count:,} | {lengths[index]} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
