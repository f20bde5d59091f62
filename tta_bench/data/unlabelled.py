"""Opening a directory of unlabelled images, and reading the classes to predict."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError
from .card import Card
from .class_names import (
    derive_class_names,
    find_codes,
    format_names,
    get_comparison_key,
    log_conversions,
    reject_ambiguous_numbers,
)
from .dataset import Dataset
from .image_files import ImageScanner, normalize_filename
from .layouts import Sample

log = logging.getLogger(__name__)


def deduplicate_class_names(lines: Sequence[str]) -> list[str]:
    """Return the non-empty `lines`, unconverted. If several lines give the same class name, keep only the first."""
    entries = list(filter(None, (" ".join(normalize_filename(line).split()) for line in lines)))
    if invalid_entries := [entry for entry in entries if "\0" in entry]:
        raise UsageError(f"The class name {invalid_entries[0]!r:.80} has a null character. Save the list as UTF-8.")
    hint = "Remove indices. Write other numbers as words or, if `_` or `-` follows them, with a space instead."
    reject_ambiguous_numbers(entries, "the class list", hint)
    names = derive_class_names(entries)
    if codes := find_codes(names, allow_numbers=True):
        raise UsageError(f"The classes are codes, not natural-language names: {format_names(codes)}. List their names.")
    first_entries: dict[str, str] = {}
    duplicate_entries = []
    for entry, name in zip(entries, names, strict=True):
        if (key := get_comparison_key(name)) in first_entries:
            duplicate_entries.append(entry)
        first_entries.setdefault(key, entry)
    if len(first_entries) < 2:
        raise UsageError(
            f"The class list needs at least two classes whose normalized names differ, one per line: {entries!r:.80}."
        )
    if duplicate_entries:
        log.warning("Merging each repeated class with its first occurrence: %s.", format_names(duplicate_entries))
    return list(first_entries.values())


def open_unlabelled_dataset(directory: Path, class_names: Sequence[str]) -> Dataset:
    """Return a dataset of every image at any depth below `directory`. Subdirectory names are ignored."""
    scanner = ImageScanner()
    try:
        samples = [Sample(sample_id, 0, file) for sample_id, file in scanner.find_images(directory)]
    except OSError as error:
        raise UsageError(f"Cannot list the images in {error.filename}: {error.strerror}.") from error
    scanner.report_errors_and_skipped_paths(directory)
    if not samples:
        raise UsageError(f"There are no images in {directory} or below it.")
    names = tuple(derive_class_names(class_names, assume_indices=True))  # Deduplication leaves gaps in the indices.
    log_conversions(directory, class_names, names)
    return Dataset(
        normalize_filename(directory.resolve().name), Card(as_displayed=True), names, samples, labelled=False
    )
