"""DiffTPT: test-time prompt tuning with diffusion-generated views (Feng et al., ICCV 2023)."""

from pathlib import Path
from typing import Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from tta_bench import CachedVariations, FolderVariations, GradientsModel, Task, Views

from .common.diffusion import ImageVariations
from .common.entropy import select_confident_views
from .tpt import TPT, TPTConfig

GENERATOR_OPTIONS = {"generator", "guidance", "diffusion_steps", "generation_seed"}


class DiffTPTConfig(TPTConfig):
    views: int = Field(
        65, ge=1, le=4096, description="Number of random views per image, including the unaugmented view."
    )
    generated: int = Field(63, ge=1, le=4096, description="Number of diffusion-generated views per image.")
    similar: float = Field(
        0.8,
        gt=0,
        le=1,
        description="Fraction of the augmented views to keep, by cosine similarity of their logits to the unaugmented"
        " view's.",
    )
    selection: float = Field(
        0.3, gt=0, le=1, description="Fraction of the views that pass the similarity filter to keep, by lowest entropy."
    )
    steps: PositiveInt = Field(4, description="Number of AdamW steps per image, all on the same selected views.")
    folder: Path | None = Field(
        None, description="Directory of views that the authors' script generated, used instead of the generator."
    )
    generator: Path | None = Field(
        None,
        description="Local copy of `lambdalabs/sd-image-variations-diffusers` at `v2.0`, which is otherwise "
        "downloaded.",
    )
    guidance: NonNegativeFloat = Field(3, description="Classifier-free guidance scale of the generator.")
    diffusion_steps: int = Field(50, ge=1, le=999, description="Number of denoising steps per generated view.")
    generation_seed: NonNegativeInt = Field(
        0, description="Seed of the generated views, which do not depend on `--seed`."
    )

    @model_validator(mode="after")
    def _check_view_source(self) -> Self:
        if self.folder and (unused_options := sorted(GENERATOR_OPTIONS & self.model_fields_set)):
            raise ValueError(
                f"folder={self.folder} supplies the generated views, so remove {' and '.join(unused_options)}"
            )
        return self


class DiffTPT(TPT):
    """TPT with additional diffusion-generated views, filtered by cosine similarity to the image."""

    version = 1
    Config = DiffTPTConfig
    config: DiffTPTConfig

    def __init__(self, config: DiffTPTConfig, model: GradientsModel, task: Task) -> None:
        super().__init__(config, model, task)
        generator = ImageVariations(
            config.generator, config.guidance, config.diffusion_steps, config.generation_seed, model.info.device
        )
        variations = (
            FolderVariations(config.generated, config.folder)
            if config.folder
            else CachedVariations(config.generated, generator)
        )
        self.views = Views(config.views, self.views.augmix, variations)

    @classmethod
    def expected_queries(cls, config: DiffTPTConfig, images: int) -> int:  # type: ignore[override]
        return images * (config.views + config.generated)

    def select_views(self, logits: Tensor) -> Tensor:
        similar_indices = select_similar_views(logits, self.config.similar)
        return similar_indices[select_confident_views(logits[similar_indices], self.config.selection)]


def select_similar_views(logits: Tensor, fraction: float) -> Tensor:
    """Return index 0, then the `fraction` of the other views whose logits have the highest cosine with view 0's."""
    cosines = torch.cosine_similarity(logits[:1], logits[1:])
    nearest_indices = 1 + cosines.argsort(descending=True, stable=True)[: int(len(cosines) * fraction)]
    return torch.cat([nearest_indices.new_zeros(1), nearest_indices])
