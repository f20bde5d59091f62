"""Validating a dataset against its card, so that incomplete or different data is never scored as the benchmark."""

from collections import Counter
from collections.abc import Sequence

from ..errors import format_truncated_list
from ..hashing import compute_digest
from .card import Card, Split
from .layouts import Sample


def compute_listing_digest(samples: Sequence[Sample]) -> str:
    """Return the digest of the ids and labels of `samples`, which a card stores as `listing`."""
    return compute_digest(sorted((sample.id, sample.label) for sample in samples))


def describe_mismatch(card: Card, split: Split, class_keys: Sequence[str], samples: Sequence[Sample]) -> str | None:
    """Describe the first difference between `samples` and `card`, or return None if there is no difference.

    The description is a verb phrase for an error message, such as "lists no images".
    """
    image_counts = Counter(sample.label for sample in samples)
    if card.classes not in (None, len(image_counts)):
        empty_classes = [key for label, key in enumerate(class_keys) if label not in image_counts]
        detail = f": no {format_truncated_list(empty_classes)}" if empty_classes else ""
        return f"lists {len(image_counts)} classes, not {card.classes}{detail}"
    if expected_keys := list(card.names):
        if len(class_keys) != len(expected_keys):
            return f"lists {len(class_keys)} classes, not {len(expected_keys)}"
        for label, (key, expected_key) in enumerate(zip(class_keys, expected_keys, strict=True)):
            if key.replace("_", " ") != expected_key.replace("_", " "):
                return f"names class {label} {key!r:.80}, not {expected_key!r:.80}"
    id_counts = Counter(sample.id for sample in samples)
    if duplicate_ids := [sample_id for sample_id, count in id_counts.items() if count > 1]:
        return f"lists an image more than once: {format_truncated_list(duplicate_ids)}"
    if not samples:
        return "lists no images"
    if split == "train":
        return None
    mismatches = []
    if card.size not in (None, len(samples)):
        mismatches.append(f"lists {len(samples)} images, not {card.size}")
    count_mismatches = [
        f"{class_keys[label]} has {count}"
        for label, count in image_counts.items()
        if card.per_class not in (None, count)
    ]
    if count_mismatches:
        mismatches.append(
            f"should have {card.per_class} images per class, but {format_truncated_list(count_mismatches)}"
        )
    if not mismatches and card.listing and card.listing != compute_listing_digest(samples):
        return "has the expected counts but other file names or labels, so it is another split"
    return ". It ".join(mismatches) or None
