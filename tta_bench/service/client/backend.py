"""The backend for a model that `tta-bench serve` hosts. It loads no weights."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from weakref import WeakKeyDictionary

import torch
from pydantic import ValidationError
from torch import Tensor

from ...errors import UsageError
from ...model.access import Access, count_candidates
from ...model.backends.base import BackendUnavailableError, PromptBackend
from ...model.backends.torch_backend import ENGINE_VERSION
from ...model.devices import DeviceConfig
from ...model.info import ModelInfo
from ...model.queries import Traffic
from ...prompts.class_texts import ClassTexts
from ...prompts.tokenizer import CLIP_TOKENIZER
from ...views.images import Images, get_pixels
from ...views.spec import PreprocessConfig
from .. import protocol, serialization
from ..protocol import ModelDescription, UploadResponse
from . import batching
from .connection import (
    INITIAL_BACKOFF_SECONDS,
    MAX_BACKOFF_SECONDS,
    Connection,
    ModelChangedError,
    ServerUnreachableError,
    UploadExpiredError,
)
from .tokenizer import RemoteTokenizer
from .uploads import UploadPart, UploadTracker

MAX_ATTEMPT_COUNT = 10
# The first request has a short timeout, so that a mistyped address is reported quickly.
SHORT_OUTAGE_TIMEOUT_SECONDS = 3
# The timeout of an in-progress request is QUEUE_TIMEOUT_SECONDS plus a time per image and per sentence. These two times
# are several times what ViT-L/14 takes on one CPU core.
QUEUE_TIMEOUT_SECONDS, TIMEOUT_SECONDS_PER_IMAGE, TIMEOUT_SECONDS_PER_SENTENCE = 3600, 5, 0.2

log = logging.getLogger(__name__)


class RemoteBackend(PromptBackend):
    is_remote = True
    has_remote_logits = True

    def __init__(self, url: str, device: torch.device, outage_seconds: float) -> None:
        """Results are returned on `device`. Requests to an unreachable server are retried for `outage_seconds`."""
        self._connection, self._outage_seconds = Connection(url), outage_seconds
        self._is_unreachable = False
        try:
            self._description = description = self._fetch_description(min(outage_seconds, SHORT_OUTAGE_TIMEOUT_SECONDS))
        except BaseException:
            self._connection.close()
            raise
        published_info = dict(description.info)
        default_preprocess = PreprocessConfig(published_info.pop("resolution"))
        tokenizer = (
            RemoteTokenizer(description.tokenizer, self._request_tokens) if description.tokenizer else CLIP_TOKENIZER
        )
        self.info = ModelInfo(
            device=device,
            preprocess=description.preprocess or default_preprocess,
            tokenizer=tokenizer,
            **published_info,
        )
        self.weights_digest, self.device_config = description.weights, DeviceConfig(device, description.precision)
        self._uploads, self._has_uploaded = UploadTracker(self._upload_part, self._connection.delete_upload), False
        self._unprompted_embeddings: WeakKeyDictionary[Images | ClassTexts, Tensor] = WeakKeyDictionary()
        # Serialize the queries of a method's threads, because the server retains only one response per client for
        # retries.
        self._lock = threading.RLock()

    def close(self) -> None:
        if self._has_uploaded:
            self._connection.delete_upload(None)
        self._connection.close()

    def require_access(self, access: Access) -> None:
        if access in ("gradients", "weights"):
            raise UsageError(f"It needs `{access}` access, which no server provides. Run it without --server.")
        if access == "embeddings" and self._description.access == "logits":
            raise UsageError(
                f"It needs `embeddings` access, and {self._connection.url} returns only logits. "
                "Use a server that was started without --access logits."
            )

    def count_traffic(self, traffic: Traffic) -> None:
        self._uploads.flush_deletions()
        self._connection.traffic = traffic

    def get_start_token_digest(self) -> str:
        return self._description.start_token

    def describe_numerics(self) -> list[object]:
        """Return the server's URL and rounding digest.

        The URL prevents a local run or another server from using this server's cache entries.
        """
        return [self._connection.url, self._description.rounding]

    def describe_hardware(self) -> dict[str, str | int]:
        return self._description.hardware | {"client": self.device_config.describe_device()}

    def logits(
        self,
        images: Images,
        texts: ClassTexts,
        text_prompts: Tensor | None,
        vision_prompts: Tensor | None,
        read_only: bool,
    ) -> Tensor:
        def request_logits() -> Tensor:
            logits = torch.empty(count_candidates(text_prompts, vision_prompts), images.count, len(texts))
            prompts = {"text_prompts": text_prompts, "vision_prompts": vision_prompts}
            for image_indices in batching.split_range(images.count, self._get_image_batch_size()):
                for candidate_indices, class_indices, body in self._split_prompts(texts, len(image_indices), prompts):
                    uploads = {"images": UploadPart(images, image_indices), "texts": UploadPart(texts, class_indices)}
                    output = logits[_to_slice(candidate_indices), _to_slice(image_indices), _to_slice(class_indices)]
                    self._request_tensor(output, protocol.LOGITS_PATH, "logits", uploads, body, read_only=read_only)
            return logits

        return self._retry_on_model_change(request_logits).to(self.info.device)

    def embed_images(self, images: Images) -> Tensor:
        def request_embeddings() -> Tensor:
            embeddings = torch.empty(1, images.count, self.info.embedding_dim)
            for image_indices in batching.split_range(images.count, self._get_image_batch_size()):
                uploads = {"images": UploadPart(images, image_indices)}
                self._request_tensor(
                    embeddings[:, _to_slice(image_indices)], protocol.IMAGE_EMBEDDINGS_PATH, "embeddings", uploads
                )
            return embeddings

        if images not in self._unprompted_embeddings:
            self._unprompted_embeddings[images] = self._retry_on_model_change(request_embeddings).to(self.info.device)
        return self._unprompted_embeddings[images].clone()

    def embed_texts(self, texts: ClassTexts, prompts: Tensor | None = None) -> Tensor:
        def request_embeddings() -> Tensor:
            embeddings = torch.empty(count_candidates(prompts), len(texts), self.info.embedding_dim)
            for candidate_indices, class_indices, body in self._split_prompts(texts, 0, {"text_prompts": prompts}):
                output = embeddings[_to_slice(candidate_indices), _to_slice(class_indices)]
                self._request_tensor(
                    output,
                    protocol.TEXT_EMBEDDINGS_PATH,
                    "embeddings",
                    {"texts": UploadPart(texts, class_indices)},
                    body,
                )
            return embeddings

        if prompts is not None:
            return self._retry_on_model_change(request_embeddings).to(self.info.device)
        if texts not in self._unprompted_embeddings:
            self._unprompted_embeddings[texts] = self._retry_on_model_change(request_embeddings).to(self.info.device)
        return self._unprompted_embeddings[texts].clone()

    def word_vectors(self, texts: ClassTexts) -> Tensor:
        def request_vectors() -> Tensor:
            class_indices = next(batching.split_classes(self._description.limits, texts, self.info.embedding_dim))
            vectors = torch.empty(texts.prompt_length, self.info.text_width)
            return self._request_tensor(
                vectors, protocol.WORD_VECTORS_PATH, "vectors", {"texts": UploadPart(texts, class_indices)}
            )

        if texts.learned is not None:
            return texts.learned.to(self.info.device, copy=True)
        return self._retry_on_model_change(request_vectors).to(self.info.device)

    def _request_tokens(self, request: protocol.TokensRequest) -> list[list[int]]:
        content = self._retry_on_model_change(
            lambda: self._post(protocol.TOKENS_PATH, request.model_dump_json().encode())
        )
        try:
            return protocol.TokensResponse.model_validate_json(content).tokens
        except ValidationError:
            raise self._create_protocol_error() from None

    def _get_image_batch_size(self) -> int:
        image_bytes = 3 * self.info.resolution**2 * self.device_config.dtype.itemsize
        return batching.compute_image_batch_size(self._description.limits, image_bytes)

    def _split_prompts(
        self, texts: ClassTexts, image_count: int, prompts: Mapping[str, Tensor | None]
    ) -> Iterator[tuple[range, range, bytes]]:
        """Yield the candidate indices, class indices and body of each request, within the server's limits."""
        limits, dimension, dtype = self._description.limits, self.info.embedding_dim, self.device_config.dtype
        tensors = {name: tensor.detach().to(dtype) for name, tensor in prompts.items() if tensor is not None}
        for class_indices in batching.split_classes(limits, texts, dimension):
            sentence_count = sum(map(len, texts.sentences[_to_slice(class_indices)]))
            batch_size = batching.compute_candidate_batch_size(
                limits, [*tensors.values()], sentence_count, image_count, dimension
            )
            for candidate_indices in batching.split_range(count_candidates(*tensors.values()), batch_size):
                batch = {name: tensor[_to_slice(candidate_indices)].clone() for name, tensor in tensors.items()}
                yield candidate_indices, class_indices, serialization.pack_tensors(**batch)

    def _retry_on_model_change[Output](self, call: Callable[[], Output]) -> Output:
        """Return the result of `call`, repeating it if the server restarts with other limits or hardware."""
        with self._lock:
            for _ in range(MAX_ATTEMPT_COUNT):
                try:
                    return call()
                except ModelChangedError:
                    self._update_description(self._fetch_description(self._outage_seconds))
        raise BackendUnavailableError(
            f"{self._connection.url} keeps changing its description. Pass the address of a single server."
        )

    def _request_tensor(
        self,
        output: Tensor,
        path: str,
        tensor_name: str,
        uploads: Mapping[str, UploadPart],
        body: bytes = b"",
        **options: bool,
    ) -> Tensor:
        """Request `tensor_name` from `path` and copy it into `output`. Expired `uploads` are sent again."""
        timeout_seconds = len(output) * sum(map(_estimate_max_seconds, uploads.values()))
        for attempt_index in range(MAX_ATTEMPT_COUNT):
            try:
                upload_ids = {kind: self._uploads.get_or_upload(part) for kind, part in uploads.items()}
                content = self._post(path, body, timeout_seconds, {**upload_ids, **options})
            except UploadExpiredError as error:
                for part in uploads.values():
                    self._uploads.discard_if_missing(part, error.missing_ids)
                time.sleep(min(INITIAL_BACKOFF_SECONDS * (2**attempt_index - 1), MAX_BACKOFF_SECONDS))
                continue
            try:
                result = serialization.unpack_tensors(content, [tensor_name])[tensor_name]
            except ValueError:
                raise self._create_protocol_error() from None
            if (result.shape, result.dtype) != (output.shape, output.dtype):
                raise self._create_protocol_error()
            return output.copy_(result)
        raise BackendUnavailableError(
            f"{self._connection.url} keeps evicting uploads. Increase its --max-stored-mb or --max-uploads."
        )

    def _upload_part(self, part: UploadPart) -> str:
        source, indices = part
        if isinstance(source, Images):
            pixels = get_pixels(source, indices, self.info.resolution).to(self.device_config.dtype)
            path, body = protocol.IMAGES_PATH, serialization.pack_tensors(pixels=pixels)
        else:
            path, body = protocol.TEXTS_PATH, serialization.pack_texts(source, indices, self.info.tokenizer)
        self._has_uploaded = True
        try:
            return UploadResponse.model_validate_json(self._post(path, body)).id
        except ValidationError:
            raise self._create_protocol_error() from None

    def _post(
        self, path: str, body: bytes, timeout_seconds: float = 0, params: Mapping[str, str | bool] | None = None
    ) -> bytes:
        try:
            content = self._connection.send_request(
                "POST",
                path,
                params=params,
                body=body,
                model_tag=self._description.tag,
                outage_seconds=min(
                    self._outage_seconds, SHORT_OUTAGE_TIMEOUT_SECONDS if self._is_unreachable else math.inf
                ),
                work_seconds=QUEUE_TIMEOUT_SECONDS + timeout_seconds,
            )
        except ServerUnreachableError:
            self._is_unreachable = True  # The remaining runs retry for at most SHORT_OUTAGE_TIMEOUT_SECONDS.
            raise
        self._is_unreachable = False
        return content

    def _fetch_description(self, outage_seconds: float) -> ModelDescription:
        try:
            description = ModelDescription.model_validate_json(
                self._connection.send_request(
                    "GET", protocol.MODEL_PATH, outage_seconds=outage_seconds, work_seconds=QUEUE_TIMEOUT_SECONDS
                )
            )
        except ValidationError, UploadExpiredError, ModelChangedError:
            raise self._create_protocol_error() from None
        if description.engine_version != ENGINE_VERSION:
            raise BackendUnavailableError(
                f"{self._connection.url} has version {description.engine_version} of the engine, and this client has "
                f"{ENGINE_VERSION}. Install the same tta-bench on both."
            )
        return description

    def _update_description(self, description: ModelDescription) -> None:
        previous_description = self._description
        have_weights_changed = description.weights != previous_description.weights
        if have_weights_changed or description.precision != previous_description.precision:
            change = "weights have" if have_weights_changed else "precision has"
            raise BackendUnavailableError(
                f"At {self._connection.url} the {change} changed, from {_format_model(previous_description)} to "
                f"{_format_model(description)}. Serve the original model to resume this run."
            )
        if description.rounding != previous_description.rounding:
            log.warning(
                "%s restarted with other hardware or libraries, which may round differently.", self._connection.url
            )
        self._description = description

    def _create_protocol_error(self) -> BackendUnavailableError:
        return BackendUnavailableError(
            f"{self._connection.url} sent a response that is invalid for tta-bench's API. Check --server."
        )


def _format_model(description: ModelDescription) -> str:
    return f"{description.info.backbone} ({description.weights[:12]}, {description.precision})"


def _estimate_max_seconds(part: UploadPart) -> float:
    source, indices = part
    if isinstance(source, Images):
        return TIMEOUT_SECONDS_PER_IMAGE * len(indices)
    return TIMEOUT_SECONDS_PER_SENTENCE * sum(len(source.sentences[index]) for index in indices)


def _to_slice(indices: range) -> slice:
    return slice(indices.start, indices.stop)
