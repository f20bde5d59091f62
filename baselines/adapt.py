"""ADAPT: backpropagation-free adaptation by Gaussian alignment (Zhang et al., NeurIPS 2025)."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.linalg import solve_triangular

from tta_bench import EmbeddingsModel, Task, Views

from .common.caches import CacheConfig, aggregate_views, allocate_slot
from .common.embedding_method import PerImageMethod, SequentialMethod

MIN_SCATTER_TRACE = 1e-6


class ADAPTConfig(CacheConfig):
    capacity: int = Field(16, ge=1, le=256, description="Maximum number of images per class in the knowledge bank.")
    alpha: float = Field(
        0.9,
        ge=0,
        le=1,
        description="Weight of a class's knowledge bank, relative to its text embedding, in the class mean.",
    )
    scale: float = Field(
        20, ge=0.001, le=1e6, description="Divisor of the Gaussian scores, so a larger value gives them less influence."
    )


class _Discriminant(NamedTuple):
    """Class Gaussians with the shared covariance L Lᵀ, where L is `cholesky_factor`. `means` are whitened by L⁻¹."""

    cholesky_factor: Tensor
    means: Tensor
    biases: Tensor

    def compute_scores(self, embedding: Tensor) -> Tensor:
        return self.biases.addmv(
            self.means, solve_triangular(self.cholesky_factor, embedding[:, None], upper=False)[:, 0]
        )


class ADAPT(SequentialMethod, PerImageMethod):
    """Rescales the logits by class Gaussians with a shared covariance, fitted to banks of confident images."""

    version = 1
    Config = ADAPTConfig
    config: ADAPTConfig
    state_attributes: ClassVar[Mapping[str, str]] = {"size": "entry_count"} | {
        name: name
        for name in ("entropies", "banks", "confidences", "bank_sums", "means", "residual_sum", "residual_products")
    }
    per_dataset: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "imagenet-a": {"scale": 40, "views": 64},
        "imagenet-v2": {"scale": 30, "views": 64},
        "imagenet-r": {"scale": 100, "views": 64},
        "imagenet-sketch": {"views": 64},
        "ucf101": {"scale": 70},
        **{name: {"scale": 60} for name in ("flowers102", "cars", "dtd", "sun397")},
        **{name: {"scale": 100} for name in ("pets", "caltech101", "food101", "aircraft", "eurosat")},
    }

    def __init__(self, config: ADAPTConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.views = Views(config.views, config.augmix)
        class_count, dimension = len(task.class_names), model.info.embedding_dim
        self.entry_count = 0
        self.entropies: list[list[float]] = [[] for _ in range(class_count)]
        self.banks = self.create_zeros(class_count, config.capacity, dimension)
        self.confidences = self.create_zeros(class_count, config.capacity)
        self.bank_sums = self.create_zeros(class_count, dimension)
        # Running sums of the residuals (bank entry minus class mean). The sums accumulate rounding error in fp32, so
        # they use fp64, except on MPS, which does not support fp64.
        accumulator_dtype = torch.float32 if model.info.device.type == "mps" else torch.float64
        self.residual_sum = self.create_zeros(dimension, dtype=accumulator_dtype)
        self.residual_products = self.create_zeros(dimension, dimension, dtype=accumulator_dtype)
        self.discriminant: _Discriminant | None = None

    @cached_property
    def means(self) -> Tensor:
        return self.text_embeddings.clone()

    def predict_image(self, views: Tensor) -> Tensor:
        embedding, logits, probabilities = aggregate_views(views, self.classifier, self.config.selection)
        self.update_bank(embedding, int(logits.argmax()), probabilities)
        if self.discriminant is None:
            self.discriminant = self.fit_discriminant()
        scores = self.discriminant.compute_scores(embedding).div_(self.config.scale)
        scores.addmv_(self.bank_sums, embedding, alpha=1 / (2 * self.entry_count))
        return logits * scores.sub_(scores.max()).exp_()

    def update_bank(self, embedding: Tensor, pseudo_label: int, probabilities: Tensor) -> None:
        entropy, entropies = float(torch.special.entr(probabilities).sum()), self.entropies[pseudo_label]
        previous_count = len(entropies)
        if (slot := allocate_slot(entropies, entropy, self.config.capacity)) is None:
            return
        bank, confidences = self.banks[pseudo_label], self.confidences[pseudo_label]
        confidence = probabilities[pseudo_label]
        self.accumulate_residuals(bank[:previous_count] - self.means[pseudo_label], sign=-1)
        bank[slot], confidences[slot] = embedding, confidence
        self.bank_sums[pseudo_label] = confidences @ bank
        # The new image counts twice, as in the released code.
        bank_mean = (self.bank_sums[pseudo_label] + confidence * embedding) / (confidences.sum() + confidence)
        self.means[pseudo_label] = self.text_embeddings[pseudo_label].lerp(bank_mean, self.config.alpha)
        self.accumulate_residuals(bank[: len(entropies)] - self.means[pseudo_label], sign=1)
        self.discriminant = None

    def accumulate_residuals(self, residuals: Tensor, sign: int) -> None:
        residuals = residuals.to(self.residual_sum.dtype)
        self.entry_count += sign * len(residuals)
        self.residual_sum.add_(residuals.sum(0), alpha=sign)
        self.residual_products.addmm_(residuals.T, residuals, alpha=sign)

    def fit_discriminant(self) -> _Discriminant:
        """Return the class Gaussians, with a full Cholesky factorization of the regularized covariance.

        The ridge term changes with every bank entry, so a low-rank update of the previous factor is not possible.
        """
        residual_sum, dimension = self.residual_sum[:, None], len(self.residual_sum)
        scatter = self.residual_products.addmm(residual_sum, residual_sum.T, alpha=-1 / self.entry_count).float()
        if (trace := float(scatter.diagonal().sum())) < MIN_SCATTER_TRACE:  # All entries are identical.
            cholesky_factor = torch.eye(dimension, device=scatter.device)
        else:
            scatter.diagonal().add_(trace / (self.entry_count - 1))
            cholesky_factor = torch.linalg.cholesky(scatter).div_(math.sqrt(dimension))
        means = solve_triangular(cholesky_factor, self.means.T, upper=False).T
        return _Discriminant(cholesky_factor, means, -0.5 * means.square().sum(1))
