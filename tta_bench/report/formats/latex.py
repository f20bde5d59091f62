"""Rendering tables as booktabs floats, to `\\input` or to paste one at a time."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..layout import MISSING, Cell, Table, make_printable, to_cell
from ..overviews import OOD_AVERAGE

PACKAGES_COMMENT = r"% Needs \usepackage{booktabs,graphicx}"
MAX_ROWS_PER_PAGE, MAX_PENDING_FLOATS = 30, 16  # LaTeX cannot split a float, and its float queue is bounded.
MAX_COLUMN_COUNT = 10
# `\ttachar{character}{fallback}` prints the character if LaTeX defines it, and the fallback otherwise. pdfLaTeX would
# fail on an undefined character.
CHARACTER_MACRO = (
    r"\DeclareRobustCommand{\ttachar}[2]{\ifdefined\Umathchar#1\else\ifcsname u8:\detokenize{#1}\endcsname"
    r"{\fontencoding{T1}\selectfont#1}\else#2\fi\fi}"
)
SYMBOLS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # Enclose these characters in braces: after \\ or a rule command, LaTeX would parse them as an argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\UseTextSymbol{T1}{\textquotedbl}",
    "±": r"$\pm$",
    "²": r"\textsuperscript{2}",
    "†": r"$^\dagger$",
}


def render_latex(tables: Sequence[Table]) -> str:
    floats, labels = [], Counter[str]()
    for table in tables:
        row_count = MAX_ROWS_PER_PAGE // len(_split_columns(table))
        for start in range(0, len(table.rows), row_count):
            title = table.title + (" (continued)" if start else "")
            labels[label := "-".join(re.findall("[a-z0-9]+", title.replace(",", "").lower()))] += 1
            label += f":{labels[label]}" if labels[label] > 1 else ""
            floats.append(_render_float(replace(table, title=title, rows=table.rows[start : start + row_count]), label))
    float_batches = (
        "\n".join(floats[start : start + MAX_PENDING_FLOATS]) for start in range(0, len(floats), MAX_PENDING_FLOATS)
    )
    return f"{PACKAGES_COMMENT}\n\n" + "\n\\clearpage\n\n".join(float_batches)


def _split_columns(table: Table) -> list[list[int]]:
    """Return the column indices of each block of `table`.

    A wide table's text columns move to a second block, because scaling the table to fit would make it illegible.
    """
    columns = list(range(len(table.header)))
    if table.kind == "unranked" or len(columns) <= MAX_COLUMN_COUNT:
        return [columns]
    return [[index for index in columns if index not in table.text_columns[1:]], list(table.text_columns)]


def _render_float(table: Table, label: str) -> str:
    """Return a self-contained float, which defines any macro that it uses."""
    notes = " ".join(_escape(line.removeprefix("- ")) for line in _build_caption_lines(table))
    lines = [
        r"\centering\small\setlength{\tabcolsep}{5pt}",
        "\\par\\medskip\n".join(_render_tabular(table, columns) for columns in _split_columns(table)),
        # The short caption uses only fallbacks, because the list of tables is typeset before `\ttachar` is defined.
        rf"\caption[{_escape(table.title, _render_fallback)}]{{{_escape(table.title)}. {notes}}}",
        rf"\label{{tab:{label}}}",
    ]
    macro_lines = [CHARACTER_MACRO] if any(r"\ttachar" in line for line in lines) else []
    return "\n".join([r"\begin{table*}[tp]", *macro_lines, *lines, r"\end{table*}", ""])


def _render_tabular(table: Table, columns: list[int]) -> str:
    alignment, header = "".join("l" if index in table.text_columns else "r" for index in columns), _render_header(table)
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(header[index] for index in columns) + r" \\",
        r"\midrule",
        *(" & ".join(_render_cell(to_cell(row[index])) for index in columns) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines)


def _render_header(table: Table) -> list[str]:
    """Return the column headers, with subsets marked. The datasets' sizes are in the caption."""
    header = []
    subset_columns = {index for index, ranking in enumerate(table.rankings, 1) if ranking.is_subset}
    for index, cell in enumerate(map(to_cell, table.header)):
        name = "OOD Average" if cell == Cell(OOD_AVERAGE) else _escape(cell.text)
        is_subset = table.kind == "overview" and index in subset_columns
        header.append(rf"\shortstack[r]{{{name}\\\scriptsize(subset)}}" if is_subset else name)
    return header


def _build_caption_lines(table: Table) -> list[str]:
    cells = [cell for row in table.rows for cell in row if isinstance(cell, Cell)]
    notes = [
        "Top-1 accuracy in percent." if table.kind != "unranked" else "",
        "Best in bold, second underlined." if any(cell.rank for cell in cells) else "",
        "± is the standard deviation over seeds." if any(cell.has_std for cell in cells) else "",
        f"Data: {', '.join(ranking.dataset for ranking in table.rankings)}." if table.kind == "overview" else "",
        *table.note.splitlines(),
    ]
    return [line for line in notes if line]


def _render_cell(cell: Cell) -> str:
    if cell == Cell(MISSING):
        return "--"
    escape = _escape if cell.value is None else _escape_number
    text = escape(cell.text)
    text = {1: rf"\textbf{{{text}}}", 2: rf"\underline{{{text}}}"}.get(cell.rank or 0, text)
    detail = cell.detail and rf"\,{{\scriptsize {escape(cell.detail).replace('$ ', '$')}}}"
    # The mark takes no width, so that the numbers stay aligned.
    return text + detail + (cell.mark and rf"\rlap{{{_escape(cell.mark)}}}")


def _escape_number(text: str) -> str:
    return re.sub(r"[+-](?=\d)", r"$\g<0>$", text.replace("±", SYMBOLS["±"]))


def _render_fallback(character: str) -> str:
    if greek_match := re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", unicodedata.name(character, "")):
        name = greek_match[1].lower().replace("lamda", "lambda")
        if "\N{GREEK SMALL LETTER ALPHA}" <= character <= "\N{GREEK SMALL LETTER OMEGA}":
            return f"$\\{name}$"
    return f"{{[U+{ord(character):04X}]}}"


def _render_with_fallback(character: str) -> str:
    return rf"\ttachar{{{character}}}{{{_render_fallback(character)}}}"


def _escape(text: str, render_non_ascii: Callable[[str], str] = _render_with_fallback) -> str:
    characters = unicodedata.normalize("NFC", make_printable(text))
    escaped_text = "".join(
        SYMBOLS.get(char) or (char if char.isascii() else render_non_ascii(char)) for char in characters
    )
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped_text)  # Prevent dash and quote ligatures.
