"""Restricting a backend to a method's access level, and counting and limiting the method's queries."""

import torch
from torch import Tensor

from ..prompts.class_texts import ClassTexts
from ..views.images import Images
from .access import Access, EmbeddingsModel, GradientsModel, LogitsModel, WeightsModel, count_candidates
from .backends.base import (
    Backend,
    BackendUnavailableError,
    is_differentiable,
    require_prompt_backend,
    supports_prompts,
)
from .logits import compute_logits
from .queries import Queries
from .query_hooks import register_query_hooks


class QueryLimitExceededError(BackendUnavailableError):
    """Raised before a query that would exceed `max_image_queries`."""


def create_restricted_model(
    backend: Backend, access: Access, queries: Queries, max_image_queries: int | None = None
) -> LogitsModel:
    """Return a model that exposes only the `access` level of `backend`.

    The model counts each completed query in `queries`, and raises QueryLimitExceededError before a query that would
    exceed `max_image_queries`.

    The model holds closures, because a bound method's `__self__` would expose the backend and its weights.
    """
    backend.require_access(access)
    gradient_backend = backend if access in ("gradients", "weights") and is_differentiable(backend) else None
    has_remote_logits = supports_prompts(backend) and backend.has_remote_logits

    def check_query_limit(image_count: int) -> None:
        if max_image_queries is not None and queries.images + image_count > max_image_queries:
            raise QueryLimitExceededError(
                f"Query limit exceeded: {queries.images:,} used + {image_count:,} requested > {max_image_queries:,} "
                "allowed. Increase --max-queries."
            )

    def record_call(image_count: int = 0, text_count: int = 0) -> None:
        queries.calls += 1
        queries.images += image_count
        queries.texts += text_count

    def record_backward_pass(gradient: Tensor) -> None:
        queries.gradients += 1

    def encode_texts(texts: ClassTexts, prompts: Tensor | None) -> Tensor:
        if prompts is None and texts.learned is None:
            return backend.embed_texts(texts)
        if prompts is None or gradient_backend is None:
            return require_prompt_backend(backend).embed_texts(texts, prompts)
        embeddings = gradient_backend.embed_texts_with_gradients(texts, prompts)
        if embeddings.requires_grad:
            embeddings.register_hook(record_backward_pass)
        return embeddings

    def query_logits(
        images: Images,
        texts: ClassTexts,
        text_prompts: Tensor | None,
        vision_prompts: Tensor | None,
        read_only: bool,
    ) -> Tensor:
        if gradient_backend and vision_prompts is not None and vision_prompts.requires_grad and torch.is_grad_enabled():
            raise ValueError("Only text_prompts are differentiable. Detach vision_prompts, or use `weights` access.")
        check_query_limit(image_count := count_candidates(text_prompts, vision_prompts) * images.count)
        if gradient_backend:
            text_embeddings = encode_texts(texts, text_prompts)
            image_embeddings = gradient_backend.embed_images(images, vision_prompts, read_only)
            logits = compute_logits(image_embeddings, text_embeddings, backend.info)
        elif has_remote_logits or vision_prompts is not None or read_only:
            logits = require_prompt_backend(backend).logits(images, texts, text_prompts, vision_prompts, read_only)
        else:
            text_embeddings = encode_texts(texts, text_prompts)
            logits = compute_logits(backend.embed_images(images), text_embeddings, backend.info)
        record_call(image_count, count_candidates(text_prompts))
        return logits

    def embed_images(images: Images) -> Tensor:
        check_query_limit(images.count)
        embeddings = backend.embed_images(images)
        record_call(image_count=images.count)
        return embeddings

    def embed_texts(texts: ClassTexts, prompts: Tensor | None) -> Tensor:
        embeddings = encode_texts(texts, prompts)
        record_call(text_count=len(embeddings))
        return embeddings

    def get_word_vectors(texts: ClassTexts) -> Tensor:
        return require_prompt_backend(backend).word_vectors(texts)

    if access == "logits":
        return LogitsModel(backend.info, query_logits)
    fields = (backend.info, query_logits, embed_images, embed_texts, get_word_vectors)
    if gradient_backend is None:
        return EmbeddingsModel(*fields)
    if access == "gradients":
        return GradientsModel(*fields)
    clip = gradient_backend.create_trainable_copy()
    register_query_hooks(clip.visual, check_query_limit, record_call)
    text_encoder = clip.transformer if hasattr(clip, "transformer") else clip.text
    text_encoder.register_forward_hook(lambda *_: record_call(text_count=1))
    return WeightsModel(*fields, clip)
