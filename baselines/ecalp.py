"""ECALP: efficient and context-aware label propagation (Li et al., ICLR 2025)."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from tta_bench import Batch, EmbeddingsModel, MethodConfig, Task

from .common.embedding_method import SequentialMethod
from .ecalp_graph import BatchGraph, Edges, NeighborLists
from .ecalp_propagation import propagate_labels

OUTPUT_SCALE = 1e4


class ECALPConfig(MethodConfig):
    image_links: int = Field(8, ge=1, le=256, description="Number of nearest images that each image is linked to.")
    text_links: int = Field(3, ge=1, le=256, description="Number of nearest class texts that each image is linked to.")
    power: float = Field(10, gt=0, le=50, description="Exponent that converts similarities to edge weights.")
    steps: int = Field(3, ge=1, le=100, description="Number of label propagation steps per image.")


class ECALP(SequentialMethod):
    """Propagates labels from the class texts over a nearest-neighbour graph of all images so far."""

    version = 1
    Config = ECALPConfig
    config: ECALPConfig
    state_attributes: ClassVar[Mapping[str, str]] = {
        name: name
        for name in ("keys", "neighbours", "similarities", "linked_texts", "text_weights", "carried", "carried_classes")
    }

    def __init__(self, config: ECALPConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        text_link_count = min(config.text_links, len(task.class_names))
        # One row per past image; `keys` also has preallocated rows. A similarity of -inf marks an unused link.
        self.keys = self.create_zeros(1, model.info.embedding_dim)
        self.neighbours = self.create_zeros(0, config.image_links, dtype=torch.long)
        self.similarities = self.create_zeros(0, config.image_links)
        self.linked_texts = self.create_zeros(0, text_link_count, dtype=torch.long)
        self.text_weights = self.create_zeros(0, text_link_count)
        # Each image's largest label (class score), attenuated, and the class of that label. Both are carried over from
        # one image's label propagation as the initial labels of the next image's.
        self.carried = self.create_zeros(0, 1)
        self.carried_classes = self.create_zeros(0, 1, dtype=torch.long)

    @cached_property
    def dimension_weights(self) -> Tensor:
        """Context-aware feature weights: each dimension's variance across the text embeddings, normalized."""
        return normalize(self.text_embeddings.var(0, correction=0), dim=0)

    def predict(self, batch: Batch) -> Tensor:
        return self.predict_images(self.model.embed_images(batch.views)[:, 0])

    def predict_images(self, embeddings: Tensor) -> Tensor:
        """Return each image's logits, which depend only on that image and on earlier images.

        The images are processed in one call so that the pruning of the label propagation is planned once per batch.
        """
        edges = self.add_images(embeddings)
        graph = BatchGraph(edges, _to_array(self.linked_texts), _to_array(self.text_weights), len(self.text_embeddings))
        labels, carried_values, carried_classes = propagate_labels(
            graph, _to_array(self.carried[:, 0]), _to_array(self.carried_classes[:, 0]), self.config.steps
        )
        self.carried = self.to_tensor(carried_values[:, None])
        self.carried_classes = self.to_tensor(carried_classes[:, None])
        return OUTPUT_SCALE * self.to_tensor(labels)

    def add_images(self, embeddings: Tensor) -> Edges:
        """Add `embeddings` to the graph in order, and return the edges of each step."""
        first_node, link_count = self.neighbours.shape
        neighbor_lists = NeighborLists(_to_array(self.neighbours), _to_array(self.similarities), len(embeddings))
        linked_texts, text_weights = [], []
        for step, embedding in enumerate(embeddings):
            if (node := first_node + step) == len(self.keys):
                self.keys = torch.cat([self.keys, torch.zeros_like(self.keys)])
            self.keys[node] = normalize(self.dimension_weights * embedding, dim=0)
            similarities = self.keys[: node + 1].mv(embedding)
            padded_similarities = torch.cat([similarities, similarities.new_full((link_count,), -torch.inf)])
            nearest_similarities, nearest_indices = padded_similarities.topk(link_count)
            neighbor_lists.add_image(
                step,
                _to_array(similarities),
                _to_array(nearest_indices.clamp_max(node)),
                _to_array(nearest_similarities),
            )
            nearest_texts = self.text_embeddings.mv(embedding).topk(self.linked_texts.shape[1])
            linked_texts.append(nearest_texts.indices)
            text_weights.append(nearest_texts.values.abs().pow_(self.config.power))
        self.neighbours = self.to_tensor(neighbor_lists.neighbors)
        self.similarities = self.to_tensor(neighbor_lists.similarities)
        self.linked_texts = torch.cat([self.linked_texts, torch.stack(linked_texts)])
        self.text_weights = torch.cat([self.text_weights, torch.stack(text_weights)])
        return neighbor_lists.get_edges(self.config.power)

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.model.info.device)


def _to_array(tensor: Tensor) -> NDArray[Any]:
    return tensor.numpy(force=True)
