"""Checking whether datasets are usable, and explaining how to obtain the files that are missing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from ..errors import UsageError, format_truncated_list
from ..files import expand_user_path, get_default_data_root
from .card import Part, Split
from .dataset import expand_suites, format_data_command, read_dataset
from .location import DatasetLocation, resolve_dataset
from .subset import select_subset
from .validation import compute_listing_digest

TREE_CONSOLE_WIDTH = 10_000
"""The console width in characters, large enough that no path is wrapped."""

NameOrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class DatasetCheckResult:
    """The result of checking one dataset. `text` is the report that the command line prints."""

    name: str
    usable: bool
    text: str


def check_data(
    datasets: NameOrPath | Sequence[NameOrPath],
    data_root: NameOrPath | None = None,
    *,
    split: Split = "test",
    decode: bool = True,
    progress: bool = True,
) -> list[DatasetCheckResult]:
    """Check each of `datasets`: a registered dataset, a suite, a directory, a CSV or a card.

    Return one result per dataset, with `name`, `usable` and `text`. If `decode` is false, images are only listed.
    """
    if split not in ("test", "train"):
        raise UsageError(f"split must be 'test' or 'train', not {split!r}.")
    return [check_dataset(location, split, decode, progress) for location in resolve_datasets(datasets, data_root)]


def resolve_datasets(
    datasets: NameOrPath | Sequence[NameOrPath], data_root: NameOrPath | None
) -> list[DatasetLocation]:
    names = [datasets] if isinstance(datasets, str | os.PathLike) else datasets
    root = get_default_data_root() if data_root is None else expand_user_path(Path(data_root))
    return [resolve_dataset(name, root) for name in expand_suites([os.fspath(name) for name in names])]


def check_dataset(location: DatasetLocation, split: Split, decode: bool, progress: bool) -> DatasetCheckResult:
    card = location.card
    try:
        dataset = read_dataset(location, split)
        if decode:
            select_subset(dataset, None, 0, progress)
    except UsageError as error:
        lines = [f"{location.name}: not usable", *str(error).splitlines()]
        if not (split == "train" and card.test_only):
            lines += _format_instructions(location, split)
        return DatasetCheckResult(location.name, usable=False, text="\n  ".join(lines))
    count_summary = f"{len(dataset.samples):,} images of {len(dataset.class_names):,} classes"
    lines = [
        f"{location.name}: ready, {count_summary}{'' if decode else ' (listed, not decoded)'}",
        *(f"{part}: {path}" for part, path in location.find_parts(split).items()),
        f"classes: {format_truncated_list(dataset.class_names)}",
        f"listing: {compute_listing_digest(dataset.samples)}",
        *(f"{name}: {text}" for name in ("source", "licence", "citation") if (text := getattr(card, name))),
    ]
    return DatasetCheckResult(location.name, usable=True, text="\n  ".join(lines))


def _format_instructions(location: DatasetLocation, split: Split) -> list[str]:
    """Return lines that show the expected directory tree and how to obtain the files."""
    card = location.card
    try:
        paths = location.find_parts(split)
    except OSError, UsageError:  # `check_dataset` already reports the listing error.
        return []
    lines = ["Expected:", *(f"  {line}" for line in _format_expected_tree(location, paths))] if paths else []
    missing_parts = [part for part, path in paths.items() if path is None]
    for part in missing_parts:
        if alternative_paths := location.get_candidate_paths(part)[1:]:
            directories = (
                alternative_paths if location.is_directory(part) else [path.parent for path in alternative_paths]
            )
            lines.append(f"Also looked for the {part} in: {', '.join(map(str, directories))}")
    if card.downloadable_parts.intersection(paths) and not missing_parts:
        command = format_data_command("fetch", location)
        downloaded_paths = [str(path) for part, path in paths.items() if part in card.downloadable_parts]
        lines.append(f"To download a new copy, move or delete {' or '.join(downloaded_paths)}, then run: {command}")
    if card.manual and not card.downloadable_parts.issuperset(missing_parts or paths):
        steps = [step.replace("{root}", str(location.roots[0])) for step in card.manual]
        lines += ["Manual steps:", *(f"  {number}. {step}" for number, step in enumerate(steps, 1))]
    return lines


def _format_expected_tree(location: DatasetLocation, paths: dict[Part, Path | None]) -> list[str]:
    card, root = location.card, location.roots[0]
    notes_by_path: dict[tuple[str, ...], str] = {}  # Keyed by path components.
    for part, existing_path in paths.items():
        path = existing_path or location.get_candidate_paths(part)[0]
        components = path.relative_to(root).parts if path.is_relative_to(root) else (str(path),)
        notes_by_path[components] = "  (found)" if existing_path else "  (MISSING)"
        if location.is_directory(part):
            placeholder = "<image>" if card.split else "<class>/<image>"
            example = card.example if card.example and part == "images" else placeholder
            notes_by_path[(*components, *example.split("/"))] = "  (and so on)"
    path_prefixes = dict.fromkeys(
        components[: depth + 1] for components in notes_by_path for depth in range(len(components))
    )
    directory_prefixes = {prefix[:-1] for prefix in path_prefixes}
    nodes: dict[tuple[str, ...], Tree] = {(): Tree(Text(f"{root}{os.sep}"))}
    for prefix in path_prefixes:
        label = prefix[-1] + (os.sep if prefix in directory_prefixes else "") + notes_by_path.get(prefix, "")
        nodes[prefix] = nodes[prefix[:-1]].add(Text(label))
    console = Console(width=TREE_CONSOLE_WIDTH)
    options = console.options
    options.encoding = "ascii"  # Draw the tree with ASCII characters, which every code page can print.
    lines = console.render_lines(nodes[()], options, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
