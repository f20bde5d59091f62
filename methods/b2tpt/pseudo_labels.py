"""Consistent-or-confident pseudo-labels, and the loss of a candidate prompt on them."""

import torch
from torch import Tensor

from tta_bench import UsageError


def select_consistent_or_confident(logits: Tensor, zero_shot_logits: Tensor) -> Tensor:
    """Return, per image, whichever logits have the higher maximum probability. A tie selects `zero_shot_logits`."""
    is_more_confident = logits.softmax(-1).amax(-1, keepdim=True) > zero_shot_logits.softmax(-1).amax(-1, keepdim=True)
    return torch.where(is_more_confident, logits, zero_shot_logits)


def compute_mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return one loss per candidate.

    `logits` has shape [candidates, images, classes], and `labels` has shape [images] or [candidates, images].
    """
    return -logits.log_softmax(-1).gather(-1, labels.expand(logits.shape[:-1])[..., None]).mean((1, 2))


def require_finite(losses: Tensor) -> Tensor:
    """Return `losses` on the CPU, or raise `UsageError` if any is NaN or infinite."""
    if not (losses := losses.cpu()).isfinite().all():
        raise UsageError(
            "A candidate's loss is NaN or infinite: its prompt overflowed. Decrease sigma, or use --precision fp32."
        )
    return losses
