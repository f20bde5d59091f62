"""A table of plain text cells, which each output format escapes and styles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .ranking import Entry, Ranking

MISSING = "-"


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """A standard deviation, an interval or a dataset's size, which a format may render smaller."""
    mark: str = ""
    """A footnote mark, which the table's note explains."""
    value: float | None = None
    """The sort key of a numeric cell."""
    rank: int | None = None
    """1 for the best value in the column, 2 for the second best, and otherwise None."""
    has_std: bool = False
    """Whether `detail` is a standard deviation."""
    sorts_descending: bool = False
    """For the header of a column without ranks, whether the page first sorts it in descending order."""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}{self.mark}" if self.detail else self.text + self.mark


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str | Cell]
    rows: Sequence[Sequence[str | Cell]]
    text_columns: Sequence[int]
    """The indices of the left-aligned columns, of which the first names the row. The other columns are numeric."""
    note: str = ""
    kind: Literal["overview", "ranking", "unranked"] = "unranked"
    entries: Sequence[Entry] = ()
    """One entry per row, if the rows are measured results."""
    rankings: Sequence[Ranking] = ()
    """The ranking of a "ranking" table, or one ranking per dataset column of an "overview", from column 1."""
    prompts: Sequence[Sequence[str]] = ()
    """The prompt names in each row of an overview."""


def to_cell(cell: str | Cell) -> Cell:
    return Cell(cell) if isinstance(cell, str) else cell


def make_printable(value: object) -> str:
    """Return `str(value)` with line breaks and control characters replaced by spaces."""
    text = str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)
