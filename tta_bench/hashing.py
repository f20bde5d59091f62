"""Digests of values and files, seeds derived from them, and lookup of unhashable values."""

import hashlib
import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from .errors import UsageError


def compute_digest(*values: object) -> str:
    """Return the SHA-256 of JSON-serializable `values`. The digest is independent of the machine and the process."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def content_digest(path: Path) -> str:
    """Return the SHA-256 of a file, or a digest of the names and contents of a directory's non-hidden entries."""
    try:
        if not path.is_dir():
            file_status = path.stat()
            return _compute_file_digest(
                path, (file_status.st_ino, file_status.st_size, file_status.st_mtime_ns, file_status.st_ctime_ns)
            )
        return compute_digest(
            [(entry.name, content_digest(entry)) for entry in sorted(path.iterdir()) if entry.name[0] != "."]
        )
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error


@cache  # Many runs hash the same large files. `file_version` serves only as part of the cache key.
def _compute_file_digest(path: Path, file_version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def normalize_newlines(content: bytes) -> bytes:
    """Undo the CRLF conversion that Git and shell redirection apply to text files on Windows."""
    return content.replace(b"\r\n", b"\n")


def derive_seed(*values: object) -> int:
    """Return a 60-bit seed that depends only on `values`."""
    return int(compute_digest(*values)[:15], 16)


def memoize[Value](function: Callable[..., Value]) -> Callable[..., Value]:
    """Return a memoized `function`. Unlike `functools.cache`, it accepts unhashable arguments."""
    # Arguments with the same repr are also compared for equality, because distinct classes can have the same repr.
    calls_by_repr: dict[str, list[tuple[object, Value]]] = {}

    def call_memoized(*arguments: object) -> Value:
        calls = calls_by_repr.setdefault(repr(arguments), [])
        for earlier_arguments, value in calls:
            if earlier_arguments == arguments:
                return value
        calls.append((arguments, value := function(*arguments)))
        return value

    return call_memoized


def deduplicate[Value](values: Iterable[Value]) -> list[Value]:
    """Return the first occurrence of each of `values`, which may be unhashable."""
    unique_values: list[Value] = []
    append_once = memoize(unique_values.append)
    for value in values:
        append_once(value)
    return unique_values
