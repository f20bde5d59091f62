"""OnZeta: online zero-shot classification (Qian and Hu, ECCV 2024)."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from tta_bench import EmbeddingsModel, MethodConfig, Task

from .common.embedding_method import PerImageMethod, SequentialMethod
from .common.suites import CROSS_DATASET_SUITE


class OnZetaConfig(MethodConfig):
    alpha: float = Field(
        1,
        ge=0,
        le=1,
        description="Minimum assumed frequency of each class, as a fraction of uniform: 1 assumes balanced classes "
        "and 0 assumes nothing.",
    )
    beta: float = Field(
        0.8, ge=0, le=1, description="Weight of the vision proxies in the prediction, reached at the end of the stream."
    )
    temperature: float = Field(0.04, ge=0.001, le=100, description="Softmax temperature of the vision proxies.")
    proxy_lr: float = Field(0.5, ge=0, le=1000, description="Initial learning rate of the vision proxies.")
    balance_lr: float = Field(
        20, ge=0, le=1000, description="Initial learning rate of the dual variables that balance the classes."
    )


class OnZeta(SequentialMethod, PerImageMethod):
    """Balances the zero-shot pseudo-labels over the stream, and trains a vision proxy per class on them."""

    version = 1
    Config = OnZetaConfig
    config: OnZetaConfig
    state_attributes: ClassVar[Mapping[str, str]] = {
        "seen": "image_count",
        "boosts": "dual_variables",
        "proxies": "proxies",
    }
    per_dataset: ClassVar[Mapping[str, Mapping[str, Any]]] = {name: {"beta": 0.4} for name in CROSS_DATASET_SUITE} | {
        "caltech101": {"beta": 0.4, "alpha": 0}
    }

    def __init__(self, config: OnZetaConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.image_count = 0
        self.dual_variables = self.create_zeros(len(task.class_names))

    @cached_property
    def proxies(self) -> Tensor:
        return self.text_embeddings.clone()

    def predict_image(self, views: Tensor) -> Tensor:
        config, embedding, proxies, dual_variables = self.config, views[0], self.proxies, self.dual_variables
        self.image_count += 1
        lr_decay = 1 / math.sqrt(self.image_count)
        # Online label learning.
        text_labels = dual_variables.addmv(self.classifier, embedding).softmax(0)
        dual_variables.sub_(text_labels - config.alpha / len(text_labels), alpha=config.balance_lr * lr_decay).relu_()
        # Online proxy learning. With beta=0, addmv ignores `dual_variables` and only scales the product.
        vision_labels = dual_variables.addmv(proxies, embedding, beta=0, alpha=1 / config.temperature).softmax(0)
        label_error = vision_labels - text_labels
        proxies.addmm_(label_error[:, None], views, alpha=-config.proxy_lr * lr_decay / config.temperature)
        proxies.mul_(torch.linalg.vector_norm(proxies, dim=1, keepdim=True).reciprocal_())
        vision_weight = config.beta * math.sqrt(min(1, self.image_count / self.task.length))
        return text_labels.lerp_(vision_labels, vision_weight).clamp_min_(torch.finfo(vision_labels.dtype).tiny).log_()
