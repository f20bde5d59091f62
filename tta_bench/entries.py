"""Parsing `NAME:option=value` and `FILE.py:CLASS`. This module must not import torch, because reports use it."""

import re
from typing import Any

from .errors import UsageError

# A Windows path contains a colon, so the path ends at the first `.py` that is followed by a colon or by the end of the
# entry.
FILE_ENTRY_PATTERN = re.compile(r"(?P<path>.*?\.py)(?::\s*(?P<name>\w+)\s*(?=:|$))?(?::(?P<options>.*))?", re.DOTALL)
NAME_WITH_OPTION_PATTERN = re.compile(r"[\w.-]+(?<!\.py)\s*:\s*[\w-]+\s*=")


def split_entry(entry: str) -> tuple[str | None, str, str]:
    """Return the file path (None for a registered name), the name or class name, and the unparsed options."""
    if not NAME_WITH_OPTION_PATTERN.match(entry.strip()) and (match := FILE_ENTRY_PATTERN.fullmatch(entry.strip())):
        return match["path"], match["name"] or "", match["options"] or ""
    name, _, options_text = entry.partition(":")
    return None, name.strip(), options_text


def parse_options(entry: str, options_text: str) -> dict[str, Any]:
    """Parse `name=value,name=value` into string values by name. `entry` is quoted in error messages."""
    options = {}
    # Only a comma before `name=` separates options, so that a template may contain commas.
    for assignment in re.split(r",(?=\s*[\w-]+\s*=)", options_text) if options_text.strip() else []:
        name, separator, value = (token.strip() for token in assignment.partition("="))
        if not separator:
            raise UsageError(
                f"Cannot parse the options in {entry!r}. Write them as NAME:option=value,option=value, "
                "and a class as file.py:Class."
            )
        if name in options:
            raise UsageError(f"{entry!r} sets {name} twice. To compare two values, repeat the method.")
        options[name] = value
    return options
