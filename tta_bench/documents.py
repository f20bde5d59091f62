"""Reading the YAML and JSON that users write, and validating it against a schema."""

import json
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from .errors import UsageError, format_unknown_name

MAX_DOCUMENT_BYTES = 128 * 10**6
"""The size limit of a file, and of a YAML document's text after alias expansion."""
MAX_JSON_VALUE_COUNT = 10_000_000
MAX_YAML_VALUE_COUNT = 1_000_000
MAX_DEPTH = 100
MAX_REPORTED_PROBLEM_COUNT = 5
MERGE_KEY = "<<"

_INPUT_REPR = reprlib.Repr(maxlevel=3, maxstring=80, maxother=80)


class _LimitExceededError(Exception):
    """A document exceeds a limit. `read_mapping` prefixes the message with the description and path."""


def _create_unique_dict(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, occurrence_count),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key!r} appears {occurrence_count} times; remove the duplicates")
    return mapping


class _TextLoader(yaml.CBaseLoader):
    """Loads scalars as strings, so that a class name such as `no` or `010` is not converted to a bool or an int."""

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Return the mapping of `node`, with its `<<` merge key applied.

        Explicit keys override merged keys, and earlier merged mappings override later merged mappings.
        """
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise yaml.YAMLError(f"a key in the mapping at line {node.start_mark.line + 1} is a list or a mapping")
        mapping = _create_unique_dict([(key.value, self.construct_object(value, deep)) for key, value in node.value])
        if not any(key.value == MERGE_KEY and not key.style for key, _ in node.value):
            return mapping
        sources = mapping.pop(MERGE_KEY)
        merged_mapping: dict[Any, Any] = {}
        for source in reversed(sources if isinstance(sources, list) else [sources]):
            if not isinstance(source, dict):
                raise ValueError(f"`<<` in the mapping at line {node.start_mark.line + 1} must name mappings")
            merged_mapping |= source
        return merged_mapping | mapping


@dataclass
class _ExpandedSize:
    value_count: int = 1
    character_count: int = 0


def _parse_yaml(content: bytes) -> Any:
    """Parse YAML, after checking the size and depth limits on its event stream.

    The check precedes loading because libyaml's composer overflows the C stack on a deeply nested document.
    """
    sizes_by_anchor: dict[str | None, _ExpandedSize] = {}
    ancestors = [_ExpandedSize(value_count=0)]
    for event in yaml.parse(content, _TextLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            sizes_by_anchor[event.anchor] = size = _ExpandedSize()
            ancestors.append(size)
            if len(ancestors) - 1 > MAX_DEPTH:
                raise RecursionError
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            size = ancestors.pop()
        elif isinstance(event, yaml.ScalarEvent):
            sizes_by_anchor[event.anchor] = size = _ExpandedSize(character_count=len(event.value))
        elif isinstance(event, yaml.AliasEvent) and event.anchor in sizes_by_anchor:
            size = sizes_by_anchor[event.anchor]
            if any(size is ancestor for ancestor in ancestors):
                raise _LimitExceededError(f"has a recursive alias, *{event.anchor}")
        else:
            continue
        ancestors[-1].value_count += size.value_count
        ancestors[-1].character_count += size.character_count
        if sum(ancestor.value_count for ancestor in ancestors) > MAX_YAML_VALUE_COUNT:
            raise _LimitExceededError(f"expands to more than {MAX_YAML_VALUE_COUNT:,} values, the limit for YAML")
        if ancestors[-1].character_count > MAX_DOCUMENT_BYTES:
            raise _LimitExceededError(f"expands to more than the limit of {MAX_DOCUMENT_BYTES:,} characters")
    return yaml.load(content, _TextLoader)


def _parse_json(content: bytes) -> Any:
    # Every JSON value follows one of these bytes, so their count is an upper bound on the number of values.
    if sum(map(content.count, (b",", b"[", b"{"))) > MAX_JSON_VALUE_COUNT:
        raise _LimitExceededError(f"has more than {MAX_JSON_VALUE_COUNT:,} values, the limit for JSON")
    return json.loads(content, object_pairs_hook=_create_unique_dict)


def _check_depth(document: object) -> None:
    containers = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        containers = [
            child
            for parent in containers
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    if containers:
        raise RecursionError


def read_mapping(path: Path, description: str) -> dict[str, Any]:
    """Parse a JSON or YAML file whose top level is a mapping. `description` names the file in errors."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
        if len(content) > MAX_DOCUMENT_BYTES:
            raise _LimitExceededError(f"is larger than the limit of {MAX_DOCUMENT_BYTES // 10**6} MB")
        document = _parse_json(content) if path.suffix.lower() == ".json" else _parse_yaml(content)
        _check_depth(document)
    except _LimitExceededError as error:
        raise UsageError(f"The {description} {path} {error}.") from error
    except OSError as error:
        raise UsageError(f"Cannot read the {description} {path}: {error.strerror}.") from error
    except RecursionError as error:
        raise UsageError(f"The {description} {path} is nested too deeply: the limit is {MAX_DEPTH} levels.") from error
    except (UnicodeError, yaml.reader.ReaderError) as error:
        if isinstance(error, yaml.reader.ReaderError) and error.reason.startswith("control characters"):
            raise UsageError(
                f"The {description} {path} contains the control character U+{error.character:04X} at byte offset "
                f"{error.position}. Remove it, and save the file as UTF-8."
            ) from error
        raise UsageError(f"The {description} {path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, TypeError, yaml.YAMLError) as error:
        hint = "\nPut quotes around text that has {}, # or a colon." if isinstance(error, yaml.YAMLError) else ""
        raise UsageError(f"The {description} {path} is not valid: {error}{hint}") from error
    if not isinstance(document, dict):
        raise UsageError(f"The {description} {path} must hold `name: value` pairs, in YAML or JSON.")
    return document


def validate_values[Schema: BaseModel](
    schema: type[Schema], values: Mapping[str, Any], error_prefix: str, extra_option_names: Sequence[str] = ()
) -> Schema:
    """Build `schema` from `values`, or raise a UsageError that lists the invalid fields after `error_prefix`.

    The suggestions for an unknown option are the schema's fields and `extra_option_names`.
    """
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors(include_url=False, include_context=False)[:MAX_REPORTED_PROBLEM_COUNT]:
            name = ".".join(map(str, problem["loc"]))
            message = problem["msg"].removeprefix("Value error, ").rstrip(".") + "."
            if problem["type"] == "extra_forbidden":
                message = format_unknown_name("option", name, [*schema.model_fields, *extra_option_names])
            elif problem["type"] == "missing":
                message = f"{name} is missing."
            elif name:
                message = f"{name}={_INPUT_REPR.repr(problem['input']):.80}: {message}"
            problems.append(message)
        if omitted_count := error.error_count() - len(problems):
            problems.append(f"And {omitted_count:,} more {'problem' if omitted_count == 1 else 'problems'}.")
        # Suppress exception chaining, because a traceback would print every problem in the ValidationError.
        raise UsageError(f"{error_prefix}: {' '.join(problems)}") from None
