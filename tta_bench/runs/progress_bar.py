"""A run's progress bar, with the running accuracy and the remaining time."""

import sys
import threading
from typing import Any, Self

from tqdm import tqdm

from ..model.queries import Queries

BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total} [{elapsed}, {remaining} left{postfix}]"

# With non-zero smoothing, tqdm updates its rate only in `update`, so the remaining time does not grow during a long
# model call. A value this small makes the rate the mean over the whole run.
RATE_OPTIONS: dict[str, Any] = {"smoothing": 1e-9, "mininterval": 0, "miniters": 0}


class ProgressBar:
    """A progress bar that a background thread redraws, because one batch can take many minutes."""

    def __init__(
        self,
        title: str,
        completed_count: int,
        total_count: int,
        queries: Queries,
        expected_query_count: int | None,
        is_visible: bool,
    ) -> None:
        self._bar = tqdm(
            desc=title,
            initial=completed_count,
            total=total_count,
            bar_format=BAR_FORMAT,
            leave=False,
            disable=not is_visible,
            **RATE_OPTIONS,
        )
        self._total_count, self._completed_count = total_count, completed_count
        self._queries, self._expected_query_count = queries, expected_query_count
        self._stop_event, self._draw_lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._redraw_periodically, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_event.set()
        self._thread.join()
        self._bar.close()

    def update(self, completed_count: int, accuracy: float | None) -> None:
        is_first_update, self._completed_count = not self._completed_count, completed_count
        self._bar.set_postfix_str("" if accuracy is None else f"accuracy {accuracy:.2f}%", refresh=False)
        if is_first_update:
            self._draw_bar()

    def _redraw_periodically(self) -> None:
        interval_seconds = 0.5 if sys.stderr.isatty() else 30
        while not self._stop_event.wait(interval_seconds):
            self._draw_bar()

    def _draw_bar(self) -> None:
        estimated_count = (
            self._total_count * self._queries.images / self._expected_query_count if self._expected_query_count else 0
        )
        with self._draw_lock:
            if (advance := min(max(self._completed_count, estimated_count), self._total_count) - self._bar.n) > 0:
                self._bar.update(advance)
            else:
                self._bar.refresh()
