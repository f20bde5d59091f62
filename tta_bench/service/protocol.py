"""The paths, headers and JSON schemas of version 1 of the API."""

from typing import Literal

from pydantic import BaseModel, Field

from ..model.devices import DTYPES
from ..model.info import VisionPromptInfo
from ..views.spec import PreprocessConfig
from .limits import Limits

MODEL_PATH = "/v1/model"
IMAGES_PATH = "/v1/images"
TEXTS_PATH = "/v1/texts"
UPLOADS_PATH = "/v1/uploads"
ANSWERS_PATH = "/v1/answers"
TOKENS_PATH = "/v1/tokens"
LOGITS_PATH = "/v1/logits"
WORD_VECTORS_PATH = "/v1/word-vectors"
IMAGE_EMBEDDINGS_PATH = "/v1/image-embeddings"
TEXT_EMBEDDINGS_PATH = "/v1/text-embeddings"

CLIENT_KEY_HEADER = "Client-Key"
IDEMPOTENCY_KEY_HEADER = "Idempotency-Key"
MODEL_TAG_HEADER = "Model-Tag"
WAIT_HEADER = "Wait-Seconds"
# A browser cannot send this type across origins without a CORS preflight request.
TENSOR_MEDIA_TYPE = "application/octet-stream"

# The limits of one request to TOKENS_PATH.
MAX_TOKENS_BODY_BYTES, MAX_TEXT_LENGTH = 500_000, 5000

ServedAccess = Literal["logits", "embeddings"]


class PublishedInfo(BaseModel, frozen=True):
    """The model properties that a method can read."""

    backbone: str
    tokens_per_pass: int
    resolution: int
    logit_scale: float
    embedding_dim: int
    text_width: int
    token_embedding_std: float
    vision_prompts: VisionPromptInfo | None
    logit_bias: float = 0


class TokenizerDescription(BaseModel, frozen=True):
    name: str
    context_length: int
    start_tokens: tuple[int, ...]
    end_tokens: tuple[int, ...]
    vocabulary_size: int


class ModelDescription(BaseModel, frozen=True):
    info: PublishedInfo
    preprocess: PreprocessConfig | None = Field(default=None, description="The preprocessing that produces `pixels`.")
    tokenizer: TokenizerDescription | None = Field(
        default=None, description=f"null for CLIP's tokenizer. {TOKENS_PATH} runs any other."
    )
    access: ServedAccess
    weights: str = Field(description="A digest of the weights and the configuration.")
    precision: str = Field(pattern=f"^({'|'.join(DTYPES)})$")
    engine_version: int
    start_token: str = Field(description="A digest of the start token's embedding, to match CoOp checkpoints.")
    rounding: str = Field(description="A digest of the hardware and settings that affect floating-point rounding.")
    hardware: dict[str, str | int]
    limits: Limits
    tag: str = Field(default="", description=f"A digest of the other fields, for the {MODEL_TAG_HEADER} header.")


class UploadResponse(BaseModel):
    id: str


class TokensRequest(BaseModel):
    texts: list[str]


class TokensResponse(BaseModel):
    tokens: list[list[int]] = Field(description="The token ids of each text, without start, end or padding tokens.")


class ErrorResponse(BaseModel):
    detail: str
    missing: list[str] = Field(
        default=[], description="With status 404: the ids of the uploads or requests to send again."
    )


class RequestError(Exception):
    """A rejected request, with its HTTP status and response body."""

    def __init__(self, status: int, detail: str, missing_ids: tuple[str, ...] = ()) -> None:
        super().__init__(detail)
        self.status, self.response = status, ErrorResponse(detail=detail, missing=list(missing_ids))
