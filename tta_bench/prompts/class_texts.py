"""The sentences that describe each class, with slots for soft prompts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from torch import Tensor

from .class_position import ClassPosition
from .text_sources import ContextSource, Sentence, SentenceSource, TemplateSource, TextSource
from .tokenizer import ACTIVE_TOKENIZER, Tokenizer, get_max_token_count


@dataclass(frozen=True, eq=False)
class ClassTexts:
    """One or more sentences per class. A class's embedding is the normalized mean of its sentences' embeddings.

    Create it once and reuse it: the backend caches its results for each object.
    """

    source: TextSource
    """The strings and their slots. A backend converts them with its own tokenizer."""
    learned: Tensor | None = None
    """The vectors that fill the slots by default, if they came from a checkpoint. Shape: [prompt_length, width]."""
    tokenizer: Tokenizer = field(default_factory=ACTIVE_TOKENIZER.get)
    """The tokenizer of `sentences`, `words` and `prompt_length`. A template has one slot for each of its tokens."""

    def __post_init__(self) -> None:
        self.source.tokenize(self.tokenizer)  # Reject an overlong sentence before any run starts.

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def sentences(self) -> tuple[tuple[Sentence, ...], ...]:
        """The token ids of each class's sentences."""
        return self.source.tokenize(self.tokenizer).sentences

    @property
    def words(self) -> tuple[int, ...]:
        """The token ids that fill the slots by default, if the slots came from a template."""
        return self.source.tokenize(self.tokenizer).words

    @property
    def prompt_length(self) -> int:
        """The number of slots."""
        return self.source.tokenize(self.tokenizer).prompt_length

    @property
    def shares_slots(self) -> bool:
        """False if each class has its own context."""
        first_class_slots, last_class_slots = (
            {token for token in group[0] if token < 0} for group in (self.sentences[0], self.sentences[-1])
        )
        return not (first_class_slots and last_class_slots and first_class_slots.isdisjoint(last_class_slots))

    def require_default_prompt(self) -> None:
        """Raise `ValueError` if neither template words nor learned vectors fill the slots."""
        if self.learned is None and len(self.words) != self.prompt_length:
            raise ValueError(f"These texts have {self.prompt_length} empty slots: pass a prompt to fill them.")

    @classmethod
    def from_sentences(cls, sentences: Sequence[Sequence[str]], prompt_length: int = 0, truncate: bool = False) -> Self:
        """Create texts from a list of sentences per class. Each sentence follows `prompt_length` slots.

        A sentence that exceeds the context length raises `UsageError`, unless `truncate` is set.
        """
        if any(isinstance(group, str) or not group for group in sentences):
            raise ValueError("sentences must contain a non-empty list of strings for each class.")
        return cls(SentenceSource(tuple(map(tuple, sentences)), prompt_length, truncate))

    @classmethod
    def from_context(cls, context: Tensor, class_names: Sequence[str], class_position: ClassPosition = "end") -> Self:
        """Create texts from CoOp's `context`, of shape [length, width] or [classes, length, width].

        Each class name is inserted at `class_position`, and a full stop ends each sentence.
        """
        source = ContextSource(tuple(class_names), context.shape[-2], context.ndim == 3, class_position)
        return cls(source, context.detach().flatten(0, -2).clone())

    @classmethod
    def from_templates(cls, templates: Sequence[str], class_names: Sequence[str]) -> Self:
        """Insert each class name in each template. The templates' tokens, except a final full stop, are the slots."""
        return cls(TemplateSource(tuple(templates), tuple(class_names)))


def exceeds_context(text: str, tokenizer: Tokenizer) -> bool:
    return len(tokenizer.encode(text)) > get_max_token_count(tokenizer)
