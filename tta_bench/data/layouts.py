"""Readers for the on-disk layouts of labelled images. They list the images without decoding them."""

import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, NonNegativeInt

from ..documents import read_mapping, validate_values
from ..errors import UsageError
from ..files import read_text
from .card import Card, Split
from .class_directories import list_class_images
from .image_files import normalize_filename
from .labels import assign_labels
from .listed_files import FileLocator, choose_image_directory
from .spreadsheet import ListedImage, parse_label, read_labelled_paths

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    label: int
    source: Path | bytes
    """The image's file or encoded bytes. In a dataset of embeddings, the bytes of its unit fp32 embedding."""
    file_digest: str | None = None
    """For an embedding, the SHA-256 of the image file, if it was recorded."""


Listing = tuple[list[str], list[Sample]]
"""A pair of the class keys, unconverted and in label order, and the samples."""


class _SplitFile(BaseModel):
    test: list[tuple[str, NonNegativeInt, str]] = Field(fail_fast=True)
    train: list[tuple[str, NonNegativeInt, str]] = Field([], fail_fast=True)


def read_split_file(card: Card, split: Split, image_directory: Path, path: Path) -> Listing:
    """Read CoOp's format, in which `test` and `train` are lists of [path, label, class name]."""
    split_file = validate_values(_SplitFile, read_mapping(path, "split file"), str(path))
    if split == "train" and not split_file.train:
        raise UsageError(f"There is no training split: {path} has no `train` list.")
    entries = split_file.train if split == "train" else split_file.test
    labels_and_names = sorted({(label, name) for _, label, name in [*split_file.test, *entries]})
    if [label for label, _ in labels_and_names] != list(range(len(labels_and_names))):
        raise UsageError(f"The labels in {path} must run from 0 without gaps, with one class name each.")
    samples = _locate_samples([(file, label) for file, label, _ in entries], card, image_directory)
    return [name for _, name in labels_and_names], samples


def read_text_list(card: Card, split: Split, image_directory: Path, path: Path) -> Listing:
    """Read a text file with one line per image: a file name, a space, and a label that may contain spaces."""
    entries, known_labels = [], card.names
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        match line.strip().split(maxsplit=1):
            case [file, label]:
                entries.append(ListedImage(file, parse_label(label, known_labels, f"{path}, line {line_number}")))
            case [file]:
                raise UsageError(f"{path}, line {line_number}: {file!r:.80} needs a label after it.")
    return _create_listing(entries, card, split, image_directory, path)


def read_csv(card: Card, split: Split, image_directory: Path, path: Path) -> Listing:
    return _create_listing(read_labelled_paths(path, card.names, card.suffix), card, split, image_directory, path)


def read_class_directories(card: Card, split: Split, root: Path) -> Listing:
    """Read one subdirectory per class, with images at any depth."""
    images_by_class = list_class_images(root, card)
    keys, labels = assign_labels(list(images_by_class), card, split, root)
    # An id starts with the card's class key, so that a copy with numbered directories has the same ids.
    samples = [
        Sample(f"{keys[labels[spelling]]}/{name}", labels[spelling], path)
        for spelling in sorted(images_by_class, key=labels.__getitem__)
        for name, path in images_by_class[spelling]
    ]
    return keys, samples


def read_sklearn_digits(card: Card, split: Split) -> Listing:
    from sklearn.datasets import load_digits

    digits = load_digits()
    samples = []
    for index, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        png = io.BytesIO()
        Image.fromarray(np.rint(image * 255 / 16).astype(np.uint8)).save(png, "PNG")
        samples.append(Sample(f"{index:04d}", int(label), png.getvalue()))
    return [str(name) for name in digits.target_names], samples


# A reader takes the card, the split, and the paths from `DatasetLocation.find_parts`.
READERS: dict[str, Callable[..., Listing]] = {
    "split-file": read_split_file,
    "text-list": read_text_list,
    "csv": read_csv,
    "class-folders": read_class_directories,
    "sklearn-digits": read_sklearn_digits,
}


def _create_listing(
    entries: Sequence[ListedImage], card: Card, split: Split, image_directory: Path, path: Path
) -> Listing:
    """Return the listing of `split`. Classes are taken from the `entries` of all splits, so the splits share labels."""
    keys, labels = assign_labels(sorted({entry.label for entry in entries}), card, split, path)
    if len(keys) < 2 or not entries:
        raise UsageError(f"{path} must list images of at least two classes. It has {len(labels)}.")
    files = [(normalize_filename(entry.file), labels[entry.label]) for entry in _select_split(entries, split, path)]
    if not card.images and image_directory == path.parent:
        image_directory = choose_image_directory(path, [_add_suffix(file, card) for file, _ in files])
    return keys, _locate_samples(files, card, image_directory)


def _select_split(entries: Sequence[ListedImage], split: Split, path: Path) -> Sequence[ListedImage]:
    """Return the rows of `split`. If the list has no test rows, its validation rows are the test split."""
    roles = {entry.role for entry in entries}
    if roles == {None}:
        return entries
    role = split if split == "train" or split in roles else "validation"
    if not (selected_entries := [entry for entry in entries if entry.role == role]):
        raise UsageError(f"The split column of {path} has no `{split}` rows. To use every row, remove the column.")
    log.info("%s: using the %d %s rows of %d", path, len(selected_entries), role, len(entries))
    return selected_entries


def _add_suffix(file: str, card: Card) -> str:
    return file if file.lower().endswith(card.suffix.lower()) else file + card.suffix


def _locate_samples(files: Sequence[tuple[str, int]], card: Card, image_directory: Path) -> list[Sample]:
    locator = FileLocator(image_directory)
    located_files = [(locator.locate_file(_add_suffix(file, card)), label) for file, label in files]
    return [Sample(sample_id, label, path) for (sample_id, path), label in located_files]
