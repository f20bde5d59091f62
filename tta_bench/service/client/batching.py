"""Splitting a model call into requests that fit a server's limits."""

from collections.abc import Iterator

from torch import Tensor

from ...prompts.class_texts import ClassTexts
from ..limits import MEGABYTE, Limits
from ..serialization import HEADER_BYTES


def split_range(item_count: int, batch_size: int) -> Iterator[range]:
    """Split `range(item_count)` into consecutive ranges of at most `batch_size` indices."""
    return (range(start, min(start + batch_size, item_count)) for start in range(0, item_count, batch_size))


def compute_image_batch_size(limits: Limits, image_bytes: int) -> int:
    """Return the number of images per upload.

    The number is a power of two, so that the server splits the images into the same chunks as a local run.
    """
    # Half of the upload store is reserved for the class texts.
    max_bytes = min(limits.body_bytes - HEADER_BYTES, limits.stored_mb * MEGABYTE // 2)
    max_image_count = max(1, min(limits.images, max_bytes // image_bytes))
    return 1 << (max_image_count.bit_length() - 1)


def split_classes(limits: Limits, texts: ClassTexts, dimension: int) -> Iterator[range]:
    """Yield ranges of class indices, each small enough for one upload."""
    learned_bytes = 0 if texts.learned is None else texts.learned.nbytes
    max_bytes = limits.body_bytes - HEADER_BYTES - learned_bytes - 4 * len(texts.words)
    # A token needs at most 12 bytes: one 32-bit integer each in `tokens`, `lengths` and `counts`.
    max_token_count, max_class_count = min(limits.tokens, max_bytes // 12), limits.get_max_class_count(dimension)
    start, token_count = 0, 0
    for index, sentences in enumerate(texts.sentences):
        class_token_count = sum(map(len, sentences))
        if index > start and (index - start == max_class_count or token_count + class_token_count > max_token_count):
            yield range(start, index)
            start, token_count = index, 0
        token_count += class_token_count
    yield range(start, len(texts))


def compute_candidate_batch_size(
    limits: Limits, prompts: list[Tensor], sentence_count: int, image_count: int, dimension: int
) -> int:
    """Return the number of candidate prompts per request."""
    candidates_per_body = (limits.body_bytes - HEADER_BYTES) // max(1, sum(prompt[0].nbytes for prompt in prompts))
    return max(1, min(candidates_per_body, limits.get_max_candidate_count(sentence_count, image_count, dimension)))
