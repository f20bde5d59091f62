"""The fields that identify a backbone. They are resolved without loading the weights."""

from pydantic import BaseModel

from ...hashing import compute_digest


class BackboneSpec(BaseModel, frozen=True):
    name: str
    weights: str
    """The SHA-256 of the weights file, or a digest of the options that select a plugin's or a service's model."""
    loader: str = "clip-anytorch"
    architecture: str | None = None
    """The model's configuration as JSON. None if the loader infers the architecture from the tensors."""
    tokenizer: str | None = "openai-clip"
    preprocessing: str | None = "openai-clip"

    @property
    def digest(self) -> str:
        """The digest that enters a run's identity and the cache key. It covers every field except `name`."""
        if self == BackboneSpec(name=self.name, weights=self.weights):
            return self.weights  # The tensors determine everything else about OpenAI's architecture.
        return compute_digest(self.model_dump(exclude={"name"}))
