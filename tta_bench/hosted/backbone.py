"""The base class of hosted APIs: their options, their identity and their client."""

import base64
import io
import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

from PIL import Image
from pydantic import Field

from ..errors import UsageError
from ..hashing import compute_digest
from ..model.backbones.base import Backbone, BackboneConfig
from ..model.backbones.spec import BackboneSpec
from ..model.backends.embedder import DEFAULT_LOGIT_SCALE, DEFAULT_RESOLUTION
from ..model.devices import DeviceConfig
from ..service.address import validate_url
from .backend import HostedBackend
from .connection import ApiConnection

# These options affect the logits, but not the service's response to a given input.
CLIENT_OPTIONS = {"logit_scale", "resolution"}
# These options affect neither.
TRANSPORT_OPTIONS = {"batch_size", "text_batch_size", "concurrency", "timeout", "wait"}
# Infinity rejects a side below 3 pixels, and transformers can mistake a side of 3 pixels for the channel axis.
MIN_IMAGE_SIDE = 4

type RequestBody = dict[str, Any]


class HostedConfig(BackboneConfig, frozen=True):
    model: str = Field(min_length=1)
    url: str
    revision: str | None = Field(None, min_length=1)
    """A label for the served weights. It replaces `url` in the identity."""
    dimensions: int | None = Field(None, gt=0)
    max_pixels: int = Field(1024 * 1024, ge=32 * 32)
    logit_scale: float = Field(DEFAULT_LOGIT_SCALE, gt=0)
    resolution: int = Field(DEFAULT_RESOLUTION, ge=MIN_IMAGE_SIDE, le=2048)
    """The side length of random views."""
    batch_size: int = Field(16, gt=0)
    text_batch_size: int = Field(96, gt=0)
    concurrency: int = Field(4, gt=0, le=256)
    timeout: float = Field(300, gt=0, le=86_400)
    """The number of seconds to wait for one response."""
    wait: float = Field(600, ge=0, le=86_400)
    """The number of seconds to keep retrying while no request succeeds."""


class HostedBackbone(Backbone):
    """A model behind an embedding API. A subclass defines the request bodies."""

    Config: ClassVar[type[HostedConfig]] = HostedConfig
    config: HostedConfig
    service: ClassVar[str]
    path: ClassVar[str]
    key_variable: ClassVar[str]
    """The environment variable that holds the API key."""

    def __init__(self, name: str, config: HostedConfig) -> None:
        options = config.model_dump(exclude={"model", "url", *TRANSPORT_OPTIONS}, exclude_defaults=True)
        option_texts = [f"{option}={value}" for option, value in options.items()]
        super().__init__(",".join([f"{self.service}:{config.model}", *option_texts]), config)
        try:
            self._url = validate_url(config.url).removesuffix(self.path) + self.path
        except UsageError:
            raise UsageError(
                f"{self.service}: url must be an http or https URL with no user name, password or query. "
                f"Set {self.key_variable} to send a key."
            ) from None

    @cached_property
    def spec(self) -> BackboneSpec:
        """The identity. `weights` covers the options that affect a response, and is the key of the stored responses."""
        config = self.config
        options = config.model_dump(exclude={"url", *CLIENT_OPTIONS, *TRANSPORT_OPTIONS}, exclude_none=True)
        return BackboneSpec(
            name=self.name,
            weights=compute_digest(self.service, None if config.revision else self._url, options),
            loader=self.service,
            tokenizer=None,
            preprocessing=f"resolution={config.resolution},logit_scale={float(config.logit_scale)}",
        )

    def load(self) -> HostedEmbedder:
        return HostedEmbedder(self, ApiConnection(self._url, self.key_variable, self.config.timeout, self.config.wait))

    def create_backend(self, device_config: DeviceConfig) -> HostedBackend:
        return HostedBackend(self.load(), self.spec, device_config)

    @abstractmethod
    def create_image_body(self, data_uris: list[str]) -> RequestBody: ...

    @abstractmethod
    def create_text_body(self, texts: list[str]) -> RequestBody: ...

    def read_embeddings(self, response: Any) -> list[list[float]]:
        """Return the embeddings of a response in OpenAI's format, in the order of the inputs."""
        embeddings_by_index = {item["index"]: item["embedding"] for item in response["data"]}
        return [embeddings_by_index[index] for index in range(len(response["data"]))]


class HostedEmbedder:
    """The client of one service. Each call sends one request, and calls can be concurrent."""

    def __init__(self, backbone: HostedBackbone, connection: ApiConnection) -> None:
        self._backbone, self.connection, self.config = backbone, connection, backbone.config
        self.logit_scale, self.resolution = self.config.logit_scale, self.config.resolution

    def embed_images(self, images: list[Image.Image]) -> list[list[float]]:
        data_uris = [encode_image(image, self.config.max_pixels) for image in images]
        return self._request_embeddings(self._backbone.create_image_body(data_uris))

    def embed_texts(self, texts: list[str]) -> list[list[float]]:
        return self._request_embeddings(self._backbone.create_text_body(texts))

    def _request_embeddings(self, body: RequestBody) -> list[list[float]]:
        fields = {name: value for name, value in body.items() if value is not None}
        return self.connection.post({"model": self.config.model} | fields, self._backbone.read_embeddings)


def encode_image(image: Image.Image, max_pixels: int) -> str:
    """Return `image` as a PNG data URI, downscaled if it has more than `max_pixels` pixels."""
    scale = min(1, math.sqrt(max_pixels / (image.width * image.height)))
    width, height = (max(MIN_IMAGE_SIDE, min(int(side * scale), max_pixels // MIN_IMAGE_SIDE)) for side in image.size)
    image.resize((width, height), Image.Resampling.BICUBIC).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
