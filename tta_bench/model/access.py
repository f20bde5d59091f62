"""The model interface of each access level. Each level extends the previous one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import torch
from torch import Tensor

from ..prompts.class_texts import ClassTexts
from ..views.images import Images
from .info import ModelInfo

Access = Literal["logits", "embeddings", "gradients", "weights"]
REQUIRED_ACCESS = dict.fromkeys(["embed_images", "embed_texts", "word_vectors"], "embeddings") | {"clip": "weights"}


@dataclass(frozen=True, slots=True)
class LogitsModel:
    """A black-box model. It holds no weights, only the functions that its access level allows."""

    info: ModelInfo
    _logits: Callable[[Images, ClassTexts, Tensor | None, Tensor | None, bool], Tensor]

    def logits(
        self,
        images: Images,
        texts: ClassTexts,
        text_prompts: Tensor | None = None,
        vision_prompts: Tensor | None = None,
        *,
        read_only: bool = False,
    ) -> Tensor:
        """Return logits of shape [*images.shape, classes], plus a leading candidate axis if prompted.

        Prompts have shape [candidates, length, width]: pass a whole population in one call. Text prompts fill the
        slots of `texts`; vision prompts follow the patch tokens. With `read_only`, the patches keep the keys and
        values of the unprompted pass, which is a much cheaper approximation. If read-only calls will follow an
        unprompted call, set `read_only` on that call too, so that they reuse its keys and values.
        """
        check_prompts(self.info, texts, text_prompts, vision_prompts)
        logits = self._logits(images, texts, text_prompts, vision_prompts, read_only).unflatten(1, images.shape)
        return logits[0] if text_prompts is None and vision_prompts is None else logits

    if not TYPE_CHECKING:  # Hide `__getattr__` from type checkers, which would otherwise accept any attribute name.

        def __getattr__(self, name: str) -> NoReturn:
            hint = f' It needs `access = "{REQUIRED_ACCESS[name]}"`.' if name in REQUIRED_ACCESS else ""
            raise AttributeError(f"{type(self).__name__} has no `{name}`.{hint}")


@dataclass(frozen=True, slots=True)
class EmbeddingsModel(LogitsModel):
    """Also provides L2-normalized embeddings. Logits are `info.logit_scale` times their dot products."""

    _embed_images: Callable[[Images], Tensor]
    _embed_texts: Callable[[ClassTexts, Tensor | None], Tensor]
    _word_vectors: Callable[[ClassTexts], Tensor]

    def embed_images(self, images: Images) -> Tensor:
        """Return embeddings of shape [*images.shape, dimension]."""
        return self._embed_images(images)[0].unflatten(0, images.shape)

    def embed_texts(self, texts: ClassTexts, prompts: Tensor | None = None) -> Tensor:
        """Return embeddings of shape [classes, dimension].

        With `prompts` of shape [candidates, length, width], the result has a leading candidate axis.
        """
        check_prompts(self.info, texts, prompts)
        embeddings = self._embed_texts(texts, prompts)
        return embeddings[0] if prompts is None else embeddings

    def word_vectors(self, texts: ClassTexts) -> Tensor:
        """Return the default prompt of shape [length, width]: the template's word embeddings or the learned vectors."""
        texts.require_default_prompt()
        return self._word_vectors(texts)


@dataclass(frozen=True, slots=True)
class GradientsModel(EmbeddingsModel):
    """`embed_texts` and `logits` are differentiable with respect to text prompts that require gradients."""


@dataclass(frozen=True, slots=True)
class WeightsModel(GradientsModel):
    """Also has a private, trainable fp32 copy of the model. The inherited methods use the frozen weights."""

    clip: Any


def check_prompts(
    info: ModelInfo, texts: ClassTexts, text_prompts: Tensor | None, vision_prompts: Tensor | None = None
) -> None:
    """Raise `ValueError` if the prompts do not match `texts`, the model's widths or each other."""
    if text_prompts is None:
        texts.require_default_prompt()
    else:
        _require_shape("Text prompts", text_prompts, None, texts.prompt_length, info.text_width)
    if vision_prompts is not None:
        candidate_count = None if text_prompts is None else len(text_prompts)
        _require_shape("Vision prompts", vision_prompts, candidate_count, None, info.require_vision_prompts().width)


def count_candidates(*prompts: Tensor | None) -> int:
    return next((len(tensor) for tensor in prompts if tensor is not None), 1)


def _require_shape(
    name: str, prompts: Tensor, candidate_count: int | None, prompt_length: int | None, width: int
) -> None:
    """Require floating-point `prompts` of shape [candidate_count, prompt_length, width]; None matches any size."""
    size_pairs = zip((candidate_count, prompt_length, width), prompts.shape, strict=True)
    if prompts.ndim != 3 or not len(prompts) or any(expected not in (None, actual) for expected, actual in size_pairs):
        expected_shape = (
            f"[{candidate_count or 'candidates'}, {'length' if prompt_length is None else prompt_length}, {width}]"
        )
        raise ValueError(f"{name} must be {expected_shape}, not {list(prompts.shape)}.")
    if not torch.is_floating_point(prompts):
        raise ValueError(f"{name} must be floating-point, not {prompts.dtype}.")
