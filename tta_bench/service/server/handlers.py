"""The request handlers. Each validates a request body, then stores it or passes it to the backend."""

import logging
import secrets
import time
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from torch import Tensor

from ...hashing import compute_digest
from ...model.access import check_prompts, count_candidates
from ...model.backends.torch_backend import ENGINE_VERSION, TorchBackend
from ...prompts.class_texts import ClassTexts
from ...prompts.tokenizer import CLIP_TOKENIZER
from ...views.images import Images
from .. import serialization
from ..limits import MEGABYTE, Limits
from ..protocol import (
    MAX_TEXT_LENGTH,
    MAX_TOKENS_BODY_BYTES,
    ModelDescription,
    PublishedInfo,
    RequestError,
    ServedAccess,
    TokenizerDescription,
    TokensRequest,
    TokensResponse,
    UploadResponse,
)
from .cancellation import current_cancellation_token
from .model_thread import ModelThread
from .upload_store import ClientStore

# The memory per token: its Python integer, its node in the prefix tree, and its rows of the attention masks.
BYTES_PER_TOKEN = 250

log = logging.getLogger(__name__)


class RequestHandlers:
    """Handles the API's requests with one backend.

    Results are neither shared between uploads nor stored in the disk cache, because a fast response would disclose that
    another client had sent the same image.
    """

    def __init__(self, backend: TorchBackend, access: ServedAccess, limits: Limits) -> None:
        self._backend, self._info, self._limits = backend, backend.info, limits
        self.model_thread = ModelThread()
        self.uploads: ClientStore[Images | ClassTexts] = ClientStore(limits.uploads, limits.stored_mb * MEGABYTE)
        description = ModelDescription(
            info=PublishedInfo.model_validate(backend.info, from_attributes=True),
            preprocess=backend.info.preprocess,
            tokenizer=None
            if backend.info.tokenizer == CLIP_TOKENIZER
            else TokenizerDescription.model_validate(backend.info.tokenizer, from_attributes=True),
            access=access,
            weights=backend.weights_digest,
            precision=backend.device_config.precision,
            engine_version=ENGINE_VERSION,
            start_token=backend.get_start_token_digest(),
            rounding=compute_digest(backend.describe_numerics()),
            hardware=backend.describe_hardware(),
            limits=limits,
        )
        self.description = description.model_copy(
            update={"tag": compute_digest(description.model_dump(mode="json"))[:32]}
        )

    def upload_images(self, client: str, body: bytes) -> UploadResponse:
        pixels, resolution = serialization.unpack_tensors(body, ["pixels"])["pixels"], self._info.resolution
        if pixels.shape[1:] != (3, resolution, resolution) or not len(pixels):
            raise ValueError(
                f"pixels must have shape [images, 3, {resolution}, {resolution}], not {list(pixels.shape)}."
            )
        _require_within_limit(len(pixels), self._limits.images, "images in one upload")
        pixels = serialization.convert_finite("pixels", pixels, self._backend.device_config.dtype)
        images = Images((len(pixels),), lambda indices: pixels[list(indices)], None, {})
        return self._store_upload(client, images, pixels.nbytes)

    def upload_texts(self, client: str, body: bytes) -> UploadResponse:
        tensors, info = (
            serialization.unpack_tensors(body, serialization.TEXT_TENSORS, serialization.OPTIONAL_TEXT_TENSORS),
            self._info,
        )
        class_count, token_count = tensors["counts"].numel(), tensors["tokens"].numel()
        _require_within_limit(
            class_count, self._limits.get_max_class_count(info.embedding_dim), "classes in one upload"
        )
        _require_within_limit(token_count, self._limits.tokens, "tokens in one upload")
        texts = serialization.read_texts(
            tensors, info.tokenizer, info.text_width, self._limits.body_bytes // (4 * info.text_width)
        )
        float_count = class_count * info.embedding_dim + texts.prompt_length * info.text_width
        return self._store_upload(client, texts, token_count * BYTES_PER_TOKEN + 4 * float_count)

    def tokenize_texts(self, client: str, body: bytes) -> TokensResponse:
        _require_within_limit(len(body), MAX_TOKENS_BODY_BYTES, "bytes of texts in one request")
        try:
            texts = TokensRequest.model_validate_json(body).texts
        except ValidationError:
            raise ValueError('The body must be JSON of the form {"texts": ["a cat"]}.') from None
        _require_within_limit(max(map(len, texts), default=0), MAX_TEXT_LENGTH, "characters in one text")
        return TokensResponse(tokens=list(map(self._info.tokenizer.encode, texts)))

    def compute_logits(self, client: str, body: bytes, images_id: str, texts_id: str, read_only: bool) -> bytes:
        text_prompts, vision_prompts = self._read_prompts(body, "text_prompts", "vision_prompts")
        images, texts = self._get_uploads(client, (images_id, Images), (texts_id, ClassTexts))
        candidate_count = self._check_prompts(texts, images.count, text_prompts, vision_prompts)
        if read_only:
            self._info.require_vision_prompts("Drop read_only.")
        summary = f"Scored {candidate_count} x {images.count} images in {len(texts)} classes"
        try:
            return self._run_query(
                summary, "logits", lambda: self._backend.logits(images, texts, text_prompts, vision_prompts, read_only)
            )
        finally:
            self._update_upload_size(client, images_id, images)

    def embed_images(self, client: str, body: bytes, images_id: str) -> bytes:
        serialization.unpack_tensors(body)
        (images,) = self._get_uploads(client, (images_id, Images))
        summary = f"Embedded {images.count} images"
        response_body = self._run_query(summary, "embeddings", lambda: self._backend.embed_images(images))
        self._update_upload_size(client, images_id, images)
        return response_body

    def embed_texts(self, client: str, body: bytes, texts_id: str) -> bytes:
        (prompts,) = self._read_prompts(body, "text_prompts")
        (texts,) = self._get_uploads(client, (texts_id, ClassTexts))
        summary = f"Embedded {self._check_prompts(texts, 0, prompts)} x {len(texts)} classes"
        return self._run_query(summary, "embeddings", lambda: self._backend.embed_texts(texts, prompts))

    def get_word_vectors(self, client: str, body: bytes, texts_id: str) -> bytes:
        serialization.unpack_tensors(body)
        (texts,) = self._get_uploads(client, (texts_id, ClassTexts))
        texts.require_default_prompt()
        summary = f"Looked up {texts.prompt_length} words"
        return self._run_query(summary, "vectors", lambda: self._backend.word_vectors(texts))

    def _store_upload(self, client: str, upload: Images | ClassTexts, size_bytes: int) -> UploadResponse:
        _require_within_limit(size_bytes, self._limits.stored_mb * MEGABYTE, "bytes of stored uploads")
        self.uploads.put(client, upload_id := secrets.token_hex(16), upload, size_bytes)
        return UploadResponse(id=upload_id)

    def _update_upload_size(self, client: str, upload_id: str, images: Images) -> None:
        """Set the upload's size to its pixel bytes plus the bytes that the backend retains for `images`.

        After a `read_only` query, the retained KV caches are much larger than the pixels.
        """
        pixel_bytes = images.count * 3 * self._info.resolution**2 * self._backend.device_config.dtype.itemsize
        self.uploads.resize(client, upload_id, pixel_bytes + self._backend.count_retained_bytes(images))

    def _get_uploads(self, client: str, *ids_and_types: tuple[str, type]) -> list[Any]:
        """Return the upload with each id. Raise a 404 error if any is missing or has another type."""
        uploads = [self.uploads.get(client, upload_id) for upload_id, _ in ids_and_types]
        pairs = zip(ids_and_types, uploads, strict=True)
        if missing_ids := tuple(upload_id for (upload_id, cls), upload in pairs if not isinstance(upload, cls)):
            raise RequestError(404, "This client has no such upload. Upload it again.", missing_ids)
        return uploads

    def _read_prompts(self, body: bytes, *names: str) -> list[Tensor | None]:
        tensors, dtype = serialization.unpack_tensors(body, optional=names), self._backend.device_config.dtype
        # Clone each tensor to get the same memory alignment as in a local run. Alignment can affect the rounding of a
        # matrix product.
        return [
            serialization.convert_finite(name, tensors[name], dtype).clone() if name in tensors else None
            for name in names
        ]

    def _check_prompts(
        self, texts: ClassTexts, image_count: int, text_prompts: Tensor | None, vision_prompts: Tensor | None = None
    ) -> int:
        """Check the prompts' shapes and the server's limits, and return the number of candidates."""
        check_prompts(self._info, texts, text_prompts, vision_prompts)
        candidate_count, sentence_count = count_candidates(text_prompts, vision_prompts), sum(map(len, texts.sentences))
        max_candidate_count = self._limits.get_max_candidate_count(
            sentence_count, image_count, self._info.embedding_dim
        )
        _require_within_limit(candidate_count, max_candidate_count, "candidates in one request with these uploads")
        if vision_prompts is not None:
            _require_within_limit(vision_prompts.shape[1], self._limits.vision_tokens, "tokens in a vision prompt")
        return candidate_count

    def _run_query(self, summary: str, tensor_name: str, query: Callable[[], Tensor]) -> bytes:
        """Run `query` on the model thread, log `summary` with its duration, and return the serialized result."""
        cancellation_token = current_cancellation_token.get()

        def run_and_log() -> Tensor:
            cancellation_token.raise_if_cancelled()
            start_time = time.perf_counter()
            with self._backend.limit_request(
                cancellation_token.raise_if_cancelled, self._limits.stored_mb * MEGABYTE // 2
            ):
                result = query().cpu()
            log.info("%s in %.2f s", summary, time.perf_counter() - start_time)
            return result

        return serialization.pack_tensors(**{tensor_name: self.model_thread.call(run_and_log)})


def _require_within_limit(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise RequestError(413, f"This server's limit is {limit:,} {unit}, and the request has {amount:,}.")
