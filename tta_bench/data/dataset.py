"""Opening a dataset by its name or its path."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError, format_truncated_list
from ..registry import SUITES
from .arrays import ArrayReader, InMemoryArrays
from .card import PROMPT_FIELDS, Card, Split, load_registered_suite
from .class_names import (
    derive_class_names,
    find_codes,
    find_collision,
    format_names,
    log_conversions,
    quote_name,
    reject_ambiguous_numbers,
)
from .embeddings import EmbeddingsRecord, read_record, read_samples
from .image_files import find_missing_files
from .layouts import READERS, Sample
from .location import SPLITS_VARIABLE, DatasetLocation, create_distinct_name, resolve_dataset
from .validation import describe_mismatch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    name: str
    card: Card
    class_names: tuple[str, ...]
    samples: list[Sample]
    labelled: bool = True
    """If false, every sample has the placeholder label 0."""
    embeddings_record: EmbeddingsRecord | None = None
    """The provenance of a file that `embed` wrote."""

    @property
    def has_embeddings(self) -> bool:
        """Whether the samples are supplied embeddings instead of images."""
        return self.card.layout == "embeddings"

    @property
    def full_size(self) -> int:
        """The number of images, including any that `embed` omitted from its file."""
        return max(len(self.samples), self.embeddings_record.dataset_size if self.embeddings_record else 0)


def expand_suites[Argument](names: Sequence[Argument]) -> list[Argument | str]:
    """Replace each suite in `names` by its datasets, and remove duplicates, keeping the first occurrence."""
    suites = SUITES.names()
    groups = [load_registered_suite(str(name)).datasets if name in suites else (name,) for name in names]
    return list(dict.fromkeys(name for group in groups for name in group))


def open_dataset(name: str | InMemoryArrays, data_root: Path, split: Split = "test") -> Dataset:
    """Open a registered dataset, a directory, a CSV, a card or embeddings. `split` is ignored if there are none."""
    if isinstance(name, InMemoryArrays):
        dataset_name = create_distinct_name(str(name.arrays.get("name", "arrays")), "arrays")
        reader = ArrayReader(name.arrays, f"the dataset {dataset_name!r}")
        return _read_embeddings(dataset_name, Card(layout="embeddings", embeddings=(dataset_name,)), reader, reader)
    location = resolve_dataset(name, data_root)
    try:
        return read_dataset(location, split)
    except UsageError as error:
        if not (location.card.downloads or location.card.manual) or (split == "train" and location.card.test_only):
            raise
        command = format_data_command("check", location) + (" --split train" if split == "train" else "")
        raise UsageError(f"{error}\nTo see the expected tree and how to get the files: {command}") from error


def read_dataset(location: DatasetLocation, split: Split) -> Dataset:
    name, card = location.name, location.card
    if split == "train" and card.test_only:
        raise UsageError(f"{name} has no training split: it is only for testing. Train on another dataset.")
    if split == "train" and card.layout == "embeddings":
        raise UsageError(f"Training crops the images, but {name} has only embeddings. Train on the images.")
    try:
        paths = _require_parts(location, split)
        if card.layout == "embeddings":
            readers = list(map(ArrayReader.open, paths))
            return _read_embeddings(name, card, readers[0], readers[-1])
        class_keys, samples = READERS[card.layout](card, split, *paths)
        if mismatch := describe_mismatch(card, split, class_keys, samples):
            path_note = f" ({paths[-1]})" if paths else ""
            raise UsageError(f"This copy of {name}{path_note} {mismatch}. Correct or replace it.")
        # Check that every listed file exists, so that an incomplete dataset is detected regardless of --limit.
        image_paths = [sample.source for sample in samples if isinstance(sample.source, Path)]
        if card.split and (missing_paths := find_missing_files(image_paths)):
            raise UsageError(
                f"{name} is missing {len(missing_paths):,} of the {len(samples):,} images that {paths[-1]} lists:\n  "
                + format_truncated_list([str(path) for path in missing_paths], "\n  ")
            )
    except OSError as error:
        raise UsageError(f"Cannot list {name}: {error}.") from error
    if card.names or not paths:
        return Dataset(name, card, tuple(key.replace("_", " ") for key in card.names.values() or class_keys), samples)
    card_entry = f"{'images' if paths[-1].is_dir() else 'split'}: {paths[-1].resolve().name}"
    return Dataset(name, card, _convert_labels_to_names(class_keys, paths[-1], card_entry), samples)


def _read_embeddings(name: str, card: Card, reader: ArrayReader, label_reader: ArrayReader) -> Dataset:
    record, source = read_record(reader), reader.description
    class_keys, samples = read_samples(card, reader, label_reader, record is not None)
    if mismatch := describe_mismatch(card, "test", class_keys, samples):
        raise UsageError(f"This copy of {name} ({source}) {mismatch}. Correct or replace it.")
    if card.names:
        class_names = tuple(class_name.replace("_", " ") for class_name in card.names.values())
    else:
        class_names = tuple(class_keys) if record else _convert_labels_to_names(class_keys, source, "embeddings: FILE")
    if len(set(class_names)) < 2:
        raise UsageError(f"{source} must have at least two classes, not only {quote_name(class_names[0])}.")
    if record:  # The values in the user's card take precedence over the recorded ones.
        card = card.model_copy(update=record.card.model_dump(include=PROMPT_FIELDS - card.model_fields_set))
    return Dataset(record.dataset if record else name, card, class_names, samples, embeddings_record=record)


def _convert_labels_to_names(labels: Sequence[str], source: Path | str, card_entry: str) -> tuple[str, ...]:
    """Return the class names of a dataset that has no `class_names`. A card for `source` would have `card_entry`."""
    card_hint = (
        f"Write a YAML card with `{card_entry}` and "
        "`class_names`, as `label: name` pairs or, for numeric labels, a list in label order. "
        "Those names are not converted, except for `_` to a space."
    )
    reject_ambiguous_numbers(labels, source, card_hint)
    names = derive_class_names(labels)
    if codes := find_codes(names):
        raise UsageError(f"The labels in {source} are codes, not class names: {format_names(codes)}. {card_hint}")
    if collision := find_collision(labels, names):
        raise UsageError(
            f"The classes {' and '.join(map(quote_name, collision))} in {source} are equal after normalization. "
            "Merge them, or give them different names in a card's `class_names`."
        )
    log_conversions(source, labels, names)
    return tuple(names)


def format_data_command(action: str, location: DatasetLocation) -> str:
    return shlex.join(["tta-bench", "data", action, location.argument, "--data-root", str(location.roots[0])])


def _require_parts(location: DatasetLocation, split: Split) -> list[Path]:
    """Return the paths of the parts that `split` needs. Raise `UsageError` if any is missing."""
    paths = location.find_parts(split)
    missing_parts = [part for part, path in paths.items() if path is None]
    if not missing_parts:
        return list(filter(None, paths.values()))
    expected_paths = [location.get_candidate_paths(part)[0] for part in missing_parts]
    descriptions = [f"the images in {path}" if path.is_dir() else str(path) for path in expected_paths]
    message = f"The dataset {location.name} is missing {' and '.join(descriptions)}."
    if location.argument == location.name and location.is_directory(missing_parts[0]):
        message += " If it is in another directory, set --data-root or TTA_BENCH_DATA to that directory."
    elif location.is_relocatable(missing_parts[0]):
        message += f" If you have this file, as in TPT's data/data_splits, set {SPLITS_VARIABLE} to its directory."
    if location.card.downloadable_parts.intersection(missing_parts):
        message += f"\nTo download: {format_data_command('fetch', location)}"
    raise UsageError(message)
