"""The default data and cache directories, and atomic file writes."""

import os
import stat
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from .errors import UsageError
from .locks import require_held_locks

OUTPUT_SUFFIXES = {".csv", ".html", ".json", ".md", ".pdf", ".png", ".svg", ".tex"}


def expand_user_path(path: str | Path) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, leave an unknown user such as `~data` unchanged."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def get_default_data_root() -> Path:
    return expand_user_path(os.environ.get("TTA_BENCH_DATA") or "data")


def get_cache_root() -> Path:
    return expand_user_path(os.environ.get("TTA_BENCH_CACHE") or user_cache_path("tta-bench"))


def get_verified_digests_directory() -> Path:
    return get_cache_root() / "decodable"


def get_generated_views_directory() -> Path:
    return get_cache_root() / "generated"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, as `CSV UTF-8`).") from error


def require_writable(directory: Path, description: str, setting: str) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise UsageError(
            f"Cannot write {description} to {directory}: {error.strerror}. Choose another {setting}."
        ) from error


def reject_file_name(directory: Path, setting: str, hint: str) -> None:
    """Raise UsageError if `directory` has a suffix such as `.tex`, since the user probably expects a file."""
    if directory.suffix.lower() in OUTPUT_SUFFIXES and not directory.is_dir():
        raise UsageError(f"{setting} names a directory, and {directory} looks like a file. {hint}")


def write_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write temporary files, then rename them in order, so that a failed write replaces no existing file.

    If a path is a symbolic link, the link's target is replaced. An existing file keeps its permission bits. A pipe, a
    device or redirected standard output is written without a temporary file.
    """
    targets_by_temporary_path: dict[Path, Path] = {}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            for name, content in contents.items():
                if is_stream(directory / name):
                    _write_stream(directory / name, content)
                    continue
                target = (directory / name).resolve()
                temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
                targets_by_temporary_path[temporary_path] = target
                _write_replacement(temporary_path, target, content)
            require_held_locks()
            for temporary_path, target in targets_by_temporary_path.items():
                temporary_path.replace(target)
        finally:
            for temporary_path in targets_by_temporary_path:
                temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {' and '.join(contents)} in {directory}: {error.strerror}.") from error


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a device, or the file that standard output or error is redirected to."""
    return path.is_fifo() or path.is_char_device() or _find_standard_descriptor(path) is not None


def _find_standard_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):  # The path does not exist, or the descriptor is closed.
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _write_stream(path: Path, content: bytes) -> None:
    """Write `content` to `path`, using file descriptor 1 or 2 if that descriptor refers to `path`.

    Reopening /dev/stdout would truncate the file that standard output is redirected to.
    """
    descriptor = _find_standard_descriptor(path)
    with open(descriptor, "wb", closefd=False) if descriptor else path.open("wb") as file:
        file.write(content)


def _write_replacement(temporary_path: Path, target: Path, content: bytes) -> None:
    with temporary_path.open("wb") as file:
        # Copy the target's permission bits before writing, so that other users can never read private content. Call
        # chmod only if the bits differ, because some file systems reject chmod.
        with suppress(FileNotFoundError):
            if (mode := target.stat().st_mode) != temporary_path.stat().st_mode:
                temporary_path.chmod(stat.S_IMODE(mode))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files left by a killed process. No other process may be writing to `directory`."""
    for temporary_path in directory.glob(".*.tmp"):
        temporary_path.unlink()
