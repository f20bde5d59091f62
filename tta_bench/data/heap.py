"""Returning freed memory to the operating system. Without `malloc_trim`, glibc only releases the top of its heap."""

import ctypes
import sys

# Small long-lived objects fragment the heap during a long run, so the heap is trimmed periodically. The interval is
# long because trimming causes page faults.
TRIM_INTERVAL_SECONDS = 60.0


def trim_heap() -> None:
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
