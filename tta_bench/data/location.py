"""Resolving a dataset argument to a card, and a card to the paths of its files."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError, format_unknown_name
from ..files import expand_user_path
from ..registry import DATASETS, SUITES
from .arrays import ARRAY_SUFFIXES
from .card import LAYOUT_BY_SPLIT_SUFFIX, Card, Part, Split, load_registered_card, read_card
from .image_files import contains_images, find_nested_path, normalize_filename

SPLITS_VARIABLE = "TTA_BENCH_SPLITS"
SPLIT_DIRECTORY_NAMES = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
TPT_SPLITS_DIRECTORY = Path("data", "data_splits")


@dataclass(frozen=True)
class DatasetLocation:
    name: str
    argument: str
    """The command-line argument that selects this dataset."""
    card: Card
    roots: tuple[Path, ...]
    """The directories that the card's paths are relative to. Downloads are saved in the first."""

    def is_directory(self, part: Part) -> bool:
        return part == "images" or self.card.layout == "class-folders"

    def is_relocatable(self, part: Part) -> bool:
        """Return whether `part` is also searched for outside the paths in the card.

        This is true only for a split file whose content can be verified against the digest `card.listing`.
        """
        return part == "split" and self.card.layout == "split-file" and bool(self.card.listing)

    def get_candidate_paths(self, part: Part) -> list[Path]:
        """Return the paths to search for `part`, in order of preference."""
        if part == "images" and not self.card.images:
            if not self.card.split:
                return [self.roots[0]]
            return [(self.find_part("split") or self.get_candidate_paths("split")[0]).parent]
        paths = [
            find_nested_path(root, expand_user_path(path)) for root in self.roots for path in getattr(self.card, part)
        ]
        if self.is_relocatable(part):
            file_name, root = paths[0].name, self.roots[0]
            if splits_directory := os.environ.get(SPLITS_VARIABLE):
                paths.insert(0, expand_user_path(splits_directory) / file_name)
            directories = [
                *(root / Path(path).parts[0] for path in self.card.images if Path(path).parts),
                root,
                # TPT keeps split files in its repository, which may be the data root, the parent of the data root or
                # the working directory.
                root / TPT_SPLITS_DIRECTORY.name,
                root / TPT_SPLITS_DIRECTORY,
                root.absolute().parent / TPT_SPLITS_DIRECTORY,
                TPT_SPLITS_DIRECTORY,
            ]
            paths += [directory / file_name for directory in directories]
        return list(dict.fromkeys(paths))

    def find_part(self, part: Part) -> Path | None:
        """Return the first candidate path that contains `part`, or None."""
        paths = self.get_candidate_paths(part)
        if part == "images" and not self.card.images:
            return paths[0]
        # Accept a directory only if it contains images. In another layout, the same directory may contain only the
        # split file.
        return next(filter(contains_images if self.is_directory(part) else Path.is_file, paths), None)

    def find_parts(self, split: Split) -> dict[Part, Path | None]:
        """Return the path of each part that `split` needs: the image directory, then any list file."""
        uses_train_part = split == "train" and bool(self.card.train)
        parts: list[Part] = []
        if self.card.layout == "class-folders":
            parts = ["train" if uses_train_part else "images"]
        elif self.card.layout == "embeddings":
            parts = ["embeddings", "labels"] if self.card.labels else ["embeddings"]
        elif self.card.layout != "sklearn-digits":
            parts = ["images", "train" if uses_train_part else "split"]
        return {part: self.find_part(part) for part in parts}


def resolve_dataset(argument: str, data_root: Path) -> DatasetLocation:
    """Resolve a registered name or a path. A registered name takes precedence; `./name` selects the directory."""
    registered_names = DATASETS.names()
    if argument in registered_names:
        return DatasetLocation(argument, argument, load_registered_card(argument), (data_root,))
    path = expand_user_path(argument)
    suffix = path.suffix.lower()
    roots: tuple[Path, ...]
    if argument and os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where access is denied.
        kind, name, card, roots = "folder", path.resolve().name, Card(as_displayed=True), (path,)
    elif LAYOUT_BY_SPLIT_SUFFIX.get(suffix) == "csv":
        card = Card(layout="csv", split=(path.name,), as_displayed=True)
        kind, name, roots = "csv", path.stem, (path.parent,)
    elif suffix in ARRAY_SUFFIXES:
        kind, name, roots = suffix[1:], path.stem, (path.parent,)
        card = Card(layout="embeddings", embeddings=(path.name,))
    elif suffix in (".yaml", ".yml"):
        kind, name, card = "card", path.stem, read_card(path, as_displayed=True)
        roots = (data_root, path.parent) if card.downloads else (path.parent, data_root)
    else:
        raise UsageError(
            f"{format_unknown_name('dataset', argument, [*registered_names, *SUITES.names()])} You can also pass an "
            "existing directory with one subdirectory per class, a .csv of paths and labels, a .npz of embeddings, "
            "or a .yaml card."
        )
    if name.casefold() in SPLIT_DIRECTORY_NAMES:
        name = f"{path.resolve().parent.name}-{name}"
    return DatasetLocation(card.benchmark or create_distinct_name(name, kind), argument, card, roots)


def create_distinct_name(name: str, kind: str) -> str:
    """Append `kind` if a registered dataset has the same name, so that result tables distinguish the two datasets."""
    return f"{name}-{kind}" if name.casefold() in DATASETS.names() else normalize_filename(name)
