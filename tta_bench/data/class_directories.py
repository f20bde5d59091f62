"""Listing the images of a dataset by class, from class directories or from one flat directory."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ..errors import UsageError, format_truncated_list
from .card import Card
from .directory_structure import reject_masks, reject_nested_classes, reject_split_directories
from .image_files import ImageScanner, normalize_filename
from .spreadsheet import read_labelled_paths

# Hugging Face's copy of ImageNet appends the WordNet id of the class to each file name.
WORDNET_FILE_NAME = re.compile(r"(.+)_(n\d{8})(\.\w+)")
# The number of directories searched for the label file. Kaggle's ImageNet has it four levels above the image directory.
LABEL_FILE_SEARCH_DEPTH = 5

ImagesByClass = dict[str, list[tuple[str, Path]]]
"""Maps each class key to its images, as (name relative to the class directory, path)."""


def list_class_images(root: Path, card: Card) -> ImagesByClass:
    scanner = ImageScanner()
    directories, image_paths = scanner.list_directory(root)
    if not image_paths and [directory.name for directory in directories] == [root.resolve().name]:
        directories, image_paths = scanner.list_directory(directories[0])  # Kaggle's `seg_test/seg_test/`.
    if not card.names:
        reject_split_directories(root, [directory.name for directory in directories])
    images_by_class = _label_flat_images(image_paths, card) if image_paths and not directories else {}
    is_flat = bool(images_by_class)
    for directory in directories:
        if (name := normalize_filename(directory.name)) in images_by_class:
            raise UsageError(f"{root} has two directories named {name}, in different Unicode forms. Merge them.")
        images_by_class[name] = list(scanner.find_images(directory))
    # If `card.size` is set, validation detects a skipped image, so no warning is needed.
    scanner.report_errors_and_skipped_paths(root, logging.INFO if card.size else logging.WARNING)
    if len(images_by_class) < 2:
        raise UsageError(f"{root} needs one subdirectory per class, and at least two. It has {len(directories)}.")
    if image_paths and not is_flat:
        names = format_truncated_list([path.name for path in image_paths])
        raise UsageError(f"{root} has images outside any class directory: {names}. Move them into a class directory.")
    for directory in directories:
        if not images_by_class[normalize_filename(directory.name)]:
            raise UsageError(f"The class directory {directory} has no images. Add images, or remove it.")
    if not card.size:
        image_names = {key: [name for name, _ in files] for key, files in images_by_class.items()}
        reject_masks(root, image_names)
        if not card.names:
            reject_nested_classes(root, image_names)
    if card.listing:  # The digest was computed from file names without Hugging Face's class suffix.
        return {
            key: [(_remove_class_suffix(name, key), path) for name, path in files]
            for key, files in images_by_class.items()
        }
    return images_by_class


def _remove_class_suffix(name: str, key: str) -> str:
    match = WORDNET_FILE_NAME.fullmatch(name)
    return match[1] + match[3] if match and match[2] == key else name


def _label_flat_images(paths: Sequence[Path], card: Card) -> ImagesByClass:
    """Group `paths` by class, using the WordNet ids in the file names or else the `card.flat_labels` file.

    Return {} if neither provides labels.
    """
    labels = {path.stem: match[2] for path in paths if (match := WORDNET_FILE_NAME.fullmatch(path.name))}
    if not labels and card.flat_labels:
        rows = read_labelled_paths(_find_label_file(paths[0], card.flat_labels), card.names)
        labels = {Path(row.file).stem: row.label for row in rows}
    if not labels:
        return {}
    if unlabelled_names := [path.name for path in paths if path.stem not in labels]:
        raise UsageError(
            f"{paths[0].parent} has images with no label: {format_truncated_list(unlabelled_names)}. Remove them."
        )
    images_by_class = defaultdict(list)
    for path in paths:
        images_by_class[labels[path.stem]].append((normalize_filename(path.name), path))
    return dict(sorted(images_by_class.items()))


def _find_label_file(image_path: Path, file_name: str) -> Path:
    for path in (image_path.absolute(), image_path.parent.resolve() / image_path.name):
        for directory in islice(path.parents, LABEL_FILE_SEARCH_DEPTH):
            if (directory / file_name).is_file():
                return directory / file_name
    raise UsageError(
        f"{image_path.parent} has no class directories, so its labels must come from {file_name}. "
        "Put that file beside the image directory."
    )
