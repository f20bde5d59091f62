"""Run zero-shot in fp32 and in int8 on a CPU, and print the share of equal predictions and the ratio of the times.

python benchmarks/int8.py [--datasets eurosat caltech101 --data-root DIR] [--random-weights] [--limit 256]

Without --datasets, the images are generated JPEG files. A time covers the whole stream without the cache: decoding the
images, and encoding the images and the class names.
"""

import argparse
import logging
import tempfile
import time
from functools import cache
from pathlib import Path

import torch
from workload import create_random_backbone, get_class_names, write_images

import tta_bench
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import select_device_config
from tta_bench.model.optimized.int8 import has_int8_instructions
from tta_bench.results.predictions import read_predictions
from tta_bench.results.schema import Result

PRECISIONS = ["fp32", "int8"]
COLUMNS = ["Dataset", "Images", "Equal predictions", "fp32 accuracy", "int8 accuracy", "fp32 ms", "int8 ms", "Speedup"]


def write_dataset(directory: Path, image_count: int) -> Path:
    """Write generated images to ten class directories in `directory`."""
    class_directories = [directory / name for name in get_class_names(10)]
    for class_directory in class_directories:
        class_directory.mkdir(parents=True)
    for index, path in enumerate(write_images(directory, max(image_count, 10))):
        path.rename(class_directories[index % 10] / path.name)
    return directory


def print_comparison(fp32: Result, int8: Result) -> None:
    is_equal = read_predictions(fp32).predicted_classes == read_predictions(int8).predicted_classes
    cells = [fp32.dataset, len(is_equal), f"{is_equal.sum()} ({is_equal.mean():.1%})"]
    cells += [f"{result.accuracy:.2f}" for result in (fp32, int8)]
    cells += [f"{1000 * result.seconds / len(is_equal):.1f}" for result in (fp32, int8)]
    print("", *cells, f"{fp32.seconds / int8.seconds:.2f}× |", sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    backbones = parser.add_mutually_exclusive_group()
    backbones.add_argument("--backbone", default="ViT-B/16")
    backbones.add_argument("--random-weights", action="store_true", help="Use ViT-B/16 without downloading it.")
    parser.add_argument("--datasets", nargs="+")
    parser.add_argument("--data-root", type=Path)
    parser.add_argument("--limit", type=int, default=256, help="The number of images per dataset.")
    parser.add_argument("--out", type=Path, help="Keep the results in this directory, and reuse those that it has.")
    arguments = parser.parse_args()
    logging.getLogger("tta_bench").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        backbone = resolve_backbone(
            create_random_backbone(directory) if arguments.random_weights else arguments.backbone
        )
        backbone.create_backend = cache(backbone.create_backend)
        processor = select_device_config("cpu").describe_processor()
        print(f"{backbone.name} on {torch.get_num_threads()} threads of {processor}, with PyTorch {torch.__version__}.")
        print("int8 uses VNNI or AMX." if has_int8_instructions() else "int8 is emulated.")
        for precision in PRECISIONS:
            start_time = time.perf_counter()
            backbone.create_backend(select_device_config("cpu", precision))
            print(f"Loading in {precision} took {time.perf_counter() - start_time:.1f} s.")
        print(f"\n | {' | '.join(COLUMNS)} |\n |---|{'--:|' * (len(COLUMNS) - 1)}")
        settings = {"backbone": backbone, "device": "cpu", "cache": False, "progress": False, "limit": arguments.limit}
        settings |= {"data_root": arguments.data_root, "out": arguments.out or directory / "results"}
        for dataset in arguments.datasets or [write_dataset(directory / "generated", arguments.limit)]:
            print_comparison(*(tta_bench.evaluate("zeroshot", dataset, precision=p, **settings)[0] for p in PRECISIONS))


if __name__ == "__main__":
    main()
