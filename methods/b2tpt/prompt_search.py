"""A black-box search for a text prompt that predicts the pseudo-labels, with a budget that grows with the stream."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tta_bench import EmbeddingsModel, Task, UsageError

from .plus_config import PlusConfig
from .projections import create_text_projection, require_shared_prompt
from .pseudo_labels import compute_mean_cross_entropy, require_finite

WARM_UP_IMAGE_COUNT = 64
"""The first images add nothing to the search budget, because a prompt would overfit on so few images."""


class PromptSearch:
    """Searches for an offset to the template's word vectors. The initial offset of 0 gives the zero-shot prompt."""

    def __init__(self, config: PlusConfig, model: EmbeddingsModel, task: Task) -> None:
        if not task.texts.prompt_length:
            raise UsageError("The template has no words to tune. Use one such as 'a photo of a {}.', or set search=0.")
        require_shared_prompt(task.texts)
        self._config, self._model, self._texts = config, model, task.texts
        self._initial_prompt = model.word_vectors(task.texts)
        self._projection = create_text_projection(config.text_dim, len(self._initial_prompt), 1, model.info, task)
        self._optimizer = config.optimizer.load()(
            config.text_dim, config.population, config.sigma, task.seed_for("optimizer")
        )
        self._generation_count = 0
        self.prompt = self._initial_prompt
        self.tuned_classifier: Tensor | None = None
        """The scaled text embeddings of `prompt`. None until a candidate has a lower loss than the template."""

    def compute_generation_budget(self, image_count: int) -> int:
        sentences_per_generation = self._config.population * sum(map(len, self._texts.sentences))
        sentence_budget = self._config.search * (image_count - WARM_UP_IMAGE_COUNT)
        return min(self._config.generations, int(sentence_budget / sentences_per_generation))

    def run_generations(
        self, image_count: int, embeddings: Tensor, pseudo_labels: Tensor, zero_shot_classifier: Tensor
    ) -> list[float]:
        """Run generations until the budget for `image_count` images is used, and return the best loss after each."""
        budget, best_losses = self.compute_generation_budget(image_count), []
        if budget <= self._generation_count:
            return []

        def compute_losses(classifiers: Tensor) -> Tensor:
            return require_finite(compute_mean_cross_entropy(embeddings @ classifiers.mT, pseudo_labels))

        best_classifier = zero_shot_classifier if self.tuned_classifier is None else self.tuned_classifier
        best_loss = compute_losses(best_classifier[None]).item()
        self._optimizer.objective_changed()
        for _ in range(self._generation_count, budget):
            offsets = torch.tensordot(torch.tensor(self._optimizer.ask(), dtype=torch.float32), self._projection, 1)
            prompts = self._initial_prompt + offsets.to(self._initial_prompt.device)
            classifiers = self._model.info.logit_scale * self._model.embed_texts(self._texts, prompts)
            self._optimizer.tell((losses := compute_losses(classifiers)).double().numpy())
            if losses[best_index := losses.argmin()] < best_loss:
                best_loss = losses[best_index].item()
                self.prompt, self.tuned_classifier = prompts[best_index], classifiers[best_index].clone()
            best_losses.append(best_loss)
        self._generation_count = budget
        return best_losses

    def state(self) -> dict[str, Any]:
        state = {name: torch.tensor(values) for name, values in self._optimizer.state().items()}
        if self.tuned_classifier is not None:
            state |= {"prompt": self.prompt, "classes": self.tuned_classifier}
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        self._optimizer.restore({name: values.cpu().numpy() for name, values in state.items()})
        self._generation_count = len(state["rows"])
        self.prompt, self.tuned_classifier = state.get("prompt", self._initial_prompt), state.get("classes")
