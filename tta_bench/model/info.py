"""The model metadata that every method may read. It discloses no weights."""

from dataclasses import dataclass

import torch

from ..errors import UsageError
from ..prompts.tokenizer import CLIP_TOKENIZER, Tokenizer
from ..views.spec import PreprocessConfig
from .backbones.dual_encoder import DualEncoder
from .devices import DeviceConfig
from .optimized.selection import embed_with_library


@dataclass(frozen=True)
class VisionPromptInfo:
    width: int
    patch_weight_mean: float
    patch_weight_std: float
    image_token_count: int = 0


@dataclass(frozen=True)
class ModelInfo:
    backbone: str
    device: torch.device
    tokens_per_pass: int
    """The approximate number of tokens per forward pass that saturates the device."""
    preprocess: PreprocessConfig
    logit_scale: float
    embedding_dim: int
    text_width: int = 0
    """The width of a text prompt's vectors. It is 0 if the backbone accepts no soft prompts."""
    token_embedding_std: float = 0
    vision_prompts: VisionPromptInfo | None = None
    logit_bias: float = 0
    """A constant that `logits` adds to every class. It does not affect the softmax."""
    tokenizer: Tokenizer = CLIP_TOKENIZER

    @property
    def resolution(self) -> int:
        return self.preprocess.size

    def require_text_prompts(self) -> None:
        if not self.text_width:
            raise UsageError(
                f"{self.backbone} does not accept soft prompts. Use local weights, or a method without prompts."
            )

    def require_vision_prompts(self, hint: str = "Choose a ViT backbone.") -> VisionPromptInfo:
        if self.vision_prompts is None:
            raise UsageError(
                f"Vision prompts are extra ViT tokens, and {self.backbone} has no ViT that accepts them. {hint}"
            )
        return self.vision_prompts


def describe_model(model: DualEncoder, backbone: str, device_config: DeviceConfig) -> ModelInfo:
    vision_prompts, logit_bias = None, getattr(model.module, "logit_bias", None)
    if tower := model.vision_tower:
        patch_weight, token_count = tower.patch_embedding.weight, len(tower.positional_embedding)
        vision_prompts = VisionPromptInfo(len(patch_weight), *_compute_mean_and_std(patch_weight), token_count)
    _, token_embedding_std = _compute_mean_and_std(model.token_embedding.weight)
    return ModelInfo(
        backbone=backbone,
        device=device_config.device,
        tokens_per_pass=device_config.tokens_per_pass,
        preprocess=model.preprocess,
        logit_scale=model.module.logit_scale.exp().item(),
        embedding_dim=(
            model.text_tower.projection if model.text_tower else embed_with_library(model.module, model, "text")
        ).shape[1],
        text_width=model.token_embedding.embedding_dim,
        token_embedding_std=token_embedding_std,
        vision_prompts=vision_prompts,
        logit_bias=0 if logit_bias is None else logit_bias.item(),
        tokenizer=model.tokenizer,
    )


def _compute_mean_and_std(weight: torch.Tensor) -> tuple[float, float]:
    # Use numpy, because its summation order is independent of the thread count. Methods scale their random projections
    # by these statistics.
    values = weight.cpu().numpy()
    return float(values.mean()), float(values.std())
