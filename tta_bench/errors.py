"""User-facing exceptions, and helpers that format their messages."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from typing import Any

MAX_MESSAGE_LENGTH = 2000
MAX_ITEM_LENGTH = 300
MAX_CHOICE_COUNT = 50


class UsageError(Exception):
    """Invalid input. The message states the cause and the fix, and the command line exits with status 2."""

    def __init__(self, message: object = "") -> None:
        super().__init__(truncate_text(str(message), MAX_MESSAGE_LENGTH))


class RunsFailed(Exception):
    """At least one run failed. The remaining runs completed."""

    def __init__(self, failures: Sequence[tuple[str, Exception]], results: list[Any]) -> None:
        super().__init__(failures, results)
        self.failures = failures
        """Each failed run's title and error."""
        self.results = results
        """The results of the runs that completed."""

    def __str__(self) -> str:
        lines = [
            f"{title}: {str(error).strip().splitlines()[-1] if str(error).strip() else repr(error)}"
            for title, error in self.failures
        ]
        run_count = len(lines) + len(self.results)
        heading = f"{len(lines)} of {run_count} runs failed. Run the same command again to retry them."
        return "\n  ".join([heading, format_truncated_list(lines, "\n  ")])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


@contextmanager
def convert_exit_to_error() -> Iterator[None]:
    """Convert SystemExit to RuntimeError, so that a plugin's `sys.exit` fails only its own run.

    An unhandled SystemExit would end all runs, possibly with exit status 0.
    """
    try:
        yield
    except SystemExit as error:
        raise RuntimeError(f"The method called sys.exit({error.code!r}).") from error


@cache
def warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(truncate_text(message, MAX_MESSAGE_LENGTH))


def format_unknown_name(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return an error message for an unknown `name`, with the closest matches and the list of `choices`."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    close_matches = [choices_by_key[key] for key in get_close_matches(name.casefold(), choices_by_key)]
    hint = f" Did you mean {format_truncated_list(close_matches, ' or ')}?" if close_matches else ""
    choice_list = format_truncated_list(list(choices_by_key.values()), max_item_count=MAX_CHOICE_COUNT)
    return f"Unknown {kind} {truncate_text(repr(name))}.{hint} Choices: {choice_list or 'none'}."


def format_truncated_list(items: Sequence[str], separator: str = ", ", max_item_count: int = 5) -> str:
    suffix = [f"and {len(items) - max_item_count} more"] if len(items) > max_item_count else []
    return separator.join([*map(truncate_text, items[:max_item_count]), *suffix])


def truncate_text(text: str, max_length: int = MAX_ITEM_LENGTH) -> str:
    """Shorten `text` to `max_length`. Keep the start and the end, where a message states its cause and hint."""
    if len(text) <= max_length:
        return text
    marker = " [...] "
    part_length = (max_length - len(marker)) // 2
    return text[:part_length] + marker + text[-part_length:]
