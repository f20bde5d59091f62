"""Extracting zip and tar archives."""

import shutil
import tarfile
import zipfile
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import IO, cast

from tqdm import tqdm

from ..errors import UsageError

ZIP_SIGNATURE = b"PK\x03\x04"
ZIP_ENCRYPTED_FLAG = 0x1


def extract_archive(archive_path: Path, output_directory: Path, show_progress: bool) -> None:
    """Extract `archive_path` into `output_directory`, which must not exist. No member is written outside it.

    Raise `UsageError` for an invalid or unsupported archive, and `OSError` for a file system error.
    """
    output_directory.mkdir(parents=True)
    try:
        with (
            archive_path.open("rb") as file,
            tqdm.wrapattr(
                file,
                "read",
                archive_path.stat().st_size,
                desc=f"Extracting {archive_path.name}",
                leave=False,
                disable=None if show_progress else True,
            ) as reader,
        ):
            extract_members = _extract_zip if file.peek().startswith(ZIP_SIGNATURE) else _extract_tar
            extract_members(cast(IO[bytes], reader), output_directory)
    except tarfile.FilterError as error:
        raise UsageError(f"Cannot extract {archive_path.name}, which has an unsafe member: {error}") from error
    except Exception as error:  # Each decompressor has its own exception type. bz2 raises OSError without an errno.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise UsageError(f"Cannot extract {archive_path.name} as a zip or tar archive: {error}") from error


def _extract_zip(file: IO[bytes], output_directory: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.flag_bits & ZIP_ENCRYPTED_FLAG:
                raise zipfile.BadZipFile(f"the member {member.filename} is encrypted")
            member.filename = member.filename.replace("\\", "/")  # Some Windows programs write backslashes.
        archive.extractall(output_directory, archive.infolist())


def _extract_tar(file: IO[bytes], output_directory: Path) -> None:
    with tarfile.open(fileobj=file) as archive:
        # Discard the permission bits, because they could block other users.
        # Discard the modification times, because clusters purge old scratch files.
        members = (member.replace(mode=None, mtime=None, deep=False) for member in archive)  # type: ignore[arg-type]
        archive.extractall(output_directory, members, filter="data")
        link_paths = [output_directory / member.name for member in archive if member.issym()]
    for link_path in link_paths:
        if not link_path.exists():
            raise tarfile.TarError(f"the link {link_path.relative_to(output_directory)} has no target")
    _replace_links_with_copies(link_paths)


def _replace_links_with_copies(link_paths: Sequence[Path]) -> None:
    """Replace each symbolic link with a copy of its target, which may be outside the installed subdirectory."""
    target_by_link = {path.parent.resolve() / path.name: path.resolve() for path in link_paths if path.is_symlink()}
    # The links inside a target directory must be replaced before that directory is copied.
    nested_links_by_link = {
        link: [path for path in target.rglob("*") if path in target_by_link] if target.is_dir() else []
        for link, target in target_by_link.items()
    }
    try:
        ordered_links = list(TopologicalSorter(nested_links_by_link).static_order())
    except CycleError as error:
        _, cycle = error.args
        raise tarfile.TarError(f"the link {cycle[0].name} is part of a directory cycle") from error
    for link in ordered_links:
        link.unlink()
        if (target := target_by_link[link]).is_dir():
            shutil.copytree(target, link, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(target, link)
