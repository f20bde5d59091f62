"""Writing output files, and deciding whether an existing file may be replaced without `--force`.

The digest of each output is recorded in the cache, keyed by its path. A file whose path has no record, such as one
in a fresh clone, is recognised by its checksum comment or, if it has none, by its structure.
"""

import csv
import hashlib
import io
import json
import re
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import UsageError
from ..files import get_cache_root, is_stream, write_files
from ..hashing import compute_digest, normalize_newlines
from ..results.predictions import CURVES_FILENAME, PREDICTIONS_FILENAME
from ..results.store import RESULT_FILENAME
from .formats.records import FIELD_NAMES

MAX_OUTPUT_BYTES = 2**28
"""A larger file is not read, and is never replaced without `--force`."""
PNG_SIGNATURE = b"\x89PNG"
GRID_GRAY_LEVEL, MIN_GRID_LINE_PIXELS = 238, 40
CHECKSUM_PREFIX = "tta-bench checksum "
COMMENT_TEMPLATES = {"markdown": "\n[//]: # ({})\n", "latex": "% {}\n", "html": "<!-- {} -->\n", "svg": "<!-- {} -->\n"}

# These patterns must also match the outputs of earlier releases, which have no checksum. When the first words of a
# table note change, keep the old words in `_NOTE`.
_TITLE = r"(?:Reported by [^\n]*|[^\n]*, (?:fp32|fp16|bf16|int8)\b[^\n]*)"
_NOTE = (
    r"(?:Gain:|A gain needs|An interval needs|Caution:|Hardware:|Time and memory|\\\* Embeddings|† The method"
    r"|With preset=|Brackets |No average:|True labels|The rankings')[^\n]*\n"
)
_MARKDOWN_TABLE = r"\n\n\| (?:# \| )?Method \|(?:[^\n]* \|\n)++"
TABLE_STRUCTURE_PATTERN = re.compile(
    "|".join(
        [
            rf"{_TITLE}\n(?: *#  )?Method  [^\n]*\n(?:─)+\n.*",  # Terminal.
            rf"(?:### Reported by [^\n]*{_MARKDOWN_TABLE}\n(?:- [^\n]*\n)++\n?"
            rf"|### {_TITLE}{_MARKDOWN_TABLE}\n?(?:{_NOTE})*+\n?)++",
            r"% Needs \\usepackage\{booktabs,graphicx\}\n"
            r"(?:\n(?:\\clearpage\n\n)?\\begin\{table\*\}\[tp\]\n(?>.*?\\end\{table\*\}\n))++",
            r'<!doctype html>\n(?>.*?<footer class="note">Made by tta-bench\.).*</html>\n',
        ]
    ).encode(),
    re.DOTALL,
)
PLOT_STRUCTURE_PATTERN = re.compile(
    b"|".join(
        [
            # Each pattern requires Matplotlib's metadata and one non-default setting: 150 dpi (PNG), TrueType fonts
            # (PDF) or one of our axis labels (SVG). The PDF and SVG patterns also require a grid opacity of 0.25. For
            # PNG, `_has_grid_line` looks for the grid in the pixels.
            rb"\x89PNG.{0,100}Software\0Matplotlib .{0,100}pHYs\0\0\x17\x12.*",
            rb"%PDF(?>.*?/CIDFontType2)(?>.*?/CA 0\.25 )(?>.*?/Creator \(Matplotlib )(?>.*?%%EOF\n)",
            rb"<\?xml [^\n]*\n<!DOCTYPE svg (?>.*?<dc:title>Matplotlib )(?>.*?stroke-opacity: 0\.25;)"
            rb"(?>.*?<!-- (?:Points, with|Accuracy (?:so far )?\(%\)|Loss -->)).*</svg>\n",
        ]
    ),
    re.DOTALL,
)


def append_checksum(content: bytes, format: str) -> bytes:
    """Append a comment with the digest of `content`, if `format` has comments."""
    comment = CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest()[:16]
    return content + COMMENT_TEMPLATES.get(format, "").format(comment).encode()


def has_table_structure(content: bytes) -> bool:
    return bool(TABLE_STRUCTURE_PATTERN.fullmatch(content)) or _has_record_structure(content)


def has_plot_structure(content: bytes) -> bool:
    is_match = bool(PLOT_STRUCTURE_PATTERN.fullmatch(content))
    return is_match and (not content.startswith(PNG_SIGNATURE) or _has_grid_line(content))


def write_outputs(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents` by file name, and record each file's digest if the cache is writable."""
    write_files(directory, contents)
    for name, content in contents.items():
        if not is_stream(directory / name):
            with suppress(OSError, UsageError):
                record_path = _get_record_path(directory / name)
                record_path.unlink(missing_ok=True)  # A failed write must not leave the previous output's digest.
                write_files(record_path.parent, {record_path.name: _compute_content_digest(content)})


def check_output_paths(
    paths: Iterable[Path], has_structure: Callable[[bytes], bool], command: str, force: bool
) -> None:
    """Raise `UsageError` unless every path may be written. `has_structure` recognises outputs with no checksum."""
    for path in paths:
        try:
            if not path.exists() or is_stream(path):
                continue
            if path.is_dir():
                raise UsageError(f"Cannot write {path}: it is a directory.")
            if _is_run_file(path.resolve()):
                raise UsageError(f"Cannot write {path}: it belongs to a stored run. Choose another --output.")
            if not force and (reason := _find_reason_to_keep(path, has_structure)):
                raise UsageError(f"Not replacing {path}: {reason}. Move it, or use `tta-bench {command} --force`.")
        except OSError as error:
            raise UsageError(f"Cannot check the existing file {path}: {error.strerror}.") from error


def _is_run_file(path: Path) -> bool:
    if path.name not in (RESULT_FILENAME, PREDICTIONS_FILENAME, CURVES_FILENAME):
        return False
    result_path = path.with_name(RESULT_FILENAME)
    return result_path.is_file() and b'"identity":' in result_path.read_bytes()


def _find_reason_to_keep(path: Path, has_structure: Callable[[bytes], bool]) -> str | None:
    file_stat = path.stat()
    if not file_stat.st_mode & stat.S_IWUSR:
        return "it is read-only"
    if file_stat.st_size <= MAX_OUTPUT_BYTES:
        content, recorded_digest = _normalize_content(path.read_bytes()), _read_recorded_digest(path)
        if not content or recorded_digest == _compute_content_digest(content) or _has_valid_checksum(content):
            return None
        if recorded_digest or CHECKSUM_PREFIX.encode() in content:
            return "it was edited after tta-bench wrote it"
        if has_structure(content):
            return None
    return "it is not an unedited output of this command"


def _get_record_path(output_path: Path) -> Path:
    return get_cache_root() / "output-digests" / compute_digest(str(output_path.resolve()))


def _read_recorded_digest(output_path: Path) -> bytes | None:
    with suppress(OSError):
        return _get_record_path(output_path).read_bytes()
    return None


def _compute_content_digest(content: bytes) -> bytes:
    return hashlib.sha256(_normalize_content(content)).hexdigest().encode()


def _normalize_content(content: bytes) -> bytes:
    return content if content.startswith((PNG_SIGNATURE, b"%PDF")) else normalize_newlines(content)


def _has_grid_line(png_content: bytes) -> bool:
    try:
        pixels = np.asarray(Image.open(io.BytesIO(png_content)).convert("L"))
    except OSError, SyntaxError, ValueError, Image.DecompressionBombError:
        return False
    return bool((pixels == GRID_GRAY_LEVEL).sum(axis=0).max() >= MIN_GRID_LINE_PIXELS)


def _has_valid_checksum(content: bytes) -> bool:
    return any(
        append_checksum(content[: -len(append_checksum(b"", format))], format) == content
        for format in COMMENT_TEMPLATES
    )


def _has_record_structure(content: bytes) -> bool:
    """Return whether `content` is CSV or JSON with exactly the leaderboard's fields."""
    try:
        if content.startswith(b"{"):
            document = json.loads(content)
            return list(document) == ["format_version", "baseline", "entries", "averages", "reported"] and all(
                list(entry) == [*FIELD_NAMES, "runs"] for entry in document["entries"]
            )
        rows = csv.reader(io.StringIO(content.decode()))
        return next(rows) == FIELD_NAMES and all(len(row) == len(FIELD_NAMES) for row in rows)
    except ValueError, TypeError, RecursionError, csv.Error:
        return False
