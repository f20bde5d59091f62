"""Rendering tables as GitHub Flavored Markdown."""

import re

from ..layout import Table, make_printable


def render_markdown(table: Table) -> str:
    alignments = [":--" if index in table.text_columns else "--:" for index in range(len(table.header))]
    rows = [map(_escape, table.header), alignments, *(map(_escape, row) for row in table.rows)]
    body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    note = "".join(f"{_escape(line)}\n" for line in table.note.splitlines())
    return f"### {_escape(table.title)}\n\n{body}" + (note and f"\n{note}")


def _escape(text: object) -> str:
    """Escape Markdown syntax. Brackets form a link only with `](`, so an interval's brackets stay unescaped."""
    return re.sub(r"[\\`*_<>|&~$]|(?<=\])\(", r"\\\g<0>", make_printable(text))
