"""Entropy losses and entropy-based view selection."""

import math

from torch import Tensor


def compute_entropy(logits: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def select_confident_views(logits: Tensor, fraction: float) -> Tensor:
    """Return the indices of the `fraction` of views with the lowest entropy (rounded down, at least one)."""
    return compute_entropy(logits).argsort(stable=True)[..., : max(1, int(logits.shape[-2] * fraction))]


def compute_marginal_entropy(logits: Tensor) -> Tensor:
    """Return the entropy of the mean probabilities over the views."""
    log_mean = logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))
    return -(log_mean.exp() * log_mean).sum()
