"""The backend of an embedder: any object with the methods `embed_images` and `embed_texts`."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched, chain
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from ...errors import UsageError
from ...prompts.class_texts import ClassTexts
from ...prompts.tokenizer import Tokenizer
from ...views.images import Images
from ...views.spec import PreprocessConfig
from ..backbones.spec import BackboneSpec
from ..devices import DeviceConfig
from ..info import ModelInfo
from .base import EmbeddingBackend

DEFAULT_LOGIT_SCALE, DEFAULT_RESOLUTION = 100, 224
IMAGE_BATCH_SIZE, TEXT_BATCH_SIZE = 32, 256
# The text that is embedded to determine the embedding dimension.
PROBE_TEXT = "a photo."

type Embeddings = NDArray[np.float32]


@dataclass(frozen=True)
class ByteTokenizer(Tokenizer):
    """A tokenizer with no practical length limit, for a model that receives strings and tokenizes them itself."""

    name = "UTF-8"
    context_length = 2**31
    start_tokens = end_tokens = ()

    def encode(self, text: str) -> list[int]:
        return list(text.encode())


class EmbedderBackend(EmbeddingBackend):
    """Passes PIL images and strings to `model`, and validates and normalizes the embeddings that it returns."""

    decodes_images = True
    """The backend reads `Images.decode`, so prefetched pixels would be unused."""

    def __init__(self, model: Any, spec: BackboneSpec, device_config: DeviceConfig) -> None:
        if not callable(getattr(model, "embed_texts", None)):
            raise UsageError(f"{spec.name} has embed_images, and also needs embed_texts(list[str]).")
        if device_config.precision == "int8":
            raise UsageError(f"--precision int8 needs a local ViT, and {spec.name} computes its own embeddings.")
        self._model, self._name = model, spec.name
        self.weights_digest, self.device_config = spec.digest, device_config
        self._class_embeddings: WeakKeyDictionary[ClassTexts, Tensor] = WeakKeyDictionary()
        self._dimension: int | None = None
        self.info = ModelInfo(
            backbone=spec.name,
            device=device_config.device,
            tokens_per_pass=device_config.tokens_per_pass,
            preprocess=PreprocessConfig(int(self._get_positive_attribute("resolution", DEFAULT_RESOLUTION))),
            logit_scale=self._get_positive_attribute("logit_scale", DEFAULT_LOGIT_SCALE),
            embedding_dim=self._embed_strings([PROBE_TEXT]).shape[1],
            tokenizer=ByteTokenizer(),
        )

    def embed_images(self, images: Images) -> Tensor:
        return torch.from_numpy(self._embed_views(images))[None].to(self.device_config.device)

    def embed_texts(self, texts: ClassTexts) -> Tensor:
        if texts not in self._class_embeddings:
            groups = texts.source.get_strings()
            embeddings = torch.from_numpy(self._embed_strings(list(chain.from_iterable(groups))))
            means = torch.stack([group.mean(0) for group in embeddings.split(list(map(len, groups)))])
            self._class_embeddings[texts] = normalize(means)[None].to(self.device_config.device)
        return self._class_embeddings[texts].clone()

    def describe_numerics(self) -> list[object]:
        return [self.weights_digest, *self.device_config.describe_numerics()]

    def _embed_views(self, images: Images) -> Embeddings:
        batches = batched(range(images.count), IMAGE_BATCH_SIZE, strict=False)
        return np.concatenate([self._embed_image_batch(images, indices) for indices in batches])

    def _embed_strings(self, strings: Sequence[str]) -> Embeddings:
        return np.concatenate(list(map(self._embed_text_batch, batched(strings, TEXT_BATCH_SIZE, strict=False))))

    def _embed_text_batch(self, strings: Sequence[str]) -> Embeddings:
        return self._call_model(self._model.embed_texts, list(strings), "texts")

    def _embed_image_batch(self, images: Images, indices: Sequence[int]) -> Embeddings:
        decoded_images = images.decode(indices) if images.decode else self._convert_pixels(images.render(indices))
        for image in decoded_images:
            image.info = {}  # A file's EXIF data, comments and XMP can contain its name or its label.
        return self._call_model(self._model.embed_images, decoded_images, "images")

    def _convert_pixels(self, pixels: Tensor) -> list[Image.Image]:
        """Convert normalized `pixels`, of shape [images, 3, height, width], to 8-bit images."""
        preprocess = self.info.preprocess
        values = pixels.cpu().float().permute(0, 2, 3, 1).numpy() * preprocess.std + preprocess.mean
        return list(map(Image.fromarray, (255 * values).round().clip(0, 255).astype(np.uint8)))

    def _call_model(self, embed: Callable[[Any], Any], inputs: list[Any], input_kind: str) -> Embeddings:
        """Return `embed(inputs)`, normalized. Raise `UsageError` unless it is one finite, non-zero row per input."""
        input_count = len(inputs)
        with torch.no_grad(), _use_evaluation_mode(self._model):
            output = embed(inputs)
        try:
            embeddings = np.asarray(output.detach().cpu().float() if isinstance(output, Tensor) else output, np.float64)
        except TypeError, ValueError:
            raise UsageError(f"{self._name} returned no array of numbers for {input_count} {input_kind}.") from None
        if embeddings.ndim != 2 or embeddings.shape != (input_count, self._dimension or embeddings.shape[1]):
            raise UsageError(
                f"{self._name} returned embeddings of shape {list(embeddings.shape)} for {input_count} {input_kind}. "
                f"Expected [{input_count}, {self._dimension or 'dimension'}]."
            )
        norms = np.linalg.norm(embeddings, axis=1, keepdims=True)
        if not (np.isfinite(norms) & (norms > 0)).all():
            raise UsageError(f"{self._name} returned a NaN, infinite or zero embedding for {input_kind}.")
        self._dimension = embeddings.shape[1]
        return (embeddings / norms).astype(np.float32)

    def _get_positive_attribute(self, name: str, default: float) -> float:
        # A tensor is rejected because a CLIP module's `logit_scale` parameter holds the logarithm of the scale.
        value: Any = getattr(self._model, name, default)
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise UsageError(f"{name} of {self._name} must be a positive number, such as {default}, not {value!r}.")
        return float(value)


@contextmanager
def _use_evaluation_mode(model: object) -> Iterator[None]:
    """If `model` is a torch module, disable its dropout and batch statistics within the context."""
    modules = [module for module in model.modules() if module.training] if isinstance(model, torch.nn.Module) else []
    for module in modules:
        module.training = False
    try:
        yield
    finally:
        for module in modules:
            module.training = True
