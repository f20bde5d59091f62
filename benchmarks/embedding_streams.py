"""Run methods with many seeds on stored ViT-B/32 image embeddings, for `false_positives.py --streams`.

python benchmarks/embedding_streams.py eurosat.npz streams.npz -m tda -m onzeta --images 300 --images 2500

The input has `embeddings` (L2-normalized), `labels` and `class_names`. The output has a boolean array of shape
[seeds, images] for each method and image count: whether the prediction was correct.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch

from tta_bench import Batch, Images, Prediction
from tta_bench.config.method_spec import MethodSpec, parse_methods
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import select_device_config
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model
from tta_bench.runs.session import get_batch_size
from tta_bench.testing.samples import make_task


class EmbeddingDataset:
    def __init__(self, path: Path) -> None:
        arrays = np.load(path)
        self.embeddings, self.labels = torch.from_numpy(arrays["embeddings"]).float(), arrays["labels"]
        self.task = make_task(class_names=arrays["class_names"].tolist())
        model = create_restricted_model(
            resolve_backbone("ViT-B/32").create_backend(select_device_config("cpu")), "embeddings", Queries()
        )
        text_embeddings = model.embed_texts(self.task.texts)[None]
        # The single pixel of each placeholder image holds its index in `embeddings`.
        self.model = replace(
            model,
            _embed_images=lambda images: self.embeddings[images.pixels.flatten()[::3].long()][None],
            _embed_texts=lambda texts, prompts: text_embeddings,
        )

    def score_stream(self, spec: MethodSpec, image_count: int, seed: int) -> np.ndarray:
        """Return whether each prediction is correct. Every seed reorders the same `image_count` images."""
        subset_indices = np.random.default_rng(0).permutation(len(self.labels))[:image_count]
        permutation = np.random.default_rng([1, seed]).permutation(len(subset_indices))
        task = replace(self.task, length=len(subset_indices), seed=seed)
        method, predictions = spec.cls(spec.config, self.model, task), []
        for indices in torch.from_numpy(subset_indices[permutation]).split(
            get_batch_size(method, task, torch.device("cpu"))
        ):
            pixels = indices.float().view(-1, 1, 1, 1).expand(-1, 3, 1, 1)
            output = method.predict(Batch(Images.from_pixels(pixels), Images.from_pixels(pixels[:, None])))
            predictions.append((output.logits if isinstance(output, Prediction) else output).argmax(1))
        return torch.cat(predictions).numpy()[permutation.argsort()] == self.labels[subset_indices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("-m", "--method", action="append", required=True)
    parser.add_argument("--images", action="append", type=int, required=True)
    parser.add_argument("--seeds", type=int, default=60)
    arguments = parser.parse_args()
    dataset, streams = EmbeddingDataset(arguments.embeddings), {}
    if max(arguments.images) > len(dataset.labels):
        parser.error(f"--images {max(arguments.images)} exceeds the dataset's {len(dataset.labels)} images.")
    for image_count, spec in product(arguments.images, parse_methods(arguments.method, {})):
        is_correct = np.array([dataset.score_stream(spec, image_count, seed) for seed in range(arguments.seeds)])
        streams[spec.label + f", {image_count} images"] = is_correct
        np.savez_compressed(arguments.output, **streams)
        print(
            f"{spec.label}, {image_count} images: {100 * is_correct.mean():.2f} ± {100 * is_correct.mean(1).std():.2f}"
        )


if __name__ == "__main__":
    main()
