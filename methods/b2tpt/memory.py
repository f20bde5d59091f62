"""A bounded memory of the stream: the most recent embeddings, and running statistics of all embeddings."""

import torch
from torch import Tensor

RIDGE = 2
"""Covariance regularization, as a multiple of the mean variance."""
EXCESS_AGREEMENT_THRESHOLD = 0.15
EPSILON = 1e-6


class StreamMemory:
    def __init__(self, class_count: int, dimension: int, device: torch.device) -> None:
        self.image_count = 0
        self.mean_uncertainty = 0.0
        """The mean of 1 minus the maximum zero-shot probability."""
        self.prediction_counts = torch.zeros(class_count, dtype=torch.long, device=device)
        self.mean = torch.zeros(dimension, device=device)
        self.scatter = torch.zeros(dimension, dimension, device=device)
        self.recent_embeddings = torch.zeros(0, dimension, device=device)

    def add_batch(self, embeddings: Tensor, zero_shot_logits: Tensor) -> None:
        previous_count, self.image_count = self.image_count, self.image_count + len(embeddings)
        batch_weight, batch_mean = len(embeddings) / self.image_count, embeddings.mean(0)
        self.mean_uncertainty += batch_weight * (
            1 - zero_shot_logits.softmax(1).amax(1).mean().item() - self.mean_uncertainty
        )
        self.prediction_counts = self.prediction_counts + count_predictions(zero_shot_logits)
        # Accumulate centred moments: raw second moments suffer catastrophic cancellation in fp32.
        shift, centred_embeddings = batch_mean - self.mean, embeddings - batch_mean
        self.scatter = (
            self.scatter
            + centred_embeddings.T @ centred_embeddings
            + previous_count * batch_weight * shift.outer(shift)
        )
        self.mean = self.mean + batch_weight * shift
        self.recent_embeddings = torch.cat([self.recent_embeddings, embeddings])

    def compute_diversity(self) -> float:
        """Return a value near 0 if a few classes dominate the zero-shot predictions, and near 1 otherwise.

        In a dominated stream, several clusters may belong to one class, and a bias is indistinguishable from a
        frequent class.
        """
        return 1 / (1 + (compute_excess_agreement(self.prediction_counts) / EXCESS_AGREEMENT_THRESHOLD) ** 8)

    def compute_whitening(self) -> Tensor:
        """Return the matrix that whitens centred embeddings with respect to the regularized covariance."""
        covariance, identity = self.scatter / self.image_count, torch.eye(len(self.mean), device=self.mean.device)
        cholesky_factor = torch.linalg.cholesky(
            covariance + (RIDGE * covariance.diagonal().mean() + EPSILON) * identity
        )
        return torch.linalg.solve_triangular(cholesky_factor, identity, upper=False).T


def count_predictions(logits: Tensor) -> Tensor:
    return logits.argmax(1).bincount(minlength=logits.shape[1])


def compute_excess_agreement(prediction_counts: Tensor) -> float:
    """Return the probability that two distinct images have the same prediction, minus 1 / the class count.

    The result is clamped at 0. Pairs of an image with itself are excluded, because they inflate the estimate on short
    streams.
    """
    total_count = int(prediction_counts.sum())
    return max(
        0,
        int((prediction_counts * (prediction_counts - 1)).sum()) / max(1, total_count * (total_count - 1))
        - 1 / len(prediction_counts),
    )
