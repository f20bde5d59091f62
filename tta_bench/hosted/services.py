"""The request formats and limits of each supported API."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ..errors import UsageError
from .backbone import HostedBackbone, HostedConfig, RequestBody

# An upper bound on the size of an incompressible RGB image as a base64 PNG, which is 4 bytes per pixel plus headers.
MAX_BYTES_PER_PIXEL = 4.5


class InfinityConfig(HostedConfig, frozen=True):
    url: str = "http://127.0.0.1:7997"
    batch_size: int = Field(16, gt=0, le=32)
    text_batch_size: int = Field(96, gt=0, le=2048)


class Infinity(HostedBackbone):
    """An Infinity server."""

    Config = InfinityConfig
    service, path, key_variable = "infinity", "/embeddings", "INFINITY_API_KEY"

    def create_image_body(self, data_uris: list[str]) -> RequestBody:
        return self.create_text_body(data_uris) | {"modality": "image"}

    def create_text_body(self, texts: list[str]) -> RequestBody:
        return {"input": texts, "modality": "text", "dimensions": self.config.dimensions}

    def read_embeddings(self, response: Any) -> list[list[float]]:
        # A server with a single model ignores the model name in the request.
        if response["model"] != self.config.model:
            raise UsageError(f"serves {response['model']}, not {self.config.model}. Change model or url.")
        return super().read_embeddings(response)


class VllmConfig(HostedConfig, frozen=True):
    url: str = "http://127.0.0.1:8000"
    batch_size: int = Field(1, gt=0, le=1)
    concurrency: int = Field(16, gt=0, le=256)


class Vllm(HostedBackbone):
    """A vLLM server that runs a dual encoder, such as CLIP."""

    Config = VllmConfig
    service, path, key_variable = "vllm", "/v1/embeddings", "VLLM_API_KEY"

    def create_image_body(self, data_uris: list[str]) -> RequestBody:
        (data_uri,) = data_uris
        message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": data_uri}}]}
        return {"messages": [message], "dimensions": self.config.dimensions}

    def create_text_body(self, texts: list[str]) -> RequestBody:
        # -1 truncates a text to the model's context length.
        return {"input": texts, "truncate_prompt_tokens": -1, "dimensions": self.config.dimensions}


class JinaConfig(HostedConfig, frozen=True):
    url: str = "https://api.jina.ai"
    text_task: str | None = None
    image_task: str | None = None


class Jina(HostedBackbone):
    """Jina's embedding API."""

    Config = JinaConfig
    config: JinaConfig
    service, path, key_variable = "jina", "/v1/embeddings", "JINA_API_KEY"

    def create_image_body(self, data_uris: list[str]) -> RequestBody:
        inputs = [{"image": data_uri.partition(",")[2]} for data_uri in data_uris]
        return {"input": inputs, "task": self.config.image_task, "dimensions": self.config.dimensions}

    def create_text_body(self, texts: list[str]) -> RequestBody:
        inputs = [{"text": text} for text in texts]
        return {"input": inputs, "task": self.config.text_task, "dimensions": self.config.dimensions}


class CohereConfig(HostedConfig, frozen=True):
    url: str = "https://api.cohere.com"
    input_type: Literal["search_query", "search_document", "classification", "clustering"] = "search_query"
    batch_size: int = Field(1, gt=0)
    text_batch_size: int = Field(96, gt=0, le=96)

    @model_validator(mode="after")
    def check_request_size(self) -> Self:
        is_v3 = "v3" in self.model
        if is_v3 and self.batch_size > 1:
            raise ValueError(f"{self.model} accepts one image per request. Set batch_size=1.")
        if self.batch_size * self.max_pixels * MAX_BYTES_PER_PIXEL > (max_megabytes := 5 if is_v3 else 20) * 1e6:
            raise ValueError(
                f"batch_size={self.batch_size} images of max_pixels={self.max_pixels} can exceed the limit of "
                f"{max_megabytes} MB per request. Decrease batch_size or max_pixels."
            )
        return self


class Cohere(HostedBackbone):
    """Cohere's embedding API."""

    Config = CohereConfig
    config: CohereConfig
    service, path, key_variable = "cohere", "/v2/embed", "CO_API_KEY"

    def create_image_body(self, data_uris: list[str]) -> RequestBody:
        return self._create_body("image", images=data_uris)

    def create_text_body(self, texts: list[str]) -> RequestBody:
        return self._create_body(self.config.input_type, texts=texts)

    def read_embeddings(self, response: Any) -> list[list[float]]:
        return list(response["embeddings"]["float"])

    def _create_body(self, input_type: str, **inputs: list[str]) -> RequestBody:
        options = {"input_type": input_type, "embedding_types": ["float"], "output_dimension": self.config.dimensions}
        return options | inputs
