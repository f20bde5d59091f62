"""Reading class names from text, JSON and YAML files, in the formats that datasets and libraries distribute."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from ..documents import read_mapping
from ..errors import UsageError
from ..files import read_text
from .class_names import derive_class_names, log_conversions, quote_name, reject_ambiguous_numbers

DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml")
UNSUPPORTED_SUFFIXES = (".csv", ".tsv", ".rtf", ".xlsx", ".docx")
# Matches a line that is not a class name: a comment, a Markdown code fence, Excel's `sep=` line, a quoted cell, or a
# row of several cells.
NON_NAME_LINE = re.compile(r"""(#|```|sep=).*|".*"|'.*'|.*[,;]|[^\t]*\t.*""")
HEADING = re.compile(r"(class(es)?|labels?|categor(y|ies)|(class|label|category)?[ _]?names?):?", re.IGNORECASE)
CODE_AND_NAME = re.compile(r"(?P<code>n\d{8}|\d{1,9})(?:[:,]\s*|\s+)(\S[^\t]*)")


class ClassList(NamedTuple):
    names: dict[str, str]
    """The name of each label, in label order."""
    is_zero_based: bool = False
    """Whether the file states that the classes are numbered from 0."""


def read_class_list(path: Path) -> ClassList:
    """Read a card's `class_names` file.

    Names in a YAML file are used as written. Names in other formats are converted by `derive_class_names`.
    """
    class_list = _read_entries(path)
    entries = list(class_list.names.values())
    if path.suffix.lower() in (".yaml", ".yml"):
        return class_list
    reject_ambiguous_numbers(entries, path, "Write the names in the card's `class_names`, which is used as written.")
    names = derive_class_names(entries)
    log_conversions(path, entries, names)
    return class_list._replace(names=dict(zip(class_list.names, names, strict=True)))


def read_class_entries(path: Path) -> list[str]:
    """Return the unconverted class entries of the file at `path`, in label order."""
    return list(_read_entries(path).names.values()) if path.suffix.lower() in DOCUMENT_SUFFIXES else _read_lines(path)


def _read_entries(path: Path) -> ClassList:
    if path.suffix.lower() in DOCUMENT_SUFFIXES:
        with suppress(OSError, ValidationError):  # `read_mapping` reports the error below.
            return _create_class_list(TypeAdapter(list[str]).validate_json(read_text(path)))
        return _parse_mapping(read_mapping(path, "class names file"), path)
    if not (lines := _read_lines(path)):
        raise UsageError(f"The class names file {path} is empty.")
    matches = [match for line in lines if (match := CODE_AND_NAME.fullmatch(line))]
    # Treat leading numbers as labels only if `derive_class_names` removes them. In `747 jet`, the number is part of the
    # name.
    if len({match["code"] for match in matches}) == len(lines) and not any(
        name.startswith(f"{match['code']} ") for match, name in zip(matches, derive_class_names(lines), strict=True)
    ):
        return ClassList({match["code"]: match.group() for match in matches})
    return _create_class_list(lines)


def _read_lines(path: Path) -> list[str]:
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise UsageError(f"The classes file {path} must be .json, .yaml, or .txt with one name per line.")
    try:
        lines = [line.strip() for line in read_text(path).splitlines()]
    except OSError as error:
        raise UsageError(f"Cannot read the classes file {path}: {error.strerror}.") from error
    entries = list(filter(None, lines))
    if not all(map(CODE_AND_NAME.fullmatch, entries)):
        for line_number, line in enumerate(lines, 1):
            if NON_NAME_LINE.fullmatch(line) or (HEADING.fullmatch(line) and line == entries[0]):
                raise UsageError(
                    f"{path}, line {line_number}: {line!r:.80} would be read as a class. List only the class names."
                )
    return entries


def _parse_mapping(content: dict[str, Any], path: Path) -> ClassList:
    if not content:
        raise UsageError(f"The class names file {path} is empty.")
    if all(type(index) is int for index in content.values()):  # torchvision's `class_to_idx`.
        if len(set(content.values())) < len(content):
            raise UsageError(f"The class names file {path} gives two classes the same index.")
        return ClassList({str(content[name]): name for name in sorted(content, key=content.__getitem__)})
    if set(content) == set(map(str, range(len(content)))):
        entries = [content[str(index)] for index in range(len(content))]
        # Keras's `imagenet_class_index.json` maps each index to a WordNet id and a name.
        if all(isinstance(entry, list) and list(map(type, entry)) == [str, str] for entry in entries):
            return ClassList(dict(entries), is_zero_based=True)
    if invalid_keys := [key for key, name in content.items() if not isinstance(name, str)]:
        raise UsageError(
            f"The class names file {path} must give one name for each label, but has "
            f"{content[invalid_keys[0]]!r:.80} for {quote_name(invalid_keys[0])}."
        )
    return ClassList(content)


def _create_class_list(entries: list[str]) -> ClassList:
    """Return a `ClassList` in which each entry is its own key.

    The key of a repeated entry has the entry's index appended, so only a numeric label can select that class.
    """
    names: dict[str, str] = {}
    for index, entry in enumerate(entries):
        names[f"{entry} ({index})" if entry in names else entry] = entry
    return ClassList(names)
