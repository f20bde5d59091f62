"""MTA: mean shift over an image's views (Zanella and Ben Ayed, CVPR 2024)."""

import torch
from pydantic import Field
from torch import Tensor

from tta_bench import EmbeddingsModel, MethodConfig, Task, Views

from .common.embedding_method import PerImageMethod
from .common.options import ViewCount

OUTER_ITERATIONS = MAX_INNER_ITERATIONS = 5
TOLERANCE = 1e-6
NEIGHBOUR_FRACTION = 0.3
MIN_SQUARED_BANDWIDTH = 1e-5


class MTAConfig(MethodConfig):
    views: ViewCount = 64
    augmix: bool = Field(False, description="Whether to apply AugMix to the random views.")
    agreement: float = Field(
        4,
        ge=0,
        le=1000,
        description="Weight λ of the quadratic term, which favours views that predict like the other inliers.",
    )
    temperature: float = Field(
        0.2,
        ge=0.001,
        le=1000,
        description="Weight λ_y of the entropy term, which is the softmax temperature of the inlierness scores.",
    )


class MTA(PerImageMethod):
    """Classifies the mode of each image's views, found by mean shift with an inlierness score per view."""

    version = 1
    Config = MTAConfig
    config: MTAConfig
    protocol = "episodic"

    def __init__(self, config: MTAConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.views = Views(config.views, config.augmix)

    def predict_image(self, views: Tensor) -> Tensor:
        config = self.config
        probabilities = (views @ self.classifier.T).softmax(1)
        affinity = (probabilities @ probabilities.T).mul_(config.agreement / config.temperature)
        # Between unit vectors, the log of a view's kernel is linear in the mode: (view · mode - 1) / bandwidth².
        precisions = 1 / _compute_squared_bandwidths(views)
        slopes, intercepts = views * precisions[:, None], -precisions
        mode, inlierness, transposed_views = views[0], torch.full_like(precisions, 1 / len(views)), views.T
        for _ in range(OUTER_ITERATIONS):
            density = intercepts.addmv(slopes, mode).exp_().div_(config.temperature)
            for _ in range(MAX_INNER_ITERATIONS):
                previous_inlierness, inlierness = inlierness, density.addmv(affinity, inlierness).softmax(0)
                if float(inlierness.dist(previous_inlierness)) < TOLERANCE:
                    break
            log_weights = inlierness.log().add_(intercepts)
            for _ in range(MAX_INNER_ITERATIONS):
                previous_mode, mode = mode, transposed_views.mv(log_weights.addmv(slopes, mode).softmax(0))
                mode.div_(torch.linalg.vector_norm(mode))
                if float(mode.dist(previous_mode)) < TOLERANCE:
                    break
        return self.classifier.mv(mode)


def _compute_squared_bandwidths(views: Tensor) -> Tensor:
    """Return half of each view's mean squared distance to its nearest neighbours."""
    neighbour_count = max(1, int(NEIGHBOUR_FRACTION * (len(views) - 1)))
    nearest_similarities = (views @ views.T).topk(min(neighbour_count + 1, len(views))).values[:, 1:]
    return ((1 - nearest_similarities).sum(1) / neighbour_count).clamp_min_(MIN_SQUARED_BANDWIDTH)
