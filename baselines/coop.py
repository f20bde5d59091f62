"""CoOp: context optimization (Zhou et al., IJCV 2022)."""

from pydantic import Field
from torch import Tensor

from tta_bench import (
    Batch,
    Checkpoint,
    ClassTexts,
    GradientsModel,
    LogitsModel,
    MethodConfig,
    Shots,
    Task,
    TrainableMethod,
    read_context_texts,
)

from .common.few_shot import FewShotConfig, create_initial_context, train_parameters


class CoOpConfig(MethodConfig):
    checkpoint: Checkpoint = Field(
        description="Path of the learned prompt, written by `tta-bench train` or by the authors' code."
    )


class CoOpTrainConfig(FewShotConfig):
    class_specific: bool = Field(
        False,
        description="Whether to learn one context per class, which restricts the checkpoint to the training classes.",
    )


class CoOp(TrainableMethod):
    """Supervised: a prompt learned from a few labelled images per class."""

    version = 1
    Config = CoOpConfig
    TrainConfig = CoOpTrainConfig
    access = "logits"
    protocol = "episodic"
    prompts = "own"
    model: LogitsModel

    def __init__(self, config: CoOpConfig, model: LogitsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.texts = read_context_texts(config.checkpoint, task.class_names, model.info.text_width)

    @classmethod
    def expected_queries(cls, config: CoOpConfig, images: int) -> int:
        return images

    def predict(self, batch: Batch) -> Tensor:
        return self.model.logits(batch.images, self.texts)

    @classmethod
    def train(cls, config: CoOpTrainConfig, model: GradientsModel, task: Task, shots: Shots) -> dict[str, Tensor]:
        leading_shape = [len(task.class_names)] if config.class_specific else []
        context = create_initial_context(config, model, task, *leading_shape).requires_grad_()
        texts = ClassTexts.from_context(context, task.class_names)

        def compute_logits(embeddings: Tensor) -> Tensor:
            return model.info.logit_scale * embeddings @ model.embed_texts(texts, context.flatten(0, -2)[None])[0].T

        train_parameters([context], compute_logits, config, model, shots)
        return {"ctx": context}
