"""The `cache info` and `cache clear` commands."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from ..errors import UsageError
from ..files import get_generated_views_directory, get_verified_digests_directory
from .options import create_option

app = typer.Typer(help="Inspect or clear the cache.", no_args_is_help=True, rich_markup_mode=None)


@app.command("info")
def print_cache_info() -> None:
    """Print the cache's path, size and contents."""
    from ..model.cache import get_cache_path, get_cache_usage, get_max_cache_bytes
    from ..report.formats.terminal import render_table
    from ..report.layout import Table

    rows = [[usage.name, f"{usage.view_count:,}", f"{usage.seconds:,.1f}"] for usage in get_cache_usage()]
    cache_path, views_directory = get_cache_path(), get_generated_views_directory()
    max_gigabytes = get_max_cache_bytes() / 1e9
    title = f"Embeddings: {_measure_gigabytes(cache_path):.3f} of at most {max_gigabytes:g} GB, in {cache_path}"
    note = f"Generated views: {_measure_gigabytes(views_directory):.3f} GB, in {views_directory}"
    if (hosted_path := get_cache_path(is_permanent=True)).exists():
        note += f"\nHosted APIs: {_measure_gigabytes(hosted_path):.3f} GB, in {hosted_path}, which `clear` keeps"
    header = ["Last used by", "Views", "Seconds to encode"]
    typer.echo(render_table(Table(title, header, rows, range(1), note)), nl=False)


@app.command("clear")
def clear_cache(
    generated: Annotated[
        bool, create_option("--generated", help="Also delete generated views, which are slow to regenerate.")
    ] = False,
) -> None:
    """Delete the cached embeddings, and the digests of the images known to decode."""
    from ..model import cache

    directories = [get_verified_digests_directory()]
    if generated:
        directories.append(get_generated_views_directory())
    try:
        cache.clear_embedding_cache()
        for directory in filter(Path.exists, directories):
            shutil.rmtree(directory)
    except OSError as error:
        raise UsageError(f"Cannot clear the cache: {error}.") from error
    typer.echo(f"Cleared the embeddings{' and the generated views' if generated else ''}.")


def _measure_gigabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()) / 1e9
