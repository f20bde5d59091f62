"""TPT: test-time prompt tuning (Shu et al., NeurIPS 2022)."""

from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from tta_bench import Batch, GradientsModel, Method, MethodConfig, Task, Views

from .common.entropy import compute_marginal_entropy, select_confident_views
from .common.options import SelectionFraction, ViewCount
from .common.prompt_tuning import PromptTuner


class TPTConfig(MethodConfig):
    views: ViewCount = 64
    selection: SelectionFraction = 0.1
    steps: PositiveInt = Field(1, description="Number of AdamW steps per image, all on the same selected views.")
    lr: PositiveFloat = Field(0.005, description="AdamW learning rate.")
    augmix: bool | None = Field(
        None,
        description="Whether to apply AugMix to the random views; by default it is off on the five ImageNet datasets "
        "(for C-TPT, on `imagenet` only) and on elsewhere.",
    )


class TPT(Method):
    """Tunes the prompt per image to minimize the marginal entropy of its most confident views."""

    version = 1
    Config: ClassVar[type[TPTConfig]] = TPTConfig
    access = "gradients"
    protocol = "episodic"
    prompts = "tunable"
    model: GradientsModel
    config: TPTConfig

    def __init__(self, config: TPTConfig, model: GradientsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.views = Views(config.views, self.uses_augmix_by_default() if config.augmix is None else config.augmix)
        self.tuner = PromptTuner(model, task.texts, config.steps, config.lr)
        self.batch_size = self.tuner.group_size

    @classmethod
    def expected_queries(cls, config: TPTConfig, images: int) -> int:
        return images * config.views

    def uses_augmix_by_default(self) -> bool:
        return "imagenet" not in self.task.tags

    def predict(self, batch: Batch) -> Tensor:
        scaled_embeddings = self.model.info.logit_scale * self.model.embed_images(batch.views)
        logits = []
        for group in scaled_embeddings.split(self.tuner.group_size):
            tuned_embeddings = self.tuner.tune_prompts([self.create_objective(views) for views in group])
            logits += [embeddings @ views[0] for embeddings, views in zip(tuned_embeddings, group, strict=True)]
        return torch.stack(logits)

    def create_objective(self, views: Tensor) -> Callable[[Tensor], Tensor]:
        """Return one image's loss as a function of the text embeddings.

        `views` holds the image's view embeddings, multiplied by the logit scale.
        """
        selected_views = views[self.select_views(views @ self.tuner.untuned_text_embeddings.T)]
        return lambda text_embeddings: self.compute_loss(selected_views @ text_embeddings.T, text_embeddings)

    def select_views(self, logits: Tensor) -> Tensor:
        return select_confident_views(logits, self.config.selection)

    def compute_loss(self, logits: Tensor, text_embeddings: Tensor) -> Tensor:
        return compute_marginal_entropy(logits)
