"""Few-shot supervised training, shared by CoOp and CoCoOp."""

import math
from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from tta_bench import ClassTexts, GradientsModel, MethodConfig, Shots, Task, UsageError

WARM_UP_LR, MOMENTUM, WEIGHT_DECAY = 1e-5, 0.9, 5e-4


class FewShotConfig(MethodConfig):
    context: int | str = Field(
        16, union_mode="left_to_right", description="Initial context: a number of random vectors, or words."
    )
    epochs: PositiveInt = Field(50, description="Number of training epochs.")
    batch_size: PositiveInt = Field(32, description="Number of images per training step.")
    lr: PositiveFloat = Field(
        0.002, description="Peak SGD learning rate, with cosine decay after one warm-up epoch at 1e-5."
    )


def create_initial_context(config: FewShotConfig, model: GradientsModel, task: Task, *leading_shape: int) -> Tensor:
    """Return the vectors that `config.context` specifies, of shape [*leading_shape, vectors, width]."""
    if isinstance(config.context, str):
        word_vectors = model.word_vectors(ClassTexts.from_templates([config.context.replace("_", " ") + " {}"], ["x"]))
        vector_count = len(word_vectors)
    else:
        word_vectors, vector_count = None, config.context
    max_count = model.info.tokenizer.context_length - 3  # The start token, the end token and a class name remain.
    if not 0 < vector_count <= max_count:
        raise UsageError(f"context={config.context!r} gives {vector_count} vectors. Use from 1 to {max_count}.")
    if word_vectors is not None:
        return word_vectors.repeat(*leading_shape, 1, 1)
    shape = (*leading_shape, vector_count, model.info.text_width)
    return torch.normal(0, 0.02, shape, generator=task.generator("context")).to(model.info.device)


def compute_learning_rate(config: FewShotConfig, epoch: int) -> float:
    """Return the learning rate of `epoch`: `WARM_UP_LR` in epoch 0, then a cosine decay from `config.lr`.

    As in the released code, the decay starts one epoch late, so the learning rate never reaches 0.
    """
    return config.lr * (1 + math.cos(math.pi * (epoch - 1) / config.epochs)) / 2 if epoch else WARM_UP_LR


def train_parameters(
    parameters: Iterable[Tensor],
    compute_logits: Callable[[Tensor], Tensor],
    config: FewShotConfig,
    model: GradientsModel,
    shots: Shots,
) -> None:
    """Minimize the cross-entropy on `shots` with SGD. `compute_logits` maps image embeddings to logits."""
    optimizer = torch.optim.SGD(parameters, config.lr, momentum=MOMENTUM, weight_decay=WEIGHT_DECAY)
    steps_per_epoch = max(1, len(shots) // config.batch_size)
    for epoch in range(config.epochs):
        optimizer.param_groups[0]["lr"] = compute_learning_rate(config, epoch)
        for step, (images, labels) in enumerate(shots.batches(epoch, config.batch_size), 1):
            loss = F.cross_entropy(compute_logits(model.embed_images(images)), labels.to(model.info.device))
            if not loss.isfinite():
                raise UsageError(f"The loss is {loss.item()} in epoch {epoch + 1} with lr={config.lr}. Decrease lr.")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            shots.report((epoch + step / steps_per_epoch) / config.epochs, loss.item())
