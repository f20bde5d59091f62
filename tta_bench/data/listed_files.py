"""Locating the image files that are listed in a CSV, a text list or a split file."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..errors import UsageError, format_truncated_list
from .image_files import find_nested_path, is_image_name, list_entries, list_file_names, normalize_filename
from .splits import parse_split_role

log = logging.getLogger(__name__)

PROBED_NAME_COUNT = 20


class FileLocator:
    """Resolves file names from a list file to paths below `root`. Each directory is scanned only once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._indexes: dict[str, tuple[Path, dict[str, list[str]]]] = {}

    def locate_file(self, name: str) -> tuple[str, Path]:
        """Return the sample id and the path for `name`, which may omit the file extension.

        If no file matches, return `name` and `root / name`.
        """
        match self.find_matches(name):
            case []:
                return name, self._root / name
            case [path]:
                listed_name = normalize_filename(name.rpartition("/")[-1])
                omitted_suffix = normalize_filename(path.name).removeprefix(listed_name)
                return name + omitted_suffix, path
            case paths:
                hint = "List the suffix too, or set `suffix` in a card."
                if len({normalize_filename(path.name) for path in paths}) == 1:
                    hint = "Their names differ only in Unicode form. Rename or remove all but one."
                raise UsageError(
                    f"The listed name {name!r:.80} matches several files: "
                    f"{format_truncated_list([str(path) for path in paths])}. {hint}"
                )

    def find_matches(self, name: str) -> list[Path]:
        parent, separator, file_name = name.rpartition("/")
        if (parent := parent + separator) not in self._indexes:
            self._indexes[parent] = self._index_directory(parent)
        directory, index = self._indexes[parent]
        return [directory / match for match in index.get(normalize_filename(file_name), [])]

    def _index_directory(self, parent: str) -> tuple[Path, dict[str, list[str]]]:
        """Return the path of the directory `parent`, and a mapping from NFC file name or stem to actual file names.

        `parent` is looked up in both Unicode forms, NFC and NFD.
        """
        forms = dict.fromkeys([parent, unicodedata.normalize("NFC", parent), unicodedata.normalize("NFD", parent)])
        candidates = [find_nested_path(self._root, PurePosixPath(form)) for form in forms]
        directory = next(filter(Path.is_dir, candidates), candidates[0])
        names = list_file_names(directory)
        if directory.name and not any(map(is_image_name, names)) and (directory / directory.name).is_dir():
            directory /= directory.name
            names = list_file_names(directory)
        names_by_stem = defaultdict(list)
        for name in sorted(filter(is_image_name, names)):
            names_by_stem[normalize_filename(name.rpartition(".")[0])].append(name)
        names_by_nfc_name = defaultdict(list)
        for name in sorted(names):
            names_by_nfc_name[normalize_filename(name)].append(name)
        return directory, names_by_stem | names_by_nfc_name


def choose_image_directory(list_path: Path, names: Sequence[str]) -> Path:
    """Return the directory that contains the files `names`: the parent of `list_path` or one of its subdirectories."""
    root = list_path.parent

    def count_matches(directory: Path, probed_names: Sequence[str]) -> int:
        locator = FileLocator(directory)
        with suppress(OSError):
            return sum(bool(locator.find_matches(name)) for name in probed_names)
        return 0

    if count_matches(root, names[:PROBED_NAME_COUNT]):
        return root
    subdirectories = [root / entry.name for entry in list_entries(root) if entry.is_dir()]
    match_counts = {}
    # Splits often reuse ids, so prefer `test/` for `test.csv`, even if `train/` matches more names.
    if role := parse_split_role(list_path.stem):
        split_directories = [path for path in subdirectories if parse_split_role(path.name) == role]
        match_counts = {path: count for path in split_directories if (count := count_matches(path, names))}
    match_counts = match_counts or {
        path: count_matches(path, names) for path in subdirectories if count_matches(path, names[:PROBED_NAME_COUNT])
    }
    # Treat every directory with at least half the highest match count as a candidate, so that one missing file causes
    # an error instead of silently selecting another directory.
    candidates = [path for path, count in match_counts.items() if 2 * count >= max(match_counts.values())]
    if len(candidates) > 1:
        raise UsageError(
            f"The files that {list_path} lists are in several directories: "
            f"{format_truncated_list([path.name for path in candidates])}. "
            "Write a card that sets `images` to one of them."
        )
    if candidates:
        log.info("%s: reading the images from %s", list_path, candidates[0])
    return candidates[0] if candidates else root
