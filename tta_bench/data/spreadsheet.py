"""Reading a CSV of image paths and labels, in the dialects that scripts and spreadsheet programs write."""

import ast
import csv
import io
import posixpath
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from ..files import read_text
from .class_names import BOOLEAN, NUMBER, format_names, get_comparison_key, quote_name
from .image_files import is_image_name, normalize_filename
from .splits import Role, parse_split_role

MAX_CELL_CHARACTER_COUNT = 1024
MAX_SPLIT_COUNT = 10
# Patterns for column headings, in order of preference. Headings are compared in lowercase, without punctuation.
PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagename", "image", "img"),
    r"(image|img|photo|picture|file|full|rel|relative)?(file)?(path|name|file)s?(?<!^name)(?<!^names)",
    r"(image|img|photo|picture|file)(id)?s?|fnames?",
    r"id(code)?s?",
    "names?",
)
LABEL_HEADINGS = (
    *("label", "labels", "classname", "class", "category", "target"),
    r"(label|class|category|target)(name|text|label)s?|classes|categories|targets|(true|gt)(label|class)|groundtruth",
    r"breeds?|species|diagnosis|predictionstring",
    r"(label|class|category)(id|idx|index)s?|wnid|synset",
)
SPLIT_HEADINGS = ("split", "partition")
# Maps the heading pattern of a Boolean column, such as fastai's `is_valid`, to (split if true, split if false).
SPLIT_FLAGS: dict[str, tuple[Role, Role]] = {
    r"is(train|training)(image|img|set)?|train": ("train", "test"),
    r"is(valid|val|validation)(image|img|set)?": ("validation", "train"),
    r"istest(image|img|set)?|test": ("test", "train"),
}
BOOLEANS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}
# The markers that pandas, R, SQL and spreadsheet programs write for a missing value.
MISSING_VALUE = re.compile(r"NA|None|(?i:n/a|<na>|-?nan|null|\\N|#N/?A.*|#[A-Z/0]+[!?])|[-?.]+")
# The `repr` of a PyTorch, NumPy or TensorFlow value, of a Python container, and of a string.
CONSTRUCTOR = re.compile(r"(?:\w+\.)?(?:[tT]ensor|array|u?int\d+|float\d+|str_|bytes_)\((.*?)(?:, \w+=.*)?\)")
CONTAINER = re.compile(r"\[(?![^\[\]]*\] ?\w).*\]|\{.*\}|\([^(),]*,[^()]*\)")
STRING_LITERAL = re.compile(r"""[bu]?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
CONTAINER_ITEM = re.compile(rf"{STRING_LITERAL.pattern}|[-\d.]+(?=[ ,]+[-\d.]|[ ,]*$)|[^, ][^,]*")
MAX_WRAPPER_DEPTH = 5
# Kaggle's ImageNet labels are followed by bounding boxes.
LOCALIZATION = re.compile(r"^(n\d{8})( \d+){4}( .*)?$")


class Row(NamedTuple):
    line_number: int
    cells: list[str]


class ListedImage(NamedTuple):
    file: str
    label: str
    role: Role | None = None
    """The value of the split column, if there is one."""


def read_labelled_paths(path: Path, known_labels: Collection[str] = (), suffix: str = "") -> list[ListedImage]:
    """Return the rows of the CSV at `path`, using the first delimiter that yields a path column and a label column.

    `known_labels` and `suffix` come from the dataset's card.
    """
    text = read_text(path)
    tables = [_parse_rows(text, delimiter, path) for delimiter in ",;\t|"]
    for rows in tables:
        for index, (_, cells) in enumerate(rows):
            if any(map(is_image_name, cells)):
                break
            headings = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
            path_ranks, label_ranks = _rank_columns(headings, PATH_HEADINGS), _rank_columns(headings, LABEL_HEADINGS)
            if path_ranks and label_ranks:
                body = _pad_rows([row for row in rows[index + 1 :] if row.cells != cells], len(cells), path)
                path_column = _choose_path_column(path_ranks, headings, body, path)
                label_column = _choose_label_column(label_ranks, headings, body, bool(known_labels), path)
                roles = _read_roles(headings, body, {path_column, label_column}, path)
                return _parse_entries(body, (path_column, label_column), roles, known_labels, path)
    for rows in tables:
        if rows and len(cells := rows[0].cells) == 2 and is_image_name(cells[0] + suffix):
            return _parse_entries(_pad_rows(rows, 2, path), (0, 1), [None] * len(rows), known_labels, path)
    first_row = text.strip().partition("\n")[0]
    raise UsageError(f"{path} needs a header with the columns `path` and `label`. It starts with {first_row!r:.80}.")


def parse_label(cell: str, known_labels: Collection[str], source_location: str) -> str:
    """Return the normalized label in `cell`.

    `0.0` becomes `0`, because pandas writes an integer column as floats if the column had a missing value.
    """
    label = " ".join(normalize_filename(cell).split())
    if label not in known_labels:
        label = " ".join(normalize_filename(_unwrap_value(label, source_location)).split())
    if label in known_labels:
        return label
    if not label or MISSING_VALUE.fullmatch(label):
        raise UsageError(
            f"{source_location} has {quote_name(cell)} as its label, which marks a missing value. "
            "Fill it in or remove the row. If it is a class, list it in a card's `class_names`."
        )
    return LOCALIZATION.sub(r"\1", re.sub(r"^(-?\d+)(\.0*|,0+)$", r"\1", label))


def _unwrap_value(text: str, source_location: str) -> str:
    """Return the single value in a `repr` such as `tensor(0)`, `b'cat'` or `['cat']`. Return other text unchanged."""
    for _ in range(MAX_WRAPPER_DEPTH):
        if match := CONSTRUCTOR.fullmatch(text):
            text = match[1]
        elif CONTAINER.fullmatch(text):
            if len(items := CONTAINER_ITEM.findall(text[1:-1])) > 1:
                raise UsageError(
                    f"{source_location} has a list of labels, {quote_name(text)}. Each image must have one label."
                )
            text = "".join(items).strip()
        else:
            break
    if not STRING_LITERAL.fullmatch(text):
        return text
    try:
        value = ast.literal_eval(text)
        return value.decode() if isinstance(value, bytes) else str(value)
    except (SyntaxError, ValueError) as error:
        raise UsageError(
            f"{source_location} has an invalid string literal, {quote_name(text)}. Write the bare label."
        ) from error


def _parse_rows(text: str, delimiter: str, path: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [Row(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}. Check for a quote that is not closed.") from error


def _pad_rows(rows: Sequence[Row], column_count: int, path: Path) -> list[Row]:
    for line_number, cells in rows:
        if any(cells[column_count:]):
            raise UsageError(
                f"{path}, line {line_number} has more than {column_count} cells. "
                "Put quotes around a value with the delimiter in it."
            )
    return [Row(line_number, cells + [""] * (column_count - len(cells))) for line_number, cells in rows]


def _rank_columns(headings: Sequence[str], patterns: Sequence[str]) -> list[list[int]]:
    """Return one list of matching column indices per pattern, omitting the patterns that match no heading."""
    ranks = [[index for index, name in enumerate(headings) if re.fullmatch(pattern, name)] for pattern in patterns]
    return list(filter(None, ranks))


def _require_one_column(columns: Sequence[int], headings: Sequence[str], path: Path) -> int:
    if len(columns) > 1:
        names = "` or `".join(dict.fromkeys(headings[column] for column in columns))
        raise UsageError(f"{path} has more than one `{names}` column. Keep one.")
    return columns[0]


def _choose_path_column(ranks: list[list[int]], headings: Sequence[str], rows: Sequence[Row], path: Path) -> int:
    """Return the index of the path column. A column of file names is preferred to a column of ids."""
    file_name_ranks = [
        [column for column in columns if rows and is_image_name(rows[0].cells[column])] for columns in ranks
    ]
    return _require_one_column(next(filter(None, file_name_ranks), ranks[0]), headings, path)


def _choose_label_column(
    ranks: list[list[int]], headings: Sequence[str], rows: Sequence[Row], has_card_names: bool, path: Path
) -> int:
    """Return the index of the label column, which by default is the highest-ranked column.

    If that column contains only codes and the card has no class names, prefer a column of names that correspond
    one-to-one to the codes.
    """
    preferred_column = _require_one_column(ranks[0], headings, path)
    codes = {cells[preferred_column] for _, cells in rows}
    if has_card_names or not all(map(_is_code, codes)):
        return preferred_column
    for column in (column for columns in ranks for column in columns):
        pairs = {(cells[preferred_column], cells[column]) for _, cells in rows}
        names = {name for _, name in pairs}
        if len(pairs) == len(codes) == len(names) and not all(map(_is_code, names)):
            return column
    return preferred_column


def _is_code(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (NUMBER, BOOLEAN, CONSTRUCTOR))


def _read_roles(
    headings: Sequence[str], rows: Sequence[Row], used_columns: Collection[int], path: Path
) -> Sequence[Role | None]:
    """Return each row's split. A split column is identified by its heading or by its values."""
    roles_by_heading = {}
    for column, heading in enumerate(headings):
        values = [cells[column] for _, cells in rows]
        if column in used_columns or not (role_by_value := _map_roles(heading, values)):
            continue
        if list(role_by_value.values()) == [None]:  # Ignore a constant column, such as a fold number.
            continue
        for (line_number, _), value in zip(rows, values, strict=True):
            if role_by_value[value] is None:
                raise UsageError(
                    f"{path}, line {line_number} has {quote_name(value)} in the split column {quote_name(heading)}. "
                    "Write train, val or test there, or remove the column."
                )
        roles_by_heading[heading] = tuple(role_by_value[value] for value in values)
    if len(set(roles_by_heading.values())) > 1:
        raise UsageError(f"{path} has split columns that disagree: {format_names(list(roles_by_heading))}. Keep one.")
    return next(iter(roles_by_heading.values()), [None] * len(rows))


def _map_roles(heading: str, values: Sequence[str]) -> dict[str, Role | None]:
    """Map each of the column's `values` to its split, or return {} if the column is not a split column."""
    distinct_values = set(values)
    for pattern, (true_role, false_role) in SPLIT_FLAGS.items():
        if re.fullmatch(pattern, heading):
            role_by_flag = {text: true_role if flag else false_role for text, flag in BOOLEANS.items()}
            return {value: role_by_flag.get(value.casefold()) for value in distinct_values}
    if heading not in SPLIT_HEADINGS and len(distinct_values) > MAX_SPLIT_COUNT:
        return {}
    roles = {value: parse_split_role(value) for value in distinct_values}
    is_mostly_splits = 2 * sum(roles[value] is not None for value in values) > len(values)
    # Require two different splits or an empty cell, so that a column of captions such as `bullet train` is not mistaken
    # for a split column.
    is_split = is_mostly_splits and (len(set(roles.values()) - {None}) > 1 or "" in distinct_values)
    return roles if heading in SPLIT_HEADINGS or is_split else {}


def _parse_entries(
    rows: Sequence[Row],
    columns: tuple[int, int],
    roles: Sequence[Role | None],
    known_labels: Collection[str],
    path: Path,
) -> list[ListedImage]:
    entries = []
    line_by_file: dict[str, int] = {}
    spellings: dict[str, str] = {}
    for (line_number, cells), role in zip(rows, roles, strict=True):
        source_location = f"{path}, line {line_number}"
        file, label = (cells[column] for column in columns)
        if not (file and label):
            raise UsageError(
                f"{source_location} has no {'label' if file else 'path'}: {cells!r:.80}. Fill it in or remove the row."
            )
        if "\n" in file + label:
            raise UsageError(f"{source_location} ends a value that spans lines. Check for a quote that is not closed.")
        if re.search(r"[\x00-\x08\x0e-\x1f]", file + label):
            raise UsageError(f"{source_location} has a control character in it: {cells!r:.80}. Remove it.")
        file, label = posixpath.normpath(file.replace("\\", "/")), parse_label(label, known_labels, source_location)
        if max(len(file), len(label)) > MAX_CELL_CHARACTER_COUNT:
            raise UsageError(
                f"{source_location} has a path or label of more than {MAX_CELL_CHARACTER_COUNT:,} characters."
            )
        if (first_line := line_by_file.setdefault(normalize_filename(file), line_number)) != line_number:
            raise UsageError(f"{source_location} lists {file} again, after line {first_line}. Keep one row.")
        first_spelling = spellings.setdefault(get_comparison_key(label), label)
        if first_spelling != label and not (label in known_labels and first_spelling in known_labels):
            raise UsageError(
                f"{source_location} has the label {quote_name(label)}, "
                f"and an earlier row {quote_name(first_spelling)}. "
                "Use one spelling or, if they are different classes, list both labels in a card's `class_names`."
            )
        entries.append(ListedImage(file, label, role))
    return entries
