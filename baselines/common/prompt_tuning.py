"""Test-time prompt tuning, shared by TPT, C-TPT and DiffTPT."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from tta_bench import ClassTexts, GradientsModel, ModelInfo, UsageError

MAX_CPU_GROUP_SIZE, MAX_GPU_GROUP_SIZE = 4, 32


class PromptTuner:
    """Tunes a template's word vectors with AdamW. The prompt and the optimizer are reset for every image.

    `group_size` images are tuned together, each with its own copy of the prompt, because one short class list does not
    saturate the device. Every group is padded to `group_size`, so that an image's rounding errors do not depend on the
    number of images in its group.
    """

    def __init__(self, model: GradientsModel, texts: ClassTexts, step_count: int, lr: float) -> None:
        if not texts.prompt_length:
            raise UsageError("The template has no words to tune. Use one such as 'a photo of a {}.'")
        self._model, self._texts, self._step_count, self._lr = model, texts, step_count, lr
        self.group_size = _choose_group_size(model.info, texts)
        self._initial_prompts = model.word_vectors(texts).repeat(self.group_size, 1, 1).requires_grad_()

    @cached_property
    def _initial_embeddings(self) -> Tensor:
        """The untuned text embeddings, cached with their autograd graph for the first step of every image."""
        return self._model.embed_texts(self._texts, self._initial_prompts)

    @property
    def untuned_text_embeddings(self) -> Tensor:
        return self._initial_embeddings[0].detach()

    def tune_prompts(self, objectives: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        """Tune one prompt per objective, and return the text embeddings, of shape [objectives, classes, dimension].

        `objectives` contains at most `group_size` functions. Each function maps text embeddings to a loss.
        """
        prompts = self._initial_prompts.detach().clone().requires_grad_()
        optimizer = torch.optim.AdamW([prompts], lr=self._lr)
        for step in range(self._step_count):
            inputs = prompts if step else self._initial_prompts
            text_embeddings = self._model.embed_texts(self._texts, prompts) if step else self._initial_embeddings
            losses = [objective(embeddings) for objective, embeddings in zip(objectives, text_embeddings, strict=False)]
            (prompts.grad,) = torch.autograd.grad(losses, inputs, retain_graph=not step)
            optimizer.step()
        return self._model.embed_texts(self._texts, prompts.detach())[: len(objectives)]


def _choose_group_size(info: ModelInfo, texts: ClassTexts) -> int:
    sentences = [sentence for group in texts.sentences for sentence in group]
    if info.device.type == "cpu":
        return max(1, min(MAX_CPU_GROUP_SIZE, info.tokens_per_pass // sum(map(len, sentences))))
    # Kernel launches dominate a small pass on a GPU, so fill the pass. The encoder computes a shared prefix once.
    prefix_count = len({sentence[:length] for sentence in sentences for length in range(1, len(sentence) + 1)})
    return max(1, min(MAX_GPU_GROUP_SIZE, info.tokens_per_pass // prefix_count))
