"""Computing logits from embeddings in chunks of a fixed shape."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .info import ModelInfo

LOGITS_CHUNK_SIZE = 32


def compute_logits(image_embeddings: Tensor, text_embeddings: Tensor, info: ModelInfo) -> Tensor:
    """Return logits of shape [candidates, images, classes]. The candidate axis of either argument may have size 1."""
    class_weights = info.logit_scale * text_embeddings.mT
    chunks = image_embeddings.split(LOGITS_CHUNK_SIZE, dim=1)
    logits = torch.cat([apply_padded(lambda x: x @ class_weights, chunk, LOGITS_CHUNK_SIZE, 1) for chunk in chunks], 1)
    return logits + info.logit_bias if info.logit_bias else logits


def apply_padded(function: Callable[[Tensor], Tensor], chunk: Tensor, padded_size: int, dim: int = 0) -> Tensor:
    """Apply `function` to `chunk` padded to `padded_size` along `dim`, and remove the padding from the result.

    The rounding of a matrix product depends on the operands' shapes. With a fixed shape, an image's result is bitwise
    independent of the other images in its batch and of the number of cache hits.
    """
    padding = [0, 0] * (chunk.ndim - 1 - dim) + [0, padded_size - chunk.shape[dim]]
    return function(F.pad(chunk, padding)).narrow(dim, 0, chunk.shape[dim])
