"""TDA: a training-free dynamic adapter (Karmanov et al., CVPR 2024)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from tta_bench import Batch, EmbeddingsModel, Task, Views

from .common.caches import CacheConfig, aggregate_views, allocate_slot
from .common.embedding_method import SequentialMethod

NEGATIVE_ENTROPY_RANGE = (0.2, 0.5)
PLAUSIBLE_PROBABILITY = 0.03
AUGMIX_OPTIONS = {"views": 64, "augmix": True}
VIEWS_PER_CHUNK = 64

Insertions = list[tuple[int, int]]
"""(image index, cache row) pairs, in stream order."""


class TDAConfig(CacheConfig):
    alpha: float = Field(2, ge=0, le=1000, description="Weight of the positive cache in the logits.")
    beta: float = Field(5, ge=0, le=1000, description="Sharpness of the positive cache's affinity.")
    capacity: int = Field(3, ge=1, le=256, description="Maximum number of images per class in the positive cache.")
    negative_alpha: float = Field(0.117, ge=0, le=1000, description="Weight of the negative cache in the logits.")
    negative_beta: float = Field(1, ge=0, le=1000, description="Sharpness of the negative cache's affinity.")
    negative_capacity: int = Field(
        2, ge=1, le=256, description="Maximum number of images per class in the negative cache."
    )


class TDA(SequentialMethod):
    """Adjusts the logits by affinity to a positive cache of confident images and a negative cache of uncertain ones."""

    version = 1
    Config = TDAConfig
    config: TDAConfig
    state_attributes: ClassVar[Mapping[str, str]] = {
        "positive_entropies": "positive_entropies",
        "positives": "positive_cache",
        "filled": "positive_slot_mask",
        "negative_entropies": "negative_entropies",
        "negatives": "negative_cache",
        "plausible_pairs": "negative_labels",
    }
    per_dataset: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "imagenet-a": AUGMIX_OPTIONS,
        "imagenet-v2": {"alpha": 1, "beta": 8, **AUGMIX_OPTIONS},
        "imagenet-r": {"alpha": 1, "beta": 8, **AUGMIX_OPTIONS},
        "imagenet-sketch": {"alpha": 2.363, "beta": 7.45, **AUGMIX_OPTIONS},
        "flowers102": {"alpha": 1, "beta": 5},
        "dtd": {"alpha": 2, "beta": 3},
        "pets": {"alpha": 2, "beta": 7},
        "cars": {"alpha": 1, "beta": 7},
        "ucf101": {"alpha": 3, "beta": 8},
        "caltech101": {"alpha": 5, "beta": 5},
        "food101": {"alpha": 1, "beta": 1},
        "sun397": {"alpha": 2, "beta": 3},
        "aircraft": {"alpha": 2, "beta": 2},
        "eurosat": {"alpha": 4, "beta": 8},
    }

    def __init__(self, config: TDAConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.views = Views(config.views, config.augmix)
        self.chunk_size = max(1, VIEWS_PER_CHUNK // config.views)
        class_count, dimension = len(task.class_names), model.info.embedding_dim
        # Scale the range by log2 of the class count, although entropies are in nats. The released code does the same,
        # and its thresholds depend on that scale.
        self.negative_entropy_range = [fraction * math.log2(class_count) for fraction in NEGATIVE_ENTROPY_RANGE]
        self.positive_entropies: list[list[float]] = [[] for _ in range(class_count)]
        self.positive_cache = self.create_zeros(class_count * config.capacity, dimension)
        self.positive_slot_mask = self.create_zeros(class_count, config.capacity)
        self.negative_entropies: list[list[float]] = [[] for _ in range(class_count)]
        self.negative_cache = self.create_zeros(class_count * config.negative_capacity, dimension)
        # The negative pseudo-labels: a (cache row, class) pair for each probability above PLAUSIBLE_PROBABILITY. They
        # stay on the CPU, where `index_add_` sums in a deterministic order.
        self.negative_labels = torch.zeros(0, 2, dtype=torch.long, device="cpu")

    def predict(self, batch: Batch) -> Tensor:
        return torch.cat(list(map(self.predict_chunk, self.model.embed_images(batch.views).split(self.chunk_size))))

    def predict_chunk(self, views: Tensor) -> Tensor:
        """Return the logits of consecutive images, from view embeddings of shape [images, views, dimension].

        Cache admission depends only on the zero-shot predictions, so it is computed first, for all images. Each image
        then reads the caches as they were after its own insertion. Chunks are padded to `chunk_size`, so that rounding
        is independent of the batch boundaries.
        """
        config, image_count = self.config, len(views)
        views = F.pad(views, (0, 0, 0, 0, 0, self.chunk_size - image_count))
        embeddings, logits, probabilities = aggregate_views(views, self.classifier, config.selection)
        entropies = torch.special.entr(probabilities).sum(1)[:image_count].tolist()
        pseudo_labels = logits.argmax(1)[:image_count].tolist()
        min_entropy, max_entropy = self.negative_entropy_range
        positive_insertions, negative_insertions = [], []
        for index, (entropy, label) in enumerate(zip(entropies, pseudo_labels, strict=True)):
            if (slot := allocate_slot(self.positive_entropies[label], entropy, config.capacity)) is not None:
                positive_insertions.append((index, label * config.capacity + slot))
            if min_entropy < entropy < max_entropy:
                slot = allocate_slot(self.negative_entropies[label], entropy, config.negative_capacity)
                if slot is not None:
                    negative_insertions.append((index, label * config.negative_capacity + slot))
        positive_logits = self.update_positive_cache(embeddings, positive_insertions)
        negative_logits = self.update_negative_cache(embeddings, negative_insertions, probabilities)
        return (logits + config.alpha * positive_logits - config.negative_alpha * negative_logits)[:image_count]

    def update_positive_cache(self, embeddings: Tensor, insertions: Insertions) -> Tensor:
        """Apply `insertions`, and return each image's summed affinity to each class's cached images."""
        affinities, sources = _insert_and_compare(self.positive_cache, embeddings, insertions, self.config.beta)
        is_filled = (sources >= len(self.positive_cache)) | self.positive_slot_mask.flatten().bool()
        self.positive_slot_mask = is_filled[-1].view_as(self.positive_slot_mask).float()
        return (affinities * is_filled).unflatten(1, self.positive_slot_mask.shape).sum(2)

    def update_negative_cache(self, embeddings: Tensor, insertions: Insertions, probabilities: Tensor) -> Tensor:
        """Apply `insertions`, and return each image's summed affinity to the cached images with each negative label."""
        affinities, sources = _insert_and_compare(
            self.negative_cache, embeddings, insertions, self.config.negative_beta
        )
        affinities, sources = affinities.cpu(), sources.cpu()
        image_indices, rows = torch.tensor(insertions, dtype=torch.long).view(-1, 2).T
        is_plausible = (probabilities > PLAUSIBLE_PROBABILITY).cpu()
        insertion_indices, new_classes = is_plausible[image_indices].nonzero().T
        labels = torch.cat([self.negative_labels, torch.stack([rows[insertion_indices], new_classes], dim=1)])
        label_sources = torch.cat(
            [self.negative_labels[:, 0], len(self.negative_cache) + image_indices[insertion_indices]]
        )
        label_rows, label_classes = labels.T
        is_cached = sources[:, label_rows] == label_sources  # Of shape [images, labels].
        self.negative_labels = labels[is_cached[-1]]
        label_affinities = (affinities[:, label_rows] * is_cached).T.contiguous()
        return torch.zeros(is_plausible.T.shape).index_add_(0, label_classes, label_affinities).T.to(embeddings.device)

    def restore(self, state: Mapping[str, Any]) -> None:
        """Restore `state`, converting the dense mask `plausible` of older progress files to (row, class) pairs."""
        pairs = state["plausible"].nonzero() if "plausible" in state else state["plausible_pairs"]
        super().restore({**state, "plausible_pairs": pairs.cpu()})


def _insert_and_compare(
    cache: Tensor, embeddings: Tensor, insertions: Insertions, sharpness: float
) -> tuple[Tensor, Tensor]:
    """Write `insertions` to `cache`, and return two tensors of shape [images, cache rows].

    The first is each image's affinity to the content that each row had after that image's turn. The second identifies
    that content: the row's own index for its earlier content, or `len(cache)` plus the index of an inserted image.
    """
    contents = torch.cat([cache, embeddings])
    image_indices, rows = torch.tensor(insertions, dtype=torch.long, device=cache.device).view(-1, 2).T
    sources = torch.arange(len(cache), device=cache.device).repeat(len(embeddings), 1)
    sources[image_indices, rows] = len(cache) + image_indices
    sources = sources.cummax(0).values
    cache[rows] = contents[sources[-1, rows]]
    return (embeddings @ contents.T).gather(1, sources).sub_(1).mul_(sharpness).exp_(), sources
