"""B²TPT+: B²TPT's prompt search, with pseudo-labels that also use the structure of the stream."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from tta_bench import Batch, ClassTexts, EmbeddingsModel, Method, Prediction, Task, UsageError

from .labeller import Labeller, LabellingInputs
from .memory import StreamMemory
from .plus_config import PlusConfig
from .prompt_search import WARM_UP_IMAGE_COUNT, PromptSearch

# Map each key of `state()` to an attribute name. The keys are stored in progress files and must not change.
MEMORY_STATE_ATTRIBUTES = {
    "count": "image_count",
    "doubt": "mean_uncertainty",
    "votes": "prediction_counts",
    "mean": "mean",
    "scatter": "scatter",
    "latest": "recent_embeddings",
}
LABELLER_STATE_ATTRIBUTES = {"sums": "embedding_sums", "counts": "soft_counts", "votes": "prediction_counts"}


class B2TPTPlus(Method):
    """Pseudo-labels the stream by clustering, and evolves a text prompt to match, without gradients."""

    version = 1
    Config = PlusConfig
    access = "embeddings"
    protocol = "online"
    prompts = "tunable"
    # DTD and Oxford Pets are listed because development used images similar to those two benchmarks.
    developed_on = ("caltech101", "eurosat", "dtd", "pets")
    model: EmbeddingsModel
    config: PlusConfig

    def __init__(self, config: PlusConfig, model: EmbeddingsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.batch_size = config.batch_size
        self.memory = StreamMemory(len(task.texts), model.info.embedding_dim, model.info.device)
        # A second labeller, without class balancing, estimates how uniform the stream's classes are. The main labeller
        # cannot do this, because balancing makes its pseudo-labels uniform on any stream.
        self.unbalanced_labeller, self.labeller = (Labeller(len(task.texts), model.info) for _ in range(2))
        self.search = PromptSearch(config, model, task) if config.search else None

    @classmethod
    def expected_queries(cls, config: PlusConfig, images: int) -> int:
        return images

    @cached_property
    def classifier(self) -> Tensor:
        return self.model.info.logit_scale * self.model.embed_texts(self.task.texts)

    def predict(self, batch: Batch) -> Prediction:
        config, memory, embeddings = self.config, self.memory, self.model.embed_images(batch.images)
        memory.add_batch(embeddings, embeddings @ self.classifier.T)
        recent_embeddings = memory.recent_embeddings

        inputs = LabellingInputs.compute(memory, self.classifier, config)
        unbalanced_logits = self.unbalanced_labeller.compute_logits(memory, inputs, config, uniformity=0)
        uniformity = self.unbalanced_labeller.estimate_uniformity(memory, unbalanced_logits)
        balanced_logits = self.labeller.compute_logits(memory, inputs, config, uniformity)
        diversity = memory.compute_diversity() if config.abstain else 1
        adapted_logits = (recent_embeddings @ self.classifier.T).lerp(balanced_logits, diversity)

        logits, losses = adapted_logits[-len(embeddings) :], []
        if self.search:
            pseudo_labels = adapted_logits.argmax(1)
            losses = self.search.run_generations(memory.image_count, recent_embeddings, pseudo_labels, self.classifier)
            if self.search.tuned_classifier is not None:
                logit_change = embeddings @ (self.search.tuned_classifier - self.classifier).T
                logits = logits + diversity * config.prompt_weight * inputs.text_weight * logit_change

        evicted_rows = slice(max(0, len(recent_embeddings) - config.memory))
        self.unbalanced_labeller.accumulate_class_statistics(
            recent_embeddings[evicted_rows], unbalanced_logits[evicted_rows]
        )
        self.labeller.accumulate_class_statistics(recent_embeddings[evicted_rows], balanced_logits[evicted_rows])
        memory.recent_embeddings = recent_embeddings[evicted_rows.stop :]
        return Prediction(logits, losses=losses)

    def tuned_texts(self) -> ClassTexts:
        if not self.search:
            raise UsageError("search=0 tunes no prompt, so there is none to save. Increase search.")
        if self.search.compute_generation_budget(image_count := self.task.length) < 1:
            hint = (
                "Increase search, or use more images."
                if image_count > WARM_UP_IMAGE_COUNT
                else f"Use more than {WARM_UP_IMAGE_COUNT} images."
            )
            raise UsageError(f"search={self.config.search:g} allows 0 generations for {image_count} images. {hint}")
        return replace(self.task.texts, learned=self.search.prompt)

    def state(self) -> dict[str, Any]:
        state = {key: getattr(component, attribute) for key, component, attribute in self._iterate_state_fields()}
        return state | (self.search.state() if self.search else {})

    def restore(self, state: Mapping[str, Any]) -> None:
        for key, component, attribute in self._iterate_state_fields():
            setattr(component, attribute, state[key])
        if self.search:
            self.search.restore({key: value for key, value in state.items() if "." not in key})

    def _iterate_state_fields(self) -> Iterator[tuple[str, object, str]]:
        """Yield (state key, object, attribute name) for each saved value of the memory and the two labellers."""
        for prefix, component, attributes in [
            ("memory", self.memory, MEMORY_STATE_ATTRIBUTES),
            ("cautious", self.unbalanced_labeller, LABELLER_STATE_ATTRIBUTES),
            ("labeller", self.labeller, LABELLER_STATE_ATTRIBUTES),
        ]:
            yield from ((f"{prefix}.{key}", component, attribute) for key, attribute in attributes.items())
