"""The tokenizer interface, OpenAI's CLIP tokenizer, and the tokenizer of the running method's backbone."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from ..clip_package import clip
from ..errors import UsageError


class Tokenizer(Protocol):
    """A backbone's tokenizer. It must be hashable, and equal tokenizers must produce equal tokens."""

    name: str
    context_length: int
    start_tokens: tuple[int, ...]
    end_tokens: tuple[int, ...]
    vocabulary_size: int = 0
    padding_token: int = 0

    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`, without start, end or padding tokens."""

    def prefetch(self, texts: Iterable[str]) -> None:
        """Prepare to encode `texts`. A remote tokenizer requests them in batches."""
        return


@dataclass(frozen=True)
class ClipTokenizer(Tokenizer):
    context_length: int = 77
    name, vocabulary_size = "CLIP", 49408
    start_tokens, end_tokens = (49406,), (49407,)

    def encode(self, text: str) -> list[int]:
        return list(clip.clip._tokenizer.encode(text))


class LibraryTokenizer(Tokenizer):
    """Wraps `tokenize`, which returns a text's token ids with the start and end tokens, and without padding."""

    def __init__(
        self,
        name: str,
        tokenize: Callable[[str], list[int]],
        context_length: int,
        vocabulary_size: int,
        padding_token: int,
    ) -> None:
        self.name, self._tokenize, self.context_length = name, tokenize, context_length
        self.vocabulary_size, self.padding_token = vocabulary_size, padding_token
        special_tokens = tokenize("")
        start_count = count_common_prefix_tokens(special_tokens, tokenize("a"))
        self.start_tokens, self.end_tokens = tuple(special_tokens[:start_count]), tuple(special_tokens[start_count:])
        if tokenize("cat") == tokenize("dog"):
            raise UsageError(f"The tokenizer of {name} has no vocabulary. Copy all of the tokenizer's files.")

    def encode(self, text: str) -> list[int]:
        tokens = self._tokenize(text)
        return tokens[len(self.start_tokens) : len(tokens) - len(self.end_tokens)]


CLIP_TOKENIZER: Tokenizer = ClipTokenizer()
ACTIVE_TOKENIZER = ContextVar("tokenizer", default=CLIP_TOKENIZER)
"""The tokenizer of new `ClassTexts`. The harness sets it to the backbone's while it calls a method."""


def get_max_token_count(tokenizer: Tokenizer) -> int:
    """Return how many tokens fit between the start and end tokens."""
    return tokenizer.context_length - len(tokenizer.start_tokens) - len(tokenizer.end_tokens)


def count_common_prefix_tokens(first_tokens: list[int], second_tokens: list[int]) -> int:
    pairs = enumerate(zip(first_tokens, second_tokens, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(first_tokens), len(second_tokens)))
