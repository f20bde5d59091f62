"""A server's resource limits. The server publishes them, so that clients can split requests that exceed them."""

from pydantic import BaseModel, Field

MEGABYTE = 10**6


class Limits(BaseModel, frozen=True):
    body_mb: int = Field(
        default=128, ge=1, description="Maximum size of a request body, and of the embeddings or logits it requests."
    )
    images: int = Field(default=128, ge=1, description="Maximum images per upload.")
    classes: int = Field(default=10_000, ge=1, description="Maximum classes per upload.")
    tokens: int = Field(default=500_000, ge=1, description="Maximum tokens in all sentences of an upload.")
    candidates: int = Field(default=256, ge=1, description="Maximum prompts per request.")
    vision_tokens: int = Field(default=256, ge=0, description="Maximum length of a vision prompt.")
    uploads: int = Field(
        default=1024, ge=2, description="Maximum stored uploads of all clients. The least recently used are evicted."
    )
    stored_mb: int = Field(default=4000, ge=1, description="Maximum size of stored uploads and their cached tensors.")
    requests: int = Field(default=16, ge=1, description="Maximum running or queued requests. Others get status 429.")

    @property
    def body_bytes(self) -> int:
        return self.body_mb * MEGABYTE

    def get_max_class_count(self, dimension: int) -> int:
        return min(self.classes, self._get_max_row_count(dimension))

    def get_max_candidate_count(self, sentence_count: int, image_count: int, dimension: int) -> int:
        """Return the maximum number of candidate prompts in one request.

        Each candidate needs one embedding per sentence, one embedding per image, and one logit per image and class.
        """
        return min(self.candidates, max(1, self._get_max_row_count(dimension) // max(sentence_count, image_count)))

    def _get_max_row_count(self, dimension: int) -> int:
        return max(1, self.body_bytes // (4 * max(dimension, self.images)))
