"""Matching a `run -m` argument to a stored result, without importing the method."""

import json
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from ..entries import parse_options, split_entry
from ..errors import UsageError
from ..files import expand_user_path
from ..results.schema import Result, format_method_label

BOOLEAN_ADAPTER, NUMBER_ADAPTER = TypeAdapter(bool), TypeAdapter[int | float](int | float)


def get_bare_name(entry: str) -> str | None:
    """Return the method or class name in `entry`, a `run -m` argument, or None if `entry` has options."""
    _, name, options = split_entry(entry)
    return None if options.strip() else name


def matches_run(entry: str, run: Result) -> bool:
    """Return whether `entry`, a `run -m` argument, describes the method and the options of `run`.

    `entry` must set every non-default option of `run`, and each value that it sets must equal the value in `run`.
    """
    if entry == format_method_label(run.method, run.options):
        return True
    _, name, text = split_entry(entry)
    if name != run.method:
        return False
    try:
        options = {key.replace("-", "_"): value for key, value in parse_options(entry, text).items()}
    # `entry` may be a table label with a suffix, such as a version tag, which does not parse.
    except UsageError:
        return False
    return run.options.keys() <= options.keys() and all(_matches_option(run, *item) for item in options.items())


def _matches_option(run: Result, name: str, text: str) -> bool:
    values = run.identity.config | run.options  # The identity contains the defaults too, but no paths.
    if name in values:
        is_path = name not in run.identity.config and isinstance(values[name], str)
        return (
            expand_user_path(text) == expand_user_path(values[name]) if is_path else _matches_value(text, values[name])
        )
    # The options `prompts`, `template` and `class_position` are recorded only in `run.prompts`.
    prompts, _, class_position = run.prompts.partition(", class_position=")
    if name == "prompts":
        return prompts in (str(expand_user_path(text)), expand_user_path(text).name)
    return text == {"template": prompts, "class_position": class_position or "end"}.get(name)


def _matches_value(text: str, value: Any) -> bool:
    """Return whether `text` equals `value` when parsed as the type of `value`, as pydantic parsed it for the run."""
    with suppress(ValueError):
        if isinstance(value, bool):
            return BOOLEAN_ADAPTER.validate_python(text) == value
        if isinstance(value, int | float):
            return NUMBER_ADAPTER.validate_python(text) == value
        if not isinstance(value, str) and json.loads(text) == value:
            return True
    return text == str(value)
