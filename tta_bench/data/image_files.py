"""Classifying the entries of an image directory as images, known system files, or entries to report."""

import logging
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from ..errors import UsageError, format_truncated_list

log = logging.getLogger(__name__)

# Includes formats for which Pillow may have no decoder, so that such an image causes an error instead of being skipped.
IMAGE_SUFFIXES = tuple(
    ".apng .avif .bmp .gif .heic .heif .hif .jfif .jp2 .jpe .jpeg .jpg .jxl .pbm .pgm .png .pnm .ppm .tga .tif .tiff "  # noqa: SIM905
    ".webp".split()
)
# Pillow cannot decode these formats. It would open most camera RAW files as TIFF and return the thumbnail.
UNSUPPORTED_SUFFIXES = tuple(
    ".3fr .arw .cr2 .cr3 .crw .dcm .dicom .dng .exr .hdr .iiq .nef .nii .nii.gz .nrw .orf .pef .raf .raw .rw2 .srw "  # noqa: SIM905
    ".svg .x3f".split()
)
SYSTEM_ENTRY = re.compile(
    r"\._.*|\.DS_Store|\.localized|\.AppleDouble|\.Spotlight-V100|\.fseventsd|\.TemporaryItems|__MACOSX|Icon\r"
    r"|(eh)?thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|System Volume Information|.*[:\uf03a]Zone\.Identifier"
    r"|\.Trash.*|\.directory|\.thumbnails|lost\+found|\.nfs[\da-f]+|\.snapshots?|@eaDir|\.@__thumb|#recycle"
    r"|\.git(attributes|ignore|keep)?|\.svn|\.hg|\.dvc|\.cache|\.ipynb_checkpoints|__pycache__"
    r"|\..+\.(fetch|unfinished)",  # The working directories of `data fetch` and `predict`.
    re.IGNORECASE,
)
BACKUP_SUFFIX = re.compile(r"(~|\.bak|\.orig|_original)$")
# Pillow recognizes the headers of these formats, but the files contain arrays, documents or video.
NON_IMAGE_FORMATS = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"})
HEIF_HEADER_BYTES = 32


def normalize_filename(name: str) -> str:
    """Return `name` in Unicode NFC. macOS stores names in NFD, which would change sample ids and their order."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries that are not system files, sorted by name."""
    with os.scandir(directory) as entries:
        user_entries = [entry for entry in entries if not SYSTEM_ENTRY.fullmatch(entry.name)]
    return sorted(user_entries, key=lambda entry: normalize_filename(entry.name))


@dataclass
class ImageScanner:
    """Lists images, and collects every other entry for `report_errors_and_skipped_paths`."""

    skipped_paths: list[Path] = field(default_factory=list)
    """Entries that are not images of the dataset."""
    errors: list[str] = field(default_factory=list)
    """One message per unreadable entry that is an image or may contain images."""

    def list_directory(self, directory: Path) -> tuple[list[Path], list[Path]]:
        """Return the subdirectories and the image files that are directly in `directory`."""
        entries = list_entries(directory)
        image_names = {entry.name for entry in entries if is_image_name(entry.name)}
        image_stems = {name.rpartition(".")[0] for name in image_names}
        subdirectories: list[Path] = []
        image_paths: list[Path] = []
        for entry in entries:
            name, path = entry.name, directory / entry.name
            if entry.is_dir():
                (self.skipped_paths if name.startswith(".") else subdirectories).append(path)
            elif entry.is_symlink() and not path.exists() and not name.startswith("."):
                self.errors.append(f"{path}: a link to {path.readlink()}, which does not exist")
            elif not entry.is_file() or (name not in image_names and BACKUP_SUFFIX.sub("", name) in image_names):
                self.skipped_paths.append(path)
            elif name in image_names:
                image_paths.append(path)
            elif name.endswith(".icloud"):
                self.errors.append(f"{path}: an iCloud placeholder; download the file")
            elif name.lower().endswith(UNSUPPORTED_SUFFIXES) and path.stem not in image_stems:
                self.errors.append(f"{path}: an unsupported format; convert it to JPEG or PNG")
            elif not name.lower().endswith(UNSUPPORTED_SUFFIXES) and _has_image_header(path):
                image_paths.append(path)
            else:
                self.skipped_paths.append(path)
        return subdirectories, image_paths

    def find_images(self, directory: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
        """Yield (id, path) for each image at any depth. The id is `prefix` plus the path relative to `directory`."""
        subdirectories, image_paths = self.list_directory(directory)
        paths = {path.name: path for path in [*subdirectories, *image_paths]}
        subdirectory_names = {path.name for path in subdirectories}
        enclosing_directories = [directory, *directory.parents[: prefix.count("/")]]
        for name in sorted(paths, key=normalize_filename):
            path = paths[name]
            if name not in subdirectory_names:
                yield prefix + normalize_filename(name), path
            elif path.is_symlink() and any(
                parent.resolve().is_relative_to(path.resolve()) for parent in enclosing_directories
            ):
                raise UsageError(f"The link {path} points to one of its parent directories. Remove it.")
            else:
                yield from self.find_images(path, f"{prefix}{normalize_filename(name)}/")

    def report_errors_and_skipped_paths(self, root: Path, level: int = logging.WARNING) -> None:
        """Raise `UsageError` for `errors`. Log `skipped_paths`, grouped by suffix so that each file type is shown."""
        if self.errors:
            raise UsageError(
                f"Cannot read {len(self.errors):,} of the entries in {root}. Restore, convert or remove them:\n  "
                + format_truncated_list(self.errors, "\n  ", max_item_count=10)
            )
        names_by_suffix = defaultdict(list)
        for path in self.skipped_paths:
            names_by_suffix[path.suffix.lower()].append(normalize_filename(path.relative_to(root).as_posix()))
        if groups := [format_truncated_list(names) for names in names_by_suffix.values()]:
            summary = format_truncated_list(groups, "\n  ", max_item_count=20)
            entry_count = len(self.skipped_paths)
            log.log(level, "Skipping %d entries in %s that are not dataset images:\n  %s", entry_count, root, summary)


def contains_images(directory: Path) -> bool:
    return directory.is_dir() and any(ImageScanner().find_images(directory))


def find_nested_path(root: Path, relative_path: PurePath) -> Path:
    """Return `root / relative_path`, inserting a repeated directory level (`x/x/`) where one exists on disk.

    Kaggle's archives contain such repeated levels.
    """
    path = root
    for part in relative_path.parts:
        if not os.path.lexists(path / part) and path.name:
            path /= path.name
        path /= part
    return path if os.path.lexists(path) else root / relative_path


def find_missing_files(paths: list[Path]) -> list[Path]:
    """Return the `paths` that are not existing files.

    Each parent directory is listed once, which on a network drive is faster than one `stat` call per file.
    """
    file_names = {directory: list_file_names(directory) for directory in {path.parent for path in paths}}
    return [path for path in paths if path.name not in file_names[path.parent] and not path.is_file()]


def list_file_names(directory: Path) -> set[str]:
    """Return the names of the regular files in `directory`, or an empty set if it is not a directory."""
    return {entry.name for entry in list_entries(directory) if entry.is_file()} if directory.is_dir() else set()


def _has_image_header(path: Path) -> bool:
    """Return whether `path` is an image. Only the header is read, because the file may be a large archive or video."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            return image.format not in NON_IMAGE_FORMATS
    except UnidentifiedImageError:
        import pillow_heif

        with path.open("rb") as file:
            return pillow_heif.is_supported(file.read(HEIF_HEADER_BYTES))
    except Exception:  # A damaged, oversized or unreadable image, which `select_subset` reports.
        return True
