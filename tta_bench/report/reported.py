"""Results that papers report. They are not measured by tta-bench, and are never ranked."""

from collections.abc import Collection

from pydantic import BaseModel, Field

from ..documents import read_mapping, validate_values
from ..plugins.sources import list_yaml_files
from ..registry import DATASETS
from .layout import Cell, Table


class ReportedTable(BaseModel, extra="forbid"):
    title: str
    columns: list[str]
    rows: dict[str, list[float]]
    caveats: list[str]


class Paper(BaseModel, extra="forbid"):
    name: str
    source: str
    caveats: list[str]
    tables: list[ReportedTable]
    methods: dict[str, str] = Field({}, exclude=True)
    """The tta-bench method name by row title."""

    @property
    def datasets(self) -> set[str]:
        return {column for table in self.tables for column in table.columns}.intersection(DATASETS.names())

    @property
    def method_names(self) -> set[str]:
        return {name for table in self.tables for row in table.rows for name in self.get_row_names(row)}

    def get_row_names(self, row: str) -> set[str]:
        return {row, self.methods.get(row, row)}


def filter_paper(paper: Paper, methods: Collection[str], datasets: Collection[str]) -> Paper:
    """Return a copy of `paper` with only `methods` and `datasets`. An empty collection selects everything.

    A table keeps its average columns only if all of its datasets are selected.
    """
    tables = []
    for table in paper.tables:
        keeps_all_columns = not datasets or paper.datasets.intersection(table.columns) <= set(datasets)
        indices = [index for index, column in enumerate(table.columns) if keeps_all_columns or column in datasets]
        rows = {
            row: [values[index] for index in indices]
            for row, values in table.rows.items()
            if not methods or paper.get_row_names(row).intersection(methods)
        }
        if rows and indices:
            columns = [table.columns[index] for index in indices]
            tables.append(table.model_copy(update={"columns": columns, "rows": rows}))
    return paper.model_copy(update={"tables": tables})


def load_reported_papers() -> list[Paper]:
    paths = list_yaml_files("tta_reported")
    return [validate_values(Paper, read_mapping(path, "reported results"), str(path)) for path in paths]


def build_reported_tables(papers: list[Paper]) -> list[Table]:
    return [
        Table(
            f"Reported by {paper.name}, not measured here: {table.title}",
            ["Method", *table.columns],
            [
                [method, *(Cell(f"{value:.2f}", value=value) for value in values)]
                for method, values in table.rows.items()
            ],
            range(1),
            "\n".join(f"- {line}" for line in [f"Source: {paper.source}", *paper.caveats, *table.caveats]),
        )
        for paper in papers
        for table in paper.tables
    ]
