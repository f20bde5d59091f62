"""C-TPT: calibrated test-time prompt tuning (Yoon et al., ICLR 2024)."""

from pydantic import Field, NonNegativeFloat
from torch import Tensor

from .tpt import TPT, TPTConfig


class CTPTConfig(TPTConfig):
    dispersion: NonNegativeFloat | None = Field(
        None,
        description="Weight λ of the text feature dispersion; by default 20 on the four ImageNet shifts and 50 "
        "elsewhere.",
    )


class CTPT(TPT):
    """TPT that also maximizes the dispersion of the text embeddings, for better calibration."""

    version = 1
    Config = CTPTConfig
    config: CTPTConfig

    def uses_augmix_by_default(self) -> bool:
        return super().uses_augmix_by_default() or "imagenet-shift" in self.task.tags

    def compute_loss(self, logits: Tensor, text_embeddings: Tensor) -> Tensor:
        weight = self.config.dispersion
        if weight is None:
            weight = 20 if "imagenet-shift" in self.task.tags else 50
        dispersion = (text_embeddings - text_embeddings.mean(0)).norm(dim=1).mean()
        return super().compute_loss(logits, text_embeddings) - weight * dispersion
