"""CoCoOp: conditional context optimization (Zhou et al., CVPR 2022)."""

from collections import OrderedDict

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from tta_bench import (
    Batch,
    ClassTexts,
    EmbeddingsModel,
    GradientsModel,
    Shots,
    Task,
    TrainableMethod,
    UsageError,
    read_context,
)

from .common.few_shot import FewShotConfig, create_initial_context, train_parameters
from .coop import CoOpConfig


class CoCoOpTrainConfig(FewShotConfig):
    context: int | str = Field(
        "a photo of a", union_mode="left_to_right", description="Initial context: a number of random vectors, or words."
    )
    epochs: PositiveInt = Field(10, description="Number of training epochs.")
    batch_size: PositiveInt = Field(1, description="Number of images per training step.")


class ConditionalPrompt(nn.Module):
    """A context plus the Meta-Net's output for the image. The attribute names match the checkpoint keys."""

    def __init__(self, context: Tensor, model: EmbeddingsModel, task: Task) -> None:
        super().__init__()
        self.model, self.texts = model, ClassTexts.from_context(context, task.class_names)
        input_dim, hidden_dim = model.info.embedding_dim, model.info.embedding_dim // 16
        self.ctx = nn.Parameter(context.clone())
        self.meta_net = nn.Sequential(
            OrderedDict(
                linear1=nn.Linear(input_dim, hidden_dim),
                relu=nn.ReLU(),
                linear2=nn.Linear(hidden_dim, context.shape[-1]),
            )
        )
        self.to(model.info.device)

    def forward(self, image_embeddings: Tensor) -> Tensor:
        """Return the logits. Images are processed separately, so that rounding is independent of the batch."""
        similarities = [
            self.model.embed_texts(self.texts, (self.ctx + self.meta_net(embedding))[None])[0] @ embedding
            for embedding in image_embeddings
        ]
        return self.model.info.logit_scale * torch.stack(similarities)


class CoCoOp(TrainableMethod):
    """Supervised: CoOp with a prompt that depends on the image."""

    version = 1
    Config = CoOpConfig
    TrainConfig = CoCoOpTrainConfig
    access = "embeddings"
    protocol = "episodic"
    prompts = "own"
    model: EmbeddingsModel

    def __init__(self, config: CoOpConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        context = read_context(config.checkpoint, task.class_names, model.info.text_width, conditional=True)
        self.prompt, checkpoint_tensors = ConditionalPrompt(context, model, task), config.checkpoint.prompt_tensors
        for name, tensor in self.prompt.state_dict().items():
            if name not in checkpoint_tensors or checkpoint_tensors[name].shape != tensor.shape:
                raise UsageError(
                    f"{config.checkpoint.path} must contain {name} of shape {list(tensor.shape)} for this backbone."
                )
        self.prompt.load_state_dict(checkpoint_tensors, strict=False)

    @classmethod
    def expected_queries(cls, config: CoOpConfig, images: int) -> int:
        return images

    @torch.no_grad()
    def predict(self, batch: Batch) -> Tensor:
        return self.prompt(self.model.embed_images(batch.images))

    @classmethod
    def train(cls, config: CoCoOpTrainConfig, model: GradientsModel, task: Task, shots: Shots) -> dict[str, Tensor]:
        prompt = ConditionalPrompt(create_initial_context(config, model, task), model, task)
        train_parameters(prompt.parameters(), prompt, config, model, shots)
        return prompt.state_dict()
