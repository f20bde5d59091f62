"""The fixed random projections from the search space to text and vision prompts."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tta_bench import ClassTexts, ModelInfo, Task, UsageError

from .config import B2TPTConfig

# Fan-in of a 32 × 32 RGB patch. The released code uses this value for every backbone, regardless of patch size.
PATCH_EMBEDDING_FAN_IN = 3072


class Projections:
    """Projects the optimizer's points to prompts.

    A point is a vector of `text_dim` text coordinates, then `vision_dim` vision coordinates. The coordinates of a
    disabled prompt (length 0) are omitted.
    """

    def __init__(self, config: B2TPTConfig, info: ModelInfo, task: Task) -> None:
        self.text_projection: Tensor | None = None
        self.vision_projection: Tensor | None = None
        self._learned_prompt = task.texts.learned
        if config.text_length:
            self.text_projection = create_text_projection(
                config.text_dim, _resolve_text_length(config, task.texts), config.sigma, info, task
            )
        if config.vision_length:
            vision_info = info.require_vision_prompts("Set vision_length=0, or choose a ViT backbone.")
            fan_in_ratio = PATCH_EMBEDDING_FAN_IN / config.vision_dim
            mean, std = (
                vision_info.patch_weight_mean * fan_in_ratio,
                vision_info.patch_weight_std * math.sqrt(fan_in_ratio) * config.sigma,
            )
            shape = (config.vision_dim, config.vision_length, vision_info.width)
            self.vision_projection = torch.normal(mean, std, shape, generator=task.generator("vision projection"))
        self.dimension = sum(
            len(matrix) for matrix in (self.text_projection, self.vision_projection) if matrix is not None
        )

    def project_points(self, points: NDArray[np.float64]) -> tuple[Tensor | None, Tensor | None]:
        """Return the text and vision prompts of `points`, each of shape [candidates, length, width]."""
        coordinates = torch.tensor(points, dtype=torch.float32)
        text_prompts = (
            None
            if self.text_projection is None
            else torch.tensordot(coordinates[:, : len(self.text_projection)], self.text_projection, 1)
        )
        vision_prompts = (
            None
            if self.vision_projection is None
            else torch.tensordot(coordinates[:, -len(self.vision_projection) :], self.vision_projection, 1)
        )
        if text_prompts is not None and self._learned_prompt is not None:
            text_prompts = text_prompts + self._learned_prompt
        return text_prompts, vision_prompts


def create_text_projection(dimension: int, length: int, sigma: float, info: ModelInfo, task: Task) -> Tensor:
    """Return a random projection of shape [dimension, length, width].

    It is scaled so that coordinates with std `sigma` give prompts with std `info.token_embedding_std`.
    """
    std = info.token_embedding_std / (math.sqrt(dimension) * sigma)
    return torch.normal(0, std, (dimension, length, info.text_width), generator=task.generator("text projection"))


def require_shared_prompt(texts: ClassTexts) -> None:
    if not texts.shares_slots:
        raise UsageError(
            "The learned prompt is class-specific. The search requires one context that all classes share."
        )


def _resolve_text_length(config: B2TPTConfig, texts: ClassTexts) -> int:
    """Return the length of the learned prompt that the search starts from, or `text_length` if there is none."""
    if (learned_prompt := texts.learned) is None:
        return config.text_length
    require_shared_prompt(texts)
    if "text_length" in config.model_fields_set and config.text_length != len(learned_prompt):
        raise UsageError(
            f"text_length={config.text_length}, but the learned prompt has {len(learned_prompt)} vectors. "
            "Remove text_length."
        )
    return len(learned_prompt)
