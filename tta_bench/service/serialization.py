"""Serializing tensors and class texts as safetensors bodies. Invalid input raises `ValueError`."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice

import safetensors.torch
import torch
from torch import Tensor

from ..prompts.class_texts import ClassTexts
from ..prompts.text_sources import TokenizedTexts, TokenSource
from ..prompts.tokenizer import Tokenizer

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# An upper bound on the header size of any valid body.
HEADER_BYTES = 1024
TEXT_TENSORS, OPTIONAL_TEXT_TENSORS = ("tokens", "lengths", "counts"), ("prompt_length", "words", "learned")


def pack_tensors(**tensors: Tensor | None) -> bytes:
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items() if tensor is not None}
    )


def unpack_tensors(body: bytes, required: Collection[str] = (), optional: Collection[str] = ()) -> dict[str, Tensor]:
    # Limit the header size before parsing, because a header can list millions of empty tensors.
    if int.from_bytes(body[:8], "little") > 64 * HEADER_BYTES:
        raise ValueError("The body is not safetensors, or its header is too long.")
    try:
        tensors = safetensors.torch.load(body) if body else {}
    except Exception:  # torch raises its own errors for a dtype or shape that only safetensors allows.
        raise ValueError("The body is not safetensors.") from None
    if not set(required) <= tensors.keys() <= {*required, *optional}:
        names = [*required, *(f"{name} (optional)" for name in optional)]
        raise ValueError(f"The body's tensors must be: {', '.join(names) or 'none'}.")
    return tensors


def convert_finite(name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `tensor` converted to `dtype`. Raise `ValueError` unless all converted values are finite."""
    if tensor.dtype not in FLOAT_DTYPES:
        raise ValueError(f"{name} must be 16-, 32- or 64-bit floating-point, not {tensor.dtype}.")
    if any(size > 2**31 for size in tensor.shape):  # A tensor with no elements can declare a dimension of any size.
        raise ValueError(f"{name} has a dimension larger than 2**31.")
    tensor = tensor.to(dtype)
    if tensor.numel() and not all(extreme.isfinite() for extreme in tensor.aminmax()):
        raise ValueError(f"{name} has values that are NaN or infinite in {dtype}.")
    return tensor


def pack_texts(
    texts: ClassTexts, class_indices: Sequence[int] | None = None, tokenizer: Tokenizer | None = None
) -> bytes:
    """Serialize the tokens of `texts`, for the classes at `class_indices` or by default for all."""
    groups, prompt_length, words = texts.source.tokenize(tokenizer or texts.tokenizer)
    if class_indices is not None:
        groups = tuple(groups[index] for index in class_indices)
    sentences = [sentence for group in groups for sentence in group]
    integers = {
        "tokens": [token for sentence in sentences for token in sentence],
        "lengths": list(map(len, sentences)),
        "counts": list(map(len, groups)),
        "prompt_length": [prompt_length],
        "words": words,
    }
    tensors = {name: torch.tensor(values, dtype=torch.int32) for name, values in integers.items()}
    return pack_tensors(**tensors, learned=texts.learned)


def read_texts(tensors: dict[str, Tensor], tokenizer: Tokenizer, width: int, max_prompt_length: int) -> ClassTexts:
    """Validate the tensors of a `pack_texts` body, and return its texts."""

    def read_integers(name: str, min_value: int, max_value: int, max_count: int) -> list[int]:
        values = tensors.get(name, torch.empty(0, dtype=torch.int32))
        if values.dtype not in (torch.int32, torch.int64) or values.ndim != 1:
            raise ValueError(f"{name} must be a vector of 32- or 64-bit integers.")
        if len(values) > max_count:
            raise ValueError(f"{name} has {len(values):,} values, which is more than {max_count:,}.")
        if len(values) and not min_value <= int(values.min()) <= int(values.max()) <= max_value:
            raise ValueError(f"{name} must be from {min_value} to {max_value}.")
        return values.tolist()

    prompt_length = sum(read_integers("prompt_length", 0, max_prompt_length, 1))
    tokens = read_integers("tokens", -prompt_length, tokenizer.vocabulary_size - 1, tensors["tokens"].numel())
    sentence_lengths = read_integers("lengths", 1, tokenizer.context_length, len(tokens))
    sentence_counts = read_integers("counts", 1, len(sentence_lengths), len(sentence_lengths))
    if not sentence_counts or sum(sentence_lengths) != len(tokens) or sum(sentence_counts) != len(sentence_lengths):
        raise ValueError(
            "counts must not be empty, lengths must sum to the number of tokens, and counts must sum to the "
            "number of lengths."
        )
    words = read_integers("words", 0, tokenizer.vocabulary_size - 1, prompt_length)
    if (learned := tensors.get("learned")) is not None:
        if learned.shape != (prompt_length, width):
            raise ValueError(f"learned must have shape [{prompt_length}, {width}], not {list(learned.shape)}.")
        learned = convert_finite("learned", learned, torch.float32)
    sentences = _split_by_sizes(_split_by_sizes(tokens, sentence_lengths), sentence_counts)
    return ClassTexts(
        TokenSource(TokenizedTexts(sentences, prompt_length, tuple(words)), tokenizer), learned, tokenizer
    )


def _split_by_sizes[Item](items: Iterable[Item], sizes: Sequence[int]) -> tuple[tuple[Item, ...], ...]:
    iterator = iter(items)
    return tuple(tuple(islice(iterator, size)) for size in sizes)
