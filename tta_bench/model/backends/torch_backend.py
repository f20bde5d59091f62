"""The backend for local weights. It splits each query into chunks, and memoizes results for each input object."""

import copy
import platform
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ...prompts.class_texts import ClassTexts
from ...views.images import Images, get_pixels
from ..backbones.dual_encoder import DualEncoder
from ..devices import DeviceConfig
from ..info import describe_model
from ..logits import apply_padded, compute_logits
from ..onednn import disable_onednn_dispatch
from ..optimized.gradient_scaling import call_with_gradient_scaling
from ..optimized.image_encoders import PatchKVCache, ViTEncoder
from ..optimized.selection import create_image_encoder, create_text_encoder, remove_inexact_towers
from ..optimized.text_encoder import TextEncoder
from .base import DifferentiableBackend, compute_sign_digest

# ENGINE_VERSION is part of every run's identity. Increment it when a code change alters the results that tta-bench
# computes. Library versions and hardware affect only rounding, so they belong in `DeviceConfig.describe_numerics`.
ENGINE_VERSION = 1

MAX_RETAINED_IMAGE_COUNT = 128
RENDER_BATCH_SIZE = 64


@dataclass
class _ImageState:
    """The memoized tensors of one `Images`, which are freed with that object."""

    available_bytes: int
    """The remaining memory budget for `kv_caches`. KV caches that do not fit are recomputed in each read-only call."""
    embeddings: Tensor | None = None
    pixel_chunks: list[Tensor] | None = None
    kv_caches: list[PatchKVCache] = field(default_factory=list)


class TorchBackend(DifferentiableBackend):
    has_remote_logits = False

    def __init__(self, model: DualEncoder, backbone: str, weights_digest: str, device_config: DeviceConfig) -> None:
        self._model = model = remove_inexact_towers(model)
        self.info = describe_model(model, backbone, device_config)
        self.weights_digest, self.device_config = weights_digest, device_config
        self._text_encoder = create_text_encoder(model, device_config)
        self._image_encoder = create_image_encoder(model, device_config)
        self._image_states: WeakKeyDictionary[Images, _ImageState] = WeakKeyDictionary()
        self._text_embeddings: WeakKeyDictionary[ClassTexts, Tensor] = WeakKeyDictionary()
        self._check_cancelled: Callable[[], None] = lambda: None
        self._max_retained_bytes = sys.maxsize

    @contextmanager
    def limit_request(self, check_cancelled: Callable[[], None], max_retained_bytes: int) -> Iterator[None]:
        """Call `check_cancelled` before each chunk of prompted images, and limit the memory retained per `Images`."""
        previous_limits = self._check_cancelled, self._max_retained_bytes
        self._check_cancelled, self._max_retained_bytes = check_cancelled, max_retained_bytes
        try:
            yield
        finally:
            self._check_cancelled, self._max_retained_bytes = previous_limits

    def describe_numerics(self) -> list[object]:
        return [ENGINE_VERSION, self.weights_digest, self.device_config.describe_numerics()]

    def describe_hardware(self) -> dict[str, str | int]:
        return {
            "device": self.device_config.describe_device(),
            "processor": self.device_config.describe_processor(),
            "threads": torch.get_num_threads(),
            "system": platform.system(),
        }

    def get_start_token_digest(self) -> str:
        tokenizer = self.info.tokenizer
        first_special_token = (*tokenizer.start_tokens, *tokenizer.end_tokens, tokenizer.padding_token)[0]
        return compute_sign_digest(self._model.token_embedding.weight[first_special_token])

    def count_retained_bytes(self, images: Images) -> int:
        """Return the size of the tensors that are memoized for `images`."""
        state = self._image_states.get(images) or _ImageState(0)
        tensors = [tensor for kv_cache in state.kv_caches for entry in kv_cache for tensor in entry]
        tensors += [*(state.pixel_chunks or []), *([] if state.embeddings is None else [state.embeddings])]
        storages = [tensor.untyped_storage() for tensor in tensors]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def create_trainable_copy(self) -> Any:
        return copy.deepcopy(self._model.module).to(self.device_config.device).requires_grad_(True)

    def word_vectors(self, texts: ClassTexts) -> Tensor:
        texts.require_default_prompt()
        if texts.learned is not None:
            return texts.learned.to(self.info.device, copy=True)
        words = texts.source.tokenize(self.info.tokenizer).words
        return self._model.token_embedding.weight[list(words)].to(self.info.device)

    def logits(
        self,
        images: Images,
        texts: ClassTexts,
        text_prompts: Tensor | None,
        vision_prompts: Tensor | None,
        read_only: bool,
    ) -> Tensor:
        text_embeddings = self.embed_texts(texts, text_prompts)
        image_embeddings = self.embed_images(images, vision_prompts, read_only)
        return compute_logits(image_embeddings, text_embeddings, self.info)

    def embed_texts_with_gradients(self, texts: ClassTexts, prompts: Tensor) -> Tensor:
        if self.device_config.precision == "fp16":
            return call_with_gradient_scaling(partial(self._text_encoder.encode, texts), prompts)
        return self._fp32_text_encoder.encode(texts, prompts)

    @torch.no_grad()
    @disable_onednn_dispatch()
    def embed_texts(self, texts: ClassTexts, prompts: Tensor | None = None) -> Tensor:
        encoder = self._text_encoder
        if prompts is not None:
            return encoder.encode(texts, prompts)
        if texts not in self._text_embeddings:
            self._text_embeddings[texts] = encoder.encode(texts, self.word_vectors(texts)[None])
        return self._text_embeddings[texts].clone()

    @torch.no_grad()
    @disable_onednn_dispatch()
    def embed_images(self, images: Images, prompts: Tensor | None = None, read_only: bool = False) -> Tensor:
        if (state := self._image_states.get(images)) is None:
            available_bytes = min(self.device_config.get_available_bytes(), self._max_retained_bytes)
            state = self._image_states[images] = _ImageState(available_bytes)
        if prompts is None:
            if state.embeddings is None and read_only:
                # One forward pass computes both the embeddings and the KV caches for later prompted calls.
                for _ in self._iterate_kv_caches(images, state):
                    pass
            if state.embeddings is None:
                state.embeddings = self._embed_unprompted(images)
            return state.embeddings[None].clone()
        encoder = self._require_vit_encoder()
        prompts = prompts.to(self.device_config.device, self.device_config.dtype)
        if read_only:
            kv_caches = self._iterate_cancellable(self._iterate_kv_caches(images, state))
            return torch.cat([encoder.encode_read_only(kv_cache, prompts) for kv_cache in kv_caches], dim=1)
        if state.pixel_chunks is None and images.count <= MAX_RETAINED_IMAGE_COUNT:
            state.pixel_chunks = list(self._iterate_pixel_chunks(images))
        chunks = self._iterate_cancellable(state.pixel_chunks or self._iterate_pixel_chunks(images))
        return torch.cat([encoder.encode_prompted(pixels, prompts) for pixels in chunks], dim=1)

    @cached_property
    def _fp32_text_encoder(self) -> TextEncoder:
        """The fp32 text encoder that computes prompt gradients, for which bf16 has too few digits."""
        return create_text_encoder(self._model, DeviceConfig(self.device_config.device, "fp32"))

    def _require_vit_encoder(self) -> ViTEncoder:
        self.info.require_vision_prompts()
        assert isinstance(self._image_encoder, ViTEncoder)
        return self._image_encoder

    def _embed_unprompted(self, images: Images) -> Tensor:
        encoder = self._image_encoder
        embeddings = torch.empty(images.count, self.info.embedding_dim, dtype=torch.float32, device=self.info.device)
        start_index = 0
        for pixels in self._iterate_pixel_chunks(images):
            embeddings[start_index : start_index + len(pixels)] = apply_padded(
                encoder.encode, pixels, encoder.chunk_size
            )
            start_index += len(pixels)
        return embeddings

    def _iterate_cancellable[Chunk](self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self._check_cancelled()
            yield chunk

    def _iterate_pixel_chunks(self, images: Images, start_index: int = 0) -> Iterator[Tensor]:
        for indices in batched(range(start_index, images.count), RENDER_BATCH_SIZE, strict=False):
            pixels = get_pixels(images, indices, self.info.resolution)
            pixels = pixels.to(self.device_config.device, self.device_config.dtype)
            yield from pixels.split(self._image_encoder.chunk_size)

    def _iterate_kv_caches(self, images: Images, state: _ImageState) -> Iterator[PatchKVCache]:
        """Yield each chunk's patch keys and values. A pass over all chunks also sets `state.embeddings`."""
        encoder = self._require_vit_encoder()
        yield from state.kv_caches
        start_index, embeddings = len(state.kv_caches) * encoder.chunk_size, []
        for pixels in self._iterate_pixel_chunks(images, start_index):
            kv_cache: PatchKVCache = []
            embeddings.append(apply_padded(partial(encoder.encode, kv_cache=kv_cache), pixels, encoder.chunk_size))
            state.available_bytes -= sum(tensor.nbytes for entry in kv_cache for tensor in entry)
            kv_cache = [tuple(tensor[: len(pixels)] for tensor in entry) for entry in kv_cache]
            if state.available_bytes >= 0:
                state.kv_caches.append(kv_cache)
            yield kv_cache
        if start_index == 0:
            state.embeddings = torch.cat(embeddings)
