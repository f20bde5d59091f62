"""A thread-safe LRU store of clients' data, bounded by entry count, total size and idle time."""

import threading
from typing import NamedTuple

from cachetools import TTLCache

IDLE_TIMEOUT_SECONDS = 3600


class _Entry[Value](NamedTuple):
    value: Value
    size_bytes: int


class ClientStore[Value]:
    """Entries are keyed by client and name, so a client cannot access or detect another client's entries."""

    def __init__(self, max_entry_count: int, max_bytes: int) -> None:
        self._max_entry_count = max_entry_count
        self._entries: TTLCache[tuple[str, str], _Entry[Value]] = TTLCache(
            max_bytes, IDLE_TIMEOUT_SECONDS, getsizeof=lambda entry: entry.size_bytes
        )
        self._lock = threading.RLock()

    def get(self, client: str, name: str) -> Value | None:
        with self._lock:
            if (entry := self._entries.get((client, name))) is None:
                return None
            self._entries[client, name] = entry  # Reassign the entry, because TTLCache resets the TTL only on a write.
            return entry.value

    def put(self, client: str, name: str, value: Value, size_bytes: int) -> None:
        """Store `value`, evicting the least recently used entries. A value over `max_bytes` is discarded instead."""
        with self._lock:
            self._entries.pop((client, name), None)
            if size_bytes <= self._entries.maxsize:
                self._entries[client, name] = _Entry(value, size_bytes)
            if len(self._entries) > self._max_entry_count:
                self._entries.popitem()

    def resize(self, client: str, name: str, size_bytes: int) -> None:
        with self._lock:
            if (value := self.get(client, name)) is not None:
                self.put(client, name, value, size_bytes)

    def delete(self, client: str, name: str | None = None) -> None:
        """Delete the entry `name`, or all entries of `client` if `name` is None."""
        with self._lock:
            for owner, entry_name in self._entries:
                if owner == client and name in (None, entry_name):
                    self._entries.pop((owner, entry_name), None)

    def delete_expired(self) -> None:
        with self._lock:
            self._entries.expire()
