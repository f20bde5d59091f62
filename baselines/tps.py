"""TPS: test-time prototype shifting (Sui et al., WACV 2025)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from tta_bench import EmbeddingsModel, MethodConfig, Task, Views

from .common.embedding_method import PerImageMethod
from .common.entropy import select_confident_views
from .common.options import SelectionFraction, ViewCount
from .common.suites import CROSS_DATASET_SUITE

ADAM_EPSILON = 1e-8


class TPSConfig(MethodConfig):
    views: ViewCount = 64
    selection: SelectionFraction = 0.1
    lr: float = Field(0.005, gt=0, le=1000, description="Learning rate of the single AdamW step.")
    augmix: bool = Field(False, description="Whether to apply AugMix to the random views.")


class TPS(PerImageMethod):
    """Shifts the class prototypes per image to minimize the marginal entropy of its most confident views."""

    version = 1
    Config = TPSConfig
    config: TPSConfig
    protocol = "episodic"
    per_dataset: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        name: {"lr": 0.001, "augmix": True} for name in CROSS_DATASET_SUITE
    }

    def __init__(self, config: TPSConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.views = Views(config.views, config.augmix)

    def predict_image(self, views: Tensor) -> Tensor:
        prototypes, scaled_views = self.text_embeddings, self.model.info.logit_scale * views
        logits = scaled_views @ prototypes.T
        selected_indices = select_confident_views(logits, self.config.selection)
        logits = logits[selected_indices]
        logit_gradient = _compute_marginal_entropy_gradient(logits)
        # A shifted prototype is normalized again, which removes the gradient's component along the prototype.
        gradient = (prototypes * (logit_gradient * logits).sum(0)[:, None]).addmm_(
            logit_gradient.T, scaled_views[selected_indices], beta=-1
        )
        # Compute AdamW's first step in closed form, as gradient / (|gradient| + epsilon). The bias corrections cancel
        # the moments' decay factors, and weight decay has no effect because the shift starts at zero.
        step = gradient.div_(gradient.abs().add_(ADAM_EPSILON))
        shifted_prototypes = torch.add(prototypes, step, alpha=-self.config.lr, out=step)
        return shifted_prototypes.mv(scaled_views[0]) / torch.linalg.vector_norm(shifted_prototypes, dim=1)


def _compute_marginal_entropy_gradient(logits: Tensor) -> Tensor:
    """Return the gradient of the marginal entropy with respect to `logits`, of shape [views, classes]."""
    probabilities = logits.softmax(1)
    surprisal = -probabilities.mean(0).clamp_min_(torch.finfo(logits.dtype).tiny).log_()
    return probabilities * (surprisal - probabilities.mv(surprisal)[:, None]) / len(logits)
