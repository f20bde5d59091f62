"""Rendering tables as aligned text."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from ..layout import Cell, Table, make_printable, to_cell

REDIRECTED_LINE_LENGTH = 240
COLUMN_GAP = "  "


def render_table(table: Table) -> str:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else REDIRECTED_LINE_LENGTH
    columns = [_format_column(column) for column in zip(table.header, *table.rows, strict=True)]
    widths = [max(map(cell_len, column)) for column in columns]
    blocks = [_render_block(table, columns, widths, indices) for indices in _split_columns(table, widths, width)]
    notes = [line for note in table.note.splitlines() for line in textwrap.wrap(note, width, break_on_hyphens=False)]
    return "".join(f"{line}\n" for line in [make_printable(table.title), "\n\n".join(blocks), *notes] if line)


def _format_column(column: Sequence[str | Cell]) -> list[str]:
    """Return the text of each cell. Cells that have no footnote mark are padded, so that the numbers align."""
    cells = list(map(to_cell, column))
    mark_width = max(len(cell.mark) for cell in cells)
    return [make_printable(cell) + " " * (mark_width - len(cell.mark)) for cell in cells]


def _split_columns(table: Table, widths: list[int], width: int) -> Iterator[list[int]]:
    """Yield the column indices of blocks that fit in `width`. Each block repeats the columns that name the row."""
    key_indices = list(range(table.text_columns[0] + 1))
    indices = key_indices.copy()
    for index in range(len(key_indices), len(widths)):
        if indices != key_indices and sum(widths[column] + len(COLUMN_GAP) for column in [*indices, index]) > width:
            yield indices
            indices = key_indices.copy()
        indices.append(index)
    yield indices


def _render_block(table: Table, columns: list[list[str]], widths: list[int], indices: list[int]) -> str:
    """Render the columns at `indices` as aligned text. `rich.table` would take over a second for 1,000 rows."""

    def pad_text(index: int, text: str) -> str:
        padding = " " * (widths[index] - cell_len(text))
        return text + padding if index in table.text_columns else padding + text

    padded_columns = ([pad_text(index, text) for text in columns[index]] for index in indices)
    header, *rows = (COLUMN_GAP.join(row) for row in zip(*padded_columns, strict=True))
    return "\n".join(line.rstrip() for line in [header, "─" * cell_len(header), *rows])
