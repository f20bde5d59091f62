"""Matching the labels in a dataset's files to the classes in the dataset's card."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError
from .card import Card, Split
from .class_names import derive_class_names, format_names, get_comparison_key, quote_name
from .image_files import normalize_filename

INDEX = re.compile(r"\d{1,18}")


def assign_labels(
    raw_labels: Sequence[str], card: Card, split: Split, source: Path | str
) -> tuple[list[str], dict[str, int]]:
    """Return the class keys in label order, and the integer label of each of `raw_labels`."""
    keys = list(card.names or raw_labels)
    labels = {normalize_filename(key): label for label, key in enumerate(keys)}
    if not all(name in labels for name in raw_labels):
        if all(map(INDEX.fullmatch, raw_labels)):
            labels = _match_numbers(raw_labels, keys, card, split, source)
        else:
            labels = _match_spellings(raw_labels, card) | labels
    if unknown_labels := [name for name in raw_labels if name not in labels]:
        numeric_label_hint = "" if any(map(INDEX.fullmatch, keys)) else ", or their numbers"
        raise UsageError(
            f"{source} has classes that the card does not: {format_names(unknown_labels)}. "
            f"The card's {len(keys):,} classes are {format_names(keys, max_item_count=3)}{numeric_label_hint}."
        )
    first_names: dict[int, str] = {}
    for name in raw_labels:
        if (first_name := first_names.setdefault(labels[name], name)) != name:
            raise UsageError(f"{source} spells one class both {quote_name(first_name)} and {quote_name(name)}.")
    return keys, {name: labels[name] for name in raw_labels}


def _match_numbers(
    raw_labels: Sequence[str], keys: Sequence[str], card: Card, split: Split, source: Path | str
) -> dict[str, int]:
    """Map each numeric raw label to the index of the key with the same number, ignoring zero padding.

    If no key is numeric, the raw labels are interpreted as 0-based or 1-based indices into `keys`.
    """
    label_by_number = {int(key): label for label, key in enumerate(keys) if INDEX.fullmatch(key)}
    if not label_by_number:
        first_label = _infer_first_label([int(name) for name in raw_labels], card, split, source)
        label_by_number = {first_label + label: label for label in range(len(keys))}
    return {name: label_by_number[int(name)] for name in raw_labels if int(name) in label_by_number}


def _infer_first_label(numbers: Sequence[int], card: Card, split: Split, source: Path | str) -> int:
    if card.first_label is not None:
        return card.first_label
    class_count = len(card.names)
    # If `card.classes` is set, validation detects an absent class 0.
    if 0 in numbers or card.classes or max(numbers) > class_count:
        return 0
    if max(numbers) == class_count:
        return 1
    if split == "train":  # If the labels start at 1, class 0 has no images, and training raises an error.
        return 0
    raise UsageError(
        f"The labels in {source} run from {min(numbers)} to {max(numbers)}, and the card has {class_count} classes, "
        "so they may count from 0 or from 1. Set `first_label: 0` or `first_label: 1` in the card."
    )


def _match_spellings(raw_labels: Sequence[str], card: Card) -> dict[str, int]:
    """Map each raw label to the index of the class that has the same key or name after normalization.

    A raw label that matches no class or several classes is omitted.
    """
    labels_by_spelling = defaultdict(set)
    for label, (key, name) in enumerate(card.names.items()):
        for spelling in (key, name):
            labels_by_spelling[get_comparison_key(spelling)].add(label)
    matches = {
        spelling: labels_by_spelling[get_comparison_key(spelling)] or labels_by_spelling[get_comparison_key(name)]
        for spelling, name in zip(raw_labels, derive_class_names(raw_labels, assume_indices=True), strict=True)
    }
    return {spelling: min(labels) for spelling, labels in matches.items() if len(labels) == 1}
