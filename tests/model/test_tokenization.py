"""ClassTexts stores its source strings, so that it can be tokenized with any tokenizer."""

import pickle
from dataclasses import dataclass, replace

import pytest
from helpers import randn

from tta_bench import ClassTexts, UsageError
from tta_bench.prompts.text_sources import TokenSource
from tta_bench.prompts.tokenizer import ACTIVE_TOKENIZER, CLIP_TOKENIZER, Tokenizer


@dataclass(frozen=True)
class ByteTokenizer(Tokenizer):
    name, context_length, start_tokens, end_tokens = "Bytes", 8, (), (0,)

    def encode(self, text):
        return list(text.encode())


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (ClassTexts.from_templates(["ab {}!."], ["x"]), (((-1, -2, *b" x", -3, *b".", 0),), 3, tuple(b"ab!"))),
        (ClassTexts.from_sentences([["xy"]], 2), (((-1, -2, *b" xy", 0),), 2, ())),
        (ClassTexts.from_sentences([["too long for it"]], truncate=True), (((*b"too lon", 0),), 0, ())),
        (ClassTexts.from_context(randn(2, 128), ["xy"], "middle"), (((-1, *b" xy", -2, *b".", 0),), 2, ())),
    ],
)
def test_prompt_slots_are_computed_with_given_tokenizer(texts, expected):
    texts = replace(texts, tokenizer=ByteTokenizer())
    assert (texts.sentences[0], texts.prompt_length, texts.words) == expected


def test_context_length_of_given_tokenizer_is_enforced():
    with (
        pytest.raises(UsageError, match="9 tokens, which exceeds Bytes's context length of 8"),
        ACTIVE_TOKENIZER.set(ByteTokenizer()),
    ):
        ClassTexts.from_templates(["a {}."], ["horse"])


def test_token_ids_are_rejected_by_another_tokenizer():
    source = TokenSource(ClassTexts.from_sentences([["cat"]]).source.tokenize(CLIP_TOKENIZER), CLIP_TOKENIZER)
    assert len(pickle.loads(pickle.dumps(ClassTexts(source)))) == 1
    with pytest.raises(UsageError, match="hold CLIP's token ids"):
        source.tokenize(ByteTokenizer())


def test_class_texts_copy_shares_tokenized_sentences():
    texts = ClassTexts.from_templates(["a {}."], ["cat"])
    assert replace(texts, learned=randn(1, 128)).sentences is texts.sentences
