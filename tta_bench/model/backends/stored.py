"""A backend wrapper that serves supplied image embeddings, and uses the wrapped backend only for texts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ...errors import UsageError
from ...prompts.class_texts import ClassTexts
from ...views.images import Images
from ..access import Access
from ..info import ModelInfo
from ..logits import compute_logits
from .base import Backend


def create_pixels_error(feature: str, hint: str = "Run it on the images.") -> UsageError:
    return UsageError(f"{feature} needs pixels, but the dataset has only embeddings. {hint}")


@dataclass(frozen=True)
class _TextOnlyModelInfo(ModelInfo):
    def require_vision_prompts(self, hint: str = "") -> NoReturn:
        raise create_pixels_error("A vision prompt", "Run it on the images, or disable its vision prompt.")


class StoredBackend:
    """Wraps `backend`, and delegates every attribute that it does not define.

    `embeddings` maps each image's key to the bytes of its unit fp32 embedding.
    """

    has_remote_logits = False

    def __init__(self, backend: Backend, embeddings: Mapping[str, bytes]) -> None:
        self._backend: Any = backend
        self._embeddings = embeddings
        self.info: ModelInfo = _TextOnlyModelInfo(**vars(replace(backend.info, vision_prompts=None)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def require_access(self, access: Access) -> None:
        if access == "weights":
            raise create_pixels_error("`weights` access")
        # Logits are computed here, so a server must provide text embeddings even to a `logits` method.
        self._backend.require_access("embeddings" if access == "logits" else access)

    def embed_images(self, images: Images, prompts: Tensor | None = None, read_only: bool = False) -> Tensor:
        if prompts is not None:
            self.info.require_vision_prompts()
        if images.keys is None:
            raise create_pixels_error("`Images.from_pixels`")
        embeddings = np.stack([np.frombuffer(self._embeddings[key], np.float32) for key in images.keys])
        return torch.from_numpy(embeddings)[None].to(self.info.device)

    def logits(
        self,
        images: Images,
        texts: ClassTexts,
        text_prompts: Tensor | None,
        vision_prompts: Tensor | None,
        read_only: bool,
    ) -> Tensor:
        text_embeddings = self._backend.embed_texts(texts, text_prompts)
        return compute_logits(self.embed_images(images, vision_prompts), text_embeddings, self.info)
