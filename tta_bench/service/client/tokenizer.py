"""The tokenizer of a served backbone, for which the client has no files."""

from collections.abc import Callable, Iterable
from itertools import batched

from ...prompts.tokenizer import Tokenizer
from ..protocol import MAX_TEXT_LENGTH, MAX_TOKENS_BODY_BYTES, TokenizerDescription, TokensRequest

# JSON needs at most 6 bytes for a character, and 3 for the quotes and the comma around a text.
MAX_BATCH_CHARACTER_COUNT = MAX_TOKENS_BODY_BYTES // 6 - MAX_TEXT_LENGTH


class RemoteTokenizer(Tokenizer):
    def __init__(
        self, description: TokenizerDescription, request_tokens: Callable[[TokensRequest], list[list[int]]]
    ) -> None:
        self.name, self.context_length = description.name, description.context_length
        self.start_tokens, self.end_tokens = description.start_tokens, description.end_tokens
        self.vocabulary_size, self._request_tokens = description.vocabulary_size, request_tokens
        self._tokens_by_text: dict[str, list[int]] = {}

    def encode(self, text: str) -> list[int]:
        self.prefetch([text])
        return list(self._tokens_by_text[text])

    def prefetch(self, texts: Iterable[str]) -> None:
        missing_texts = [text for text in dict.fromkeys(texts) if text not in self._tokens_by_text]
        batch_size = MAX_BATCH_CHARACTER_COUNT // (1 + min(max(map(len, missing_texts), default=0), MAX_TEXT_LENGTH))
        for batch in batched(missing_texts, batch_size, strict=False):
            # A text of MAX_TEXT_LENGTH characters exceeds any context length, so truncating it loses no usable token.
            tokens = self._request_tokens(TokensRequest(texts=[text[:MAX_TEXT_LENGTH] for text in batch]))
            self._tokens_by_text.update(zip(batch, tokens, strict=True))
