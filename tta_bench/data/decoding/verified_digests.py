"""Caching the digests of successfully decoded images, because decoding is several times slower than hashing."""

from contextlib import suppress
from pathlib import Path

import PIL

from ...errors import UsageError
from ...files import get_verified_digests_directory, write_files
from ...hashing import compute_digest
from .encoded_image import CHECK_VERSION

# No cache file is written for fewer images than this, because decoding them takes only about a second.
MIN_SAVED_DIGEST_COUNT = 1000


def load_verified_digests(dataset_name: str) -> set[str]:
    try:
        return set(_get_cache_path(dataset_name).read_text("ascii", errors="replace").split())
    except OSError:
        return set()


def save_verified_digests(dataset_name: str, digests: set[str]) -> None:
    """Save `digests`. Write errors are ignored, because the cache only affects speed."""
    if len(digests) >= MIN_SAVED_DIGEST_COUNT:
        cache_path = _get_cache_path(dataset_name)
        with suppress(UsageError):
            write_files(cache_path.parent, {cache_path.name: "\n".join(digests).encode()})


def _get_cache_path(dataset_name: str) -> Path:
    return get_verified_digests_directory() / compute_digest(dataset_name, PIL.__version__, CHECK_VERSION)[:16]
