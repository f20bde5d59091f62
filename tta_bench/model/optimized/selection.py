"""Choosing between the optimized encoders and the library's forward pass."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from ...errors import UsageError
from ...prompts.class_texts import ClassTexts
from ...prompts.tokenizer import ACTIVE_TOKENIZER
from ..backbones.dual_encoder import DualEncoder
from ..devices import DeviceConfig
from .image_encoders import LibraryImageEncoder, ViTEncoder
from .int8 import create_int8_encoder
from .layers import normalize_embeddings
from .text_encoder import LibraryTextEncoder, PackedTextEncoder, TextEncoder

Modality = Literal["image", "text"]

TEST_SENTENCE = "a photo of a snow leopard."
# The largest difference allowed between normalized fp32 embeddings. Rounding error is about 1e-6.
EMBEDDING_TOLERANCE = 1e-5
CPU_CONFIG = DeviceConfig(torch.device("cpu"), "fp32")


def create_image_encoder(model: DualEncoder, device_config: DeviceConfig) -> ViTEncoder | LibraryImageEncoder:
    if device_config.precision == "int8":
        if not model.vision_tower:
            raise UsageError(
                "--precision int8 needs a ViT image encoder that tta-bench optimizes, and this backbone has another "
                "architecture. Use --precision fp32."
            )
        return create_int8_encoder(model.vision_tower, model.preprocess.size, device_config)
    if model.vision_tower:
        return ViTEncoder(model.vision_tower, device_config)
    return LibraryImageEncoder(model.module.visual, device_config)


def create_text_encoder(model: DualEncoder, device_config: DeviceConfig) -> TextEncoder:
    return (PackedTextEncoder if model.text_tower else LibraryTextEncoder)(model, device_config)


@torch.no_grad()
def remove_inexact_towers(model: DualEncoder) -> DualEncoder:
    """Return `model` without each tower whose optimized encoder does not reproduce the library's embeddings.

    Equal attribute names do not imply an equal computation: masks, pooling and extra layers can differ.
    """
    if model.are_towers_verified:
        return model

    def is_exact(modality: Modality) -> bool:
        expected = embed_with_library(model.module, model, modality)
        try:
            actual = embed_with_encoder(model, modality)
        except AttributeError, RuntimeError:  # A missing bias, or a weight of an unexpected shape.
            return False
        return actual.shape == expected.shape and torch.allclose(actual, expected, rtol=0, atol=EMBEDDING_TOLERANCE)

    return replace(
        model,
        vision_tower=model.vision_tower if model.vision_tower and is_exact("image") else None,
        text_tower=model.text_tower if model.text_tower and is_exact("text") else None,
        are_towers_verified=True,
    )


def embed_with_library(module: Any, model: DualEncoder, modality: Modality) -> Tensor:
    """Return the embedding that `module` computes for a test input, which is prepared for `model`."""
    if modality == "image":
        return normalize_embeddings(module.encode_image(_create_test_pixels(model)))
    ((sentence,),), tokenizer = _create_test_texts(model).sentences, model.tokenizer
    padding = (tokenizer.padding_token,) * (tokenizer.context_length - len(sentence))
    return normalize_embeddings(module.encode_text(torch.tensor([sentence + padding])))


def embed_with_encoder(model: DualEncoder, modality: Modality) -> Tensor:
    """Return the embedding that the backend's encoder computes for the input of `embed_with_library`."""
    if modality == "image":
        return create_image_encoder(model, CPU_CONFIG).encode(_create_test_pixels(model))
    no_prompts = torch.empty(1, 0, model.token_embedding.embedding_dim)
    return create_text_encoder(model, CPU_CONFIG).encode(_create_test_texts(model), no_prompts)[0]


def _create_test_pixels(model: DualEncoder) -> Tensor:
    size = model.preprocess.size
    return torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))


def _create_test_texts(model: DualEncoder) -> ClassTexts:
    with ACTIVE_TOKENIZER.set(model.tokenizer):
        return ClassTexts.from_sentences([[TEST_SENTENCE]], truncate=True)
