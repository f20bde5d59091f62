"""Rejecting directory trees that contain masks, or whose top-level directories are not classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..errors import UsageError, format_truncated_list
from .class_names import WORDNET_ID, get_comparison_key
from .splits import find_split_names, parse_split_name

MAX_DOMAIN_COUNT = 8
"""The largest number of top-level directories that are assumed to be domains if they share subdirectory names.

The limit does not apply if the shared names outnumber the top-level directories.
"""
IMAGE_DIRECTORY = re.compile(r"(.* |jpeg|png)?(image|img)s?")
MASK_DIRECTORY = re.compile(r"(.* )?(mask|annotation|label|segmentation\w*|trimap|ground ?truth|gt)s?")
MASK_FILE = re.compile(r"(.+)[_-](?:mask|segmentation)(?:_\d+)?\.\w+", re.IGNORECASE)
CARD_HINT = "If the top-level directories are the classes, write a card with `class_names`."

ImageNames = Mapping[str, Sequence[str]]
"""The relative paths of the images in each top-level directory."""


def reject_split_directories(root: Path, directory_names: Sequence[str]) -> None:
    if split_names := find_split_names(directory_names):
        paths = format_truncated_list([str(root / name) for name in split_names])
        raise UsageError(f"{root} contains splits rather than classes. Pass one of them: {paths}.")


def reject_masks(root: Path, image_names: ImageNames) -> None:
    """Reject `masks/` beside `images/` at any depth, and `x_mask.png` beside `x.png`."""
    paths = [f"{directory}/{name}" for directory, names in image_names.items() for name in names]
    stems = {path.rpartition(".")[0] for path in paths}
    mask_paths = [path for path in paths if (match := MASK_FILE.fullmatch(path)) and match[1] in stems]
    for parent, children in _map_subdirectories(paths).items():
        keys = {child: get_comparison_key(child) for child in sorted(children)}
        if any(map(IMAGE_DIRECTORY.fullmatch, keys.values())):
            mask_paths += ["/".join((*parent, child)) for child, key in keys.items() if MASK_DIRECTORY.fullmatch(key)]
    if mask_paths:
        raise UsageError(
            f"{root} contains masks, which would be scored as images: {format_truncated_list(mask_paths)}. "
            "Move them out of that directory, or list the images in a CSV."
        )


def reject_nested_classes(root: Path, image_names: ImageNames) -> None:
    """Raise `UsageError` if a top-level directory is a split, a domain or a copy of the dataset, or contains splits."""
    branches = {directory: _find_branches(names) for directory, names in image_names.items()}
    top_level_keys = set(map(get_comparison_key, branches))
    # If every top-level directory has subdirectories, `train` is a class and not a split, as in `train/steam`,
    # `car/sedan` and `bus/coach`.
    is_uniformly_nested = len(branches) > 2 and all(branches.values())
    for directory, names in branches.items():
        if split_names := find_split_names(names):
            raise UsageError(
                f"The class directory {root / directory} mixes splits: {format_truncated_list(split_names)}. "
                f"List the images in a CSV with a `split` column. {CARD_HINT}"
            )
        if names and parse_split_name(directory) and not is_uniformly_nested:
            raise UsageError(
                f"{root} contains splits rather than classes: {directory} has the subdirectories "
                f"{format_truncated_list(names, max_item_count=3)}. Pass {root / directory}. {CARD_HINT}"
            )
        if len(duplicate_names := [name for name in names if get_comparison_key(name) in top_level_keys]) > 1:
            raise UsageError(
                f"{root} contains a second copy of the classes "
                f"{format_truncated_list(duplicate_names, max_item_count=3)}, "
                f"in {root / directory}. Pass that directory, or move it out of {root}."
            )
    if shared_names := _find_domain_classes(branches.values()):
        raise UsageError(
            f"{root} contains domains rather than classes: its directories share the subdirectories "
            f"{format_truncated_list(shared_names, max_item_count=3)}. "
            f"Pass one domain, such as {root / next(filter(branches.get, branches))}. {CARD_HINT}"
        )


def _map_subdirectories(file_paths: Sequence[str]) -> dict[tuple[str, ...], set[str]]:
    """Map each ancestor directory of `file_paths`, as a tuple of path components, to its subdirectory names."""
    subdirectories = defaultdict(set)
    for directory in sorted({path.rpartition("/")[0] for path in file_paths} - {""}):
        parts = tuple(directory.split("/"))
        for depth, part in enumerate(parts):
            subdirectories[parts[:depth]].add(part)
    return subdirectories


def _find_branches(file_paths: Sequence[str]) -> list[str]:
    """Return the names of the directories in `file_paths`, at any depth, that have a sibling directory.

    A directory without a sibling, such as a single `images/` level, is omitted.
    """
    return sorted({name for names in _map_subdirectories(file_paths).values() if len(names) > 1 for name in names})


def _find_domain_classes(branches: Collection[Sequence[str]]) -> list[str]:
    """Return the subdirectory names that most top-level directories share, if those names look like classes."""
    key_sets = [set(map(get_comparison_key, names)) for names in branches if names]
    key_counts = Counter(key for keys in key_sets for key in keys)
    shared_keys = sorted(key for key, count in key_counts.items() if 2 * count > len(branches))
    if len(shared_keys) < 2 or 2 * len(shared_keys) <= min(map(len, key_sets)):
        return []
    outnumbers_directories = len(shared_keys) > len(branches)
    # Apply a stricter test to numbered names such as `clip_1` and `clip_2`. They also occur in every class of an
    # ordinary dataset, but there the number of subdirectories usually varies between classes.
    if len({re.sub(r"\d+", "", key) for key in shared_keys}) == 1 and not WORDNET_ID.fullmatch(shared_keys[0]):
        return shared_keys if outnumbers_directories and set(key_counts.values()) == {len(branches)} else []
    return shared_keys if outnumbers_directories or len(branches) <= MAX_DOMAIN_COUNT else []
