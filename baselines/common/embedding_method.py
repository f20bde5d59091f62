"""Base classes of the methods that adapt on frozen embeddings."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from tta_bench import Batch, EmbeddingsModel, Method


class EmbeddingsMethod(Method):
    access = "embeddings"
    model: EmbeddingsModel

    @classmethod
    def expected_queries(cls, config: Any, images: int) -> int:
        return images * getattr(config, "views", 1)

    @cached_property
    def text_embeddings(self) -> Tensor:
        """The normalized text embeddings, of shape [classes, dimension]."""
        return self.model.embed_texts(self.task.texts)

    @cached_property
    def classifier(self) -> Tensor:
        """The zero-shot classifier weights: `text_embeddings` times the logit scale."""
        return self.model.info.logit_scale * self.text_embeddings

    def create_zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.model.info.device)


class PerImageMethod(EmbeddingsMethod):
    """Encodes a whole batch, then predicts one image at a time, so that rounding is independent of the batch."""

    def predict(self, batch: Batch) -> Tensor:
        return torch.stack([self.predict_image(views) for views in self.model.embed_images(batch.views)])

    @abstractmethod
    def predict_image(self, views: Tensor) -> Tensor:
        """Return one image's logits from its view embeddings, of shape [views, dimension]."""


class SequentialMethod(EmbeddingsMethod):
    """An online method that updates its state with every image."""

    protocol = "online"
    sequential = True
    state_attributes: ClassVar[Mapping[str, str]]
    """Maps each key of `state()` to an attribute name. The keys are stored in progress files and must not change."""

    def state(self) -> dict[str, Any]:
        return {key: deepcopy(getattr(self, attribute)) for key, attribute in self.state_attributes.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        for key, attribute in self.state_attributes.items():
            setattr(self, attribute, deepcopy(state[key]))
