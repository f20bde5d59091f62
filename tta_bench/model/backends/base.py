"""The backend protocols. Each extends the previous one, and a backend implements as many as its model supports.

Embeddings are L2-normalized. Results have a leading candidate axis, of size 1 if there are no prompts, and
`images.shape` is flattened into one axis.
"""

from typing import Any, Protocol, TypeGuard

from torch import Tensor

from ...errors import UsageError
from ...hashing import compute_digest
from ...prompts.class_texts import ClassTexts
from ...views.images import Images
from ..access import Access
from ..devices import DeviceConfig
from ..info import ModelInfo
from ..queries import Traffic


class BackendUnavailableError(UsageError):
    """The backend has stopped serving queries. The method is not at fault, and the run can be resumed."""


class EmbeddingBackend(Protocol):
    """Embeds images and texts. This protocol is sufficient for a backend with stored features or a hosted API."""

    info: ModelInfo
    weights_digest: str
    device_config: DeviceConfig
    """The device of the returned tensors, and the model's precision."""
    is_remote: bool = False
    """True if the model runs behind a network connection, which can fail during a run."""

    def embed_images(self, images: Images) -> Tensor:
        """Return fp32 embeddings of shape [1, images, dimension].

        An image's embedding must be bitwise independent of the other images in the batch.
        """

    def embed_texts(self, texts: ClassTexts) -> Tensor:
        """Return fp32 embeddings of shape [1, classes, dimension], from the strings or tokens of `texts.source`."""

    def describe_numerics(self) -> list[object]:
        """Return every value other than the pixels that affects an embedding. The values are part of the cache key."""
        return [self.weights_digest, self.device_config.precision]

    def describe_hardware(self) -> dict[str, str | int]:
        """Return the `hardware` field of a result."""
        return {"device": self.device_config.describe_device()}

    def require_access(self, access: Access) -> None:
        """Raise `UsageError` if this backend does not provide `access`."""
        if access in ("gradients", "weights") and not is_differentiable(self):
            raise UsageError(
                f"The method needs `{access}` access, which {self.info.backbone} does not provide. Use local weights."
            )

    def count_traffic(self, traffic: Traffic) -> None:
        """Count this backend's subsequent network requests in `traffic`. A local backend does nothing."""
        return


class PromptBackend(EmbeddingBackend, Protocol):
    """Also accepts soft prompts of shape [candidates, length, width]."""

    has_remote_logits: bool
    """True if logits must be requested from `logits`, because the server may not expose embeddings."""

    def embed_texts(self, texts: ClassTexts, prompts: Tensor | None = None) -> Tensor:
        """Return embeddings of shape [candidates, classes, dimension]."""

    def logits(
        self,
        images: Images,
        texts: ClassTexts,
        text_prompts: Tensor | None,
        vision_prompts: Tensor | None,
        read_only: bool,
    ) -> Tensor:
        """Return logits of shape [candidates, images, classes]. `LogitsModel.logits` describes the parameters."""

    def word_vectors(self, texts: ClassTexts) -> Tensor:
        """Return the default prompt of `texts`, which has shape [length, width]."""

    def get_start_token_digest(self) -> str:
        """Return the `compute_sign_digest` of the start token's embedding."""


class DifferentiableBackend(PromptBackend, Protocol):
    """Also provides gradients and weights."""

    def embed_images(self, images: Images, prompts: Tensor | None = None, read_only: bool = False) -> Tensor:
        """Return embeddings of shape [candidates, images, dimension], without gradients."""

    def embed_texts_with_gradients(self, texts: ClassTexts, prompts: Tensor) -> Tensor:
        """Return embeddings of shape [candidates, classes, dimension], differentiable with respect to `prompts`."""

    def create_trainable_copy(self) -> Any:
        """Return an fp32 copy of the model, whose parameters require gradients."""


type Backend = EmbeddingBackend | PromptBackend | DifferentiableBackend


# `supports_prompts` and `is_differentiable` use `hasattr`, because `isinstance` with a runtime-checkable protocol
# ignores the `__getattr__` of a wrapper such as CachedBackend.
def supports_prompts(backend: Backend) -> TypeGuard[PromptBackend]:
    return hasattr(backend, "word_vectors")


def is_differentiable(backend: Backend) -> TypeGuard[DifferentiableBackend]:
    return hasattr(backend, "embed_texts_with_gradients")


def require_prompt_backend(backend: Backend) -> PromptBackend:
    if not supports_prompts(backend):
        raise UsageError(
            f"{backend.info.backbone} does not accept soft prompts. Use local weights, or a method without prompts."
        )
    return backend


def compute_sign_digest(vector: Tensor) -> str:
    """Return a digest of the sign bits of `vector`.

    The digest identifies the vector in any floating-point precision, and does not disclose its values.
    """
    return compute_digest(vector.signbit().tolist())
