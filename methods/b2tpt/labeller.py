"""Pseudo-labels that combine the zero-shot logits with the cluster structure of the stream."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tta_bench import ModelInfo

from .memory import EPSILON, StreamMemory, compute_excess_agreement, count_predictions
from .plus_config import PlusConfig

LABELLING_ROUNDS, BALANCING_STEPS = 4, 3
TEXT_WEIGHT = 1.35
NEIGHBOUR_RADIUS = 32
"""The maximum distance in the stream between two images that count as neighbours."""
PRIOR_COUNT = 4
"""Added to each class's count, so that sampling noise in a short stream is not corrected as imbalance."""
IMBALANCE_THRESHOLD = 0.7
"""The imbalance at which `estimate_uniformity` returns 0.5, as a multiple of the mean zero-shot uncertainty."""


@dataclass(frozen=True)
class LabellingInputs:
    """The features of the recent images that do not depend on their pseudo-labels."""

    text_logits: Tensor
    """The zero-shot logits minus a fraction of each class's mean logit."""
    text_weight: float
    whitening: Tensor
    whitened_embeddings: Tensor
    neighbour_weights: Tensor
    """Of shape [images, images]. Row i averages over the neighbours of image i in the stream."""

    @classmethod
    def compute(cls, memory: StreamMemory, classifier: Tensor, config: PlusConfig) -> LabellingInputs:
        """Compute the features of `memory.recent_embeddings`. `classifier` is the scaled text embeddings."""
        embeddings, whitening = memory.recent_embeddings, memory.compute_whitening()
        indices = torch.arange(len(embeddings), device=classifier.device)
        distances = (indices[:, None] - indices).abs()
        adjacency = ((distances > 0) & (distances <= NEIGHBOUR_RADIUS)).float()
        return cls(
            text_logits=(embeddings - config.centring * memory.mean_uncertainty * memory.mean) @ classifier.T,
            text_weight=TEXT_WEIGHT * (1 - memory.mean_uncertainty),
            whitening=whitening,
            whitened_embeddings=(embeddings - memory.mean) @ whitening,
            neighbour_weights=adjacency / adjacency.sum(1, keepdim=True).clamp(min=NEIGHBOUR_RADIUS),
        )


class Labeller:
    """Relabels the recent images with every batch. Evicted images keep their last labels, as per-class statistics."""

    def __init__(self, class_count: int, info: ModelInfo) -> None:
        self.embedding_sums = torch.zeros(class_count, info.embedding_dim, device=info.device)
        self.soft_counts = torch.zeros(class_count, device=info.device)
        self.prediction_counts = torch.zeros(class_count, dtype=torch.long, device=info.device)

    def compute_logits(
        self, memory: StreamMemory, inputs: LabellingInputs, config: PlusConfig, uniformity: float
    ) -> Tensor:
        """Return the recent images' logits. `uniformity`, from 0 to 1, weights the prior of equal class frequencies."""
        evicted_sums = (self.embedding_sums - self.soft_counts.outer(memory.mean)) @ inputs.whitening
        logits, offsets = inputs.text_logits, torch.zeros_like(self.soft_counts)
        for _ in range(LABELLING_ROUNDS):
            soft_labels = logits.softmax(1)
            logits = (
                inputs.text_weight * inputs.text_logits
                + config.clusters * self._compute_affinity(inputs.whitened_embeddings, soft_labels, evicted_sums)
                + config.neighbours * (1 - uniformity) * (inputs.neighbour_weights @ soft_labels)
            )
            offsets = self._update_offsets(logits, offsets, config.balance * uniformity, memory.image_count)
            logits = logits + offsets
        return logits

    def estimate_uniformity(self, memory: StreamMemory, logits: Tensor) -> float:
        """Return a value near 1 if the zero-shot uncertainty can explain the class imbalance, and near 0 otherwise."""
        prediction_counts = self.prediction_counts + count_predictions(logits)
        imbalance = len(prediction_counts) * compute_excess_agreement(prediction_counts)
        return 1 / (1 + (imbalance / (IMBALANCE_THRESHOLD * memory.mean_uncertainty + EPSILON)) ** 4)

    def accumulate_class_statistics(self, embeddings: Tensor, logits: Tensor) -> None:
        """Add the `embeddings` and final `logits` of images evicted from the memory to the per-class statistics."""
        soft_labels = logits.softmax(1)
        self.embedding_sums = self.embedding_sums + soft_labels.T @ embeddings
        self.soft_counts = self.soft_counts + soft_labels.sum(0)
        self.prediction_counts = self.prediction_counts + count_predictions(logits)

    def _compute_affinity(self, embeddings: Tensor, soft_labels: Tensor, evicted_sums: Tensor) -> Tensor:
        """Return each image's cosine with each class, minus the image's mean cosine with its probable classes.

        Without the subtraction, a class with no members yet would score below a similar class that has members.
        """
        cosines = compute_leave_one_out_cosines(embeddings, soft_labels, evicted_sums)
        member_counts = self.soft_counts + soft_labels.sum(0) - soft_labels
        reliability = member_counts / (member_counts + 1)
        weights = soft_labels * reliability
        mean_cosines = (weights * cosines).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + EPSILON)
        return reliability * (cosines - mean_cosines)

    def _update_offsets(self, logits: Tensor, offsets: Tensor, strength: float, image_count: int) -> Tensor:
        """Move the class `offsets` by damped steps towards `strength` × log(uniform count / class count)."""
        for _ in range(BALANCING_STEPS if strength else 0):
            counts = self.soft_counts + (logits + offsets).softmax(1).sum(0)
            count_ratios = (image_count / len(counts) + PRIOR_COUNT) / (counts + PRIOR_COUNT)
            offsets = offsets + (strength * count_ratios.log() - offsets) / (1 + strength)
        return offsets


def compute_leave_one_out_cosines(embeddings: Tensor, soft_labels: Tensor, evicted_sums: Tensor) -> Tensor:
    """Return the cosine of each embedding with each class's embedding sum, of shape [images, classes].

    Each embedding is left out of the sums that it is compared with. The embeddings' mean squared norm is added to each
    sum's squared norm, to shrink the cosines of classes with few members.
    """
    class_sums = evicted_sums + soft_labels.T @ embeddings
    squared_norms = embeddings.square().sum(1, keepdim=True) + EPSILON
    full_products = embeddings @ class_sums.T
    products = full_products - soft_labels * squared_norms
    class_squared_norms = class_sums.square().sum(1) - soft_labels * (full_products + products)
    return products * ((class_squared_norms + squared_norms.mean()) * squared_norms).rsqrt()
