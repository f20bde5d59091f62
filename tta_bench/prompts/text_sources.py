"""Sources of class texts. A source converts its strings to token ids and soft-prompt slots for a given tokenizer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from ..errors import UsageError
from .class_position import ClassPosition
from .tokenizer import Tokenizer, count_common_prefix_tokens, get_max_token_count

# The token ids of a sentence. A slot is a position that a soft-prompt vector fills. Slot i is stored as -1 - i.
Sentence = tuple[int, ...]
StringsByClass = tuple[tuple[str, ...], ...]
PRECEDING_WORD = "a"


class TokenizedTexts(NamedTuple):
    sentences: tuple[tuple[Sentence, ...], ...]
    """The sentences of each class."""
    prompt_length: int = 0
    words: tuple[int, ...] = ()
    """The tokens that fill the slots by default, if the slots came from a template."""


@dataclass(frozen=True, eq=False)
class TextSource(ABC):
    _tokens_by_tokenizer: dict[Tokenizer, TokenizedTexts] = field(default_factory=dict, init=False, repr=False)

    def tokenize(self, tokenizer: Tokenizer) -> TokenizedTexts:
        """Return the memoized tokens. Raise `UsageError` if a sentence exceeds the tokenizer's context length."""
        if tokenizer not in self._tokens_by_tokenizer:
            strings = [text for group in self.get_strings() for text in group]
            tokenizer.prefetch(chain(strings, (f"{PRECEDING_WORD} {text}" for text in strings)))
            self._tokens_by_tokenizer[tokenizer] = self._compute_tokens(tokenizer)
        return self._tokens_by_tokenizer[tokenizer]

    @abstractmethod
    def get_strings(self) -> StringsByClass:
        """Return the sentences of each class, without soft prompts."""

    @abstractmethod
    def _compute_tokens(self, tokenizer: Tokenizer) -> TokenizedTexts: ...


@dataclass(frozen=True, eq=False)
class SentenceSource(TextSource):
    """Sentences that are each preceded by `prompt_length` slots."""

    strings: StringsByClass
    prompt_length: int
    truncate: bool

    def get_strings(self) -> StringsByClass:
        return self.strings

    def _compute_tokens(self, tokenizer: Tokenizer) -> TokenizedTexts:
        slots = range(-1, -1 - self.prompt_length, -1)

        def tokenize_sentence(text: str) -> Sentence:
            return _add_special_tokens(tokenizer, *slots, *_encode_text(tokenizer, text, len(slots), self.truncate))

        return TokenizedTexts(tuple(tuple(map(tokenize_sentence, group)) for group in self.strings), self.prompt_length)


@dataclass(frozen=True, eq=False)
class ContextSource(TextSource):
    """CoOp's sentence format: `slot_count` slots with the class name at `class_position`, followed by a full stop."""

    class_names: tuple[str, ...]
    slot_count: int
    is_class_specific: bool
    class_position: ClassPosition

    def get_strings(self) -> StringsByClass:
        return tuple((f"{name}.",) for name in self.class_names)

    def _compute_tokens(self, tokenizer: Tokenizer) -> TokenizedTexts:
        slot_count, sentences = self.slot_count, []
        name_index = {"end": slot_count, "middle": slot_count // 2, "front": 0}[self.class_position]
        for class_index, name in enumerate(self.class_names):
            first_slot = -1 - (class_index * slot_count if self.is_class_specific else 0)
            slots = range(first_slot, first_slot - slot_count, -1)
            tokens = _encode_text(tokenizer, f"{name}.", slot_count)
            name_token_count = len(_encode_after_slots(tokenizer, name)) if name_index < slot_count else len(tokens)
            body = (*slots[:name_index], *tokens[:name_token_count], *slots[name_index:], *tokens[name_token_count:])
            sentences.append((_add_special_tokens(tokenizer, *body),))
        return TokenizedTexts(tuple(sentences), slot_count * (len(sentences) if self.is_class_specific else 1))


@dataclass(frozen=True, eq=False)
class TemplateSource(TextSource):
    """One sentence per class name and template. The template's tokens, except a final full stop, are the slots."""

    templates: tuple[str, ...]
    class_names: tuple[str, ...]

    def get_strings(self) -> StringsByClass:
        return tuple(tuple(template.replace("{}", name) for template in self.templates) for name in self.class_names)

    def _compute_tokens(self, tokenizer: Tokenizer) -> TokenizedTexts:
        words: list[int] = []
        sentences_by_template = []
        for template in self.templates:
            prefix = tokenizer.encode(template.partition("{}")[0].rstrip())
            suffix = tokenizer.encode(template.rpartition("{}")[2])
            fixed_token_count = int(template.endswith(".") and bool(tokenizer.encode(".")))  # SigLIP drops punctuation.
            sentences = []
            for name in self.class_names:
                tokens = _encode_text(tokenizer, template.replace("{}", name))
                # Locate the template's tokens in the tokenized sentence, because a class name such as "c++" can
                # merge with adjacent punctuation into one token.
                for index in range(count_common_prefix_tokens(tokens, prefix)):
                    tokens[index] = -1 - len(words) - index
                for offset in range(fixed_token_count, count_common_prefix_tokens(tokens[::-1], suffix[::-1])):
                    tokens[-1 - offset] = -len(words) - len(prefix) - len(suffix) + offset
                sentences.append(_add_special_tokens(tokenizer, *tokens))
            words += prefix + suffix[: len(suffix) - fixed_token_count]
            sentences_by_template.append(sentences)
        return TokenizedTexts(tuple(zip(*sentences_by_template, strict=True)), len(words), tuple(words))


@dataclass(frozen=True, eq=False)
class TokenSource(TextSource):
    """The token ids of `tokenizer`, without the original strings. Saved prompts and the HTTP API use this form."""

    tokens: TokenizedTexts
    tokenizer: Tokenizer

    def get_strings(self) -> StringsByClass:
        raise UsageError("These class texts hold token ids and no strings. Use the backbone that they were made for.")

    def tokenize(self, tokenizer: Tokenizer) -> TokenizedTexts:
        return self._compute_tokens(tokenizer)

    def _compute_tokens(self, tokenizer: Tokenizer) -> TokenizedTexts:
        if tokenizer != self.tokenizer:
            raise UsageError(f"These class texts hold {self.tokenizer.name}'s token ids, not {tokenizer.name}'s.")
        return self.tokens


def _encode_after_slots(tokenizer: Tokenizer, text: str) -> list[int]:
    """Return the tokens that `text` has after a word. Some tokenizers encode the first word differently."""
    return tokenizer.encode(f"{PRECEDING_WORD} {text}")[len(tokenizer.encode(PRECEDING_WORD)) :]


def _encode_text(tokenizer: Tokenizer, text: str, slot_count: int = 0, truncate: bool = False) -> list[int]:
    """Return the tokens of `text`, which must fit in the context together with `slot_count` preceding slots."""
    tokens = _encode_after_slots(tokenizer, text) if slot_count else tokenizer.encode(text)
    max_token_count = get_max_token_count(tokenizer) - slot_count
    if truncate:
        tokens = tokens[: max(1, max_token_count)]
    if (excess_token_count := len(tokens) - max_token_count) > 0:
        excerpt = text if len(text) <= 60 else f"{text[:57]}..."
        prompt_note = f" after a prompt of {slot_count}" if slot_count else ""
        raise UsageError(
            f"{excerpt!r}{prompt_note} has {tokenizer.context_length + excess_token_count} tokens, "
            f"which exceeds {tokenizer.name}'s context length of {tokenizer.context_length}. "
            f"Shorten {'the prompt' if slot_count else 'it'} by {excess_token_count}."
        )
    return tokens


def _add_special_tokens(tokenizer: Tokenizer, *tokens: int) -> Sentence:
    return (*tokenizer.start_tokens, *tokens, *tokenizer.end_tokens)
