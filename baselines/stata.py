"""StatA: transduction with a statistical anchor (Zanella et al., CVPR 2025)."""

from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from tta_bench import Batch, EmbeddingsModel, MethodConfig, Task

from .common.embedding_method import EmbeddingsMethod
from .common.knn_graph import KNNGraph

LIKELIHOOD_TEMPERATURE = 50
ASSIGNMENT_STEPS = 5
MIN_VARIANCE = 1e-10
MAX_SIMILARITY_CHUNK_SIZE = 2**24


class StatAConfig(MethodConfig):
    batch_size: Annotated[int, Field(ge=1)] | Literal["all"] = Field(
        128, description="Number of images solved jointly, or `all` for the whole dataset."
    )
    anchor: float = Field(
        1,
        ge=0.001,
        le=1e6,
        description="Weight of the statistical anchor: the number of images that a class's text embedding counts as.",
    )
    neighbours: int = Field(3, ge=0, le=256, description="Number of nearest images that each image is linked to.")
    smoothing: float = Field(
        1, ge=0, le=1000, description="Weight of the Laplacian term, which favours equal assignments for linked images."
    )
    rounds: int = Field(
        10, ge=0, le=1000, description="Number of updates of the Gaussians' means and variances per batch."
    )


class _WeightedSums(NamedTuple):
    """Per-class sums over the images, weighted by the soft assignments."""

    mass: Tensor
    offsets: Tensor
    squares: Tensor


class _Moments:
    """Computes sums of squared distances by matrix products, without a tensor of shape [images, classes, dimension]."""

    def __init__(self, embeddings: Tensor) -> None:
        # Centring on the batch mean reduces the cancellation error of the expanded squares.
        self.centre = embeddings.mean(0)
        self.offsets = embeddings - self.centre
        self.squares = self.offsets.square()

    def compute_sums(self, assignments: Tensor) -> _WeightedSums:
        return _WeightedSums(assignments.sum(0)[:, None], assignments.T @ self.offsets, assignments.T @ self.squares)

    def compute_means(self, sums: _WeightedSums) -> Tensor:
        return self.centre + sums.offsets / sums.mass

    def compute_scatter(self, sums: _WeightedSums, means: Tensor) -> Tensor:
        """Return the weighted sum of squared distances from `means`, of shape [classes, dimension]."""
        mass, offsets, squares = sums
        means = means - self.centre
        return (squares + means * (mass * means - 2 * offsets)).clamp_min_(0)

    def compute_log_likelihoods(self, means: Tensor, variances: Tensor) -> Tensor:
        means, precisions = means - self.centre, variances.reciprocal()
        slopes = means * precisions
        constants = (means * slopes + variances.log()).sum(1)
        return torch.addmm(constants, self.squares, precisions.T).addmm_(self.offsets, slopes.T, beta=-0.5)


class StatA(EmbeddingsMethod):
    """Fits class Gaussians to each batch, regularized towards anchors derived from the text embeddings."""

    version = 1
    Config = StatAConfig
    config: StatAConfig
    protocol: Literal["episodic", "online", "whole-set"] = "online"

    def __init__(self, config: StatAConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        if config.batch_size == "all":
            self.protocol = "whole-set"
        else:
            self.batch_size = config.batch_size

    def state(self) -> dict[str, Any]:
        """Return an empty state, because each batch is solved independently."""
        return {}

    def predict(self, batch: Batch) -> Tensor:
        embeddings = self.model.embed_images(batch.images)
        log_prior = (embeddings @ self.classifier.T).log_softmax(1)
        graph = self.build_graph(embeddings)
        moments = _Moments(embeddings)
        assignments = log_prior.exp()
        text_scatter = moments.compute_scatter(moments.compute_sums(assignments), self.text_embeddings)
        text_variance = (text_scatter.sum(0) / len(embeddings)).clamp_min_(MIN_VARIANCE)
        means, variances = self.text_embeddings, text_variance.expand_as(self.text_embeddings)
        for remaining_round_count in range(self.config.rounds, -1, -1):
            log_likelihoods = moments.compute_log_likelihoods(means, variances)
            unary_logits = log_likelihoods.div_(LIKELIHOOD_TEMPERATURE).add_(log_prior)
            for _ in range(ASSIGNMENT_STEPS):
                logits = unary_logits if graph is None else (graph @ assignments).add_(unary_logits)
                assignments = logits.softmax(1)
            if remaining_round_count:
                means, variances = self.fit_gaussians(moments, assignments, text_variance)
        return logits.log_softmax(1)

    def build_graph(self, embeddings: Tensor) -> KNNGraph | None:
        """Return the graph that links each image to its nearest neighbours, or None if there are no links.

        A small batch has fewer links than `config.neighbours`, but the weights are still divided by that option.
        """
        link_count = min(self.config.neighbours, len(embeddings) - 1)
        if not link_count:
            return None
        chunk_row_count, topk_results = max(1, MAX_SIMILARITY_CHUNK_SIZE // len(embeddings)), []
        for start in range(0, len(embeddings), chunk_row_count):
            cosines = embeddings[start : start + chunk_row_count] @ embeddings.T
            cosines.diagonal(start).fill_(-torch.inf)
            topk_results.append(cosines.topk(link_count))
        weights, neighbours = map(torch.cat, zip(*topk_results, strict=True))
        return KNNGraph(neighbours, weights * (self.config.smoothing / (2 * self.config.neighbours)))

    def fit_gaussians(self, moments: _Moments, assignments: Tensor, text_variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class means and variances. A class with no predicted image keeps its anchor's values."""
        prediction_counts = assignments.argmax(1).bincount(minlength=len(self.text_embeddings))
        predicted_classes = prediction_counts.nonzero()[:, 0]
        anchors = self.text_embeddings[predicted_classes]
        data_weights = (prediction_counts / (prediction_counts + self.config.anchor))[predicted_classes, None]
        sums = moments.compute_sums(assignments.index_select(1, predicted_classes))
        fitted_means = normalize(anchors.lerp(normalize(moments.compute_means(sums)), data_weights))
        sample_variances = moments.compute_scatter(sums, fitted_means) / sums.mass
        means, variances = self.text_embeddings.clone(), text_variance.repeat(len(prediction_counts), 1)
        means[predicted_classes] = fitted_means
        anchor_variances = text_variance + (anchors - fitted_means).square()
        variances[predicted_classes] = anchor_variances.lerp(sample_variances, data_weights).clamp_min(MIN_VARIANCE)
        return means, variances
