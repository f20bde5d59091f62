"""Measure an online method's time and memory along a stream of 50,000 synthetic embeddings of 1,000 classes.

python benchmarks/long_stream.py b2tpt-plus

The text encoder is real. Only the image encoder is replaced.
"""

import argparse
import math
import resource
import time
from dataclasses import replace

import torch
import torch.nn.functional as F

from tta_bench import Batch, ClassTexts, Images, Prediction, Task
from tta_bench.config.method_spec import parse_methods
from tta_bench.data.card import load_registered_card
from tta_bench.model.backbones.catalog import DEFAULT_BACKBONE
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import select_device_config
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model
from tta_bench.runs.session import get_batch_size

SEGMENT_COUNT = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method")
    parser.add_argument("--images", type=int, default=50_000)
    arguments = parser.parse_args()
    (spec,) = parse_methods([arguments.method], {})
    backend = resolve_backbone(DEFAULT_BACKBONE).create_backend(select_device_config("cpu"))
    class_names = tuple(load_registered_card("imagenet").names.values())
    task = Task(
        class_names, ClassTexts.from_templates(["a photo of a {}."], class_names), arguments.images, frozenset(), 0
    )
    text_embeddings, generator = backend.embed_texts(task.texts)[0], torch.Generator().manual_seed(0)
    # The weights approximate real embeddings: a shared offset, a class direction, the text embedding, and noise.
    offset, class_directions = (
        F.normalize(torch.randn(row_count, text_embeddings.shape[1], generator=generator))
        for row_count in (1, len(class_names))
    )
    centres = 0.7 * offset + 0.35 * class_directions + 0.25 * text_embeddings

    def sample_embeddings(images: Images) -> torch.Tensor:
        sampled_centres = centres[torch.randint(len(class_names), (images.count,), generator=generator)]
        return F.normalize(
            sampled_centres + 0.55 * F.normalize(torch.randn(sampled_centres.shape, generator=generator))
        )[None]

    method = spec.cls(
        spec.config,
        replace(create_restricted_model(backend, "embeddings", Queries()), _embed_images=sample_embeddings),
        task,
    )
    batch_size = get_batch_size(method, task, torch.device("cpu"))
    images = Images.from_pixels(torch.zeros(batch_size, 3, 1, 1))
    batches_per_segment = math.ceil(arguments.images / (batch_size * SEGMENT_COUNT))
    print("| Images | Median ms per batch | Mean ms per batch | Batches with a search | State, MB | Peak memory, MB |")
    for segment in range(1, SEGMENT_COUNT + 1):
        batch_seconds, search_count = [], 0
        for _ in range(batches_per_segment):
            start_time = time.process_time()
            output = method.predict(Batch(images, Images.from_pixels(images.pixels[:, None])))
            batch_seconds.append(time.process_time() - start_time)
            search_count += isinstance(output, Prediction) and bool(output.losses)
        milliseconds = 1000 * torch.tensor(batch_seconds)
        state_mb = sum(value.nbytes for value in method.state().values() if isinstance(value, torch.Tensor)) / 1e6
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        row = (
            f"{milliseconds.median():.0f} | {milliseconds.mean():.0f} | {search_count} | {state_mb:.2f} | {peak_mb:.0f}"
        )
        print(f"| {segment * batches_per_segment * batch_size:,} | {row} |", flush=True)


if __name__ == "__main__":
    main()
