"""Time methods on several backbones relative to the first, and zero-shot beside transformers' own forward pass.

python benchmarks/backbones.py ViT-B/16 hf-hub:laion/CLIP-ViT-B-16-laion2B-s34B-b88K [--classes 10] [--device cuda]
python benchmarks/backbones.py hf-hub:google/siglip-base-patch16-224 --methods zeroshot

Each time is the best of several rounds that alternate between the programs, from JPEG files and without the cache.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers
from PIL import Image
from plain import measure_seconds
from workload import Workload, get_class_names

from tta_bench.model.devices import select_device_config

IMAGE_COUNTS = {
    "zeroshot": 32,
    "b2tpt:population=4,iterations=1": 8,
    "b2tpt-fast:iterations=1": 16,
    "tpt:views=16": 2,
}


def create_transformers_timer(workload: Workload, class_count: int, image_count: int) -> Callable[[], float]:
    directory, config = workload.backbone.directory, workload.device_config
    model = transformers.AutoModel.from_pretrained(directory, dtype=config.dtype).to(config.device)
    processor = transformers.AutoProcessor.from_pretrained(directory)
    sentences = [f"a photo of a {name}." for name in get_class_names(class_count)]
    padding = {"padding": "max_length", "max_length": model.config.text_config.max_position_embeddings}

    @torch.inference_mode()
    def classify_images() -> None:
        images = [Image.open(path) for path in workload.paths[:image_count]]
        inputs = processor(text=sentences, images=images, return_tensors="pt", **padding)
        model(**inputs.to(config.device, config.dtype)).logits_per_image.cpu()

    return partial(measure_seconds, classify_images)


def time_method(workload: Workload, method: str, class_count: int, image_count: int) -> float:
    (result,) = workload.evaluate([method], class_count, image_count)
    return result.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backbones", nargs="+")
    parser.add_argument("--methods", nargs="+", default=list(IMAGE_COUNTS))
    parser.add_argument("--images", type=int, help="The stream length. The default depends on the method.")
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    logging.getLogger("tta_bench").setLevel(logging.ERROR)
    device_config = select_device_config(arguments.device)
    with tempfile.TemporaryDirectory() as directory:
        workloads = [
            Workload(name, device_config, arguments.images or 0, Path(directory)) for name in arguments.backbones
        ]
        for method in arguments.methods:
            sizes, timers = (arguments.classes, arguments.images or IMAGE_COUNTS.get(method, 32)), {}
            for workload in workloads:
                timers[workload.backbone.name] = partial(time_method, workload, method, *sizes)
                if method == "zeroshot" and workload.backbone.spec.loader == "transformers":
                    timers[f"{workload.backbone.name} in transformers"] = create_transformers_timer(workload, *sizes)
            rounds = [[timer() for timer in timers.values()] for _ in range(arguments.rounds)]
            best_seconds = [min(seconds) for seconds in zip(*rounds, strict=True)]
            for name, seconds in zip(timers, best_seconds, strict=True):
                print(f"{method} on {name}: {seconds / best_seconds[0]:.2f} times the first", flush=True)


if __name__ == "__main__":
    main()
