"""A disk cache of view embeddings, shared by all methods, runs and processes.

A stream is the sequence of views that a run reads. Every run reads its stream from the start, so LRU eviction would
delete each entry just before the entry is needed. Instead, each entry is assigned to the stream that last used it, and
a stream evicts only the entries of other streams. If a stream is larger than the cache, only its first entries are
stored.

Embeddings from hosted APIs cost money, so they are in a second, permanent cache that has no size limit.
"""

import hashlib
import logging
import math
import os
import sqlite3
import struct
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError, warn_once
from ..files import get_cache_root

SIZE_ENVIRONMENT_VARIABLE, DEFAULT_SIZE_GB = "TTA_BENCH_CACHE_GB", 10
WRITE_INTERVAL_SECONDS, MAX_PENDING_COUNT = 2, 8192
KEYS_PER_SQL_QUERY = 500
# ROW_OVERHEAD_BYTES estimates a row's size apart from its vector: the other columns, two index entries, and a share of
# the page's unused space.
ROW_OVERHEAD_BYTES, PAGE_BYTES = 300, 32768
RESERVED_PAGE_COUNT = 4
# The schema keeps the default rollback journal, because a write-ahead log is unsafe on a cluster's network file system.
SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS streams (id INTEGER PRIMARY KEY, name TEXT, used REAL);
CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, stream INTEGER, seconds REAL, checksum INTEGER, vector BLOB);
CREATE INDEX IF NOT EXISTS by_stream ON entries (stream);
"""
EVICT_QUERY = """
DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE stream = ? ORDER BY rowid DESC LIMIT ?)
"""

log = logging.getLogger(__name__)


class CacheEntry(NamedTuple):
    vector: bytes
    seconds: float
    """The embedding's computation time. A cache hit adds this to the run's time, to keep timings comparable."""


class CacheUsage(NamedTuple):
    name: str
    view_count: int
    seconds: float


def get_cache_path(is_permanent: bool = False) -> Path:
    return get_cache_root() / ("hosted-1.sqlite" if is_permanent else "embeddings-1.sqlite")


def get_max_cache_bytes() -> int:
    gigabytes = os.environ.get(SIZE_ENVIRONMENT_VARIABLE) or DEFAULT_SIZE_GB
    try:
        if 0 <= float(gigabytes) < math.inf:
            return int(float(gigabytes) * 1e9)
    except ValueError:
        pass
    raise UsageError(f"{SIZE_ENVIRONMENT_VARIABLE} must be a number of gigabytes, such as 2.5, not {gigabytes!r}.")


class EmbeddingCache:
    """A connection to the cache. On an error, the run continues uncached, or stops if the cache is permanent."""

    def __init__(self, encoder_digest: str, stream_digest: str, stream_name: str, is_permanent: bool = False) -> None:
        """Open the cache. `encoder_digest` is a digest of every input that affects an embedding, except the view."""
        self._encoder_digest, self._stream_name, self._is_permanent = encoder_digest, stream_name, is_permanent
        self._max_bytes = sys.maxsize if is_permanent else get_max_cache_bytes()
        self._stream_id = int.from_bytes(self._compute_key(stream_digest)[:7])
        self._pending_entries: dict[bytes, CacheEntry] = {}
        self._reassigned_keys: set[bytes] = set()
        self._last_write_time = time.monotonic()
        self._database: sqlite3.Connection | None = None
        with self._disable_on_error():
            get_cache_path().parent.mkdir(parents=True, exist_ok=True)
            if _supports_record_locks(get_cache_root()):
                self._database = _open_database(get_cache_path(is_permanent))
            elif is_permanent:
                raise OSError("its file system has no POSIX locks")
            else:
                warn_once(
                    f"Embeddings are not cached, because the file system of {get_cache_root()} has no POSIX locks. "
                    "Set TTA_BENCH_CACHE to a directory on a local disk."
                )

    def get(self, view_keys: Sequence[str]) -> list[CacheEntry | None]:
        """Return the entry of each view, or None for a miss. Hits are reassigned to this stream."""
        keys = [self._compute_key(view_key) for view_key in view_keys]
        hits = {key: self._pending_entries[key] for key in keys if key in self._pending_entries}
        for batch in batched(keys, KEYS_PER_SQL_QUERY, strict=False):
            with self._disable_on_error():
                query = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(batch))})"
                rows = self._database.execute(query, batch) if self._database else []
                for key, stream_id, seconds, checksum, vector in rows:
                    if checksum == _compute_checksum(key, entry := CacheEntry(vector, seconds)):
                        hits[key] = entry
                        if stream_id != self._stream_id:
                            self._reassigned_keys.add(key)
        self._flush_if_due()
        return [hits.get(key) for key in keys]

    def put(self, entries: Mapping[str, CacheEntry]) -> None:
        self._pending_entries |= {self._compute_key(view_key): entry for view_key, entry in entries.items()}
        self._flush_if_due()

    def close(self) -> None:
        self._flush()
        if self._database:
            self._database.close()
        self._database = None

    def _compute_key(self, view_key: str) -> bytes:
        return hashlib.sha256(f"{self._encoder_digest}/{view_key}".encode()).digest()[:20]

    def _flush_if_due(self) -> None:
        pending_count = len(self._pending_entries) + len(self._reassigned_keys)
        is_overdue = time.monotonic() > self._last_write_time + WRITE_INTERVAL_SECONDS
        if pending_count >= MAX_PENDING_COUNT or (pending_count and is_overdue):
            self._flush()

    def _flush(self) -> None:
        entries, self._pending_entries = self._pending_entries, {}
        reassigned_keys, self._reassigned_keys = self._reassigned_keys, set()
        if database := self._database:
            with self._disable_on_error(), database:
                stream_id = self._stream_id
                database.execute("BEGIN IMMEDIATE")
                database.execute("REPLACE INTO streams VALUES (?, ?, ?)", (stream_id, self._stream_name, time.time()))
                database.executemany(
                    "UPDATE entries SET stream = ? WHERE key = ?", ((stream_id, key) for key in reassigned_keys)
                )
                rows = [
                    (key, stream_id, entry.seconds, _compute_checksum(key, entry), entry.vector)
                    for key, entry in entries.items()
                ]
                vector_bytes = next((len(entry.vector) for entry in entries.values()), 0)
                free_row_count = self._evict_other_streams(database, len(rows), vector_bytes) if rows else 0
                database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", rows[:free_row_count])
        self._last_write_time = time.monotonic()

    def _evict_other_streams(self, database: sqlite3.Connection, row_count: int, vector_bytes: int) -> int:
        """Evict the least recently used streams until `row_count` rows fit, and return how many rows fit."""

        def count_free_rows() -> int:
            page_count, free_page_count = (
                database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count")
            )
            used_bytes = (page_count - free_page_count + RESERVED_PAGE_COUNT) * PAGE_BYTES
            return (self._max_bytes - used_bytes) // (vector_bytes + ROW_OVERHEAD_BYTES)

        query = "SELECT id FROM streams WHERE id != ? ORDER BY used"
        for (stream_id,) in database.execute(query, (self._stream_id,)).fetchall():
            while (excess_row_count := row_count - count_free_rows()) > 0:
                if not database.execute(EVICT_QUERY, (stream_id, excess_row_count)).rowcount:
                    database.execute("DELETE FROM streams WHERE id = ?", (stream_id,))
                    break
            else:
                break
        return max(0, count_free_rows())

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        # _compute_checksum raises TypeError or struct.error if a column of a corrupt row has the wrong type.
        except (sqlite3.Error, OSError, TypeError, struct.error) as error:
            if self._database:
                self._database.close()
            self._database = None
            if self._is_permanent:
                raise UsageError(
                    f"Cannot keep the API's embeddings in {get_cache_path(is_permanent=True)}: {error}. "
                    "Set TTA_BENCH_CACHE to a writable directory on a local disk."
                ) from error
            log.warning(
                "Continuing without the cache %s: %s. `tta-bench cache clear` resets it.", get_cache_path(), error
            )


def get_cache_usage() -> list[CacheUsage]:
    """Return the usage grouped by the name of the stream that last used each entry, most recent first."""
    if not get_cache_path().exists():
        return []
    query = """SELECT name, count(*), sum(seconds) FROM entries JOIN streams ON stream = id
               GROUP BY name ORDER BY max(used) DESC"""
    try:
        with closing(_open_database(get_cache_path())) as database:
            return [CacheUsage(*row) for row in database.execute(query)]
    except sqlite3.Error as error:
        raise UsageError(f"Cannot read {get_cache_path()}: {error}. `tta-bench cache clear` resets it.") from error


def clear_embedding_cache() -> None:
    """Delete all entries, or the database file if it is corrupt.

    The entries are deleted with SQL statements, so that running processes can continue to use the file.
    """
    if not get_cache_path().exists():
        return
    try:
        with closing(_open_database(get_cache_path())) as database:
            database.executescript("BEGIN IMMEDIATE; DELETE FROM entries; DELETE FROM streams; COMMIT;")
    except sqlite3.OperationalError as error:
        raise UsageError(f"Cannot clear {get_cache_path()}: {error}. Delete it when no run is using it.") from error
    except sqlite3.DatabaseError:
        get_cache_path().unlink()


def _supports_record_locks(directory: Path) -> bool:
    """Return whether POSIX record locks work in `directory`.

    NFS without locking returns ENOLCK. SQLite treats that error as lock contention, so every run would wait for
    SQLite's timeout.
    """
    if sys.platform != "win32":
        import fcntl

        with tempfile.TemporaryFile(dir=directory) as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return False
    return True


def _open_database(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=60, isolation_level=None)
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'by_stream'").fetchall():
        database.executescript(SCHEMA)
    return database


def _compute_checksum(key: bytes, entry: CacheEntry) -> int:
    """Return the CRC-32 of a row. SQLite does not detect corruption inside a value."""
    return zlib.crc32(key + struct.pack("<d", entry.seconds) + entry.vector)
