"""The `data check` and `data fetch` commands."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..errors import UsageError
from .options import DataRoot

if TYPE_CHECKING:
    from ..data.check import DatasetCheckResult

app = typer.Typer(help="Check or download datasets.", no_args_is_help=True, rich_markup_mode=None)

DatasetNames = Annotated[
    list[str],
    Argument(help="Datasets, suites, directories, CSV files or cards.", metavar="NAME...", show_default=False),
]


class Split(StrEnum):
    test = "test"
    train = "train"


@app.command("check")
def check_datasets(
    names: DatasetNames,
    data_root: DataRoot = None,
    split: Annotated[Split, Option(help="The split to check.")] = Split.test,
    quick: Annotated[bool, Option("--quick", help="List the images without decoding them.")] = False,
) -> None:
    """Validate datasets, and report missing files with their expected paths."""
    from ..data.check import check_data

    _print_check_results(check_data(names, data_root, split=split.value, decode=not quick))


@app.command("fetch")
def fetch_datasets(names: DatasetNames, data_root: DataRoot = None) -> None:
    """Download, verify and extract missing files, or print manual download instructions."""
    from ..data.download import fetch_data

    _print_check_results(fetch_data(names, data_root))


def _print_check_results(check_results: list[DatasetCheckResult]) -> None:
    typer.echo("\n\n".join(result.text for result in check_results))
    if unusable_names := [result.name for result in check_results if not result.usable]:
        raise UsageError(f"Not usable: {', '.join(unusable_names)}.")
