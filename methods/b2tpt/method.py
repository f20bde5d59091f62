"""The B²TPT search: one optimizer runs over the whole stream, with access to logits only."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tta_bench import Batch, ClassTexts, LogitsModel, Method, Optimizer, Prediction, Task, UsageError

from .config import B2TPTConfig
from .projections import Projections
from .pseudo_labels import compute_mean_cross_entropy, require_finite, select_consistent_or_confident


class B2TPT(Method):
    """Evolves text and vision prompts against pseudo-labels, without gradients."""

    version = 1
    Config = B2TPTConfig
    access = "logits"
    protocol = "online"
    read_only = False
    model: LogitsModel
    config: B2TPTConfig

    def __init__(self, config: B2TPTConfig, model: LogitsModel, task: Task) -> None:
        super().__init__(config, model, task)
        model.info.require_text_prompts()
        self.batch_size = config.batch_size
        sentences = [[name.replace("-", " ") + "."] for name in task.class_names]
        learned_prompt = task.texts.learned
        self.texts = ClassTexts.from_sentences(sentences, config.text_length) if learned_prompt is None else task.texts
        self.projections = Projections(config, model.info, task)
        self.optimizer = config.optimizer.load()(
            self.projections.dimension, config.population, config.sigma, task.seed_for("optimizer")
        )
        self.best_point = np.zeros(self.projections.dimension)

    @classmethod
    def expected_queries(cls, config: B2TPTConfig, images: int) -> int:
        """Return the query count for `images` images, by running the optimizer on two batches of dummy losses.

        The simulation is needed because some optimizers request extra queries to rescore earlier points.
        """
        optimizer_class = config.optimizer.load()
        optimizer = optimizer_class(max(2, optimizer_class.min_dimension), config.population, config.sigma, 0)
        # Queries per image in the first batch and in each later batch. Both start at 1, for the zero-shot pass.
        queries_per_image = [1, 1]
        for batch_index, generation in product(range(2), range(config.iterations)):
            point_count = len(_ask_points(optimizer, config, generation))
            optimizer.tell(range(point_count))
            queries_per_image[batch_index] += point_count
        first_batch_size = min(images, config.batch_size)
        return first_batch_size * queries_per_image[0] + (images - first_batch_size) * queries_per_image[1]

    def predict(self, batch: Batch) -> Prediction:
        read_only = self.read_only and self.config.vision_length > 0
        zero_shot_logits = self.model.logits(batch.images, self.task.texts, read_only=read_only)
        candidate_predictions, min_losses = [], []
        for generation in range(self.config.iterations):
            points = _ask_points(self.optimizer, self.config, generation)
            prompts = self.projections.project_points(points)
            logits = self.model.logits(batch.images, self.texts, *prompts, read_only=read_only)
            teacher_logits = zero_shot_logits
            if self.config.uses_coc(generation):
                teacher_logits = select_consistent_or_confident(logits, zero_shot_logits)
            losses = require_finite(compute_mean_cross_entropy(logits, teacher_logits.argmax(-1)))
            self.optimizer.tell(losses.double().numpy())
            candidate_predictions.append(logits.argmax(-1))
            min_losses.append(losses.min().item())
        self.best_point = points[int(losses.argmin())]
        output_logits = self._select_output(logits, losses, zero_shot_logits)
        return Prediction(output_logits, torch.cat(candidate_predictions), min_losses)

    def _select_output(self, logits: Tensor, losses: Tensor, zero_shot_logits: Tensor) -> Tensor:
        """Reduce the last generation's `logits` as `config.predict` specifies, without true labels."""
        if self.config.predict == "ensemble":
            return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))
        if self.config.predict == "coc":
            return select_consistent_or_confident(logits[losses.argmin()], zero_shot_logits)
        return logits[losses.argmin()]

    def state(self) -> dict[str, Any]:
        arrays = self.optimizer.state() | {"best_point": self.best_point}
        return {name: torch.tensor(values) for name, values in arrays.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.optimizer.restore({name: values.numpy() for name, values in state.items()})
        self.best_point = state["best_point"].numpy()

    def tuned_texts(self) -> ClassTexts:
        text_prompts, vision_prompts = self.projections.project_points(self.best_point[None])
        if text_prompts is None or vision_prompts is not None:
            raise UsageError(
                f"Only a text prompt can be saved, but vision_length={self.config.vision_length}. "
                "Set vision_length=0, or use b2tpt-plus."
            )
        return replace(self.texts, learned=text_prompts[0])


class B2TPTFast(B2TPT):
    """An approximation of B²TPT with read-only vision prompts, which is many times cheaper."""

    version = 1
    read_only = True


def _ask_points(optimizer: Optimizer, config: B2TPTConfig, generation: int) -> NDArray[np.float64]:
    # The objective changes with a new batch of images, and with new pseudo-labels.
    if generation == 0 or config.uses_coc(generation):
        optimizer.objective_changed()
    return optimizer.ask()
