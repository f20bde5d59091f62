"""Digests of the external inputs that a plugin read while it ran, and detection of changes to those inputs.

A dependency's key is `KIND:NAME`, and its value is a digest.
"""

import hashlib
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ..errors import UsageError
from ..hashing import compute_digest, content_digest

Dependencies = dict[str, str]

FILE, DIRECTORY, ENVIRONMENT = "file", "directory", "environment"
UNTRACKED = "untracked"
"""An input whose value cannot be known, such as a subprocess or a network connection."""
LOCATION_KEY = "location:"
"""The key for the working directory and the plugin's path. If either changes, relative paths name other files."""
ABSENT = "absent"
# Environment variables are hashed with PBKDF2, because a value can be a password and result files are shared.
KEY_DERIVATION_ITERATIONS = 200_000


def compute_dependency_digest(key: str) -> str:
    """Return the current digest of a file, a directory's listing or an environment variable."""
    kind, _, name = key.partition(":")
    if kind == ENVIRONMENT:
        return _hash_environment_variable(name, os.environ[name]) if name in os.environ else ABSENT
    path = Path(name)
    try:
        if kind == DIRECTORY:
            return compute_digest(sorted(entry.name for entry in path.iterdir() if entry.name != "__pycache__"))
        if kind == FILE and path.is_file():
            return content_digest(path)
    except OSError, UsageError:
        return ABSENT
    return DIRECTORY if kind == FILE and path.is_dir() else ABSENT


def describe_change(dependencies: Mapping[str, str], location: str | None = None) -> str | None:
    """Describe the first changed or untracked dependency. Return None if all digests equal the recorded digests."""
    for key, recorded_digest in dependencies.items():
        kind, _, name = key.partition(":")
        if kind == UNTRACKED:
            return f"it used {name}, which cannot be checked for changes"
        if key == LOCATION_KEY:
            if location not in (None, recorded_digest):
                return "it read files, and its own path or the working directory has changed"
        elif compute_dependency_digest(key) != recorded_digest:
            return f"the {'environment variable' if kind == ENVIRONMENT else kind} {name} has changed"
    return None


@cache
def _hash_environment_variable(name: str, value: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), KEY_DERIVATION_ITERATIONS).hex()
