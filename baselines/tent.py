"""Tent: fully test-time adaptation by entropy minimization (Wang et al., ICLR 2021)."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from tta_bench import Batch, Method, MethodConfig, Prediction, Task, UsageError, WeightsModel

from .common.class_token_vit import is_openai_vit, optimize_vit_in_place
from .common.entropy import compute_entropy


class TentConfig(MethodConfig):
    batch_size: PositiveInt = Field(64, description="Number of images per batch.")
    steps: PositiveInt = Field(1, description="Number of SGD steps per batch, each of which costs one query per image.")
    lr: PositiveFloat = Field(0.00025, description="SGD learning rate.")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD momentum.")


class Tent(Method):
    """Tunes the image encoder's normalization layers online to minimize the entropy of its predictions."""

    version = 1
    Config = TentConfig
    access = "weights"
    protocol = "online"
    model: WeightsModel
    config: TentConfig

    def __init__(self, config: TentConfig, model: WeightsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.batch_size = config.batch_size
        self.encoder = model.clip.visual.requires_grad_(False)
        if is_openai_vit(self.encoder):
            optimize_vit_in_place(self.encoder)
        norms = nn.ModuleList(
            module
            for module in self.encoder.modules()
            if isinstance(module, nn.LayerNorm | nn.BatchNorm2d) or "RMSNorm" in type(module).__name__
        )
        self.batch_norms = [norm for norm in norms if isinstance(norm, nn.BatchNorm2d)]
        for norm in self.batch_norms:
            norm.track_running_stats = False
        self.tuned_parameters = list(norms.requires_grad_().parameters())
        if not self.tuned_parameters:
            raise UsageError(f"The image encoder of {model.info.backbone} has no normalization layer to tune.")
        self.optimizer = torch.optim.SGD(self.tuned_parameters, config.lr, config.momentum)

    @classmethod
    def expected_queries(cls, config: TentConfig, images: int) -> int:
        return images * config.steps

    def predict(self, batch: Batch) -> Prediction:
        classifier = self.model.info.logit_scale * self.model.embed_texts(self.task.texts)
        pixels = batch.images.pixels.to(self.model.info.device)
        for norm in self.batch_norms:
            norm.train(len(batch) > 1)  # A single image uses the stored batch norm statistics.
        losses = []
        for _ in range(self.config.steps):
            logits = torch.cat(
                [self._accumulate_gradient(chunk, classifier, len(batch)) for chunk in self._split_batch(pixels)]
            )
            self.optimizer.step()
            self.optimizer.zero_grad()
            losses.append(compute_entropy(logits).mean().item())
        return Prediction(logits, losses=losses)

    def _split_batch(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Split `pixels` into chunks to save memory, unless the encoder has batch norm layers.

        Layer norm is per image, so the chunks' gradients add up to the whole batch's gradient.
        """
        if self.batch_norms:
            return (pixels,)
        info = self.model.info
        token_count = info.vision_prompts.image_token_count if info.vision_prompts else (info.resolution // 16) ** 2
        return pixels.split(max(1, info.tokens_per_pass // token_count))

    def _accumulate_gradient(self, pixels: Tensor, classifier: Tensor, batch_size: int) -> Tensor:
        logits = F.normalize(self.model.clip.encode_image(pixels), dim=-1) @ classifier.T
        (compute_entropy(logits).sum() / batch_size).backward()
        return logits.detach()

    def state(self) -> dict[str, Any]:
        momenta = [parameter_state["momentum_buffer"].clone() for parameter_state in self.optimizer.state.values()]
        return {"tuned": [parameter.detach().clone() for parameter in self.tuned_parameters], "momenta": momenta}

    def restore(self, state: Mapping[str, Any]) -> None:
        for parameter, values in zip(self.tuned_parameters, state["tuned"], strict=True):
            parameter.detach().copy_(values)
        for parameter, momentum in zip(self.tuned_parameters, state["momenta"], strict=False):  # Empty before step 1.
            self.optimizer.state[parameter]["momentum_buffer"] = momentum.clone()
